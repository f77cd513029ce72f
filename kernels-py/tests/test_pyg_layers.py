"""Every convolution of PyG that needs no other package, patched against stock."""

import pytest
import torch
from pyg_support import (
    EDGE_COUNT,
    NODE_COUNT,
    WIDTH,
    compare_with_stock,
    make_edges,
    make_rows,
    patch_all_sizes,
    pyg,
    run_step,
)
from torch import nn

conv, aggr = pyg.nn, pyg.nn.aggr
W, D = WIDTH, 3
METADATA = ["a", "b"], [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:Converting sparse")


def make_mlp(in_width, out_width):
    return nn.Sequential(nn.Linear(in_width, W), nn.ReLU(inplace=True), nn.Linear(W, out_width))


def make_mesh_edges():
    sources = torch.arange(NODE_COUNT).repeat_interleave(4)
    return torch.stack([(sources + torch.arange(1, 5).repeat(NODE_COUNT)) % NODE_COUNT, sources])


INPUTS = {
    "x": lambda: make_rows(NODE_COUNT, W),
    "pair": lambda: (make_rows(NODE_COUNT, W), make_rows(NODE_COUNT - 1, W)),
    "source": lambda: (make_rows(NODE_COUNT, W), None),
    "layers": lambda: make_rows(NODE_COUNT, 3, W),
    "pos": lambda: make_rows(NODE_COUNT, D),
    "edges": make_edges,
    "mesh": make_mesh_edges,
    "weight": lambda: torch.rand(EDGE_COUNT, dtype=torch.float64).requires_grad_(),
    "constant": lambda: torch.rand(EDGE_COUNT, dtype=torch.float64),
    "attr": lambda: make_rows(EDGE_COUNT, D),
    "wide": lambda: make_rows(EDGE_COUNT, W),
    "type": lambda: torch.randint(2, (EDGE_COUNT,)),
    "node_type": lambda: torch.randint(2, (NODE_COUNT,)),
    "x_dict": lambda: {name: make_rows(NODE_COUNT, W) for name in METADATA[0]},
    "edge_dict": lambda: {name: make_edges() for name in METADATA[1]},
    "none": lambda: None,
    "true": lambda: True,
}
ATTENTION = {"heads": 2, "dropout": 0.3}
PNA = ["mean", "min", "max", "std"], ["identity", "amplification"], torch.tensor([1, 3, 2])
FUSED = [
    ("GCNConv", (W, W), {}, "x edges"),
    ("GCNConv", (W, W), {"improved": True}, "x edges constant"),
    ("GCNConv", (W, W), {"add_self_loops": False, "flow": "target_to_source"}, "x edges weight"),
    *(
        ("SAGEConv", (W, W, name), {}, "pair edges")
        for name in ["mean", "max", "min", "mul", "std"]
    ),
    ("SAGEConv", (W, W, ["mean", "max", "var", "sum"]), {}, "x edges"),
    ("SAGEConv", (W, W, "max"), {"project": True}, "x edges"),
    ("GINConv", (make_mlp(W, W),), {"train_eps": True}, "x edges"),
    ("GINEConv", (make_mlp(W, W),), {}, "pair edges wide"),
    ("GINEConv", (make_mlp(W, W),), {"edge_dim": D}, "x edges attr"),
    ("ResGatedGraphConv", (W, W), {}, "pair edges"),
    ("GATConv", (W, W), ATTENTION, "x edges none none true"),
    ("GATConv", ((W, W), W), ATTENTION | {"edge_dim": D}, "pair edges attr"),
    ("GATv2Conv", (W, W), ATTENTION, "x edges none true"),
    ("GATv2Conv", (W, W), ATTENTION | {"edge_dim": D}, "pair edges attr"),
    ("TransformerConv", (W, W), ATTENTION, "x edges none true"),
    ("TransformerConv", (W, W), ATTENTION | {"edge_dim": D, "beta": True}, "pair edges attr"),
    ("GraphConv", (W, W), {}, "x edges weight"),
    ("APPNP", (2, 0.1), {"dropout": 0.2}, "x edges"),
    ("LGConv", (), {}, "x edges"),
    ("ChebConv", (W, W, 3), {}, "x edges"),
    ("AGNNConv", (), {}, "x edges"),
    ("FiLMConv", (W, W), {}, "x edges"),
    ("LEConv", (W, W), {}, "x edges weight"),
]
"""The layers that store nothing for each edge and feature: class, arguments and inputs."""
OTHERS = [
    ("SAGEConv", (W, W), {}, "source edges"),
    ("GATConv", ((W, W), W), {"add_self_loops": False}, "source edges"),
    ("ResGatedGraphConv", (W, W), {"edge_dim": D}, "x edges attr"),
    ("GraphConv", (W, W, "max"), {}, "x edges weight"),
    ("AntiSymmetricConv", (W,), {}, "x edges"),
    ("ARMAConv", (W, W, 2, 2), {}, "x edges"),
    ("CGConv", (W, D), {}, "x edges attr"),
    ("ClusterGCNConv", (W, W), {}, "x edges"),
    ("DirGNNConv", (conv.SAGEConv(W, W),), {}, "x edges"),
    ("DNAConv", (W, 2), {}, "layers edges"),
    ("EdgeConv", (make_mlp(2 * W, W),), {}, "x edges"),
    ("EGConv", (W, W, ["symnorm", "max", "std"], 2), {}, "x edges"),
    ("FAConv", (W,), {"dropout": 0.2}, "x x edges none true"),
    ("FeaStConv", (W, W, 2), {}, "x edges"),
    ("FiLMConv", (W, W, 2), {}, "x edges type"),
    ("GatedGraphConv", (W, 2), {}, "x edges weight"),
    ("GCN2Conv", (W, 0.1), {}, "x x edges"),
    ("GENConv", (W, W), {"learn_t": True}, "x edges wide"),
    ("GENConv", (W, W, "softmax_sg"), {}, "x edges"),
    ("GENConv", (W, W, "powermean"), {"p": 2.0, "learn_p": True}, "x edges"),
    ("GeneralConv", (W, W, D), {"attention": True, "heads": 2}, "x edges attr"),
    ("GMMConv", (W, W, D, 2), {}, "x edges attr"),
    ("GMMConv", (W, W, D, 2, True), {}, "x edges attr"),
    ("GPSConv", (W, conv.GCNConv(W, W), 2), {}, "x edges"),
    ("HANConv", (W, W, METADATA, 2), {}, "x_dict edge_dict"),
    ("HEATConv", (W, W, 2, 2, 4, D, 4), {"heads": 2}, "x edges node_type type attr"),
    ("HeteroConv", ({k: conv.SAGEConv(W, W) for k in METADATA[1]},), {}, "x_dict edge_dict"),
    ("HGTConv", (W, W, METADATA, 2), {}, "x_dict edge_dict"),
    ("HypergraphConv", (W, W), {}, "x edges"),
    ("HypergraphConv", (W, W, True), {"heads": 2}, "x edges none x"),
    ("MeshCNNConv", (W, W), {}, "x mesh"),
    ("MFConv", (W, W), {}, "x edges"),
    ("MixHopConv", (W, W), {}, "x edges"),
    ("NNConv", (W, W, make_mlp(D, W * W)), {}, "x edges attr"),
    ("PDNConv", (W, W, D, W), {}, "x edges attr"),
    ("PNAConv", (W, W, *PNA), {"edge_dim": D, "towers": 2}, "x edges attr"),
    ("PointNetConv", (make_mlp(W + D, W),), {}, "x pos edges"),
    ("PointGNNConv", (make_mlp(W, D), make_mlp(W + D, W), make_mlp(W, W)), {}, "x pos edges"),
    ("PointTransformerConv", (W, W), {}, "x pos edges"),
    ("PPFConv", (make_mlp(W + 4, W),), {}, "x pos pos edges"),
    ("RGATConv", (W, W, 2), {"heads": 2}, "x edges type"),
    ("RGATConv", (W, W, 2), {"attention_mechanism": "within-relation"}, "x edges type"),
    ("RGCNConv", (W, W, 2), {}, "x edges type"),
    ("FastRGCNConv", (W, W, 2), {}, "x edges type"),
    ("SGConv", (W, W, 2), {}, "x edges"),
    ("SignedConv", (W, W, True), {}, "x edges edges"),
    ("SimpleConv", ("mean", "self_loop"), {}, "x edges weight"),
    ("SSGConv", (W, W, 0.1, 2), {}, "x edges"),
    ("SuperGATConv", (W, W, 2), {}, "x edges edges"),
    ("TAGConv", (W, W), {}, "x edges"),
    ("WLConvContinuous", (), {}, "x edges weight"),
    *(
        ("SAGEConv", (W, W, name), {}, "x edges")
        for name in ["median", "softmax", aggr.AttentionalAggregation(nn.Linear(W, 1))]
    ),
]
NEED_OTHER_PACKAGES = {
    *("DynamicEdgeConv", "GravNetConv", "XConv", "SplineConv", "PANConv", "FusedGATConv"),
    *("CuGraphSAGEConv", "CuGraphGATConv", "CuGraphRGCNConv"),
}


def create_case(name, arguments, keywords, inputs):
    layer = getattr(conv, name)(*arguments, **keywords)
    return layer, *(INPUTS[input_name]() for input_name in inputs.split())


def get_case_id(case):
    return f"{case[0]} {case[3]}"


def test_every_convolution_is_listed():
    classes = {getattr(conv.conv, name).__name__ for name in conv.conv.__all__}
    listed = {case[0] for case in FUSED + OTHERS}
    # `WLConv` hashes integers, with no message passing.
    assert classes - listed - NEED_OTHER_PACKAGES == {"MessagePassing", "WLConv"}


@pytest.mark.parametrize("case", FUSED + OTHERS, ids=get_case_id)
def test_layer_matches_stock(case):
    compare_with_stock(*create_case(*case))


@pytest.mark.parametrize("case", FUSED, ids=get_case_id)
def test_layer_stores_no_messages(case):
    report = compare_with_stock(*create_case(*case))
    assert "fused" in report and "stock" not in report
    # At most a score for each head.
    assert all(int(text.split()[0]) <= 2 for text in report.split("stored ")[1:]), report


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv"])
def test_no_saved_tensor_has_a_row_of_features_for_each_edge(name):
    layer, sizes = getattr(conv, name)(W, W), []
    x, edge_index = torch.randn(NODE_COUNT, W), make_edges(edge_count=200)
    with (
        patch_all_sizes(),
        torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda _: None),
    ):
        layer(x.requires_grad_(), edge_index)
    assert max(sizes) < 200 * W // 2


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATv2Conv", "ResGatedGraphConv"])
def test_narrower_floats(name, dtype, tolerance):
    x, edge_index = torch.randn(NODE_COUNT, W, dtype=dtype).requires_grad_(), make_edges()
    layer, tolerances = getattr(conv, name)(W, W), {"rtol": tolerance, "atol": tolerance}
    assert "fused" in compare_with_stock(layer, x, edge_index, dtype=dtype, **tolerances)


