import inspect
import pickle
from unittest import mock

import pytest
import torch
from dgl_support import dgl
from torch.testing import assert_close

import kernels_rs
from kernels_rs import _native, ops


@pytest.fixture
def g():
    return dgl.add_self_loop(dgl.rand_graph(30, 150))


@pytest.fixture
def calls(monkeypatch):
    """The operation of each native forward call."""
    operations, forward = [], _native.forward

    def record_operation(structure, operation, *arguments):
        operations.append(operation)
        return forward(structure, operation, *arguments)

    monkeypatch.setattr(_native, "forward", record_operation)
    return operations


def test_names_and_signatures():
    def describe_signature(function):
        return [
            (parameter.name, parameter.default)
            for parameter in inspect.signature(function).parameters.values()
        ]

    functions = dict(inspect.getmembers(dgl.ops, inspect.isfunction))
    names = set(functions) - {"segment_mm", "gather_mm"}
    assert len(names) == 62
    for name in names:
        assert describe_signature(getattr(ops, name)) == describe_signature(functions[name]), name


def test_a_graph_is_converted_once_and_again_when_it_changes(g):
    x, first = torch.randn(30, 4), kernels_rs.Graph.from_dgl(g)
    assert kernels_rs.Graph.from_dgl(g.local_var()) is first
    for change in (lambda: g.add_edges([0, 1], [5, 5]), lambda: g.remove_edges([3, 4])):
        change()
        assert_close(ops.copy_u_sum(g, x), dgl.ops.copy_u_sum(g, x))
    assert_close(ops.copy_u_sum(pickle.loads(pickle.dumps(g)), x), dgl.ops.copy_u_sum(g, x))


def test_a_graph_with_no_edges():
    assert ops.copy_u_sum(dgl.graph(([], []), num_nodes=2), torch.ones(2)).tolist() == [0, 0]


@pytest.mark.parametrize("change", [lambda g: g.formats("csc"), lambda g: g.int(), dgl.reverse])
def test_edge_order(g, change):
    g, x, w = change(g), torch.randn(30, 4), torch.randn(180, 1)
    assert_close(ops.u_mul_e_sum(g, x, w), dgl.ops.u_mul_e_sum(g, x, w))


@pytest.mark.parametrize("is_block", [False, True])
@pytest.mark.parametrize(
    "make_layer, kernel",
    [
        (lambda: dgl.nn.GraphConv(6, 4), ("copy_lhs", "sum")),
        (lambda: dgl.nn.SAGEConv(6, 4, "mean"), ("copy_lhs", "mean")),
        (lambda: dgl.nn.SAGEConv(6, 4, "pool"), ("copy_lhs", "max")),
        (lambda: dgl.nn.GATConv(6, 4, 3), ("edge_softmax", None)),
        (lambda: dgl.nn.GINConv(torch.nn.Linear(6, 4), "max", learn_eps=True), ("copy_lhs", "max")),
    ],
)
def test_layers(g, calls, make_layer, kernel, is_block):
    if is_block:
        seeds = torch.arange(8)
        g = dgl.to_block(dgl.in_subgraph(g, seeds), seeds)
    layer, x = make_layer().double(), torch.randn(g.num_src_nodes(), 6).double().requires_grad_()

    def run_step():
        out = layer(g, x)
        return out, torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])

    with kernels_rs.patch_dgl():
        actual = run_step()
    assert kernel in [(operation.name, operation.reducer) for operation in calls]
    calls.clear()
    assert_close(actual, run_step())
    assert not calls


@pytest.mark.parametrize(
    "name", ["sum_nodes", "mean_nodes", "max_nodes", "softmax_nodes", "sum_edges"]
)
def test_readouts(g, calls, name):
    batch = dgl.batch([g, dgl.rand_graph(5, 9)])
    batch.ndata["h"], batch.edata["h"] = torch.randn(35, 3), torch.randn(189, 3)
    with kernels_rs.patch_dgl():
        actual = getattr(dgl, name)(batch, "h")
    assert calls
    assert_close(actual, getattr(dgl, name)(batch, "h"))


def test_several_edge_types_pass_through(calls):
    g = dgl.heterograph({("a", "x", "b"): ([0, 1], [0, 0]), ("a", "y", "b"): ([1], [1])})
    g.nodes["a"].data["h"] = torch.tensor([[1.0], [10.0]])
    with kernels_rs.patch_dgl():
        g.update_all(dgl.function.copy_u("h", "m"), dgl.function.sum("m", "h"))
    assert g.nodes["b"].data["h"].tolist() == [[11], [10]] and not calls
    with pytest.raises(ValueError, match="one edge type"):
        ops.copy_u_sum(g, torch.ones(2))


@pytest.mark.parametrize("cuda", [False, True])
def test_cuda_tensors_are_intercepted_only_with_the_cuda_flag(g, calls, cuda):
    with (
        kernels_rs.patch_dgl(cuda=cuda),
        mock.patch.multiple(torch.Tensor, is_cpu=False, is_cuda=True),
    ):
        dgl.ops.copy_u_sum(g, torch.ones(30))
    assert len(calls) == cuda


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_degrees(g, idtype):
    g, block = g.astype(idtype), dgl.create_block(([0, 3, 3], [1, 1, 0]), 5, 3, idtype=idtype)

    def get_degrees():
        return [
            (graph.in_degrees(), graph.out_degrees(), graph.in_degrees([1])) for graph in (g, block)
        ]

    with kernels_rs.patch_dgl():
        dgl.ops.copy_u_sum(g, torch.ones(30))
        g.add_edges([0], [5])
        dgl.ops.copy_u_sum(g, torch.ones(30))
        actual = get_degrees()
    assert "kernels_rs" in block._graph._cache
    assert_close(actual, get_degrees())


def test_patches_nest_and_are_undone():
    original = dgl.ops.gspmm
    kernels_rs.patch_dgl()
    with kernels_rs.patch_dgl():
        pass
    assert dgl.ops.gspmm is not original
    kernels_rs.unpatch_dgl()
    assert dgl.ops.gspmm is original


def test_compiling_with_a_dgl_graph(g):
    compiled = torch.compile(lambda g, x: ops.copy_u_mean(g, x * 2), backend="aot_eager")
    for graph in (g, g, dgl.rand_graph(30, 99)):
        x = torch.randn(30, 4)
        assert_close(compiled(graph, x), dgl.ops.copy_u_mean(graph, x * 2))
