import weakref
from functools import partial

import pytest
import torch
from support import (
    compute_reference_softmax,
    compute_reference_sum,
    get_endpoints,
    make_features,
    needs_recent_torch,
)
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.functional import leaky_relu
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kernels_rs
from kernels_rs import _native, ops, torch_scatter

OPS = ["copy_lhs", "add", "sub", "mul", "div", "dot"]
AGGREGATORS = ["sum", "mean", "min", "max", "var", "std"]


def make_message_call(graph, op, reducer, targets):
    shapes = [(2, 3), (1, 3) if op == "dot" else (2, 1)]
    inputs = [
        make_features(graph, target, *shape) for target, shape in zip(targets, shapes, strict=True)
    ]

    def call(lhs, rhs=None):
        return kernels_rs.message_passing(graph, op, reducer, lhs, rhs, *targets)

    return call, inputs[: 1 if op == "copy_lhs" else 2]


def make_attention_call(graph, score):
    """The fused call, the expected scores, and the inputs."""
    src, dst = get_endpoints(graph)
    shape = (2,) if score == "gat" else (2, 3)
    a, b, values = (
        make_features(graph, "u", *shape),
        make_features(graph, "v", *shape),
        make_features(graph, "u", 2, 4),
    )
    a = (a.detach() - 2).requires_grad_()
    if score == "gat":
        return kernels_rs.gat_attention, leaky_relu(a[src] + b[dst], 0.2), [a, b, values]
    if score == "dot":
        return kernels_rs.dot_attention, (a[src] * b[dst]).sum(-1) / 3**0.5, [b, a, values]
    weight = torch.randn(2, 3, dtype=a.dtype, requires_grad=True)
    scores = (leaky_relu(a[src] + b[dst], 0.2) * weight).sum(-1)
    return kernels_rs.gatv2_attention, scores, [a, b, weight, values]


@pytest.mark.parametrize("targets", ["ue", "uv", "eu"])
@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min", "prod", "none"])
@pytest.mark.parametrize("op", OPS)
def test_messages(graph, op, reducer, targets):
    call, inputs = make_message_call(graph, op, reducer, targets)
    assert gradcheck(call, inputs) and gradgradcheck(call, inputs)


def test_third_derivative(graph):
    def compute_gradients(x, w):
        return torch.autograd.grad(
            ops.u_mul_e_sum(graph, x, w).pow(3).sum(), (x, w), create_graph=True
        )

    assert gradgradcheck(
        compute_gradients, [make_features(graph, "u", 2), make_features(graph, "e", 1)]
    )


def test_hessian_of_scatter_max():
    def compute_loss(x):
        return torch_scatter.scatter_max(x, torch.tensor([0, 1, 1]))[0].square().sum()

    hessian = torch.autograd.functional.hessian(compute_loss, torch.tensor([4.0, 5, 6]))
    assert_close(hessian, torch.tensor([2.0, 0, 2]).diag())


def test_second_derivative_of_max_with_mappings(graph):
    mappings = {"lhs_mapping": [1, 0, 0, 2, 1], "out_mapping": [1, 0, 1, 3]}
    call = partial(kernels_rs.message_passing, graph, "mul", "max", **mappings)
    assert gradgradcheck(call, [make_features(graph, "u", 2), make_features(graph, "e", 1)])


def test_same_tensor_as_both_operands():
    graph = kernels_rs.Graph([0, 1, 2, 2], [1, 2, 0, 2])
    assert gradgradcheck(lambda x: ops.u_dot_v(graph, x, x), [make_features(graph, "u", 3)])


@pytest.mark.parametrize("norm_by", ["dst", "src"])
def test_edge_softmax(graph, norm_by):
    call, logits = partial(ops.edge_softmax, graph, norm_by=norm_by), make_features(graph, "e", 2)
    assert gradcheck(call, [logits]) and gradgradcheck(call, [logits])

    def differentiate(logits):
        return torch.autograd.grad(call(logits).pow(3).sum(), logits, create_graph=True)

    assert gradgradcheck(differentiate, [logits])


