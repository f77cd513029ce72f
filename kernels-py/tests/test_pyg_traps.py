"""Hand-written layers that do what a lazy tensor could get wrong, patched against stock."""

import copy
import io
import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from pyg_support import (
    EDGE_COUNT,
    NODE_COUNT,
    WIDTH,
    assert_same_error,
    compare_with_stock,
    make_edges,
    make_rows,
    patch_all_sizes,
    pyg,
)
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kernels_rs
from kernels_rs import torch_scatter

conv = pyg.nn


class Layer(conv.MessagePassing):
    """Its message is `compute(self, x_i, x_j, e)`."""

    def __init__(self, compute, aggr="sum", **options):
        super().__init__(aggr, **options)
        self.compute, self.weight = compute, nn.Parameter(torch.randn(WIDTH))

    def forward(self, x, edge_index, e):
        self.source = x = x * 1
        return self.propagate(edge_index, x=x, e=e * 1)

    def message(self, x_i, x_j, e):
        return self.compute(self, x_i, x_j, e)


class PlainLayer(Layer):
    """PyG generates no `propagate` for a class that defines one."""

    def propagate(self, *arguments, **keywords):
        return conv.MessagePassing.propagate(self, *arguments, **keywords)


def make_inputs():
    return make_rows(NODE_COUNT, WIDTH), make_edges(), make_rows(EDGE_COUNT, WIDTH)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0].square() * grad


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


def compute_norm(x):
    return (x * x).sum(-1, keepdim=True).sqrt() * x.cos()


