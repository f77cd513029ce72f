"""CUDA tensors: what all families share, such as PyTorch's streams and allocator."""

from unittest import mock

import pytest
import torch
from support import make_random_graph

import kernels_rs
from kernels_rs import ops, torch_scatter


def add(x, y):
    return kernels_rs.elementwise("QADD", x, y)


def test_indices_may_be_on_the_device(device):
    (src, dst), x = torch.randint(6, (2, 30)), torch.randn(6, 4)
    expected = torch.zeros(6, 4).index_add(0, dst, x[src])
    with device.upload(src, dst, x, x[src]) as (src, dst, x, messages):
        by_graph = ops.copy_u_sum(kernels_rs.Graph(src, dst, 6, 6), x)
        scattered = torch_scatter.scatter(messages, dst, 0, dim_size=6)
    torch.testing.assert_close([by_graph.cpu(), scattered.cpu()], [expected, expected])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_strided_tensors_are_read_in_place(device, dtype):
    x = torch.randn(12, 10).to(dtype)

    def run_calls(x):
        reduced = [kernels_rs.reduce(x.T[1:], "max", axis) for axis in (None, 0, 1)]
        return [*reduced, add(x[::2, 1:], x[0, :9])]

    with device.upload(x) as (device_x,):
        actual = run_calls(device_x)
    assert all(map(device.is_on_device, actual))
    torch.testing.assert_close([result.cpu() for result in actual], run_calls(x), rtol=0, atol=0)


def test_a_result_is_an_ordinary_tensor(device):
    with device.upload(torch.ones(2, 3)) as (x,):
        out, empty = add(x, x), add(x[:0], x[:0])
    assert (empty.shape, empty.device) == ((0, 3), x.device)
    assert out._base is None and out.is_contiguous()
    assert out.resize_(3, 3)[:2].sum().item() == 12


def test_mixed_devices_are_an_error(device, graph):
    on_host = device.keep_on_host(torch.ones(7, 1))
    with device.upload(torch.ones(5, 1)) as (x,):
        for call in (lambda: add(x[0], on_host), lambda: ops.u_mul_e_sum(graph, x, on_host)):
            with pytest.raises(ValueError, match="on cuda:0, as .* found one on cpu"):
                call()


def test_allocation_failure_raises_torch_out_of_memory_error(device):
    from kernels_rs import _cuda

    with device.upload(torch.ones(4)) as (x,):
        with (
            mock.patch.object(_cuda, "allocate", side_effect=torch.cuda.OutOfMemoryError),
            pytest.raises(torch.cuda.OutOfMemoryError),
        ):
            add(x, x)
        assert add(x, x).tolist() == [2] * 4


def test_calls_are_asynchronous_on_the_current_stream(gpu):
    graph, x = make_random_graph(100, 1000), torch.zeros(100, 16, device=gpu)

    def run_calls():
        return [add(x, x), kernels_rs.reduce(x, "sum", 0), ops.copy_u_max(graph, x)]

    with torch.cuda.stream(torch.cuda.Stream()):
        # The first calls compile, upload the graph and fill the allocator.
        x.fill_(1)
        run_calls()
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        x.fill_(1.5)
        actual = run_calls()
        assert not torch.cuda.current_stream().query()
        assert [result.max().item() for result in actual] == [3, 150, 1.5]


def test_outputs_use_the_torch_allocator(gpu):
    x = torch.ones(1 << 20, device=gpu)
    before = torch.cuda.memory_allocated()
    out = add(x, x)
    assert torch.cuda.memory_allocated() - before >= out.nbytes
    del out
    assert torch.cuda.memory_allocated() == before
