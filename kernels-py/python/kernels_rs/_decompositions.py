"""Attention, aggregates, products and mapped quotients, as compositions of simpler calls.

Their fused kernels have only a first derivative in reverse mode. Autograd derives every other one
from these compositions, whose calls are closed under differentiation.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._call import Call, fill_unselected
from ._derivatives import compute_messages
from ._operation import (
    describe_edge_softmax,
    describe_expression,
    describe_message,
    get_parameter,
    get_targets,
    with_name,
)
from ._traced_edges import get_named_ids
from ._tracking import get_values

_MAX_EDGE_COUNT = 2**32 - 1
_SCORE_FORMULAS = {
    "gat": "leaky_relu(x0 + x1, {})",
    "gatv2": "sum(x2 * leaky_relu(x0 + x1, {}))",
    "dot_attention": "sum(x0 * x1) * {}",
}


def has_decomposition(call: Call) -> bool:
    native = call.native
    if native.reducer is None:
        return not native.is_softmax
    # The tangent of a quotient is an expression, which takes no mappings.
    return native.reducer == "prod" or (native.message_op == "div" and call.has_mappings())


def decompose(call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of `call`. Intermediates are wider than `inputs`, as they are in the kernels."""
    native, dtype = call.native, inputs[0].dtype
    for name, tensor in zip(native.input_names, inputs, strict=True):
        if tensor.dtype != dtype:
            expected, found = (str(x).removeprefix("torch.") for x in (dtype, tensor.dtype))
            raise TypeError(f"{name}: expected dtype {expected}, found {found}")
    if native.is_attention:
        inputs = [tensor.to(torch.promote_types(dtype, torch.float32)) for tensor in inputs]
        attend = _attend_by_name if native.formula is None else _attend_by_expression
        return [output.to(dtype) for output in attend(call, inputs)[: 1 + native.returns_weights]]
    if native.aggregators:
        return [_aggregate(call, inputs[0].double()).to(dtype)]
    if native.message_op == "div" and call.has_mappings():
        return _divide(call, *inputs)
    messages = compute_messages(call, [tensor.double() for tensor in inputs])
    return [_multiply_groups(call, messages).to(dtype)]


