"""DGL's layers and readouts, forward and backward, with and without the patch."""

import pytest
import torch
from dgl_support import (
    assert_runs_on_kernels,
    assert_unchanged,
    dgl,
    differentiate,
    make_features,
)
from torch.nn import Linear

nn = dgl.nn.pytorch
WIDTH = 6
ALLOW_ZERO_DEGREE = {"allow_zero_in_degree": True}

# Each layer's arguments after the graph are named by letters: see `make_inputs`.
BIPARTITE_LAYERS = {
    "GraphConv": (lambda: nn.GraphConv(WIDTH, 4, **ALLOW_ZERO_DEGREE), "x"),
    "GraphConv weighted": (lambda: nn.GraphConv(WIDTH, 8, **ALLOW_ZERO_DEGREE), "x-w"),
    "SAGEConv mean": (lambda: nn.SAGEConv(WIDTH, 4, "mean"), "x"),
    "SAGEConv gcn": (lambda: nn.SAGEConv(WIDTH, 4, "gcn"), "xw"),
    "SAGEConv pool": (lambda: nn.SAGEConv(WIDTH, 4, "pool"), "x"),
    "SAGEConv pool weighted": (lambda: nn.SAGEConv(WIDTH, 4, "pool"), "xw"),
    "GATConv": (
        lambda: nn.GATConv(WIDTH, 4, 3, attn_drop=0.3, residual=True, **ALLOW_ZERO_DEGREE),
        "x",
    ),
    "GATv2Conv": (lambda: nn.GATv2Conv(WIDTH, 4, 3, **ALLOW_ZERO_DEGREE), "x"),
    "DotGatConv": (lambda: nn.DotGatConv(WIDTH, 4, 3, **ALLOW_ZERO_DEGREE), "x"),
    "EdgeGATConv": (lambda: nn.EdgeGATConv(WIDTH, WIDTH, 4, 2, **ALLOW_ZERO_DEGREE), "xe"),
    "GINConv sum": (lambda: nn.GINConv(Linear(WIDTH, 4), "sum", learn_eps=True), "xw"),
    "GINConv max": (lambda: nn.GINConv(Linear(WIDTH, 4), "max"), "x"),
    "EdgeConv": (lambda: nn.EdgeConv(WIDTH, 4, **ALLOW_ZERO_DEGREE), "x"),
    "AGNNConv": (lambda: nn.AGNNConv(**ALLOW_ZERO_DEGREE), "x"),
    "GMMConv": (lambda: nn.GMMConv(WIDTH, 4, WIDTH, 2, "max", **ALLOW_ZERO_DEGREE), "xe"),
    "NNConv": (lambda: nn.NNConv(WIDTH, 4, Linear(WIDTH, WIDTH * 4), "mean"), "xe"),
    "CFConv": (lambda: nn.CFConv(WIDTH, WIDTH, 5, 4), "xe"),
}
LAYERS = {
    **BIPARTITE_LAYERS,
    "GINEConv": (lambda: nn.GINEConv(Linear(WIDTH, 4)), "xe"),
    "EGATConv": (lambda: nn.EGATConv(WIDTH, WIDTH, 4, 3, 2), "xe"),
    "SGConv": (lambda: nn.SGConv(WIDTH, 4, 2), "x"),
    "TAGConv": (lambda: nn.TAGConv(WIDTH, 4), "xw"),
    "APPNPConv": (lambda: nn.APPNPConv(3, 0.1, edge_drop=0.2), "x"),
    "ChebConv": (lambda: nn.ChebConv(WIDTH, 4, 3), "xl"),
    "GCN2Conv": (lambda: nn.GCN2Conv(WIDTH, 1), "xx"),
    "GatedGCNConv": (lambda: nn.GatedGCNConv(WIDTH, WIDTH, WIDTH), "xe"),
    "GatedGraphConv": (lambda: nn.GatedGraphConv(WIDTH, WIDTH, 2, 3), "xt"),
    "RelGraphConv": (lambda: nn.RelGraphConv(WIDTH, 4, 3, "basis", 2), "xt"),
    "HGTConv": (lambda: nn.HGTConv(WIDTH, 3, 2, 2, 3), "xnt"),
    "EGNNConv": (lambda: nn.EGNNConv(WIDTH, 5, 4), "xx"),
    "TWIRLSConv": (lambda: nn.TWIRLSConv(WIDTH, 4, 5, 2), "x"),
    "SumPooling": (nn.SumPooling, "x"),
    "AvgPooling": (nn.AvgPooling, "x"),
    "MaxPooling": (nn.MaxPooling, "x"),
    "GlobalAttentionPooling": (lambda: nn.GlobalAttentionPooling(Linear(WIDTH, 1)), "x"),
    "Set2Set": (lambda: nn.Set2Set(WIDTH, 2, 1), "x"),
    "WeightAndSum": (lambda: nn.WeightAndSum(WIDTH), "x"),
}


def make_batch():
    return dgl.batch([dgl.add_self_loop(dgl.rand_graph(size, 3 * size)) for size in (20, 4, 9)])


