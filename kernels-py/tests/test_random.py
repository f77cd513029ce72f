"""Random calls on unusual layouts, against NumPy and PyTorch. `KERNELS_SEEDS=N` runs more.

Values are small integers, so that most results are exact in any order of evaluation.
"""

import operator
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import copy_misaligned, get_row_count
from torch.testing import assert_close

import kernels_rs
from kernels_rs import Graph, Matrix, elementwise, reduce, scan, torch_scatter

SEEDS = range(int(os.environ.get("KERNELS_SEEDS", 300)))
LENGTHS = [0, 1, 1, 2, 2, 3, 3, 5, 17, 33]


def choose(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_shape(rng, max_rank=3):
    return tuple(choose(rng, LENGTHS) for _ in range(rng.integers(max_rank + 1)))


def draw_broadcastable_shape(rng, shape):
    return tuple(1 if rng.random() < 0.3 else length for length in shape)


def draw_values(rng, shape, dtype):
    """Some repeat along an axis, which `randomize_layout` may then give a stride of 0."""
    stored_shape = draw_broadcastable_shape(rng, shape) if rng.random() < 0.2 else shape
    real, imaginary = rng.integers(-3, 4, (2, *stored_shape))
    x = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    return np.broadcast_to(np.asarray(x).astype(dtype), shape)


def randomize_layout(rng, x, as_tensor):
    """The same values in another layout."""
    compact = x[(*(slice(1 if stride == 0 else None) for stride in x.strides), ...)]
    order, steps = rng.permutation(x.ndim), rng.choice([1, 1, 2, -1, -3], x.ndim)
    steps = abs(steps) if as_tensor else steps
    padded_shape = [abs(steps[axis]) * compact.shape[axis] + 1 for axis in order]
    strided = np.full(padded_shape, 99).astype(x.dtype).transpose(np.argsort(order))
    if not as_tensor:
        swapped = strided.astype(x.dtype.newbyteorder())
        strided = choose(rng, [strided, strided, swapped, copy_misaligned(strided)])
    strided = strided[(*(slice(1, None) for _ in steps), ...)]
    strided = strided[(*(slice(None, None, step) for step in steps), ...)]
    strided[...] = compact
    if x.dtype == bool:
        strided.view(np.uint8)[...] *= rng.integers(1, 256, strided.shape, np.uint8)
    if not as_tensor:
        return np.broadcast_to(strided, x.shape)
    tensor = torch.from_numpy(strided)
    if x.dtype.kind in "fc" and rng.random() < 0.3:
        tensor = torch._neg_view(tensor.neg_())
    if x.dtype.kind == "c" and rng.random() < 0.5:
        tensor = tensor.resolve_neg().conj_physical().conj()
    return tensor.expand(x.shape)


def assert_equal(actual, expected, as_tensor):
    assert torch.is_tensor(actual) == as_tensor
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)
    assert actual.dtype != bool or actual.view(np.uint8).max(initial=0) <= 1


def check_reduction(rng):
    dtype = choose(rng, [bool, np.int8, np.int64, np.float16, np.float32, np.float64, complex])
    x, as_tensor = draw_values(rng, draw_shape(rng, 4), dtype), rng.random() < 0.5
    op = "sum" if dtype is complex else choose(rng, ["sum", "min", "max", "argmax", "var"])
    axis = tuple(int(axis) for axis in rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)])
    if op == "argmax":
        axis = axis[0] if axis else None
    keepdims, compute_dtype = rng.random() < 0.5, complex if dtype is complex else float
    keywords = {"dtype": compute_dtype, "compute": compute_dtype} if op in ("sum", "var") else {}
    operand = randomize_layout(rng, x, as_tensor)
    if x.size:
        expected = getattr(x.astype(compute_dtype), op)(axis, keepdims=keepdims)
        assert_equal(reduce(operand, op, axis, keepdims, **keywords), expected, as_tensor)
    assert_equal(
        reduce(operand, "sum", axis, dtype=compute_dtype), x.sum(axis, compute_dtype), as_tensor
    )
    if x.ndim:
        scan_axis = int(rng.integers(-x.ndim, x.ndim))
        assert_equal(
            scan(operand, "sum", scan_axis, dtype=compute_dtype),
            x.cumsum(scan_axis, compute_dtype),
            as_tensor,
        )


def check_matrix(rng):
    x = draw_values(rng, (choose(rng, LENGTHS), choose(rng, LENGTHS)), np.float64)
    x, as_tensor = x * (rng.random(x.shape) < 0.5), rng.random() < 0.5
    order = choose(rng, ["row", "column"])
    major_first, index_type = x if order == "row" else x.T, choose(rng, [np.int32, np.int64])
    if rng.random() < 0.5:
        entries, parts = (
            major_first.ravel(),
            {"bitmap": (major_first != 0).ravel().astype(np.uint8)},
        )
    else:
        offsets, indices = np.r_[0, (major_first != 0).sum(1).cumsum()], major_first.nonzero()[1]
        entries = major_first[major_first != 0]
        parts = {"offsets": offsets.astype(index_type), "indices": indices.astype(index_type)}
    parts = {
        name: randomize_layout(rng, array, rng.random() < 0.5) for name, array in parts.items()
    }
    matrix = Matrix(x.shape, randomize_layout(rng, entries, as_tensor), order=order, **parts)
    if not as_tensor:
        matrix = pickle.loads(pickle.dumps(matrix))
    axis = choose(rng, [None, 0, 1])
    assert_equal(reduce(matrix, "sum", axis), x.sum(axis), as_tensor)
    if x.size:
        assert_equal(reduce(matrix, "argmin", axis), x.argmin(axis), as_tensor)


