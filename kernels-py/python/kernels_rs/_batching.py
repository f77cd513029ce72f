"""The ops' rules for `torch.vmap`. A batch becomes the first feature axis of one kernel call.

A batch of index tensors takes one call for each sample.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.utils._pytree import tree_leaves, tree_map_only

from ._operation import Operation, decode_operation, encode_operation, get_native, with_name


@dataclass
class _Batch:
    """The batch of the innermost `vmap`."""

    level: int
    size: int

    def is_batched(self, *arguments: Any) -> bool:
        return _find_batch_size(self.level, arguments) is not None

    def unwrap(self, tensor: Tensor) -> Tensor:
        """With the batch as its first axis, which has length 1 if `tensor` is not batched."""
        values, axis = _functorch._unwrap_batched(tensor, self.level)
        return values.unsqueeze(0) if axis is None else values.movedim(axis, 0)

    def expand(self, tensor: Tensor) -> Tensor:
        return self.unwrap(tensor).expand(self.size, *tensor.shape)

    def wrap(self, tensor: Tensor, axis: int) -> Tensor:
        return _functorch._add_batch_dim(tensor, axis, self.level)

    def run_samples(self, op: Callable[..., Any], *arguments: Any) -> list[Sequence[Tensor]]:
        """Each output of `op`, for each sample."""

        def run_sample(index: int) -> Any:
            def select(tensor: Tensor) -> Tensor:
                values, axis = _functorch._unwrap_batched(tensor, self.level)
                return values if axis is None else values.select(axis, index)

            return op(*tree_map_only(Tensor, select, arguments))

        if not self.size:
            raise ValueError("vmap: expected at least one sample for this call, found 0")
        return list(zip(*map(run_sample, range(self.size)), strict=True))

    def stack_samples(self, op: Callable[..., Any], *arguments: Any) -> list[Tensor]:
        return [self.wrap(torch.stack([*parts]), 0) for parts in self.run_samples(op, *arguments)]


def _find_batch_size(level: int, arguments: Any) -> int | None:
    for leaf in tree_leaves(arguments):
        if isinstance(leaf, Tensor):
            values, axis = _functorch._unwrap_batched(leaf, level)
            if axis is not None:
                return values.shape[axis]
    return None


def create_kernel(op: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    """The kernel of `op` for the dispatch key of `vmap`. It calls `rule(batch, op, *arguments)`."""

    def run_batch(*arguments: Any) -> Any:
        level = _functorch.current_level()
        size = _find_batch_size(level, arguments)
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)
        with torch._C._ExcludeDispatchKeyGuard(keys):
            return op(*arguments) if size is None else rule(_Batch(level, size), op, *arguments)

    return run_batch


def batch_prepare(batch: _Batch, op: Callable[..., Any], *arguments: Any) -> tuple[Tensor, Tensor]:
    fingerprints, sizes = batch.run_samples(op, *arguments)
    if any(other.shape != sizes[0].shape for other in sizes):
        raise ValueError("vmap: expected one row count for all samples; pass it explicitly")
    return batch.wrap(torch.stack([*fingerprints]), 0), sizes[0]


def batch_forward(batch: _Batch, op: Callable[..., Any], *arguments: Any) -> list[Tensor]:
    id_names, edges, inputs, saves_state, *fields = arguments
    folded = _fold_inputs(batch, edges, decode_operation(fields), inputs, [False] * len(inputs))
    if folded is None:
        return batch.stack_samples(op, *arguments)
    operation, operands, _ = folded
    outputs = op(id_names, edges, operands, saves_state, *encode_operation(operation))
    axes = [_get_result_axis(operation)] * len(outputs)
    if saves_state:
        axes[-1] = _get_state_axis(operation)
    return list(map(batch.wrap, outputs, axes))


def batch_backward(batch: _Batch, op: Callable[..., Any], *arguments: Any) -> list[Tensor]:
    id_names, edges, inputs, state, grad, needs_grad, *fields = arguments
    folded = _fold_inputs(batch, edges, decode_operation(fields), inputs, needs_grad)
    if folded is None:
        return batch.stack_samples(op, *arguments)
    operation, operands, shapes = folded
    grad = batch.expand(grad).movedim(0, _get_result_axis(operation))
    if state is not None:
        state = batch.expand(state).movedim(0, _get_state_axis(operation))
    gradients = op(id_names, edges, operands, state, grad, needs_grad, *encode_operation(operation))
    needed = itertools.compress(zip(inputs, shapes, strict=True), needs_grad)
    return [
        batch.wrap(gradient.sum_to_size(shape).movedim(axis, 0).reshape(batch.size, *x.shape), 0)
        for gradient, (x, (shape, axis)) in zip(gradients, needed, strict=True)
    ]


def _get_result_axis(operation: Operation) -> int:
    """That of the batch. An aggregate's first feature axis lists its statistics."""
    return 2 if get_native(operation).aggregators else 1


def _get_state_axis(operation: Operation) -> int:
    return 2 if get_native(operation).is_attention else _get_result_axis(operation)


def _fold_inputs(
    batch: _Batch,
    edges: list[Tensor],
    operation: Operation,
    inputs: list[Tensor],
    needs_grad: Sequence[bool],
) -> tuple[Operation, list[Tensor], list[tuple[list[int], int]]] | None:
    """The operation and operands of one call for the whole batch, or None if there is none.

    For each operand it also gives the shape of its gradient, and the axis of the batch.
    """
    native, ranks = get_native(operation), [tensor.dim() for tensor in inputs]
    if batch.is_batched(edges):
        return None
    is_named_attention = native.is_attention and native.formula is None
    paddings: list[int] | None
    if native.formula is not None:
        paddings, kinds = native.list_batch_paddings(ranks), native.selectors
    elif is_named_attention:
        # A bias or a multiplier may have one value for all heads.
        paddings, kinds = [ranks[2] - 2 if rank == 1 else 0 for rank in ranks], native.input_names
    else:
        paddings, kinds = [max(ranks) - rank for rank in ranks], native.input_names
        if native.message_op == "dot" and max(ranks) == 1:
            operation = with_name(operation, "mul")
    if paddings is None:
        return None

    # Each sample has its own gradient. The result must have the whole batch, as must attention's
    # score, even if it reads no batched input. Named attention broadcasts nothing.
    is_expanded = [is_needed or is_named_attention for is_needed in needs_grad]
    read_indices = native.list_operands()
    if native.is_attention or not any(
        is_expanded[index] or batch.is_batched(inputs[index]) for index in read_indices
    ):
        is_expanded[read_indices[0]] = True

    operands, shapes = [], []
    for tensor, padding, kind, must_expand in zip(
        inputs, paddings, kinds, is_expanded, strict=True
    ):
        axis = 0 if kind in ("shared", "weight") else 1
        if tensor.dim() < axis:
            return None
        shape = [*tensor.shape[:axis], batch.size, *[1] * padding, *tensor.shape[axis:]]
        operand = batch.expand(tensor) if must_expand else batch.unwrap(tensor)
        operand = operand.movedim(0, axis)[(slice(None),) * (axis + 1) + (None,) * padding]
        if is_named_attention and padding:
            operand = operand.expand(-1, -1, *inputs[2].shape[1:-1])
        operands.append(operand)
        shapes.append((shape, axis))
    return operation, operands, shapes