def make_adjacency(layout):
    edge_index = pyg.utils.coalesce(make_edges())
    size = (NODE_COUNT, NODE_COUNT)
    if layout == "strided":
        return edge_index.T.contiguous().T
    if layout.startswith("EdgeIndex"):
        edge_index = pyg.EdgeIndex(edge_index, sparse_size=size)
        return edge_index.sort_by(layout[-3:]).values if " " in layout else edge_index
    values = torch.rand(edge_index.shape[1])
    matrix = torch.sparse_coo_tensor(edge_index, values, size).coalesce()
    return matrix.to_sparse_csr() if layout == "csr" else matrix


@pytest.mark.parametrize(
    "layout", ["strided", "EdgeIndex", "EdgeIndex row", "EdgeIndex col", "coo", "csr"]
)
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GraphConv", "GATConv", "TransformerConv"])
def test_adjacency_formats(name, layout):
    def call(model, x):
        return model(x, adjacency)

    layer, adjacency = getattr(conv, name)(W, W), make_adjacency(layout)
    x = torch.randn(NODE_COUNT, W).requires_grad_()
    assert "fused" in compare_with_stock(layer, x, call=call, dtype=torch.float32)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "TransformerConv"])
def test_int32_ids_give_the_results_of_int64(name):
    """PyTorch 2.12 misreads an expanded int32 index in `gather`, so stock gradients are wrong."""
    layer, x, edge_index = getattr(conv, name)(W, W).double(), INPUTS["x"](), make_edges()
    expected = run_step(layer, (x, edge_index))[:2]
    with patch_all_sizes():
        torch.testing.assert_close(run_step(layer, (x, edge_index.int()))[:2], expected)


