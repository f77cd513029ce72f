"""Where the CUDA tests run: a GPU, or the mock of the driver that `.ci/cuda` builds."""

import ctypes
import os
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch

HAS_MOCK_DRIVER = "KERNELS_MOCK_DRIVER" in os.environ
_DLPACK_CUDA = 2
_DEVICE_TYPE_OFFSET = 8
_GLOBAL_CAPTURE_MODE = 0
_COUNTER_NAMES = ["launches", "fills", "copies", "allocations", "waits", "loads"]


class Gpu:
    @contextmanager
    def upload(self, *tensors):
        """Copies of the tensors on the device."""
        yield [tensor.detach().cuda().requires_grad_(tensor.requires_grad) for tensor in tensors]

    def keep_on_host(self, tensor):
        return tensor

    @contextmanager
    def forbid_waits(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def is_on_device(self, tensor):
        return tensor.is_cuda

    def capture(self, function):
        """Captures `function` in a CUDA graph. Returns its result, and a function to replay."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            return function(), graph.replay


class MockDriver:
    """The mock's memory is the host's, so inside `upload` a CPU tensor is labelled as CUDA."""

    is_in_use = False

    def __init__(self):
        self.driver, self.stream = ctypes.CDLL("libcuda.so"), 0
        self.allocated, self.counts = set(), Counter()
        self.graph_pool = None

    @contextmanager
    def upload(self, *tensors):
        from kernels_rs import _cuda

        def allocate(*arguments, original=_cuda.allocate, **keywords):
            tensor = original(*arguments, **keywords)
            self.allocated.add(tensor.data_ptr())
            self.counts["allocations"] += 1
            if self.graph_pool is not None:
                self.graph_pool.append(tensor)
            return tensor

        def copy_to_host(tensor):
            self.counts.update(["copies", "waits"])
            return self.keep_on_host(tensor.clone())

        with (
            mock.patch.object(MockDriver, "is_in_use", True),
            mock.patch.object(torch.Tensor, "cpu", copy_to_host),
            mock.patch.multiple(
                _cuda,
                get_current_stream=lambda _: self.stream,
                get_device=lambda _: "cpu",
                allocate=allocate,
            ),
        ):
            yield [
                tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in tensors
            ]

    def keep_on_host(self, tensor):
        tensor.stays_on_host = True
        return tensor

    def is_on_device(self, tensor):
        return tensor.untyped_storage().data_ptr() in self.allocated

    @contextmanager
    def forbid_waits(self):
        """Tensors also report `is_cuda`, so that the package takes its branches for a GPU."""
        readers = ["item", "tolist", "numpy", "cpu", "equal", "__bool__", "__int__", "__float__"]
        forbidden = dict.fromkeys(readers, mock.Mock(side_effect=AssertionError("it would wait")))
        self._take_counts()
        with mock.patch.multiple(torch.Tensor, is_cuda=True, is_cpu=False, **forbidden):
            yield
        assert not {"waits", "copies"} & self._take_counts().keys()

    def capture(self, function):
        """As on a GPU, but PyTorch's own operations run at once and are not replayed."""
        stream, graph, pool = ctypes.c_void_p(), ctypes.c_void_p(), []
        assert self.driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        assert self.driver.cuStreamBeginCapture_v2(stream, _GLOBAL_CAPTURE_MODE) == 0
        try:
            with mock.patch.multiple(self, stream=stream.value, graph_pool=pool):
                result = function()
        finally:
            assert self.driver.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
            assert self.driver.cuStreamDestroy_v2(stream) == 0

        def replay(_pool=pool):
            assert self.driver.cuGraphLaunch(graph, None) == 0

        return result, replay

    def count_operations(self, function):
        """The nonzero counts of what `function` asks of the driver and of PyTorch's allocator."""
        self._take_counts()
        function()
        return self._take_counts()

    def _take_counts(self):
        driver_counts = (ctypes.c_uint64 * len(_COUNTER_NAMES))()
        self.driver.mockTakeCounts(driver_counts)
        counts, self.counts = self.counts, Counter()
        return dict(counts + Counter(dict(zip(_COUNTER_NAMES, driver_counts, strict=True))))


def _to_dlpack(tensor, original=torch._C._to_dlpack):
    capsule = original(tensor)
    if MockDriver.is_in_use and not hasattr(tensor, "stays_on_host"):
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(address + _DEVICE_TYPE_OFFSET).value = _DLPACK_CUDA
    return capsule


if HAS_MOCK_DRIVER:
    # The extension looks both up with its first tensor. DLPack's C API would bypass the label.
    torch._C._to_dlpack = _to_dlpack
    torch.Tensor.__dlpack_c_exchange_api__ = None