def differentiate_decomposition(
    call: Call, needs_grad: Sequence[bool], grads: Sequence[Tensor | None], *inputs: Tensor
) -> list[Any]:
    """The gradients of `inputs` from those of the outputs, differentiable if grad mode is on."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # An alias gives the partial derivative, even where one input was computed from another.
        aliases = [
            _create_alias(tensor) if is_needed else tensor
            for tensor, is_needed in zip(inputs, needs_grad, strict=True)
        ]
        pairs = zip(decompose(call, aliases), grads, strict=False)
        pairs_with_grad = [(y, grad) for y, grad in pairs if grad is not None and y.requires_grad]
    if not pairs_with_grad:
        return [None] * len(inputs)
    outputs, output_grads = zip(*pairs_with_grad, strict=True)
    needed = [alias for alias, is_needed in zip(aliases, needs_grad, strict=True) if is_needed]
    gradients = torch.autograd.grad(
        outputs, needed, output_grads, create_graph=create_graph, allow_unused=True
    )
    return fill_unselected(gradients, needs_grad)


def _create_alias(tensor: Tensor) -> Tensor:
    if tensor.requires_grad:
        return tensor.view_as(tensor)
    return tensor + torch.zeros((), dtype=tensor.dtype, device=tensor.device, requires_grad=True)


def _run_formula(
    call: Call, formula: str, selectors: Sequence[str], reducer: str, *inputs: Tensor
) -> Tensor:
    operation = describe_expression(formula, ",".join(selectors), reducer)
    return call.with_operation(operation).run(*inputs)[0]


def _append_axes(tensor: Tensor, rank: int) -> Tensor:
    return tensor.reshape(*tensor.shape, *[1] * (rank - tensor.dim()))


def _compute_weights(call: Call, scores: Tensor) -> Tensor:
    """A score of negative infinity has weight 0, even if its whole row does."""
    is_masked = scores == -math.inf
    scores = scores.masked_fill(is_masked, torch.finfo(scores.dtype).min)
    (weights,) = call.with_operation(describe_edge_softmax("dst")).run(scores)
    return weights.masked_fill(is_masked, 0)


def _attend_by_name(call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
    named = dict(zip(call.native.input_names, inputs, strict=True))
    values = named["values"]
    operands = [_append_axes(tensor, values.dim()) for tensor in inputs[:2]]
    operands += [named["weight"]] if "weight" in named else []
    formula = _SCORE_FORMULAS[call.native.name].format(f"({get_parameter(call.operation)!r})")
    selectors = ["src", "dst", "shared"][: len(operands)]
    scores = _run_formula(call, formula, selectors, "none", *operands)
    if "bias" in named:
        scores = scores + _append_axes(named["bias"], values.dim())
    weights = _compute_weights(call, scores)
    if "multiplier" in named:
        weights = weights * _append_axes(named["multiplier"], values.dim())
    out = _run_formula(call, "x0 * x1", ["src", "edge"], "sum", values, weights)
    return [out, weights.squeeze(-1)]


def _attend_by_expression(call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
    def select(items: Sequence[Any], indices: list[int]) -> list[Any]:
        return [items[index] for index in indices]

    selectors = call.native.selectors
    (score, score_indices), (value, value_indices) = call.native.split_attention()
    scores = _run_formula(
        call, score, select(selectors, score_indices), "none", *select(inputs, score_indices)
    )
    weights = _compute_weights(call, scores)
    result_axes, _ = call.native.list_axis_sources([tensor.dim() for tensor in inputs])
    assignments, separator, result = value.rpartition(";")
    out = _run_formula(
        call,
        f"{assignments}{separator}({result}) * x{len(value_indices)}",
        [*select(selectors, value_indices), "edge"],
        "sum",
        *select(inputs, value_indices),
        _append_axes(weights, 1 + len(result_axes)),
    )
    return [out, weights]


def _aggregate(call: Call, x: Tensor) -> Tensor:
    target = str(get_targets(call.operation)[0])
    selector = {"u": "src", "v": "dst", "e": "edge"}.get(target, target)
    names = call.native.aggregators

    def reduce(reducer: str) -> Tensor:
        return call.with_operation(describe_message("copy_lhs", reducer, target, None)).run(x)[0]

    statistics = {name: reduce(name) for name in names if name not in ("var", "std")}
    if "var" in names or "std" in names:
        # The variance is the same about any constant, and most accurate about the mean.
        operands = x, reduce("mean").detach()
        first_moment, second_moment = (
            _run_formula(call, formula, [selector, "dst"], "mean", *operands)
            for formula in ("x0 - x1", "(x0 - x1) ** 2")
        )
        variance = second_moment - first_moment.square()
        # It corrects a negative rounding error, and keeps the derivatives at 0.
        statistics["var"] = variance = variance - variance.detach().clamp(max=0)
        # A destination with no edges has a mean of 0, and takes no epsilon.
        ones = torch.ones(variance.shape[0], *[1] * (x.dim() - 1), dtype=x.dtype, device=x.device)
        has_edges = _run_formula(call, "x0", ["dst"], "mean", ones)
        variance = variance + get_parameter(call.operation) * has_edges
        is_zero = variance == 0
        statistics["std"] = variance.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
    return torch.stack([statistics[name] for name in names], 1)


def _divide(call: Call, dividend: Tensor, divisor: Tensor) -> list[Tensor]:
    # A row of zeros that no edge reads must get the gradient 0, not NaN.
    is_zero = divisor == 0
    reciprocal = torch.where(is_zero, 1 / divisor.detach(), 1 / divisor.masked_fill(is_zero, 1))
    return call.with_operation(with_name(call.operation, "mul")).run(dividend, reciprocal)


def _multiply_groups(call: Call, messages: Tensor) -> Tensor:
    """Multiplies pairs, then pairs of pairs. With no division, every derivative holds at zeros."""
    edge_count, device = messages.shape[0], messages.device
    groups, group_count = _get_groups(call, edge_count)
    groups, order = groups.to(device).long().sort(stable=True)
    sizes = groups.new_zeros(group_count).scatter_add(0, groups, torch.ones_like(groups))
    starts = sizes.cumsum(0) - sizes
    edge_ids = torch.arange(edge_count, device=device)
    positions = edge_ids - starts[groups]
    remaining = sizes[groups] - positions

    products, step = messages.index_select(0, order), 1
    largest_size = edge_count if not group_count or get_values(sizes) is None else int(sizes.max())
    # The number of steps is fixed in a trace, which must serve any symbolic edge count.
    if isinstance(largest_size, torch.SymInt):
        largest_size = _MAX_EDGE_COUNT
    while step < largest_size:
        has_partner = _append_axes(
            (positions % (2 * step) == 0) & (remaining > step), products.dim()
        )
        partners = (edge_ids + step).clamp(max=edge_count - 1)
        products = products * torch.where(has_partner, products.index_select(0, partners), 1)
        step *= 2
    products = torch.cat([products, products.new_ones(1, *products.shape[1:])])
    return products.index_select(0, starts.masked_fill(sizes == 0, edge_count))


def _get_groups(call: Call, edge_count: int) -> tuple[Tensor, int]:
    """The result's row for each edge, and the result's row count."""
    edges = call.get_traced_edges()
    ids, (_, _, num_dst, num_out) = get_named_ids(edges), edges.tensors[1].shape
    if "out_mapping" in ids:
        return ids["out_mapping"][ids["dst"].to(ids["out_mapping"].device)], num_out
    if "dst" in ids or "index" in ids:
        return ids["dst" if "dst" in ids else "index"], num_dst
    lengths = ids["lengths"] if "lengths" in ids else ids["offsets"].diff()
    return torch.repeat_interleave(lengths, output_size=edge_count), num_dst
