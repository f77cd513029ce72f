"""`torch_scatter` under tracers and transforms, with indices that differ from the traced ones."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from kernels_rs import torch_scatter as ts

needs_recent_torch = pytest.mark.skipif(torch.__version__ < "2.16", reason="needs PyTorch 2.16")


def mask_rows(x, index):
    """Fills group 0 with -inf."""
    return x.masked_fill(index[:, None] == 0, -torch.inf)


CALLS = {
    "std": lambda x, index, _: ts.scatter_std(x, index, 0, dim_size=4),
    "logsumexp": lambda x, index, _: ts.scatter_logsumexp(x, index, 0, dim_size=4),
    "logsumexp, out": lambda x, index, _: ts.scatter_logsumexp(x, index, 0, x[:4] * 2),
    "log_softmax": lambda x, index, _: ts.scatter_log_softmax(x.T, index, dim_size=4),
    "masked max": lambda x, index, _: ts.scatter_max(mask_rows(x, index), index, 0, None, 4)[0],
    "complex sum": lambda x, index, _: ts.scatter_sum(x * (1 + 2j), index, 0, dim_size=4).imag,
    "gather_coo": lambda x, index, _: ts.gather_coo(x, index),
    "gather_csr": lambda x, _, indptr: ts.gather_csr(x[:3], indptr, x * 2),
    "segment_csr": lambda x, _, indptr: ts.segment_max_csr(x, indptr)[0],
}
CALLS_WITH_INFERRED_LENGTHS = {
    "std": lambda x, index, _: ts.scatter_std(x, index, 0),
    "logsumexp": lambda x, index, _: ts.scatter_logsumexp(x, index, 0),
    "log_softmax": lambda x, index, _: ts.scatter_log_softmax(x, index, 0),
    "softmax": lambda x, index, _: ts.scatter_softmax(x.T, index),
    "gather_csr": lambda x, _, indptr: ts.gather_csr(x[:3], indptr),
}


def make_inputs():
    """Two sets of arguments with equal shapes."""
    return [
        (torch.randn(6, 2, dtype=torch.float64), torch.tensor(index), torch.tensor(indptr))
        for index, indptr in [
            ([0, 1, 1, 0, 2, 2], [0, 2, 2, 6]),
            ([3, 3, 0, 3, 1, 0], [1, 2, 4, 5]),
        ]
    ]


def check_traced(traced, call, inputs):
    def compute_result_and_gradient(function, x, *ids):
        x = x.clone().requires_grad_()
        result = function(x, *ids)
        return result, torch.autograd.grad(result.square().sum(), x)

    for arguments in inputs:
        expected = compute_result_and_gradient(call, *arguments)
        assert_close(compute_result_and_gradient(traced, *arguments), expected)


def export(call, arguments):
    class Model(torch.nn.Module):
        def forward(self, x, index, indptr):
            return call(x, index, indptr)

    return torch.export.export(Model(), arguments).module()


def compile_graph(call, _):
    torch._dynamo.reset()
    return torch.compile(call, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("name", CALLS)
def test_make_fx(name):
    inputs = make_inputs()
    check_traced(make_fx(CALLS[name])(*inputs[0]), CALLS[name], inputs)


@needs_recent_torch
@pytest.mark.parametrize(
    "calls, trace",
    [
        (CALLS, export),
        (CALLS_WITH_INFERRED_LENGTHS, export),
        (CALLS_WITH_INFERRED_LENGTHS, compile_graph),
    ],
)
def test_compile_and_export(calls, trace):
    def run_calls(x, index, indptr):
        return torch.cat([call(x, index, indptr).flatten() for call in calls.values()])

    inputs = make_inputs()
    check_traced(trace(run_calls, inputs[0]), run_calls, inputs)


def test_make_fx_rejects_an_inferred_length():
    with pytest.raises(ValueError, match="out"):
        make_fx(CALLS_WITH_INFERRED_LENGTHS["gather_csr"])(*make_inputs()[0])


@pytest.mark.parametrize("call", [*CALLS.values(), *CALLS_WITH_INFERRED_LENGTHS.values()])
def test_vmap_and_hessian(call):
    x, *ids = make_inputs()[1]

    def compute_loss(x):
        return call(x, *ids).sin().sum()

    batch = torch.stack([x, x.flip(0)])
    expected = torch.stack([call(sample, *ids) for sample in batch])
    assert_close(torch.vmap(lambda x: call(x, *ids))(batch), expected)
    expected = torch.autograd.functional.hessian(compute_loss, x)
    assert_close(torch.func.hessian(compute_loss)(x), expected)


@pytest.mark.parametrize("name", CALLS)
def test_forward_mode_and_batched_gradients(name):
    x, *ids = make_inputs()[0]

    def call(x):
        return CALLS[name](x, *ids)

    inputs = [x.requires_grad_()]
    assert gradcheck(call, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(
        call, inputs, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True
    )


@pytest.mark.parametrize("name", CALLS)
def test_meta_tensors(name):
    arguments = make_inputs()[0]
    result = CALLS[name](*[tensor.to("meta") for tensor in arguments])
    assert result.is_meta and result.shape == CALLS[name](*arguments).shape
