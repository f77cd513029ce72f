"""Graph calls on each integer dtype, against NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from numpy.typing import NDArray

import kernels_rs
from kernels_rs import Graph, ops

DTYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
REDUCERS = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min, "mean": np.mean}


def draw_integers(dtype: str, bound: int, *shape: int) -> NDArray[np.integer]:
    """Magnitudes below `bound`, with negative values if `dtype` is signed."""
    lowest = 1 - bound if dtype.startswith("int") else 0
    return np.random.default_rng(shape).integers(lowest, bound, shape, dtype)


def reduce_groups(reducer: str, groups: list[NDArray[np.integer]]) -> NDArray[np.integer]:
    """The conversion to the dtype wraps a sum or product, and truncates a mean."""
    empty_row = np.full(groups[0].shape[1:], int(reducer == "prod"))
    rows = [REDUCERS[reducer](group, axis=0) if len(group) else empty_row for group in groups]
    return np.stack([row.astype(groups[0].dtype) for row in rows])


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_match_numpy(graph: Graph, dtype: str, reducer: str) -> None:
    src, dst = graph.edges()
    x = draw_integers(dtype, min(np.iinfo(dtype).max + 1, 2**32), graph.num_src, 9)
    expected = reduce_groups(reducer, [x[src[dst == node]] for node in range(graph.num_dst)])
    assert_array_equal(ops.gspmm(graph, "copy_lhs", reducer, x, None), expected, strict=True)
    expected = reduce_groups(reducer, [x[:3], x[:0], x[3:]])
    assert_array_equal(ops.segment_reduce([3, 0, 2], x, reducer), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary_ops_match_numpy(graph: Graph, dtype: str) -> None:
    src, dst = graph.edges()
    x, w = draw_integers(dtype, 128, graph.num_src, 9), draw_integers(dtype, 128, len(src), 1)
    for op, function in [("add", np.add), ("sub", np.subtract), ("mul", np.multiply)]:
        messages = function(x[src], w)
        assert_array_equal(ops.gsddmm(graph, op, x, w, "u", "e"), messages, strict=True)
        expected = reduce_groups("sum", [messages[dst == node] for node in range(graph.num_dst)])
        assert_array_equal(ops.gspmm(graph, op, "sum", x, w), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_argmax_of_a_tensor_matches_numpy(graph: Graph, dtype: str) -> None:
    src, dst = graph.edges()
    x = draw_integers(dtype, 4, graph.num_src, 9)
    out, argmax = kernels_rs.message_passing(
        graph, "copy_lhs", "max", torch.from_numpy(x), return_winners=True
    )
    groups = [np.flatnonzero(dst == node) for node in range(graph.num_dst)]
    expected = [ids[x[src[ids]].argmax(0)] if len(ids) else np.full(9, -1) for ids in groups]
    assert_array_equal(argmax.numpy(), np.stack(expected), strict=True)
    expected_out = reduce_groups("max", [x[src[ids]] for ids in groups])
    assert_array_equal(out.numpy(), expected_out, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "uint64", "complex64"])
def test_unsupported_dtype_raises_type_error(graph: Graph, dtype: str) -> None:
    with pytest.raises(TypeError, match="expected"):
        ops.copy_u_sum(graph, np.ones(graph.num_src, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax_and_fused_calls_reject_integers(graph: Graph, dtype: str) -> None:
    x = np.ones((graph.num_src, 1), dtype)
    with pytest.raises(TypeError, match="float32"):
        ops.edge_softmax(graph, np.ones(graph.num_edges, dtype))
    with pytest.raises(TypeError, match="float32"):
        kernels_rs.aggregate(graph, x, ["sum"])
    with pytest.raises(TypeError, match="float32"):
        kernels_rs.gat_attention(graph, x, x[: graph.num_dst], x)
