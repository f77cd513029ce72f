"""Conversion of input and output arrays."""

import array
import gc
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from support import compute_reference_sum, copy_misaligned, get_endpoints, needs_recent_torch
from torch.testing import assert_close

import kernels_rs
from kernels_rs import ops


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x[::-1, ::-1],
        lambda x: x[:, ::2],
        lambda x: x[:, :0],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f8"),
        lambda x: x.tolist(),
        np.asfortranarray,
        memoryview,
        copy_misaligned,
    ],
)
def test_numpy_layouts(graph, transform):
    x = transform(np.random.default_rng(0).random((5, 6)))
    out = ops.copy_u_sum(graph, x)
    assert type(out) is np.ndarray and out.flags.writeable and out.flags.c_contiguous
    assert_close(
        torch.from_numpy(out),
        compute_reference_sum(graph, torch.tensor(np.array(x, float))[get_endpoints(graph)[0]]),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64])
@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x[:, 1:],
        lambda x: x.T,
        lambda x: x[2].expand(5, 5),
        lambda x: x[:, :0],
        torch._neg_view,
    ],
)
def test_tensor_layouts(graph, transform, dtype):
    x = transform(torch.randint(9, (5, 5)).to(dtype))
    assert_close(
        ops.copy_u_sum(graph, x),
        compute_reference_sum(graph, x[get_endpoints(graph)[0]]),
        rtol=0,
        atol=0,
    )


def test_bfloat16_gradients(graph):
    x = torch.ones(5, 2, dtype=torch.bfloat16, requires_grad=True)
    ops.copy_u_sum(graph, x).sum().backward()
    assert x.grad[:, 0].tolist() == graph.out_degrees().tolist()


@needs_recent_torch
def test_a_small_result_can_grow(graph):
    x = torch.ones(5, 2)
    for result in (ops.copy_u_sum(graph, x), kernels_rs.reduce(x, "sum", 0)):
        values = result.flatten().clone()
        assert result.resize_(100)[: len(values)].equal(values)


def test_bfloat16_in_numpy(graph):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    out = ops.copy_u_sum(graph, np.ones(5, bfloat16))
    assert out.dtype == bfloat16 and out.tolist() == [3, 0, 3, 1]


def test_other_protocols(graph):
    class OnlyDlpack:
        def __dlpack__(self, **keywords):
            return np.ones(5).__dlpack__(**keywords)

    for ones in (array.array("f", [1] * 5), OnlyDlpack()):
        assert ops.copy_u_sum(graph, ones).tolist() == [3, 0, 3, 1]


def test_inputs_are_not_copied():
    # A copy of either would take a terabyte.
    graph, row = kernels_rs.Graph([2**22 - 1], [0], 2**22, 1), np.ones(2**15)
    shape = (2**22, 2**15)
    for x in (np.broadcast_to(row, shape), torch.from_numpy(row).expand(shape)):
        assert ops.copy_u_max(graph, x).sum() == 2**15


def test_outputs_are_not_copied_and_outlive_the_inputs():
    graph, x = kernels_rs.Graph([0], [0], 1, 2**20), np.ones(1)
    tracemalloc.start()
    first = ops.copy_u_sum(graph, x)[:2]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del graph, x
    gc.collect()
    assert peak < 2**16 and first.tolist() == [1, 0]


def test_torch_is_not_needed():
    program = (
        "import sys, kernels_rs as k;"
        "assert k.ops.copy_u_sum(k.Graph([0, 1], [1, 1]), [1.0, 2.0]).tolist() == [0, 3];"
        "assert not {'torch', 'scipy', 'dgl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_recycled_memory_is_never_shared():
    # Sizes on both sides of each size class boundary.
    lengths = [
        (step << power) + extra
        for power in range(12, 22, 3)
        for step in (4, 5, 7)
        for extra in (-9, 1)
    ]
    graph = kernels_rs.Graph([0], [0])
    for _ in range(2):
        live_outputs = []
        for length in lengths:
            live_outputs = [
                *live_outputs[-3:],
                ops.copy_u_sum(graph, np.full((1, length), length, np.int32)),
            ]
            assert all(out.min() == out.max() == out.size for out in live_outputs)


def test_package_works_without_the_graph_family():
    """The extension loses that family's classes before the package is imported."""
    program = f"""
import importlib.util, sys, numpy, torch
spec = importlib.util.spec_from_file_location("kernels_rs._native", {kernels_rs._native.__file__!r})
native = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(native)
for name in ["Structure", "Operation", "Lazy", "compute_fingerprint"]:
    vars(native).pop(name, None)
import kernels_rs as k
assert not hasattr(k, "Graph")
assert k.reduce(k.elementwise("QADD", torch.ones(2), 1), "sum") == 4
assert k.reduce(k.Matrix((1, 2), numpy.ones(1), offsets=[0, 1], indices=[1]), "sum") == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)
