"""`accumulate_into` and bool features, against SciPy and NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse import csgraph

from kernels_rs import Graph, dst, edge, message_passing, src

NODE_COUNT = 200


@pytest.fixture
def matrix():
    rng = np.random.default_rng(0)
    shape = NODE_COUNT, NODE_COUNT
    return sparse.csr_array(rng.integers(1, 9, shape) * (rng.random(shape) < 0.008))


def repeat_until_stable(state, step):
    previous = None
    while not np.array_equal(state, previous):
        previous = state.copy()
        step(state)
    return state


def test_shortest_paths_match_dijkstra(matrix):
    g, unreachable = Graph.from_sparse(matrix).reversed(), np.iinfo(np.int64).max
    start = np.diff(matrix.indptr).argmax()
    distances = repeat_until_stable(
        np.where(np.arange(NODE_COUNT) == start, 0, unreachable),
        lambda state: g.accumulate_into(state, src(state) + edge(matrix.data), "min"),
    )
    expected = csgraph.dijkstra(matrix, indices=start)
    assert 10 < np.isfinite(expected).sum() < NODE_COUNT
    assert_array_equal(np.where(distances == unreachable, np.inf, distances), expected)

    is_reached = repeat_until_stable(
        np.arange(NODE_COUNT) == start,
        lambda state: g.accumulate_into(state, src(state) & edge(matrix.data > 0), "lor"),
    )
    assert_array_equal(is_reached, np.isfinite(expected))


def test_components_match_scipy(matrix):
    g = Graph.from_sparse(matrix)

    def propagate(labels):
        for direction in (g, g.reversed()):
            direction.accumulate_into(labels, src(labels), "min")

    labels = repeat_until_stable(np.arange(NODE_COUNT), propagate)
    expected = csgraph.connected_components(matrix, directed=False)[1]
    assert_array_equal(np.unique(labels, return_inverse=True)[1], expected)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_scaled_product_matches_scipy(matrix, convert):
    g, values = Graph.from_sparse(matrix), convert(matrix.data.astype(float))
    x, y = np.random.default_rng(1).random((2, NODE_COUNT, 3))
    out = convert(y)
    assert g.accumulate_into(out, src(convert(x)) * edge(values), alpha=2, beta=-0.5) is out
    assert_allclose(out, 2 * (matrix @ x) - 0.5 * y)
    out = convert(np.full_like(y, np.nan))
    assert_allclose(g.accumulate_into(out, src(convert(x)) * edge(values), beta=0), matrix @ x)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_operand_that_overlaps_out_is_read_before_any_write(convert):
    g, x = Graph(np.arange(9999), np.arange(1, 10000)), convert(np.ones(10000))
    assert g.accumulate_into(x, src(x)).tolist() == [1] + [2] * 9999


def test_autograd_sees_the_write_and_rejects_tracked_tensors():
    g, out, weight = Graph([0, 1], [1, 0]), torch.ones(2), torch.ones(2, requires_grad=True)
    loss = (out * weight).sum()
    g.accumulate_into(out, src(torch.ones(2)))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    for out_tensor, operand in [(out, weight), (weight, out)]:
        with pytest.raises(ValueError, match="expected a detached tensor"):
            g.accumulate_into(out_tensor, src(operand))


def test_invalid_accumulations_are_named():
    g, x = Graph([0, 1], [1, 0]), np.ones(2)
    with pytest.raises(TypeError, match="out: expected dtype float64, found float32"):
        g.accumulate_into(np.ones(2, np.float32), src(x))
    with pytest.raises(ValueError, match="out: expected"):
        g.accumulate_into(np.ones(3), src(x))
    with pytest.raises(ValueError, match="alpha: expected 1 unless the reducer is sum or mean"):
        g.accumulate_into(np.ones(2), src(x), "max", alpha=2)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
@pytest.mark.parametrize("features", [(), (3,), (70,)])
def test_logical_ops_match_numpy(matrix, convert, features):
    g, rng = Graph.from_sparse(matrix), np.random.default_rng(2)
    (sources, destinations), (x, y) = g.edges(), rng.random((2, NODE_COUNT, *features)) < 0.5
    lhs, rhs = src(convert(x)), dst(convert(y))
    for message, messages in [
        (lhs, x[sources]),
        (lhs & rhs, x[sources] & y[destinations]),
        (lhs | rhs, x[sources] | y[destinations]),
    ]:
        assert_array_equal(np.asarray(g.per_edge(message)), messages, strict=True)
        for method, ufunc in [(g.any, np.logical_or), (g.all, np.logical_and)]:
            expected = np.full(x.shape, ufunc.identity)
            ufunc.at(expected, destinations, messages)
            assert_array_equal(np.asarray(method(message)), expected, strict=True)


def test_logical_calls_take_only_bools():
    g, flags = Graph([0, 1], [1, 0]), np.array([True, False])
    assert message_passing(g, "lor", "land", flags, flags).tolist() == [False, True]
    with pytest.raises(TypeError, match="expected dtype bool for lor and land, found float64"):
        g.any(src(np.ones(2)))
    with pytest.raises(TypeError, match="unless the reducer is lor, land, max, min or none"):
        g.sum(src(flags))
    with pytest.raises(TypeError, match="found bool"):
        g.any(src(flags) & dst(flags) & edge(flags))
