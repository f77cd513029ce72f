"""Tangents and second derivatives of messages and softmaxes, as calls that are differentiable too.

`directions` has a tensor for each input, or None for zeros. The input of a softmax is its result.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from . import _native
from ._call import Call
from ._operation import Operation, describe_expression, get_native, without_reducer
from ._saved import create_zeros

Tensors = Sequence[Tensor | None]


def add_terms(total: Tensor | None, term: Tensor | None) -> Tensor | None:
    return term if total is None else total if term is None else total + term


def compute_tangent(
    call: Call, state: Tensor | None, inputs: Sequence[Tensor], directions: Tensors
) -> Tensor | None:
    """The derivative of the call's result along `directions`."""
    if call.native.is_softmax:
        # Its Jacobian is symmetric.
        direction = directions[0]
        return None if direction is None else _multiply_jacobian(call, inputs[0], direction)
    total = None
    for term_call, operands, _ in _iterate_terms(call, inputs, directions):
        if state is None:
            total = add_terms(total, term_call.run(*operands)[0])
        else:
            total = add_terms(total, _select_messages(term_call, state, operands))
    return total


def multiply_hessian(
    call: Call,
    state: Tensor | None,
    needs_grad: Sequence[bool],
    grad: Tensor,
    inputs: Sequence[Tensor],
    directions: Tensors,
) -> list[Tensor | None]:
    """The gradients of `grad · tangent`. By symmetry, these are also the gradients' tangents."""
    products: list[Tensor | None] = [None] * len(inputs)
    for term_call, operands, indices in _iterate_terms(call, inputs, directions):
        mask = [index < len(inputs) and needs_grad[index] for index in indices]
        if any(mask):
            terms = term_call.compute_gradients(state, mask, grad, *operands)
            for index, term in itertools.compress(zip(indices, terms, strict=True), mask):
                products[index] = add_terms(products[index], term)
    return products


def differentiate_softmax_gradient(
    call: Call, out: Tensor, grad: Tensor, direction: Tensor, *, is_tangent: bool
) -> Tensor:
    """The derivative of `out * (grad - sum_groups(out * grad))` with respect to `out`: its tangent
    along `direction`, or else the gradient of its dot product with `direction`."""

    def sum_groups(values: Tensor) -> Tensor:
        return values - _multiply_jacobian(call, torch.ones_like(out), values)

    outer, inner = (out, grad) if is_tangent else (grad, out)
    return direction * (grad - sum_groups(out * grad)) - outer * sum_groups(inner * direction)


def compute_messages(call: Call, inputs: Sequence[Tensor]) -> Tensor:
    """What the call reduces, with a row for each edge."""
    if call.native.name in ("scatter", "segment_reduce"):
        return inputs[0]
    per_edge = call.without_out_mapping().with_operation(without_reducer(call.operation))
    return per_edge.run(*inputs)[0]


def _multiply_jacobian(call: Call, out: Tensor, vector: Tensor) -> Tensor:
    product: Tensor = call.compute_gradients(None, [True], vector, out)[0]
    return product


def _select_messages(call: Call, argmax: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """The messages of `inputs` on the `argmax` edges, which is the state of a max or min."""
    messages = compute_messages(call, inputs)
    # The state has the bits of a uint32. Row 0 holds the zeros for the -1 of an empty row.
    padded = torch.cat([create_zeros((1, *messages.shape[1:]), messages), messages])
    return padded.gather(0, (argmax.long() + 1).bitwise_and(0xFFFFFFFF))


def _iterate_terms(
    call: Call, inputs: Sequence[Tensor], directions: Tensors
) -> Iterator[tuple[Call, list[Tensor], list[int]]]:
    """The calls whose sum is the tangent. Each has its operands, and their indices in a list of
    `inputs` followed by `directions`."""
    has_direction = tuple(direction is not None for direction in directions)
    if not any(has_direction):
        return
    tensors = [*inputs] + [
        create_zeros(tensor.shape, tensor) if direction is None else direction
        for tensor, direction in zip(inputs, directions, strict=True)
    ]
    for operation, indices in _list_tangent_terms(call.operation, has_direction):
        yield call.with_operation(operation), [tensors[index] for index in indices], indices


@functools.lru_cache(maxsize=1024)
def _list_tangent_terms(
    operation: Operation, has_direction: tuple[bool, ...]
) -> list[tuple[Operation, list[int]]]:
    def describe(term: _native.Operation) -> Operation:
        return describe_expression(str(term.formula), ",".join(term.selectors), str(term.reducer))

    terms = get_native(operation).list_tangent_terms(has_direction)
    return [(operation if term is None else describe(term), indices) for term, indices in terms]
