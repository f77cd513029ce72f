import copy
import pickle
import re

import numpy as np
import pytest
import torch
from scipy import sparse
from support import get_endpoints, make_features
from torch.testing import assert_close

import kernels_rs
from kernels_rs import Graph, ops


def describe_graph(graph):
    return [ids.tolist() for ids in graph.edges()], graph.num_src, graph.num_dst


def test_omitted_node_counts_are_inferred():
    assert describe_graph(Graph([0, 4], [1, 1])) == ([[0, 4], [1, 1]], 5, 5)
    assert describe_graph(Graph([0, 4], [1, 1], num_src=7)) == ([[0, 4], [1, 1]], 7, 2)
    assert describe_graph(Graph([], [])) == ([[], []], 0, 0)


def test_degrees(graph):
    assert graph.presort().in_degrees().tolist() == [3, 0, 3, 1]
    assert graph.out_degrees().tolist() == [3, 2, 0, 2, 0]


def test_reversed_graph_multiplies_by_the_transpose(graph):
    src, dst = graph.edges()
    weights, y = torch.rand(graph.num_edges), torch.rand(graph.num_dst, 3)
    matrix = sparse.coo_array((weights.numpy(), (dst, src)), (graph.num_dst, graph.num_src))
    expected = torch.from_numpy(matrix.T @ y.numpy())

    def multiply(y):
        return ops.u_mul_e_sum(graph.reversed(), y, weights)

    assert_close(multiply(y), expected)
    assert_close(torch.compile(multiply, backend="eager", fullgraph=True)(y), expected)
    assert describe_graph(graph.reversed().reversed()) == describe_graph(graph)


def test_from_edge_index(graph):
    strided = torch.stack(get_endpoints(graph), 1).T
    assert describe_graph(Graph.from_edge_index(strided, (5, 4))) == describe_graph(graph)
    assert Graph.from_edge_index(strided.numpy(), 9).num_dst == 9


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_from_sparse(layout):
    dense, x = (torch.rand(4, 6) - 0.5).relu(), torch.rand(6, 3)
    matrix = sparse.coo_array(dense.numpy()).asformat(layout)
    assert_close(ops.u_mul_e_sum(Graph.from_sparse(matrix), x, matrix.data), dense @ x)
    tensor = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    assert_close(ops.u_mul_e_sum(Graph.from_sparse(tensor), x, tensor.values()), dense @ x)


def test_pickle_and_copy(graph):
    assert describe_graph(pickle.loads(pickle.dumps(graph))) == describe_graph(graph)
    assert describe_graph(copy.deepcopy(graph)) == describe_graph(graph)
    assert pickle.loads(pickle.dumps(ops.u_mul_e_sum)) is ops.u_mul_e_sum


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_index_mutation_after_construction_has_no_effect(dtype):
    indptr, indices = np.array([0, 1, 3], dtype), np.array([1, 0, 1], dtype)
    matrix = sparse.csr_array((np.ones(3), indices, indptr), (2, 2))
    dst, lengths = np.array([0, 1, 1], dtype), torch.tensor([1, 2])
    graphs = [Graph(indices, dst), Graph.from_sparse(matrix)]
    x = torch.ones(3, requires_grad=True)
    mean = ops.segment_reduce(lengths, x, "mean")
    for array in (indices, dst, lengths, matrix.indptr, matrix.indices):
        array[:] = 2**30
    for graph in graphs:
        assert ops.copy_u_sum(graph, np.array([1.0, 10.0])).tolist() == [10, 11]
    assert torch.autograd.grad(mean.sum(), x)[0].tolist() == [1, 0.5, 0.5]


def test_every_generated_name(graph):
    names = [name for name in dir(ops) if re.fullmatch(r"([uve]|copy)_\w+", name)]
    assert len(names) == 20 + 10 + 30 + 3
    (src, dst), torch_reducers = get_endpoints(graph), {"max": "amax", "min": "amin"}
    data = {target: make_features(graph, target, 3) for target in "uve"}
    gathered = {"u": data["u"][src], "v": data["v"][dst], "e": data["e"]}
    for name in names:
        first, second, *rest = name.split("_")
        if first == "copy":
            actual, expected = getattr(ops, name)(graph, data[second]), gathered[second]
        else:
            third = rest.pop(0)
            actual = getattr(ops, name)(graph, data[first], data[third])
            op = {"dot": lambda a, b: (a * b).sum(1, True)}.get(second) or getattr(torch, second)
            expected = op(gathered[first], gathered[third])
        for reducer in rest:
            empty = torch.full((4, 3), float(reducer == "prod"), dtype=torch.float64)
            index = dst[:, None].expand(-1, 3)
            expected = empty.scatter_reduce(
                0, index, expected, torch_reducers.get(reducer, reducer), include_self=False
            )
        assert_close(actual, expected, msg=name)
        assert getattr(ops, name).__doc__


