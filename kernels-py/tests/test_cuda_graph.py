"""Graph calls on CUDA tensors, against the same calls on the CPU."""

import math
from functools import partial
from unittest import mock

import pytest
import torch
from expression_support import CALLS as EXPRESSION_CALLS
from support import make_random_graph

import kernels_rs
from kernels_rs import _native, ops, torch_scatter
from kernels_rs._operation import describe_message, get_native

NODE_COUNT, EDGE_COUNT = 20, 4000
NODE_SHAPE, EDGE_SHAPE = (NODE_COUNT, 2, 8), (EDGE_COUNT, 2, 1)
CALLS = {
    "weighted sum": (ops.u_mul_e_sum, [NODE_SHAPE, EDGE_SHAPE]),
    "mean": (ops.copy_u_mean, [NODE_SHAPE]),
    "max": (ops.u_add_e_max, [NODE_SHAPE, EDGE_SHAPE]),
    "dot": (ops.u_dot_v, [NODE_SHAPE, NODE_SHAPE]),
    "softmax": (ops.edge_softmax, [EDGE_SHAPE]),
    "gat": (kernels_rs.gat_attention, [(NODE_COUNT, 2), (NODE_COUNT, 2), NODE_SHAPE]),
    "gatv2": (kernels_rs.gatv2_attention, [NODE_SHAPE, NODE_SHAPE, NODE_SHAPE[1:], NODE_SHAPE]),
    "dot attention": (kernels_rs.dot_attention, [NODE_SHAPE, NODE_SHAPE, NODE_SHAPE]),
    "aggregate": (lambda g, x: kernels_rs.aggregate(g, x, ["mean", "max", "std"]), [NODE_SHAPE]),
}


def run_step(function, inputs):
    out = function(*inputs)
    return [out, *torch.autograd.grad(out.square().sum(), inputs)]


@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_match_the_cpu(device, name):
    (call, shapes), g = CALLS[name], make_random_graph(NODE_COUNT, EDGE_COUNT)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    with device.upload(*inputs) as device_inputs:
        actual = run_step(partial(call, g), device_inputs)
    assert all(map(device.is_on_device, actual))
    torch.testing.assert_close(
        [result.cpu() for result in actual], run_step(partial(call, g), inputs)
    )


@pytest.mark.parametrize("name", EXPRESSION_CALLS)
def test_expressions_match_the_cpu(device, name):
    (layer, reducer), g = EXPRESSION_CALLS[name], make_random_graph(NODE_COUNT, 100)
    call, inputs = partial(layer.run, g, reducer), layer.make_inputs(g)
    with device.upload(*inputs) as device_inputs:
        actual = run_step(call, device_inputs)
    assert all(map(device.is_on_device, actual))
    torch.testing.assert_close([result.cpu() for result in actual], run_step(call, inputs))


def test_accumulation_and_bools_match_the_cpu(device):
    g = make_random_graph(NODE_COUNT, 30)
    x, y = torch.randn(2, *NODE_SHAPE, dtype=torch.float64)
    with device.upload(x, y, x > 0) as (device_x, device_y, mask):
        g.accumulate_into(device_y, kernels_rs.src(device_x), alpha=2, beta=3)
        is_any_positive = g.any(kernels_rs.src(mask))
    torch.testing.assert_close(device_y.cpu(), 2 * ops.copy_u_sum(g, x) + 3 * y)
    assert torch.equal(is_any_positive.cpu(), ops.copy_u_max(g, x) > 0)


def test_a_graph_is_built_from_cuda_indices(gpu):
    g = kernels_rs.Graph.from_edge_index(torch.tensor([[0, 1, 2], [1, 1, 0]], device=gpu))
    x = torch.tensor([1.0, 2.0, 4.0], device=gpu, dtype=torch.float16)
    assert ops.copy_u_sum(g, x).tolist() == [4, 3, 0]
    with pytest.raises(ValueError, match="rhs: expected an array on cuda:0"):
        ops.u_mul_e_sum(g, x, x.cpu())


def test_uploaded_graph_does_not_synchronize(device):
    g, x = make_random_graph(NODE_COUNT, EDGE_COUNT), torch.randn(NODE_SHAPE, requires_grad=True)
    with device.upload(x) as inputs:
        first = run_step(partial(ops.copy_u_max, g), inputs)
        with device.forbid_waits():
            second = run_step(partial(ops.copy_u_max, g), inputs)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_index_write_that_bypasses_the_version_counter(device):
    arrays = torch.tensor([1.0, 5.0, 2.0]), torch.tensor([1, 1, 0]), torch.tensor([0, 2, 3])
    with device.upload(*arrays) as (x, index, offsets):
        for _ in range(2):
            assert torch_scatter.scatter(x, index, dim_size=3).tolist() == [2, 6, 0]
            assert torch_scatter.segment_csr(x, offsets).tolist() == [6, 2]
        index.data[1], offsets.data[1] = 2, 1
        assert torch_scatter.scatter(x, index, dim_size=3).tolist() == [2, 1, 5]
        assert torch_scatter.segment_csr(x, offsets).tolist() == [1, 7]


def test_a_compiled_step_matches_the_eager_one(device):
    g, inputs = (
        make_random_graph(NODE_COUNT, EDGE_COUNT),
        [torch.randn(shape).requires_grad_() for shape in (NODE_SHAPE, EDGE_SHAPE)],
    )

    def run_layer(x, logits):
        return ops.u_mul_e_max(g, x, ops.edge_softmax(g, logits))

    compiled = torch.compile(run_layer, backend="aot_eager", fullgraph=True)
    with device.upload(*inputs) as device_inputs:
        torch.testing.assert_close(
            run_step(compiled, device_inputs), run_step(run_layer, device_inputs)
        )


def test_autocast_promotes_mixed_dtypes(gpu):
    x, w = (
        torch.ones(NODE_SHAPE, device=gpu, dtype=torch.float16),
        torch.ones(EDGE_SHAPE, device=gpu),
    )
    with torch.autocast("cuda"):
        assert (
            ops.u_mul_e_sum(make_random_graph(NODE_COUNT, EDGE_COUNT), x, w).dtype == torch.float32
        )


def test_patch_dgl_with_cuda_intercepts_gpu_graphs(gpu):
    dgl = pytest.importorskip("dgl")
    g, x = dgl.graph(([0, 1], [1, 1])).to(gpu), torch.tensor([1.0, 2.0], device=gpu)
    with (
        kernels_rs.patch_dgl(cuda=True),
        mock.patch.object(_native, "forward", wraps=_native.forward) as forward,
    ):
        assert dgl.ops.copy_u_max(g, x).tolist() == [-math.inf, 2]
    expected = get_native(describe_message("copy_lhs", "max", "u", None))
    assert [call.args[1] for call in forward.call_args_list] == [expected]
