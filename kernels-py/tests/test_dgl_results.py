"""Programs whose results `patch_dgl()` could change: DGL's special cases, and in-place writes."""

import copy
import math
import pickle
from unittest import mock

import pytest
import torch
import torch._dynamo
from dgl_support import (
    assert_runs_on_kernels,
    assert_unchanged,
    dgl,
    differentiate,
    make_features,
)
from torch.autograd.functional import hessian, jacobian

import kernels_rs

fn = dgl.function


def make_graph():
    """Nodes 2 and 3 have no in-edges, and the edges are not sorted."""
    return dgl.graph(([2, 0, 1, 0], [1, 1, 1, 0]), num_nodes=4)


def test_empty_rows_stay_infinite_until_the_cross_reduction():
    g = dgl.heterograph({("n", "a", "n"): ([0], [0]), ("n", "b", "n"): ([1], [1])})
    g.ndata["h"] = torch.tensor([3.0, 5])
    with kernels_rs.patch_dgl():
        g.multi_update_all(dict.fromkeys("ab", (fn.copy_u("h", "m"), fn.min("m", "h"))), "min")
    assert g.ndata["h"].tolist() == [3, 5]


def test_shortest_paths():
    def run():
        g, distances = make_graph(), torch.tensor([math.inf, math.inf, 0, math.inf])
        return torch.minimum(distances, dgl.ops.u_add_e_min(g, distances, torch.ones(4)))

    assert_runs_on_kernels(run)


@pytest.mark.parametrize("reducer", [fn.sum, fn.mean, fn.max, fn.min])
@pytest.mark.parametrize(
    "method, ids", [("pull", [1, 3]), ("push", [0, 2]), ("send_and_recv", [2, 0, 3])]
)
def test_partial_updates(method, ids, reducer):
    def run():
        g, x, w = make_graph(), make_features(4, 2), make_features(4, 1)
        g.ndata["h"], g.edata["w"] = x, w
        getattr(g, method)(ids, fn.u_mul_e("h", "w", "m"), reducer("m", "h"))
        return differentiate(g.ndata["h"], [x, w], 2)

    assert_runs_on_kernels(run)


@pytest.mark.parametrize("name", ["copy_u_max", "copy_e_min", "u_mul_e_max", "u_div_e_min"])
def test_gradient_of_empty_rows_and_ties(name):
    def run():
        inputs = [torch.ones(4, 2, requires_grad=True) for _ in range(1 if "copy" in name else 2)]
        return differentiate(getattr(dgl.ops, name)(make_graph(), *inputs), inputs, 2)

    assert_runs_on_kernels(run)


def test_ties_in_a_large_graph():
    def run():
        x = torch.randint(3, [2000, 20]).float().requires_grad_()
        out = dgl.ops.copy_u_max(dgl.rand_graph(2000, 50_000), x)
        return out, torch.autograd.grad(out.sum(), x)

    assert_runs_on_kernels(run)


def test_gradient_of_a_single_destination():
    def run():
        x = make_features(3, 17)
        return differentiate(
            dgl.ops.copy_u_max(dgl.create_block(([0, 1, 2], [0, 0, 0])), x), [x], 2
        )

    assert_unchanged(run)


def test_hessian_through_max():
    def compute_loss(x):
        return dgl.ops.copy_e_max(dgl.graph(([0, 0, 0], [0, 1, 1])), x).square().sum()

    with kernels_rs.patch_dgl():
        actual = hessian(compute_loss, torch.tensor([4.0, 5, 6]))
    assert actual.equal(torch.tensor([2.0, 0, 2]).diag())


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("name", ["copy_u_max", "u_mul_e_min", "u_mul_e_mean", "u_dot_v"])
def test_special_values_in_the_upstream_gradient(name, value):
    def run():
        inputs = [make_features(4, 2) for _ in range(1 if "copy" in name else 2)]
        out = getattr(dgl.ops, name)(make_graph(), *inputs)
        grad = torch.ones_like(out)
        grad[1:, 0] = value
        return torch.autograd.grad(out, inputs, grad)

    assert_runs_on_kernels(run)