X = np.ones((5, 2))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda g: Graph([0, 5], [0, 0], 3, 3), ValueError, r"src\[1\]: expected an index in 0..3"),
        (lambda g: Graph([0], [-1]), ValueError, r"dst\[0\]"),
        (lambda g: Graph([0], [0, 1]), ValueError, "dst: expected 1 elements"),
        (lambda g: Graph([0.5], [0.5]), TypeError, "src: expected dtype int32"),
        (lambda g: Graph([[0]], [[0]]), ValueError, "src: expected one axis"),
        (lambda g: Graph([0], [0], -1), ValueError, "num_src"),
        (lambda g: Graph([0], [0], 2**40), ValueError, "num_src: expected at most"),
        (lambda g: Graph.from_edge_index(X), ValueError, "edge_index"),
        (lambda g: Graph.from_sparse(torch.eye(2)), TypeError, "matrix"),
        (lambda g: ops.copy_u_sum("g", X), TypeError, "g: expected a Graph"),
        (lambda g: ops.copy_u_sum(g, X[1:]), ValueError, "5 rows"),
        (lambda g: ops.copy_u_sum(g, 1.0), ValueError, "an axis of rows"),
        (lambda g: ops.copy_u_sum(g, X > 0), TypeError, "found bool"),
        (lambda g: ops.copy_u_sum(g, X.astype(str)), TypeError, "an array of numbers"),
        (lambda g: ops.copy_u_sum(g, np.ma.array(X)), TypeError, "MaskedArray"),
        (lambda g: ops.copy_u_sum(g, torch.ones(5).to_sparse()), TypeError, "CPU or CUDA"),
        (lambda g: ops.copy_u_sum(g, torch.eye(5).to_sparse()), TypeError, "dense CPU or CUDA"),
        (lambda g: ops.copy_e(g, X), ValueError, "7 rows"),
        (lambda g: ops.u_add_e_sum(g, X, np.ones((7, 3))), ValueError, "broadcast"),
        (lambda g: ops.gspmm(g, "mul", "sum", X, None), TypeError, "rhs"),
        (lambda g: ops.gspmm(g, "mull", "sum", X, X), ValueError, "mull"),
        (lambda g: ops.gspmm(g, "copy_lhs", "total", X, None), ValueError, "total"),
        (lambda g: ops.gsddmm(g, "add", X, X, "u", "w"), ValueError, "target"),
        (lambda g: ops.edge_softmax(g, np.ones(7), norm_by="dest"), ValueError, "norm_by"),
        (lambda g: ops.edge_softmax(g, np.ones(1), [7]), ValueError, "0..7"),
        (lambda g: ops.segment_reduce([2, 2], X), ValueError, "4 rows"),
        (lambda g: kernels_rs.aggregate(g, X, ["mode"]), ValueError, "aggregator"),
        (lambda g: kernels_rs.set_num_threads(0), ValueError, "count"),
        (lambda g: kernels_rs.explain("op=nothing"), ValueError, "nothing"),
    ],
)
def test_errors(graph, call, error, message):
    with pytest.raises(error, match=message):
        call(graph)


def test_registry_and_explain():
    explanation = kernels_rs.explain("op=mul selectors=src,edge reducer=sum index=i32 dtype=f32")
    assert (explanation.path, explanation.fields["mode"]) == ("specialized", "forward")
    assert "specs/graph-cpu.toml:" in explanation.spec
    assert (
        kernels_rs.explain("op=add selectors=src,edge reducer=sum index=i32 dtype=i32").spec is None
    )
    listed = kernels_rs.registry("graph op=mul dtype=f32")
    assert explanation.fields in [entry.fields for entry in listed]
    assert len(listed) < len(kernels_rs.registry())
