"""CUDA graph capture, on a stream other than that of the warm-up."""

import gc

import pytest
import torch
from support import make_random_graph

import kernels_rs
from kernels_rs import ops


def test_replay_follows_its_inputs_after_the_graph_is_dropped(device):
    graphs, (x, grad, next_x) = [make_random_graph(5, 1000)], torch.randn(3, 5, 4).double()

    def run_step(x, grad):
        out = ops.copy_u_mean(graphs[0], x)
        return [kernels_rs.reduce(out.detach(), "max", 0), *torch.autograd.grad(out, x, grad)]

    expected = run_step(next_x.clone().requires_grad_(), 2 * grad)
    with device.upload(x.requires_grad_(), grad, next_x) as (x, grad, next_x):
        run_step(x, grad)
        actual, replay = device.capture(lambda: run_step(x, grad))
        graphs.clear()
        gc.collect()
        x.data.copy_(next_x)
        grad.mul_(2)
        replay()
    torch.testing.assert_close([result.cpu() for result in actual], expected)


def test_per_channel_scales_are_replayed(device):
    def quantize(x):
        return kernels_rs.quantize(x, kernels_rs.QType("qint8", [0.5, 0.25], [0, 1], axis=0)).codes

    with device.upload(torch.ones(2)) as (x,):
        quantize(x)
        out, replay = device.capture(lambda: quantize(x))
        x.fill_(2)
        replay()
    assert out.tolist() == [4, 9]


def test_call_without_a_warm_up_is_refused(device):
    with device.upload(torch.ones(3, dtype=torch.uint8)) as (x,):

        def reduce_twice():
            with pytest.raises(RuntimeError, match="run the same call once before the capture"):
                kernels_rs.reduce(x, "bxnor")
            return kernels_rs.reduce(x, "max")

        kernels_rs.reduce(x, "max")
        out, replay = device.capture(reduce_twice)
        replay()
    assert out.item() == 1