def modify_gathered(_, a, b, e):
    before, view = b * 2, b.view(-1, 2, WIDTH // 2)
    b.mul_(3)
    b += a
    return before + b + view.flatten(1)


def modify_view(_, a, b, e):
    total = a + b
    total.unsqueeze(-1)[:, 0] = 5
    b.detach().zero_()
    return total + b


def modify_sources(layer, a, b, e):
    total = b + e
    layer.source.mul_(2)
    e.add_(1)
    layer.source.detach().numpy()[0] = 7
    return total + a + e


def skip_gradients(layer, a, b, e):
    with torch.no_grad():
        gate = (a * e * layer.weight).sigmoid()
    return gate * b + a.detach() * e


def hook_gradient(_, a, b, e):
    product = b * e
    b.register_hook(lambda grad: grad * 2)
    return product + b


def mask_rows(layer, a, b, e):
    b[::2] = layer.weight
    a.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
    return Cube.apply(b) + Cube.apply(a)


def write_through_data(_, a, b, e):
    total = b + e
    b.data.clamp_(-0.1, 0.1)
    return total * b


def differentiate_inside(_, a, b, e):
    gap, options = a - b, {"create_graph": True, "allow_unused": True}
    cube = Cube.apply(gap)
    energy = (gap * gap).sum(-1).sqrt().sum() + (gap.cos() * b.view(-1, 2, 4).sum(-1)[:, :1]).sum()
    gradients = torch.autograd.grad(energy + gap.tanh().sum() + cube.sum(), [gap, b, e], **options)
    return gradients[0] * e + gradients[1]


def save_and_load(_, a, b, e):
    file = io.BytesIO()
    torch.save((a + b).detach(), file)
    file.seek(0)
    return torch.load(file) + copy.deepcopy(a.detach()) + torch.tensor(b.tolist(), dtype=e.dtype)


def accumulate_many(_, a, b, e):
    for _ in range(40):
        b = (b * a + e).tanh()
    return b


FUSED_MESSAGES = {
    "arithmetic": lambda _, a, b, e: (2 - a) * -b / (3 + e * e) + 1 / (a * a + 1) - b**2,
    "functions": lambda _, a, b, e: F.gelu(a) + F.silu(b).abs() * F.leaky_relu(a + e, 0.3).exp(),
    "torch": lambda _, a, b, e: torch.mul(torch.sigmoid(a), torch.add(b, e)).contiguous(),
    "parameter": lambda m, a, b, e: b * m.weight + m.weight[None] * a + b * m.weight[0],
    "weight": lambda _, a, b, e: e[:, :1] * b,
    "heads": lambda _, a, b, e: (
        b.view(-1, 2, WIDTH // 2) * e[:, :2, None] + a.unflatten(1, (2, -1))
    ),
    "outer product": lambda _, a, b, e: (a + b)[..., None] * b.unsqueeze(1),
    "metadata": lambda _, a, b, e: b * b.size(-1) + len(b) + b.new_ones(b.shape[1]) * b.dim(),
    "no dropout": lambda _, a, b, e: F.dropout(b, 0.5, training=False),
    "no gradient": skip_gradients,
    "modified sources": modify_sources,
}
OTHER_MESSAGES = {
    "dot": lambda _, a, b, e: (a * b).sum(-1, keepdim=True) * b + torch.sum(a, dim=1)[:, None],
    "sum of edges": lambda _, a, b, e: b + a.sum(0) + b.sum(),
    "alpha": lambda _, a, b, e: torch.add(a, b, alpha=3) + torch.div(a, e, rounding_mode="floor"),
    "mask": lambda _, a, b, e: torch.where(a > b, a, e) * (b > 0) * True,
    "clamp": lambda _, a, b, e: b.relu().clamp(min=0) + torch.maximum(a, b),
    "promotion": lambda _, a, b, e: b.float() * a + b * e.float() + b * torch.tensor(2),
    "leading axis": lambda _, a, b, e: (b * torch.ones(2, 1, 1, dtype=b.dtype)).sum(0),
    "edge axis": lambda _, a, b, e: b.view(-1).view(-1, WIDTH) + a.flip(0) + b.T.T + b[:, [0]],
    "concatenation": lambda _, a, b, e: torch.cat([a, b - a], dim=-1),
    "dropout": lambda _, a, b, e: F.dropout(a + b, 0.5),
    "in-place activation": lambda _, a, b, e: F.relu(a + b, inplace=True),
    "out": lambda _, a, b, e: torch.mul(a.detach(), 2, out=(b + 1).detach()) * e,
    "custom function": lambda m, a, b, e: Cube.apply(b * m.weight + a),
    "checkpoint": lambda _, a, b, e: checkpoint(Cube.apply, a * b, use_reentrant=False) * e,
    "checkpointed sum": lambda _, a, b, e: checkpoint(compute_norm, a * b, use_reentrant=False),
    "identity function": lambda _, a, b, e: ReverseGradient.apply(a * b) * e,
    "vmap": lambda _, a, b, e: torch.vmap(torch.outer)(a, b + e).sum(-1),
    "kernels": lambda _, a, b, e: torch_scatter.scatter_softmax(b, torch.arange(len(b)) % 3, 0),
    "modified gather": modify_gathered,
    "modified view": modify_view,
    "masked rows": mask_rows,
    "data": write_through_data,
    "vmap of a closure": lambda m, a, b, e: torch.vmap(lambda w: (a + b) * w)(e[:2]).sum(0),
    "grad of a closure": lambda _, a, b, e: torch.func.grad(lambda z: (z * b).tanh().sum())(e),
    "gradient hook": hook_gradient,
    "inner gradient": differentiate_inside,
    "serialization": save_and_load,
    "long chain": accumulate_many,
}
MESSAGES = FUSED_MESSAGES | OTHER_MESSAGES


@pytest.mark.parametrize("layer_class", [Layer, PlainLayer])
@pytest.mark.parametrize("name", MESSAGES)
def test_message(name, layer_class):
    report = compare_with_stock(layer_class(MESSAGES[name], node_dim=0), *make_inputs())
    assert "fused" in report and "stock" not in report
    assert ("stored" in report) == (name in OTHER_MESSAGES), report


@pytest.mark.parametrize("aggr", ["mean", "max", "min", "mul", "var"])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_aggregation_and_flow(aggr, flow):
    compare_with_stock(Layer(lambda _, a, b, e: b - a * e, aggr, flow=flow), *make_inputs())


@pytest.mark.parametrize("aggr", ["max", "min"])
@pytest.mark.parametrize("compute", [lambda _, a, b, e: b, lambda _, a, b, e: (b + e).relu()])
def test_ties_split_the_gradient(aggr, compute):
    x, edge_index, e = make_inputs()
    x, e = (tensor.detach().round().requires_grad_() for tensor in (x, e))
    x.data[0, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    compare_with_stock(Layer(compute, aggr), x, edge_index, e)


@pytest.mark.parametrize("aggr", ["sum", "max", "softmax"])
def test_higher_derivatives_and_transforms(aggr):
    def differentiate(model, x, edge_index, e):
        def get_loss(x):
            return model(x, edge_index, e).sin().sum()

        (gradient,) = torch.autograd.grad(get_loss(x), x, create_graph=True)
        tangent = torch.func.jvp(get_loss, (x,), (x,))[1]
        hessian = torch.autograd.functional.hessian(get_loss, x, vectorize=True)
        with torch.autograd.forward_ad.dual_level():
            dual = get_loss(torch.autograd.forward_ad.make_dual(x, x))
            forward_tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        return gradient, tangent, forward_tangent, hessian, torch.func.grad(get_loss)(x)

    layer = Layer(lambda _, a, b, e: b if aggr == "max" else (a - b).tanh() * e, aggr)
    compare_with_stock(layer, *make_inputs(), call=differentiate)


@pytest.mark.parametrize(
    "layer",
    [
        conv.SAGEConv(WIDTH, WIDTH, "max", root_weight=False),
        conv.SimpleConv("mul"),
        conv.GINEConv(nn.Linear(WIDTH, WIDTH)),
        conv.AGNNConv(requires_grad=False),
    ],
)
def test_features_are_modified_before_backward(layer):
    def call(model, x, edge_index, e):
        x, arguments = x * 1, [e] if isinstance(model, conv.GINEConv) else []
        out = model(x + 0 if isinstance(model, conv.AGNNConv) else x, edge_index, *arguments)
        x += out
        return x

    compare_with_stock(layer, *make_inputs(), call=call)


def test_a_kept_gather_has_a_gradient():
    def keep_gather(layer, a, b, e):
        layer.kept = [b]
        return (b * e).tanh()

    def call(model, *inputs):
        out = model(*inputs)
        return out, torch.autograd.grad(out.sum(), model.kept, create_graph=True)

    compare_with_stock(Layer(keep_gather), *make_inputs(), call=call)


def test_a_hook_that_would_miss_a_gradient_is_refused():
    def hook_late(_, a, b, e):
        total = (a * b).sum(-1, keepdim=True)
        b.retain_grad()
        return total

    with patch_all_sizes(), pytest.raises(RuntimeError, match="retain_grad.*before its first use"):
        Layer(hook_late).double()(*make_inputs())


class EdgeLayer(conv.MessagePassing):
    def forward(self, x, edge_index):
        x = x * 1
        gaps = self.edge_updater(edge_index, x=x)
        x.zero_()
        return gaps, self.propagate(edge_index.flip(0), x=x, gaps=gaps)

    def edge_update(self, x_i, x_j):
        return x_i - x_j

    def message(self, x_j, gaps):
        return x_j + gaps

    def aggregate(self, inputs, index, edge_index_j):
        by_source = pyg.utils.scatter(inputs, edge_index_j, 0, NODE_COUNT + 2, "mean")
        return by_source + inputs.new_zeros(by_source.shape).index_add(0, index, inputs)


def test_lazy_values_escape_through_edge_update_and_aggregate():
    compare_with_stock(EdgeLayer(), *make_inputs()[:2])


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("layer", [EdgeLayer(), conv.SAGEConv(WIDTH, WIDTH, "max")])
def test_checkpointed_layer(layer, is_reentrant):
    def call(model, x, edge_index):
        outputs = checkpoint(model, x, edge_index, use_reentrant=is_reentrant)
        sum((y * y).sum() for y in outputs).backward()
        return x.grad

    compare_with_stock(layer, *make_inputs()[:2], call=call)


def test_hooks_on_an_activation_get_gradients():
    def call(model, x, edge_index):
        kept = []
        model.act.register_forward_hook(lambda _, __, out: kept.append(out))
        return torch.autograd.grad(model(x, edge_index).sin().sum(), kept)

    layer = conv.ResGatedGraphConv(WIDTH, WIDTH)
    assert "its Sigmoid has hooks" in compare_with_stock(layer, *make_inputs()[:2], call=call)


def test_a_compiled_submodule_gets_ordinary_tensors():
    layer = conv.ResGatedGraphConv(WIDTH, WIDTH).double()
    layer.act = torch.compile(nn.Sequential(nn.Tanh()), backend="aot_eager", fullgraph=True)
    assert "compiled" in compare_with_stock(layer, *make_inputs()[:2])


def test_a_reversible_block_frees_the_storage_of_a_result():
    def call(model, x, edge_index):
        out = model[1](model[0](x, edge_index), edge_index).clone()
        out.sin().sum().backward()
        return out.detach(), x.grad

    block = conv.GroupAddRev(conv.SAGEConv(WIDTH // 2, WIDTH // 2), num_groups=2)
    model = nn.ModuleList([conv.GCNConv(WIDTH, WIDTH, bias=False), block])
    compare_with_stock(model, make_rows(200, WIDTH), make_edges(), call=call)


def test_edge_features_from_inference_mode():
    def call(model, x, edge_index, e):
        with torch.inference_mode():
            e = e * 2
        return model(x, edge_index, e)

    compare_with_stock(conv.GINEConv(nn.Linear(WIDTH, 2)), *make_inputs(), call=call)


def test_a_custom_function_keeps_no_message_after_backward():
    def record_message(_, a, b, e):
        out = Cube.apply(a + b)
        references.append(weakref.ref(b.node))
        return out

    references = []
    with patch_all_sizes():
        loss = Layer(record_message).double()(*make_inputs()).sum()
        loss.backward()
    assert references[0]() is None and loss.grad_fn is not None


def test_masked_group_of_a_softmax_with_offsets():
    scores, offsets = make_rows(EDGE_COUNT, 2), torch.tensor([0, 5, EDGE_COUNT])
    scores.data[:5] = -math.inf
    compare_with_stock(nn.Identity(), scores, call=lambda _, x: pyg.utils.softmax(x, ptr=offsets))


@pytest.mark.parametrize(
    "step", ["message_forward_pre", "message_forward", "aggregate_forward_pre"]
)
def test_hooks_receive_ordinary_tensors(step):
    def record_types(_, *arguments):
        types.update(map(type, torch.utils._pytree.tree_leaves(arguments)))

    layer, types = conv.SAGEConv(WIDTH, WIDTH), set()
    getattr(layer, f"register_{step}_hook")(record_types)
    assert "the layer has hooks" in compare_with_stock(layer, *make_inputs()[:2])
    assert types <= {torch.Tensor, int, type(None)}


def test_explainer():
    def explain(model, x, edge_index):
        config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = pyg.explain.Explainer(
            model, pyg.explain.GNNExplainer(3), "model", config, "attributes", "object"
        )
        explanation = explainer(x, edge_index)
        return explanation.node_mask.detach(), explanation.edge_mask.detach()

    model, x = conv.GAT(WIDTH, WIDTH, 2), torch.randn(NODE_COUNT, WIDTH)
    report = compare_with_stock(model, x, make_edges(), call=explain, dtype=torch.float32)
    assert "an explainer is active" in report


def test_decomposed_layers_batched_features_and_integers():
    x, edge_index, _ = make_inputs()
    layer = conv.GCNConv(WIDTH, WIDTH, decomposed_layers=2)
    assert "decomposed_layers" in compare_with_stock(layer, x, edge_index)
    batch = make_rows(2, NODE_COUNT, WIDTH)
    assert "first axis" in compare_with_stock(conv.GCNConv(WIDTH, WIDTH), batch, edge_index)
    assert "torch.int64" in compare_with_stock(conv.SimpleConv(), x.long(), edge_index)


@pytest.mark.parametrize("edge_count", [0, 1, 2])
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "TransformerConv"])
def test_few_edges(name, edge_count):
    layer, x = getattr(conv, name)(WIDTH, WIDTH), make_rows(NODE_COUNT, WIDTH)
    compare_with_stock(layer, x, make_edges(edge_count=edge_count))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(mode):
    def call(model, x, edge_index, e):
        with mode():
            return model(x, edge_index.clone(), e).clone()

    for name in ("arithmetic", "modified gather", "modified sources"):
        compare_with_stock(Layer(MESSAGES[name]), *make_inputs(), call=call)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATv2Conv", "TransformerConv"])
def test_autocast(name):
    def call(model, *inputs):
        with torch.autocast("cpu"):
            return model(*inputs)

    x = torch.randn(NODE_COUNT, WIDTH).requires_grad_()
    options = {"call": call, "dtype": torch.float32, "rtol": 0.1, "atol": 0.1}
    report = compare_with_stock(getattr(conv, name)(WIDTH, WIDTH), x, make_edges(), **options)
    assert f"stored {WIDTH} " not in report


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("bad_id", [-1, NODE_COUNT])
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_bad_indices_raise_stock_errors(name, side, bad_id):
    layer, x, edge_index = (
        getattr(conv, name)(WIDTH, 2),
        torch.randn(NODE_COUNT, WIDTH),
        make_edges(),
    )
    edge_index[side, 3] = bad_id
    assert_same_error(lambda: layer(x, edge_index))


@pytest.mark.parametrize(
    "compute",
    [
        lambda _, a, b, e: b + e[:, :3],
        lambda _, a, b, e: b * e[:5],
        lambda _, a, b, e: b.view(-1, 7),
        lambda _, a, b, e: (b + e)[:5],
        lambda _, a, b, e: b.sum(5),
    ],
)
def test_bad_messages_raise_stock_errors(compute):
    assert_same_error(lambda: Layer(compute).double()(*make_inputs()))


def test_writes_to_edge_index_are_seen():
    @torch.no_grad()
    def call(model, x, edge_index, _):
        outputs = [model(x, edge_index)]
        edge_index.numpy()[1, :30] = 0
        outputs += [pyg.utils.scatter(x[edge_index[0]], edge_index[1]), model(x, edge_index)]
        edge_index.data[0, :30] = 1
        return [*outputs, model(x, edge_index)]

    for name in ("GCNConv", "SAGEConv", "GATConv"):
        compare_with_stock(getattr(conv, name)(WIDTH, WIDTH), *make_inputs(), call=call)


def test_cached_normalization_returns_new_tensors():
    edge_index = make_edges()
    expected = conv.conv.gcn_conv.gcn_norm(edge_index)
    with patch_all_sizes():
        for _ in range(3):
            actual = conv.conv.gcn_conv.gcn_norm(edge_index)
            assert_close(actual, expected)
            actual[0].zero_(), actual[1].zero_()
            assert conv.conv.gcn_conv.gcn_norm(edge_index, add_self_loops=False)[0] is edge_index


def test_compile_export_and_script():
    model, (x, edge_index, _) = conv.GAT(WIDTH, WIDTH, 2).double(), make_inputs()
    sage = conv.SAGEConv(WIDTH, WIDTH, "max").double()
    expected = model(x, edge_index), sage(x, edge_index)
    with patch_all_sizes():
        compiled = torch.compile(model, backend="aot_eager")
        whole = torch.compile(sage, backend="aot_eager", fullgraph=True)
        assert_close((compiled(x, edge_index), whole(x, edge_index)), expected)
        assert_close(
            torch.export.export(sage, (x, edge_index)).module()(x, edge_index), expected[1]
        )
        if hasattr(torch.jit, "script"):
            for layer in (sage, conv.GCNConv(WIDTH, 2).double(), conv.AGNNConv().double()):
                assert_close(torch.jit.script(layer)(x, edge_index), layer(x, edge_index))


def test_compiled_and_scripted_functions_take_lazy_tensors():
    def activate(x):
        return x * x.sigmoid()

    functions = [torch.compile(activate, backend="aot_eager")]
    functions += [torch.jit.script(activate)] if hasattr(torch.jit, "script") else []
    for function in functions:
        layer = Layer(lambda _, a, b, e, function=function: function(a + b) * e)
        compare_with_stock(layer, *make_inputs())


def test_a_model_pickles_under_the_patch():
    model, (x, edge_index, _) = conv.GAT(WIDTH, WIDTH, 2).double(), make_inputs()
    with kernels_rs.patch_pyg():
        file = io.BytesIO()
        torch.save(model, file)
    file.seek(0)
    assert_close(torch.load(file, weights_only=False)(x, edge_index), model(x, edge_index))
