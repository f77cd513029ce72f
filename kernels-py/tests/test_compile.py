import gc

import pytest
import torch
from calls import compute_loss, make_call
from support import make_features, make_random_graph, needs_recent_torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kernels_rs
from kernels_rs import ops, torch_scatter


@pytest.fixture(autouse=True)
def reset_compiler():
    torch._dynamo.reset()


def run_layers(g, x, w):
    attention = ops.edge_softmax(g, ops.u_dot_v(g, x, x))
    x = ops.u_mul_e_sum(g, x, attention) + ops.copy_u_max(g, x).relu() + ops.copy_u_mean(g, x)
    x = x + kernels_rs.gat_attention(g, x.sum(-1), x.mean(-1), x, bias=w)
    return kernels_rs.aggregate(g, x, ["min", "var"]), ops.u_dot_v(g, x[:, 0, 0], x[:, 1, 1])


def make_inputs(graph):
    return make_features(graph, "u", 2, 3), make_features(graph, "e")


def attach_gradients(outputs, inputs):
    return outputs, torch.autograd.grad(sum(out.square().sum() for out in outputs), inputs)


def test_dynamic_compilation_is_reused_across_graphs():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(run_layers, backend=counter, fullgraph=True, dynamic=True)
    counts = set()
    for node_count, edge_count in [(10, 40), (10, 40), (17, 23), (30, 200), (9, 77)]:
        graph = make_random_graph(node_count, edge_count)
        inputs = make_inputs(graph)
        expected = attach_gradients(run_layers(graph, *inputs), inputs)
        assert_close(attach_gradients(compiled(graph, *inputs), inputs), expected)
        counts.add(counter.frame_count)
    assert len(counts) == 1


def test_default_settings_recompile_once_when_sizes_change():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda g, x: ops.copy_u_sum(g, x), backend=counter, fullgraph=True)
    for node_count, edge_count, compilation_count in [
        (8, 9, 1),
        (8, 9, 1),
        (11, 30, 2),
        (12, 50, 2),
        (40, 7, 2),
    ]:
        graph = make_random_graph(node_count, edge_count)
        x = make_features(graph, "u", 3)
        assert_close(compiled(graph, x), ops.copy_u_sum(graph, x))
        assert counter.frame_count == compilation_count


def test_inductor_with_a_graph_dropped_before_backward():
    def run_layer(g, x, w):
        return [ops.copy_u_max(g, ops.u_mul_e_sum(g, x, w))]

    graph = make_random_graph(12, 60)
    inputs = make_inputs(graph)
    expected = attach_gradients(run_layer(graph, *inputs), inputs)
    outputs = torch.compile(run_layer, fullgraph=True)(graph, *inputs)
    del graph
    gc.collect()
    assert_close(attach_gradients(outputs, inputs), expected)


def test_segments_and_scatter():
    def run_readout(x, lengths, index, indptr):
        return [
            ops.segment_reduce(lengths, ops.segment_softmax(lengths, x), "max"),
            *torch_scatter.scatter_max(x, index, 0, dim_size=4),
            torch_scatter.segment_csr(x, indptr, reduce="mean"),
        ]

    x = torch.randn(6, 3, dtype=torch.float64, requires_grad=True)
    ids = torch.tensor([2, 0, 4]), torch.tensor([3, 0, 0, 1, 3, 0]), torch.tensor([0, 2, 2, 6])
    compiled = torch.compile(run_readout, backend="aot_eager", fullgraph=True)
    assert_close(attach_gradients(compiled(x, *ids), x), attach_gradients(run_readout(x, *ids), x))


def test_in_place_writes_in_a_compiled_function():
    def run_layer(g, x, w):
        hidden = x * 1
        hidden += ops.u_mul_e_sum(g, hidden, w)
        return [ops.segment_softmax(torch.tensor([2, 3]), hidden).mul_(2)]

    graph = make_random_graph(5, 9)
    x, w = make_features(graph, "u", 2), make_features(graph, "e", 1).detach()
    compiled = torch.compile(run_layer, backend="aot_eager", fullgraph=True)
    assert_close(
        attach_gradients(compiled(graph, x, w), x), attach_gradients(run_layer(graph, x, w), x)
    )