@pytest.mark.parametrize(
    "call",
    [
        lambda g, h: h.add_(dgl.ops.u_mul_e_sum(g, h, torch.rand(4, 1).double())),
        lambda g, h: h.add_(dgl.ops.u_div_e_max(g, h, torch.rand(4, 1).double()).relu()),
        lambda g, h: h.add_(dgl.ops.e_div_v(g, torch.rand(4, 1).double(), h)),
        lambda g, h: h.add_(dgl.ops.u_dot_v(g, torch.rand(4, 2).double(), h)),
        lambda g, h: h.add_(dgl.ops.copy_u_max(g, h).relu_()),
        lambda g, h: h.add_(dgl.ops.copy_u_mean(g, h).mul_(2)),
        lambda g, h: h.add_(dgl.ops.edge_softmax(g, h)),
        lambda g, h: h.add_(dgl.ops.segment_softmax(torch.tensor([3, 1]), h).mul_(2)),
        lambda g, h: h.add_(dgl.ops.segment_reduce(torch.tensor([4]), h, "max").mul_(2)),
    ],
)
def test_in_place_writes_between_forward_and_backward(call):
    def run():
        x = make_features(4, 2)
        return differentiate(call(make_graph(), x * 1), [x])

    assert_runs_on_kernels(run)


def test_division_by_integer_degrees():
    def run():
        g, x = make_graph(), torch.randn(4, 2, requires_grad=True)
        return differentiate(dgl.ops.e_div_v(g, x, g.in_degrees()), [x])

    assert_runs_on_kernels(run)


@pytest.mark.parametrize("name", ["u_mul_e_sum", "u_mul_e_max", "u_add_v"])
def test_bf16_under_autocast(name):
    def run():
        with torch.autocast("cpu"):
            x = torch.randint(4, [4, 2]).float() @ torch.eye(2)
            return getattr(dgl.ops, name)(make_graph(), x, x)

    assert_unchanged(run)


X = torch.tensor([1.0, 10, 100, 1000])
READERS = {
    "u_add_v": lambda g: dgl.ops.u_add_v(g, X, X),
    "u_mul_e_sum": lambda g: dgl.ops.u_mul_e_sum(g, X, X),
    "copy_u_max": lambda g: dgl.ops.copy_u_max(g, X),
    "softmax": lambda g: dgl.ops.edge_softmax(g, X.log(), norm_by="src"),
    "in_degrees": lambda g: g.in_degrees(),
    "out_degrees": lambda g: g.out_degrees(),
}
WRITERS = {
    "src": lambda g, endpoints: g.edges()[0].__setitem__(0, 3),
    "dst": lambda g, endpoints: g.edges()[1].numpy().__setitem__(0, 2),
    "constructor's tensor": lambda g, endpoints: endpoints[0].data.copy_(endpoints[1]),
    "csc indices": lambda g, endpoints: g.adj_tensors("csc")[1].fill_(3),
    "csc edge ids": lambda g, endpoints: g.adj_tensors("csc")[2].copy_(torch.tensor([1, 2, 3, 0])),
    "degrees": lambda g, endpoints: (g.in_degrees().fill_(9), g.out_degrees().fill_(9)),
    "structure": lambda g, endpoints: (g.add_edges([3], [2]), g.remove_edges([0])),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("first_reader", READERS)
def test_writes_to_a_graph(first_reader, writer):
    def run():
        endpoints = make_graph().edges()
        g = dgl.graph(endpoints, num_nodes=4)
        before = READERS[first_reader](g)
        WRITERS[writer](g, endpoints)
        return before, [read(g) for read in READERS.values()]

    assert_runs_on_kernels(run)


@pytest.mark.parametrize("reader", READERS)
def test_a_graph_with_only_coo_is_not_converted_by_dgl(reader):
    g = make_graph()
    with kernels_rs.patch_dgl():
        READERS[reader](g)
    assert g.formats()["created"] == ["coo"]


def test_degrees_of_a_large_graph_do_not_copy_its_coo():
    g = make_graph()
    with (
        kernels_rs.patch_dgl(),
        mock.patch("kernels_rs._dgl_ops._MAX_EDGES_TO_COPY_FOR_DEGREES", 3),
        mock.patch("kernels_rs._dgl_formats._Snapshot", side_effect=AssertionError),
    ):
        assert g.in_degrees().tolist() == [1, 3, 0, 0]


@pytest.mark.parametrize("reader", READERS)
def test_a_format_created_after_the_first_call_is_read(reader):
    def run():
        g = make_graph()
        before = READERS[reader](g)
        for layout in ("csr", "csc"):
            g.adj_tensors(layout)[0].copy_(torch.tensor([0, 0, 0, 1, 4]))
        return before, READERS[reader](g)

    assert_unchanged(run)


# DGL selects one of several sorting algorithms by these counts.
@pytest.mark.parametrize("node_count, edge_count", [(9, 99), (50, 200_000), (200_000, 100_000)])
@pytest.mark.parametrize("thread_count", [1, 4])
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("has_csr", [False, True])
def test_dgl_sorts_a_coo_stably(node_count, edge_count, thread_count, idtype, has_csr):
    g = dgl.graph(tuple(torch.randint(node_count, [2, edge_count], dtype=idtype)))
    original_thread_count = torch.get_num_threads()
    dgl.utils.set_num_threads(thread_count)
    try:
        if has_csr:
            g.adj_tensors("csr")
        edge_ids = g.adj_tensors("csc")[2]
    finally:
        dgl.utils.set_num_threads(original_thread_count)
    assert edge_ids.long().equal(g.edges()[1].argsort(stable=True))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: dgl.ops.segment_reduce(torch.tensor([1, 0, 3, 0]), x, "sum"),
        lambda x: dgl.ops.segment_reduce(torch.tensor([1, 0, 3, 0]), x, "mean"),
        lambda x: dgl.ops.u_add_e(make_graph(), X.double()[:, None], x),
        lambda x: dgl.ops.e_sub_v(make_graph(), x, X.double().repeat(2, 3, 1).permute(2, 1, 0)),
    ],
)
def test_vectorized_jacobian_and_hessian(call, create_graph):
    def run():
        x, options = make_features(4, 2), {"vectorize": True, "create_graph": create_graph}
        return (
            differentiate(jacobian(lambda x: call(x).square(), x, **options), [x]),
            differentiate(hessian(lambda x: call(x).pow(3).sum(), x, **options), [x]),
        )

    assert_runs_on_kernels(run)


