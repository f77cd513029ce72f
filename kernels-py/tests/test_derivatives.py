"""Derivatives of every operation, in each mode and to higher orders."""

import math

import pytest
import torch
from calls import AGGREGATORS, CALLS, compute_loss, make_call
from expression_support import FUNCTIONS, Layer, run_step
from support import make_features
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

import kernels_rs
from kernels_rs import Graph, edge, ops, src, torch_scatter


@pytest.mark.parametrize("name", CALLS)
def test_first_derivatives(graph, name):
    assert gradcheck(
        *make_call(graph, name),
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
        fast_mode=True,
    )


@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives(graph, name):
    options = {"check_fwd_over_rev": True, "check_batched_grad": True, "fast_mode": True}
    assert gradgradcheck(*make_call(graph, name), **options)


@pytest.mark.parametrize("name", CALLS)
def test_differentiable_gradients_equal_the_fused_ones(graph, name):
    call, inputs = make_call(graph, name)
    loss = compute_loss(call(*inputs)[:1])
    expected = torch.autograd.grad(loss, inputs, retain_graph=True)
    assert_close(torch.autograd.grad(loss, inputs, create_graph=True), expected)


@pytest.mark.parametrize(
    "name", ["u_mul_e_prod", "u_div_e_max", "aggregate", "gatv2", "expression transformer"]
)
def test_third_derivatives(graph, name):
    call, inputs = make_call(graph, name)

    def compute_gradients(*inputs):
        return torch.autograd.grad(compute_loss(call(*inputs)), inputs, create_graph=True)

    assert gradgradcheck(compute_gradients, inputs, fast_mode=True)


@pytest.mark.parametrize("zero_count", range(5))
def test_derivatives_of_a_product_with_zeros(zero_count):
    def differentiate(multiply):
        derivatives = [multiply(x)]
        for order in range(4):
            direction = torch.arange(derivatives[-1].numel()).add(order).cos()
            derivatives += torch.autograd.grad(
                derivatives[-1] @ direction.to(x), x, create_graph=True
            )
        return derivatives

    x = torch.tensor([2.0, -3, 5, 7, 0.5, 4], dtype=torch.float64)
    x = x.index_fill(0, torch.arange(zero_count), 0).requires_grad_()
    actual = differentiate(lambda x: torch_scatter.scatter_mul(x, torch.zeros(6, dtype=torch.long)))
    assert_close(actual, differentiate(lambda x: math.prod(x.split(1))))


def test_masked_attention_has_finite_second_derivatives(graph):
    call, (*inputs, bias, multiplier) = make_call(graph, "gatv2")
    # Every edge of destination 2, and one of destination 0.
    bias = bias.detach().index_fill(0, torch.tensor([0, 1, 2, 3]), -math.inf)
    assert not call(*inputs, bias, multiplier)[0][2].any()
    assert gradgradcheck(lambda *inputs: call(*inputs, bias, multiplier), inputs, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["copy_u_prod", "aggregate", "gatv2", "expression transformer"])
def test_forward_mode_keeps_the_fused_result(graph, name, dtype):
    call, inputs = make_call(graph, name, dtype)
    with forward_ad.dual_level():
        outputs = call(*(forward_ad.make_dual(x, torch.ones_like(x)) for x in inputs))
        primals, tangents = zip(*map(forward_ad.unpack_dual, outputs), strict=True)
    assert_close(primals, call(*inputs))
    assert {tangent.dtype for tangent in tangents} == {dtype}


@pytest.mark.parametrize(
    "values", [[1e20, -1e20], [0.1] * 3, 1.7e9 + 60 * torch.arange(100.0), torch.arange(60.0)]
)
def test_decompositions_do_not_overflow_or_cancel(values):
    x = torch.as_tensor(values)
    graph = Graph(range(len(x)), [0] * len(x), len(x), 2)
    for call in (
        lambda x: kernels_rs.aggregate(graph, x, AGGREGATORS),
        lambda x: ops.copy_u_prod(graph, x[:60]) if len(x) == 60 else x,
    ):
        assert_close(torch.func.vjp(call, x)[0], call(x))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_expression_saves_every_input_that_a_gradient_reads(graph, name):
    layer = Layer([("src", (3,)), ("edge", (3,))], FUNCTIONS[name])
    a, b = layer.make_inputs(graph)
    for inputs, get_operands in [
        ([a], lambda x: (x, b.detach())),
        ([b], lambda x: (a.detach(), x)),
    ]:
        actual, expected = (
            run_step(lambda x, run=run, get=get_operands: run(graph, "sum", *get(x)), inputs)
            for run in (layer.run, layer.run_reference)
        )
        assert_close(actual, expected)


def test_an_expression_saves_no_other_input(graph):
    leaf, w, bias = (make_features(graph, target, 2) for target in "uee")
    x, offset = leaf * 1, bias * 1
    out = graph.sum(src(x) * edge(w.detach()).exp() + edge(offset))
    expected = torch.autograd.grad(out.sum(), (leaf, bias), retain_graph=True)
    x.fill_(math.nan), offset.fill_(math.nan)
    assert_close(torch.autograd.grad(out.sum(), (leaf, bias)), expected)


def test_sparse_gradient(graph):
    x, rows = make_features(graph, "u", 2), torch.tensor([2, 0])
    actual, expected = (
        torch.autograd.grad(torch.embedding(ops.copy_u_sum(graph, x), rows, sparse=flag).sum(), x)
        for flag in (True, False)
    )
    assert_close(actual, expected)