def test_autocast_and_inference_mode():
    def run_layer(g, x, w):
        return ops.u_mul_e_sum(g, x @ x.T, w)

    with torch.inference_mode(), torch.autocast("cpu"):
        graph, x, w = make_random_graph(5, 9), torch.randn(5, 4), torch.randn(9)
        assert_close(
            torch.compile(run_layer, backend="aot_eager")(graph, x, w), run_layer(graph, x, w)
        )


def run_model(x, edge_index):
    g = kernels_rs.Graph.from_edge_index(edge_index, x.shape[0])
    return [ops.u_mul_e_max(g, x * 2, ops.edge_softmax(g, ops.u_dot_v(g, x, x)))]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_graph_is_built_inside_one_compilation(backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(run_model, backend=counter, fullgraph=True, dynamic=True)
    counts = set()
    for node_count, edge_count in [(10, 40), (10, 40), (17, 23), (30, 200)]:
        x = torch.randn(node_count, 3, requires_grad=True)
        edge_index = torch.randint(node_count, (2, edge_count))
        expected = attach_gradients(run_model(x, edge_index), x)
        assert_close(attach_gradients(compiled(x, edge_index), x), expected)
        counts.add(counter.frame_count)
    assert len(counts) == 1


@needs_recent_torch
def test_sizes_are_inferred_inside_a_compiled_function():
    def run_layer(x, edge_index):
        sums = ops.copy_u_sum(kernels_rs.Graph.from_edge_index(edge_index), x)
        return [sums + x, torch_scatter.scatter_max(x[edge_index[0]], edge_index[1], 0)[0]]

    compiled = torch.compile(run_layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for node_count in (5, 9):
        x = torch.randn(node_count, 3, requires_grad=True)
        edge_index = torch.stack([torch.randperm(node_count) for _ in range(2)])
        expected = attach_gradients(run_layer(x, edge_index), x)
        assert_close(attach_gradients(compiled(x, edge_index), x), expected)


def test_a_graph_leaves_a_compiled_function():
    def build_graph(edge_index, x):
        g = kernels_rs.Graph.from_edge_index(edge_index, 5)
        y = ops.copy_u_sum(g, x)
        return g, y * torch.from_numpy(g.in_degrees())

    compiled = torch.compile(build_graph, backend="aot_eager")
    for _ in range(2):
        edge_index, x = torch.randint(5, (2, 9)), torch.randn(5)
        (actual, y), (expected, z) = compiled(edge_index, x), build_graph(edge_index, x)
        edge_index.zero_()
        assert_close((y, actual.edges()), (z, expected.edges()))


def test_a_bad_index_raises_in_a_compiled_function():
    compiled = torch.compile(run_model, backend="aot_eager")
    with pytest.raises(ValueError, match="dst"):
        compiled(torch.ones(3, 2), torch.tensor([[0, 1], [1, 3]]))


@needs_recent_torch
@pytest.mark.parametrize("name", ["mapped add prod", "edge_softmax of a subgraph", "gatv2"])
def test_calls_and_their_transforms_compile_whole(graph, name):
    call, inputs = make_call(graph, name)

    def run_step(*inputs):
        return [*call(*inputs), torch.func.grad(lambda *x: compute_loss(call(*x)))(*inputs)]

    compiled = torch.compile(run_step, backend="aot_eager", fullgraph=True)
    assert_close(
        attach_gradients(compiled(*inputs), inputs), attach_gradients(run_step(*inputs), inputs)
    )


@pytest.mark.parametrize("is_compiled", [False, True])
def test_offloading_and_checkpointing(is_compiled):
    def run_layers(x, edge_index):
        (y,) = checkpoint(run_model, x, edge_index, use_reentrant=False)
        return [torch_scatter.scatter_max(y[edge_index[0]], edge_index[1], 0, dim_size=9)[0]]

    x, edge_index = torch.randn(9, 3, requires_grad=True), torch.randint(9, (2, 30))
    expected = attach_gradients(run_layers(x, edge_index), x)
    function = torch.compile(run_layers, backend="aot_eager") if is_compiled else run_layers
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        outputs = function(x, edge_index.clone())
    gc.collect()
    assert_close(attach_gradients(outputs, x), expected)


def test_other_families_run_eagerly_under_compile():
    def run_layer(x):
        return kernels_rs.elementwise("QADD", x * 2, kernels_rs.reduce(x * 3, "max", 0)) + 1

    compiled = torch.compile(run_layer, backend="aot_eager")
    for _ in range(2):
        x = torch.randn(5, 3)
        assert_close(compiled(x), run_layer(x))