@pytest.mark.parametrize("ops", [dgl.ops, kernels_rs.ops])
def test_edge_write_invalidates_the_cached_graph(ops):
    g = make_graph()
    with kernels_rs.patch_dgl():
        assert ops.u_add_v(g, X, X)[0] == 110
        g.edges()[0][0] = 3
        assert ops.u_add_v(g, X, X)[0] == 1010


def test_a_relation_is_converted_once_and_again_when_it_changes():
    g = dgl.heterograph({("n", "a", "n"): ([0], [3]), ("n", "b", "n"): ([1], [1])})
    with kernels_rs.patch_dgl():
        assert kernels_rs.Graph.from_dgl(g["a"]) is kernels_rs.Graph.from_dgl(g["a"])
        assert [dgl.ops.u_add_v(g[name], X, X).item() for name in "ab"] == [1001, 20]
        g.edges(etype="a")[0][0] = 2
        assert dgl.ops.u_add_v(g["a"], X, X).item() == 1100


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_a_copy_of_a_used_graph_is_independent(clone):
    def run():
        g = make_graph()
        dgl.ops.u_add_v(g, X, X)
        other = clone(g)
        other.edges()[0][0] = 3
        return [read(graph) for graph in (g, other) for read in READERS.values()]

    assert_runs_on_kernels(run)


def test_a_graph_first_used_in_inference_mode_trains():
    def run():
        g, x = make_graph(), make_features(4, 2)
        with torch.inference_mode():
            dgl.ops.copy_u_max(g, x), g.in_degrees()
        return differentiate(dgl.ops.copy_u_max(g, x) * g.in_degrees()[:, None], [x])

    assert_runs_on_kernels(run)