def test_softmax_of_some_edges(graph):
    logits = torch.randn(3, dtype=torch.float64, requires_grad=True)
    call = partial(ops.edge_softmax, graph, eids=torch.tensor([3, 5, 0]))
    first, last = logits[[0, 2]].softmax(0)
    assert_close(call(logits), torch.stack([first, first.new_ones(()), last]))
    assert gradcheck(call, [logits])


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min", "prod"])
def test_segments(graph, reducer):
    call = partial(ops.segment_reduce, torch.tensor([3, 0, 4, 0]), reducer=reducer)
    assert gradcheck(call, [make_features(graph, "e", 2)])
    assert gradgradcheck(call, [make_features(graph, "e", 2)])


def test_segment_softmax(graph):
    call, x = partial(ops.segment_softmax, [3, 0, 4]), make_features(graph, "e", 2)
    assert_close(call(x), torch.cat([x[:3].softmax(0), x[3:].softmax(0)]))
    assert gradcheck(call, [x]) and gradgradcheck(call, [x])


@pytest.mark.parametrize("target", "ue")
def test_aggregate(graph, target):
    call = partial(
        kernels_rs.aggregate, graph, aggregators=AGGREGATORS, target=target, epsilon=0.01
    )
    x, (src, dst) = make_features(graph, target, 3), get_endpoints(graph)
    received = (x[src] if target == "u" else x)[dst == 2]
    var = received.var(0, unbiased=False)
    expected = [received.sum(0), received.mean(0), received.amin(0), received.amax(0), var]
    assert_close(call(x)[2], torch.stack([*expected, (var + 0.01).sqrt()]))
    assert gradcheck(call, [x])


@pytest.mark.parametrize("score", ["gat", "gatv2", "dot"])
def test_attention(graph, score):
    fused, scores, inputs = make_attention_call(graph, score)
    bias, multiplier = make_features(graph, "e", 2), make_features(graph, "e", 2).detach()
    weights = compute_reference_softmax(graph, scores + bias) * multiplier
    expected = compute_reference_sum(
        graph, inputs[-1][get_endpoints(graph)[0]] * weights[..., None]
    )
    actual = fused(graph, *inputs, bias=bias, multiplier=multiplier, return_weights=True)
    assert_close(actual, (expected, weights))

    assert gradcheck(partial(fused, graph), inputs)
    assert gradcheck(
        lambda bias, *inputs: fused(graph, *inputs, bias=bias, multiplier=multiplier),
        [bias, *inputs],
    )


def test_changing_an_input_before_backward(graph):
    leaf, w = make_features(graph, "u", 2), make_features(graph, "e", 1)
    x = leaf * 1
    summed, weighted = ops.copy_u_sum(graph, x), ops.u_mul_e_sum(graph, x, w)
    x.zero_()
    summed.relu_().sum().backward()
    assert leaf.grad[:, 0].tolist() == graph.out_degrees().tolist()
    with pytest.raises(RuntimeError, match="inplace"):
        weighted.sum().backward()


def assert_modification_keeps_the_gradient(call, leaf):
    """Modifies the call's input and its result in place, between forward and backward."""
    (expected,) = torch.autograd.grad((2 * call(leaf)).square().sum(), leaf)
    x = leaf * 1
    out = call(x)
    x.fill_(torch.nan)
    out *= 2
    assert_close(torch.autograd.grad(out.square().sum(), leaf)[0], expected)


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min", "none"])
@pytest.mark.parametrize("op, side", [(op, side) for op in OPS for side in (0, 1)])
def test_an_operand_that_no_gradient_reads_is_not_saved(graph, op, side, reducer):
    call, inputs = make_message_call(graph, op, reducer, "ue")
    side = min(side, len(inputs) - 1)

    def call_with_constant(x):
        return call(*[x if other is inputs[side] else other.detach() for other in inputs])

    if (op, side) == ("div", 1):
        with pytest.raises(RuntimeError, match="inplace"):
            assert_modification_keeps_the_gradient(call_with_constant, inputs[side])
    else:
        assert_modification_keeps_the_gradient(call_with_constant, inputs[side])


