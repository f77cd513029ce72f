"""The autograd nodes of a graph call, and of its backward call."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import _SingleLevelFunction

from ._call import Call, dispatch_backward, dispatch_forward, fill_unselected
from ._decompositions import decompose, differentiate_decomposition, has_decomposition
from ._derivatives import (
    add_terms,
    compute_tangent,
    differentiate_softmax_gradient,
    multiply_hessian,
)
from ._legacy_vmap import is_legacy_batched, map_samples
from ._saved import (
    get_placeholder,
    list_unsaved_inputs,
    restore_call,
    restore_primals,
    save_call,
    save_primals,
)
from ._traced_edges import TracedEdges
from ._tracking import is_differentiated, is_forward_mode, is_transformed


class DifferentiableCall(Call):
    __slots__ = ()

    def run(self, *inputs: Tensor) -> list[Tensor]:
        if any(map(is_legacy_batched, inputs)):
            return [map_samples(lambda *samples: self.run(*samples)[0], inputs)]
        if isinstance(self.edges, TracedEdges):
            return dispatch_forward(self.edges, self.operation, inputs)
        return run_forward(self, inputs, False)

    def compute_gradients(
        self, state: Tensor | None, needs_grad: Sequence[bool], grad: Tensor, *inputs: Tensor
    ) -> Sequence[Any]:
        tensors = grad, *inputs
        if any(map(is_legacy_batched, tensors)):
            compute_gradient = functools.partial(self._compute_gradient, state)
            return [
                map_samples(functools.partial(compute_gradient, index), tensors)
                if is_needed
                else None
                for index, is_needed in enumerate(needs_grad)
            ]
        if isinstance(self.edges, TracedEdges):
            return dispatch_backward(self.edges, self.operation, inputs, state, grad, needs_grad)
        return run_backward(self, state, needs_grad, grad, *inputs)

    def _compute_gradient(
        self, state: Tensor | None, index: int, grad: Tensor, *inputs: Tensor
    ) -> Tensor:
        mask = [position == index for position in range(len(inputs))]
        gradient: Tensor = self.compute_gradients(state, mask, grad, *inputs)[index]
        return gradient


def run_forward(call: Call, inputs: Sequence[Tensor], saves_state: bool) -> list[Tensor]:
    """The forward kernel under autograd."""
    if not any(map(is_differentiated, inputs)):
        return call.run_forward_kernel(inputs, saves_state)
    return record_forward(call, inputs, saves_state)


def record_forward(call: Call, inputs: Sequence[Tensor], saves_state: bool) -> list[Tensor]:
    """`run_forward`, for inputs of which at least one is differentiated."""
    if not (is_transformed() or is_forward_mode()):
        outputs = [*GraphOp.apply(call, *inputs)]
    elif has_decomposition(call):
        # A transform's backward call cannot start a backward pass through the decomposition.
        return decompose(call, inputs)
    else:
        outputs = [*_apply(GraphOp, call, *inputs)]
    return outputs[:-1] if call.native.has_state and not saves_state else outputs


def run_backward(
    call: Call, state: Tensor | None, needs_grad: Sequence[bool], grad: Tensor, *inputs: Tensor
) -> Sequence[Any]:
    """The backward kernel under autograd."""
    is_recording = torch.is_grad_enabled() or is_forward_mode()
    if not (is_recording and any(map(is_differentiated, (grad, *inputs)))):
        return call.run_backward_kernel(state, needs_grad, grad, *inputs)
    if has_decomposition(call):
        gradients = differentiate_decomposition(call, needs_grad, [grad], *inputs)
        return [
            torch.zeros_like(tensor) if is_needed and gradient is None else gradient
            for tensor, is_needed, gradient in zip(inputs, needs_grad, gradients, strict=True)
        ]
    return fill_unselected(
        _apply(GraphOpGradient, call, needs_grad, state, grad, *inputs), needs_grad
    )


def _apply(function: Any, *arguments: Any) -> Sequence[Any]:
    """`function.apply`. Under `torch.func` the caller is the autograd kernel of an op, which runs
    once for each transform, so the node must belong to the current transform only."""
    if not is_transformed():
        outputs: Sequence[Any] = function.apply(*arguments)
        return outputs
    is_grad_enabled = torch.is_grad_enabled()

    def forward(*arguments: Any) -> Any:
        # `apply` disables both modes, which the outer transforms need.
        with torch.set_grad_enabled(is_grad_enabled), _set_fwd_grad_enabled(True):
            return function.forward(*arguments)

    def jvp(*arguments: Any) -> Any:
        with _set_fwd_grad_enabled(True):
            return function.jvp(*arguments)

    methods = {"forward": forward, "backward": function.backward, "jvp": jvp}
    static_methods = {name: staticmethod(method) for name, method in methods.items()}
    node: Any = type(function.__name__, (_SingleLevelFunction,), static_methods)
    with enable_single_level_autograd_function():
        level_outputs: Sequence[Any] = node.apply(*arguments)
    return level_outputs


class GraphOp(torch.autograd.Function):
    """Its last output is the call's state, if the operation has one."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        native, state = call.native, None
        outputs = call.run_forward_kernel(inputs, True)
        if native.has_state:
            state = outputs[-1]
            ctx.mark_non_differentiable(state)
        if native.is_softmax:
            inputs = (outputs[0],)
        saved, ctx.unsaved_shapes = [state, *inputs], []
        for index in list_unsaved_inputs(call.operation, ctx.needs_input_grad[1:]):
            saved[1 + index] = None
            ctx.unsaved_shapes.append((index, inputs[index].shape))
        save_call(ctx, call, saved)
        if is_forward_mode():
            save_primals(ctx, call, [state, *inputs])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, grad: Any, *other_grads: Any) -> tuple[Tensor | None, ...]:
        call, (state, *inputs) = restore_call(ctx)
        native, needs_grad = call.native, ctx.needs_input_grad[1:]
        grad_weights: Any = other_grads[0] if native.returns_weights else None
        if grad is None and grad_weights is None:
            return (None,) * (1 + len(inputs))
        like = grad_weights if grad is None else grad
        for index, shape in ctx.unsaved_shapes:
            inputs[index] = get_placeholder(call, shape, like)
        # The fused kernel has no gradient for these two.
        if grad_weights is not None or (
            needs_grad[-1] and native.is_attention and native.input_names[-1] == "multiplier"
        ):
            return None, *differentiate_decomposition(
                call, needs_grad, [grad, grad_weights], *inputs
            )
        if grad.is_sparse:
            grad = grad.to_dense()
        return None, *call.compute_gradients(state, needs_grad, grad, *inputs)

    @staticmethod
    def jvp(ctx: Any, _: None, *directions: Tensor | None) -> tuple[Tensor | None, ...]:
        call, (state, *inputs) = restore_primals(ctx)
        tangent = compute_tangent(call, state, inputs, directions)
        return tangent, *[None] * (call.native.returns_argmax + call.native.has_state)