@pytest.mark.parametrize(
    "make_layer", [lambda: dgl.nn.SAGEConv(2, 3, "pool"), lambda: dgl.nn.GATConv(2, 3, 2)]
)
def test_compiled_dgl_code(make_layer):
    def run():
        torch._dynamo.reset()
        g, x = dgl.add_self_loop(make_graph()), make_features(4, 2)
        layer = torch.compile(make_layer().double(), backend="aot_eager")
        return differentiate(layer(g, x), [x])

    # The tracer fails on DGL's objects, and then runs that frame uncompiled.
    with torch._dynamo.config.patch(suppress_errors=True):
        assert_unchanged(run)


LENGTHS = torch.tensor([1, 3])


@pytest.mark.parametrize(
    "call",
    [
        lambda g: dgl.ops.copy_u_sum(g, X[:3]),
        lambda g: dgl.ops.copy_e_max(g, X.repeat(2)),
        lambda g: dgl.ops.copy_u_sum(g, X.long()),
        lambda g: dgl.ops.copy_u_sum(g, X.half()),
        lambda g: dgl.ops.copy_u_sum(g, X.numpy()),
        lambda g: dgl.ops.copy_u_sum(g, torch.ones(4, 0)),
        lambda g: dgl.ops.copy_u_sum(g.formats("csr"), X),
        lambda g: dgl.ops.copy_u_sum(None, X),
        lambda g: dgl.ops.u_mul_e_sum(g, X, X.double()),
        lambda g: dgl.ops.u_mul_e_sum(g, X, None),
        lambda g: torch.autocast("cpu")(dgl.ops.u_mul_e_sum)(g, X, X.bfloat16()),
        lambda g: dgl.ops.u_add_v(g, torch.ones(4, 2), torch.ones(4, 3)),
        lambda g: dgl.ops.u_dot_v(g, torch.ones(4, 2), torch.ones(4, 1)),
        lambda g: dgl.ops.gspmm(g, "mul", "prod", X, X),
        lambda g: dgl.ops.gspmm(g, "pow", "sum", X, X),
        lambda g: dgl.ops.gsddmm(g, "add", X, X, "u", "w"),
        lambda g: dgl.ops.segment_reduce(LENGTHS, X, "prod"),
        lambda g: dgl.ops.segment_reduce(LENGTHS.tolist(), X),
        lambda g: dgl.ops.segment_reduce(LENGTHS, X.long()),
        lambda g: dgl.ops.segment_reduce(LENGTHS, X.bfloat16()),
        lambda g: dgl.ops.edge_softmax(g, X[:1], torch.tensor([9])),
        lambda g: g.in_degrees(etype="missing"),
    ],
)
def test_bad_input_raises_the_exception_of_dgl(call):
    with pytest.raises(Exception) as expected:  # noqa: B017
        call(make_graph())
    with kernels_rs.patch_dgl(), pytest.raises(Exception) as actual:  # noqa: B017
        call(make_graph())
    assert actual.type is expected.type


@pytest.mark.parametrize(
    "call",
    [
        lambda g: dgl.ops.edge_softmax(g, X.log(), norm_by="misspelt"),
        lambda g: dgl.ops.edge_softmax(g, X.log()[:3], torch.tensor([2, 0, 2])),
        lambda g: dgl.ops.segment_reduce(torch.tensor([1, 2]), X),
        lambda g: dgl.ops.segment_reduce(torch.tensor([0, 0]), X[:0], "mean"),
        lambda g: dgl.ops.gsddmm(g, "mul", X, X, "u", "u"),
        lambda g: dgl.ops.gspmm(g=g, op="copy_lhs", reduce_op="sum", lhs_data=X, rhs_data=X),
        lambda g: dgl.ops.u_div_e_sum(g, torch.full([4], 1e-40), torch.full([4], 1e-40)),
        lambda g: torch.tensor(g.in_degrees(1)),
    ],
)
def test_unusual_input_that_dgl_accepts(call):
    assert_unchanged(lambda: call(make_graph()))


def test_too_few_rows_raise_where_dgl_reads_out_of_bounds():
    with kernels_rs.patch_dgl():
        with pytest.raises(dgl.DGLError, match="value: expected 4 rows, found 2"):
            dgl.ops.segment_reduce(LENGTHS, X[:2])
        with pytest.raises(dgl.DGLError, match="logits: expected 4 rows, found 2"):
            dgl.ops.edge_softmax(make_graph(), X[:2])