def check_elementwise(rng):
    modes = {"QADD": np.add, "QMUL": np.multiply, "QMAX": np.maximum, "LT": np.less}
    mode, shape = choose(rng, list(modes)), draw_shape(rng, 4)
    dtype, as_tensor = choose(rng, [np.float16, np.float32]), rng.random() < 0.5
    shapes = [draw_broadcastable_shape(rng, shape)[rng.integers(2) :] for _ in range(2)]
    inputs = [draw_values(rng, input_shape, dtype) for input_shape in shapes]
    actual = elementwise(mode, *(randomize_layout(rng, array, as_tensor) for array in inputs))
    assert_equal(actual, modes[mode](*inputs), as_tensor)


def reduce_groups(messages, dst, group_count, reducer):
    """Ties go to the first, and a group with no rows gives 0."""
    reducers = {"sum": torch.sum, "mean": torch.mean, "max": lambda x, axis: x.max(axis).values}
    groups = [messages[dst == group] for group in range(group_count)]
    return torch.stack(
        [reducers[reducer](group, 0) if len(group) else group.sum(0) for group in groups]
    )


def check_messages(rng):
    (num_src, num_dst), edge_count = rng.integers(1, 7, 2), choose(rng, LENGTHS)
    ids = {"u": rng.integers(num_src, size=edge_count), "v": rng.integers(num_dst, size=edge_count)}
    index_type = choose(rng, [np.int32, np.int64])
    endpoints = [
        randomize_layout(rng, array.astype(index_type), rng.random() < 0.5)
        for array in ids.values()
    ]
    graph, ids["e"] = Graph(*endpoints, num_src, num_dst), np.arange(edge_count)
    op, reducer = choose(rng, ["add", "sub", "mul"]), choose(rng, ["sum", "mean", "max", "none"])
    targets, shape = [choose(rng, "uve") for _ in range(2)], draw_shape(rng, 2)
    inputs = [
        draw_values(
            rng, (get_row_count(graph, target), *draw_broadcastable_shape(rng, shape)), float
        )
        for target in targets
    ]

    def run_kernel(lhs, rhs):
        return kernels_rs.message_passing(graph, op, reducer, lhs, rhs, *targets)

    def run_reference(lhs, rhs):
        messages = getattr(operator, op)(lhs[ids[targets[0]]], rhs[ids[targets[1]]])
        return (
            messages if reducer == "none" else reduce_groups(messages, ids["v"], num_dst, reducer)
        )

    expected = run_reference(*map(torch.tensor, inputs))
    assert_equal(
        run_kernel(*(randomize_layout(rng, array, False) for array in inputs)), expected, False
    )
    grad = draw_values(rng, tuple(expected.shape), float)

    def compute_derivatives(function, convert):
        leaves = [convert(array).requires_grad_() for array in inputs]
        out, has_second = function(*leaves), op == "mul" and reducer != "max"
        first = torch.autograd.grad(out, leaves, convert(grad), create_graph=has_second)
        if not has_second:
            return out, first
        return (
            out,
            first,
            torch.autograd.grad(sum(gradient.square().sum() for gradient in first), leaves),
        )

    actual = compute_derivatives(run_kernel, lambda array: randomize_layout(rng, array, True))
    assert_close(actual, compute_derivatives(run_reference, torch.tensor), rtol=1e-12, atol=1e-9)


def check_scatter(rng):
    shape = (choose(rng, LENGTHS[1:]), *draw_shape(rng, 2))
    x, index = draw_values(rng, shape, float), rng.integers(shape[0], size=shape[0])
    src, reducer = torch.tensor(x), choose(rng, ["sum", "mean", "max"])
    actual = torch_scatter.scatter(
        randomize_layout(rng, x, True),
        randomize_layout(rng, index, True),
        0,
        None,
        shape[0],
        reducer,
    )
    assert_equal(actual, reduce_groups(src, index, shape[0], reducer), True)

    # `out` is `src` itself, or overlaps it.
    buffer, shift = torch.cat([src, src[:1]]), rng.integers(2)
    out = buffer[shift:][: shape[0]]
    expected = out + reduce_groups(src, index, shape[0], "sum")
    assert torch_scatter.scatter(buffer[:-1], torch.tensor(index), 0, out) is out
    assert_equal(out, expected, True)


CHECKS = [check_reduction, check_matrix, check_elementwise, check_messages, check_scatter]


@pytest.mark.parametrize("check", CHECKS)
def test_from_several_threads(check):
    def run(seed):
        try:
            check(np.random.default_rng(seed))
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error

    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(run, SEEDS))) == len(SEEDS)