class GraphOpGradient(torch.autograd.Function):
    """The gradients of a call that has no decomposition, as a function of `grad` and the inputs.

    Its outputs are only those that `needs_grad` selects.
    """

    @staticmethod
    def forward(
        ctx: Any,
        call: Call,
        needs_grad: Sequence[bool],
        state: Tensor | None,
        grad: Tensor,
        *inputs: Tensor,
    ) -> tuple[Tensor | None, ...]:
        # Only the derivatives with respect to the inputs read `grad`.
        save_call(ctx, call, [state, grad if any(ctx.needs_input_grad[4:]) else None, *inputs])
        ctx.needs_grad = needs_grad
        if is_forward_mode():
            save_primals(ctx, call, [state, grad, *inputs])
        gradients = call.run_backward_kernel(state, needs_grad, grad, *inputs)
        return tuple(itertools.compress(gradients, needs_grad))

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor | None) -> tuple[Tensor | None, ...]:
        """The gradients, dotted with directions, are `grad` dotted with the call's tangent."""
        directions = fill_unselected(output_grads, ctx.needs_grad)
        call, (state, grad, *inputs) = restore_call(ctx)
        is_grad_needed, *needs_grad = ctx.needs_input_grad[3:]
        tangent = compute_tangent(call, state, inputs, directions) if is_grad_needed else None
        products: list[Tensor | None] = [None]
        if not call.native.is_softmax:
            products = multiply_hessian(call, state, needs_grad, grad, inputs, directions)
        elif needs_grad[0] and directions[0] is not None:
            products[0] = differentiate_softmax_gradient(
                call, inputs[0], grad, directions[0], is_tangent=False
            )
        return None, None, None, tangent, *products

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call, (state, grad, *inputs) = restore_primals(ctx)
        grad_direction, *directions = tangents[3:]
        products: list[Tensor | None] = [None]
        if not call.native.is_softmax:
            products = multiply_hessian(call, state, ctx.needs_grad, grad, inputs, directions)
        elif directions[0] is not None:
            products[0] = differentiate_softmax_gradient(
                call, inputs[0], grad, directions[0], is_tangent=True
            )
        if grad_direction is not None:
            terms = call.compute_gradients(state, ctx.needs_grad, grad_direction, *inputs)
            products = list(map(add_terms, products, terms))
        return tuple(itertools.compress(products, ctx.needs_grad))
