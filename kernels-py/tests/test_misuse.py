"""Calls that must raise or return the correct result, and never crash the interpreter."""

import contextlib
import threading

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from kernels_rs import Graph, Matrix, QType, elementwise, ops, reduce, scan, torch_scatter


def make_truncated_tensor(size, offset):
    """Resizes the storage to `size` bytes, as sharded training does to an idle parameter."""
    x = torch.ones(1 << 20)[offset:]
    x.untyped_storage().resize_(size)
    return x


def make_fake_tensor():
    with FakeTensorMode():
        return torch.ones(9)[2:]


def make_broadcast_array(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


@pytest.mark.parametrize(
    "make_array",
    [
        lambda: make_truncated_tensor(0, 0),
        lambda: make_truncated_tensor(0, 4),
        lambda: make_truncated_tensor(16, 0),
        lambda: make_truncated_tensor((4 << 20) - 1, 4),
        make_fake_tensor,
        lambda: torch._to_functional_tensor(torch.ones(9)[2:]),
        lambda: torch.ones(3, device="meta"),
        lambda: torch.eye(3).to_sparse_bsr((1, 1)),
        lambda: torch.ones(3).to(torch.float8_e4m3fn),
        lambda: np.zeros(3, "datetime64[s]"),
        lambda: np.array([1, "a"], object),
    ],
)
def test_array_without_numeric_storage_raises(make_array):
    with pytest.raises(TypeError, match="x: expected"):
        reduce(make_array(), "sum")


def test_zero_gradient_without_storage(graph):
    x = torch.ones(5, requires_grad=True)
    ops.copy_u_sum(graph, x).backward(torch._efficientzerotensor(6)[2:])
    assert x.grad.tolist() == [0] * 5


@pytest.mark.parametrize(
    "call",
    [
        lambda g: elementwise("QADD", make_broadcast_array(2**24, 1), make_broadcast_array(2**24)),
        lambda g: scan(make_broadcast_array(2**48), "sum"),
        lambda g: reduce(make_broadcast_array(2**48, 2), "var", 1),
        lambda g: reduce(Matrix((1, 2**48), [1.0], offsets=[0, 1], indices=[5]), "sum", 0),
        lambda g: Matrix((2**24, 2**24), 1.0, bitmap=make_broadcast_array(2**48, dtype=np.uint8)),
        lambda g: ops.copy_u_sum(g, make_broadcast_array(5, 2**48)),
        lambda g: Graph(*[make_broadcast_array(2**48, dtype=np.int64)] * 2),
        lambda g: QType("qint8", make_broadcast_array(2**48), axis=0),
        lambda g: QType("qint8", range(2**48), axis=0),
    ],
)
def test_oversized_allocation_raises_memory_error(graph, call):
    with pytest.raises(MemoryError):
        call(graph)


def test_huge_axis_sequence_raises():
    with pytest.raises(TypeError, match="axis"):
        reduce(np.ones(3), "sum", range(2**48))


def test_graph_and_matrix_copy_their_indices():
    ids, x = np.array([0, 2]), np.array([1.0, 2.0, 4.0])
    graph, matrix = Graph(ids, ids), Matrix((1, 3), x[:2], offsets=ids, indices=ids)
    ids[:] = 2**40
    assert ops.copy_u_sum(graph, x).tolist() == [1, 0, 4]
    assert reduce(matrix, "sum", 0).tolist() == [1, 0, 2]
    assert reduce(matrix.with_values(x[1:]), "sum", 0).tolist() == [2, 0, 4]


@pytest.mark.parametrize("invalid_id", [2**32, 2**32 + 1, -1, -(2**32), 2**32 - 1])
def test_i64_id_is_not_truncated_into_range(invalid_id):
    with pytest.raises(ValueError, match=rf"dst\[1\].*{invalid_id}"):
        Graph([0, 0], [0, invalid_id], 1, 2**32 - 1)


def test_an_index_that_changes_before_backward():
    x, index = torch.ones(3, requires_grad=True), torch.tensor([1, 1, 0])
    out = torch_scatter.scatter(x, index)
    index.fill_(2**40)
    out.backward(torch.tensor([5.0, 7.0]))
    assert x.grad.tolist() == [7, 7, 5]


ID_COUNT = 1 << 17


@pytest.mark.parametrize(
    "call",
    [
        lambda ids, x: ops.copy_u_sum(Graph(ids, ids, ID_COUNT, ID_COUNT), x),
        lambda ids, x: reduce(
            Matrix((1, ID_COUNT), x, offsets=[0, ID_COUNT], indices=ids), "sum", 0
        ),
    ],
)
def test_concurrent_index_mutation(call):
    ids, x, is_finished = np.arange(ID_COUNT), np.ones(ID_COUNT), threading.Event()
    states = ids.copy(), np.where(ids == 1, 2**31, ids)

    def mutate_ids():
        while not is_finished.is_set():
            for state in states:
                np.copyto(ids, state)

    thread = threading.Thread(target=mutate_ids)
    thread.start()
    try:
        for _ in range(200):
            with contextlib.suppress(ValueError):
                assert call(ids, x).min() == 1
    finally:
        is_finished.set()
        thread.join()


TRACERS = [lambda function, inputs: make_fx(function)(*inputs)]
TRACERS += [torch.jit.trace] if hasattr(torch.jit, "trace") else []


@pytest.mark.parametrize("trace", TRACERS)
def test_tracing_does_not_record_results_as_constants(graph, trace):
    def run_layer(x, index):
        return torch_scatter.scatter(ops.copy_u_max(graph, x), index, dim_size=3)

    first, second = ((torch.randn(5), torch.randint(3, (4,))) for _ in range(2))
    assert trace(run_layer, first)(*second).equal(run_layer(*second))
    with pytest.raises(NotImplementedError, match="traced"):
        trace(lambda x: reduce(x, "sum"), first[:1])
    with pytest.raises(ValueError, match="dim_size"):
        trace(lambda x, index: torch_scatter.scatter(x[:4], index), first)


def test_negative_stride_array_with_a_tensor_operand(graph):
    w = np.arange(7.0)[::-1]
    out = ops.u_mul_e_sum(graph, torch.ones(5, dtype=torch.float64), w)
    assert out.tolist() == ops.copy_e_sum(graph, w).tolist()