def test_to_hetero():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = conv.SAGEConv(W, W), conv.GATConv(W, W, add_self_loops=False)

        def forward(self, x, edge_index):
            return self.second(self.first(x, edge_index).relu(), edge_index)

    with patch_all_sizes():
        model = conv.to_hetero(Model(), METADATA)
    report = compare_with_stock(model, INPUTS["x_dict"](), INPUTS["edge_dict"]())
    assert report.count("fused: mean of src") == 3


@pytest.mark.parametrize(
    "pool",
    [
        conv.global_add_pool,
        conv.global_mean_pool,
        conv.global_max_pool,
        aggr.MultiAggregation(["sum", "min", "std", "mul"]),
        aggr.Set2Set(W, 2),
        conv.GraphNorm(W),
    ],
)
def test_global_pooling(pool):
    x, batch = make_rows(NODE_COUNT, W).detach().relu(), torch.arange(NODE_COUNT) // 5
    is_module = isinstance(pool, nn.Module)
    compare_with_stock(
        pool if is_module else nn.Identity(),
        x.requires_grad_(),
        call=lambda model, x: (model if is_module else pool)(x, batch),
    )


@pytest.mark.parametrize("group", ["index", "ptr"])
def test_softmax(group):
    groups = {"index": make_edges()[1], "ptr": torch.tensor([0, 20, 20, EDGE_COUNT])}

    def call(_, x):
        weights = pyg.utils.softmax(x, **{group: groups[group]})
        return weights.mul_(2)

    compare_with_stock(nn.Identity(), make_rows(EDGE_COUNT, 2), call=call)
    with patch_all_sizes():
        weights = pyg.utils.softmax(make_rows(EDGE_COUNT, 2), **{group: groups[group]})
    assert weights.grad_fn.next_functions[0][0].name() == "GraphOpBackward"