def test_other_calls_save_no_unread_tensor(graph):
    index, (_, _, (src, dst, values)) = get_endpoints(graph)[1], make_attention_call(graph, "gat")
    for call in (
        partial(ops.segment_softmax, [3, 0, 4]),
        partial(ops.segment_reduce, [3, 0, 4], reducer="max"),
        partial(torch_scatter.scatter_softmax, index=index, dim=0),
        partial(torch_scatter.scatter, index=index, dim=0, reduce="min"),
        partial(kernels_rs.aggregate, graph, aggregators=["sum", "mean"], target="e"),
    ):
        assert_modification_keeps_the_gradient(call, make_features(graph, "e", 2))
    attend = partial(kernels_rs.gat_attention, graph, src.detach(), dst.detach())
    assert_modification_keeps_the_gradient(attend, values)


@needs_recent_torch
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_backward_frees_the_structure_and_the_state(graph, reduce, monkeypatch):
    def record_objects(structure, *arguments, forward=_native.forward):
        out, *states = forward(structure, *arguments)
        references.extend(map(weakref.ref, [structure, *(x.untyped_storage() for x in states)]))
        return [out, *states]

    references, x = [], make_features(graph, "e", 2)
    monkeypatch.setattr(_native, "forward", record_objects)
    loss = torch_scatter.scatter(x, get_endpoints(graph)[1], 0, reduce=reduce).sum()
    first = torch.autograd.grad(loss, x, retain_graph=True)
    assert references and all(reference() is not None for reference in references)
    assert_close(torch.autograd.grad(loss, x), first)
    assert all(reference() is None for reference in references)
    with pytest.raises(RuntimeError, match="second time"):
        torch.autograd.grad(loss, x)


def test_saved_tensor_hooks_receive_the_state(graph):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        ops.copy_u_max(graph, make_features(graph, "u", 2))
    assert [(x.dtype, x.shape) for x in saved] == [(torch.int32, (4, 2))]


def test_argmax_is_valid_after_a_hook_copies_saved_tensors(graph):
    x = make_features(graph, "u", 2)
    expected = torch.autograd.grad(ops.copy_u_max(graph, x).sum(), x)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        loss = ops.copy_u_max(graph, x).sum()
    for _ in range(2):
        assert_close(torch.autograd.grad(loss, x, retain_graph=True), expected)


def test_autocast_promotes(graph):
    x, w = (make_features(graph, *spec, dtype=torch.float32) for spec in [("u", 8), ("e", 1)])
    with torch.autocast("cpu"):
        hidden = x @ torch.eye(8)
        assert ops.copy_u_sum(graph, hidden).dtype == torch.bfloat16
        out = ops.u_mul_e_sum(graph, hidden, w)
    assert_close(out, ops.u_mul_e_sum(graph, hidden.float(), w))
    out.sum().backward()
    assert x.grad.dtype == w.grad.dtype == torch.float32
    with pytest.raises(TypeError, match="rhs: expected dtype bfloat16, found float32"):
        ops.u_mul_e_sum(graph, hidden, w)


def test_inference_mode(graph):
    x = make_features(graph, "u", 2)
    with torch.inference_mode():
        inference_graph = kernels_rs.Graph(*get_endpoints(graph), 5, 4)
        out = ops.copy_u_max(inference_graph, x * 1)
    assert out.is_inference() and not out.requires_grad
    assert_close(out, ops.copy_u_max(inference_graph, x))


def test_checkpointing(graph):
    assert gradcheck(
        lambda x: checkpoint(ops.copy_u_max, graph, x, use_reentrant=False),
        [make_features(graph, "u", 2)],
    )