def make_block():
    """Some destinations have no edges."""
    seeds = torch.arange(12)
    return dgl.to_block(dgl.in_subgraph(dgl.rand_graph(30, 45), seeds), seeds)


def make_inputs(g, letters):
    builders = {
        "x": lambda: make_features(g.num_src_nodes(), WIDTH),
        "e": lambda: make_features(g.num_edges(), WIDTH),
        "w": lambda: torch.rand(g.num_edges(), dtype=torch.float64, requires_grad=True),
        "n": lambda: torch.randint(2, [g.num_nodes()]),
        "t": lambda: torch.randint(3, [g.num_edges()]),
        "l": lambda: [2.0] * g.batch_size,
        "-": lambda: None,
    }
    return [builders[letter]() for letter in letters]


@pytest.fixture(autouse=True)
def default_to_f64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def run_layer(name, make_graph, order):
    make_layer, letters = LAYERS[name]
    g, layer = make_graph(), make_layer()
    inputs = make_inputs(g, letters)
    out = layer(g, *inputs)
    out = torch.cat([part.flatten() for part in out]) if isinstance(out, tuple) else out
    leaves = [tensor for tensor in inputs if getattr(tensor, "requires_grad", False)]
    return differentiate(out, [*leaves, *layer.parameters()], order)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", LAYERS)
def test_layer_on_a_batch(name, order):
    assert_runs_on_kernels(lambda: run_layer(name, make_batch, order))


@pytest.mark.parametrize("name", BIPARTITE_LAYERS)
def test_layer_on_a_block(name):
    assert_runs_on_kernels(lambda: run_layer(name, make_block, 1))


@pytest.mark.parametrize("name", ["GraphConv", "SAGEConv pool", "GATConv"])
def test_layer_in_f32(name):
    torch.set_default_dtype(torch.float32)

    def run():
        g, layer = make_batch(), LAYERS[name][0]()
        x = torch.randn(g.num_nodes(), WIDTH, requires_grad=True)
        return differentiate(layer(g, x) / 16, [x])

    assert_runs_on_kernels(run)


def test_layers_with_user_defined_reducers():
    def run():
        g, x = make_batch(), make_features(33, WIDTH)
        pna = nn.PNAConv(WIDTH, WIDTH, ["mean", "max"], ["amplification"], 2.5)
        return differentiate(nn.SAGEConv(WIDTH, 4, "lstm")(g, pna(g, x)), [x])

    assert_unchanged(run)


@pytest.mark.parametrize("target", ["nodes", "edges"])
@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min", "softmax"])
def test_readouts_with_an_empty_graph_in_the_batch(reducer, target):
    def run():
        g = dgl.batch([dgl.rand_graph(5, 9), dgl.graph(([], [])), dgl.rand_graph(3, 4)])
        frame = g.ndata if target == "nodes" else g.edata
        frame["h"] = x = make_features(getattr(g, f"num_{target}")(), 3)
        if reducer == "softmax":
            return differentiate(getattr(dgl, f"softmax_{target}")(g, "h"), [x], 2)
        return differentiate(getattr(dgl, f"readout_{target}")(g, "h", op=reducer), [x], 2)

    assert_runs_on_kernels(run)


def make_heterograph():
    sizes = {"user": 9, "item": 7}
    relations = [("user", "follows", "user"), ("user", "buys", "item"), ("item", "sold", "user")]
    edges = {
        relation: (torch.randint(sizes[relation[0]], [10]), torch.randint(sizes[relation[2]], [10]))
        for relation in relations
    }
    g = dgl.heterograph(edges, sizes)
    g.ndata["h"] = {name: make_features(size, WIDTH) for name, size in sizes.items()}
    return g


def differentiate_node_types(g, outputs):
    return differentiate(torch.cat(list(outputs.values())), list(g.ndata["h"].values()))


@pytest.mark.parametrize("cross_reducer", ["sum", "max", "mean"])
def test_hetero_graph_conv(cross_reducer):
    def run():
        g = make_heterograph()
        layers = {
            "follows": nn.GraphConv(WIDTH, 4, **ALLOW_ZERO_DEGREE),
            "buys": nn.SAGEConv(WIDTH, 4, "pool"),
            "sold": nn.SAGEConv(WIDTH, 4, "mean"),
        }
        layer = nn.HeteroGraphConv(layers, cross_reducer)
        return [differentiate_node_types(g, layer(g, g.ndata["h"])) for _ in range(2)]

    assert_runs_on_kernels(run)


@pytest.mark.parametrize("cross_reducer", ["sum", "max", "min", "mean"])
@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_multi_update_all(reducer, cross_reducer):
    def run():
        g = make_heterograph()
        functions = dgl.function.copy_u("h", "m"), getattr(dgl.function, reducer)("m", "out")
        g.multi_update_all(dict.fromkeys(g.etypes, functions), cross_reducer)
        return differentiate_node_types(g, g.ndata["out"])

    assert_runs_on_kernels(run)


@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_update_all_on_several_edge_types(reducer):
    def run():
        g = make_heterograph()
        g.update_all(dgl.function.copy_u("h", "m"), getattr(dgl.function, reducer)("m", "out"))
        return g.ndata["out"]

    assert not assert_unchanged(run)
