"""The shapes and dtypes of the ops' outputs, for fake and meta tensors. Sizes may be symbolic."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._operation import decode_operation, get_native
from ._traced_edges import Count


def infer_prepare(
    id_names: str, ids: list[Tensor], num_src: Count, num_dst: Count, num_out: Count
) -> tuple[Tensor, Tensor]:
    def resolve(count: Count) -> Any:
        return torch.library.get_ctx().new_dynamic_size() if count is None else count

    if num_src is None and num_dst is None:
        num_src = num_dst = resolve(None)
    shape = resolve(num_src), 0, resolve(num_dst), resolve(num_out)
    return (
        ids[0].new_empty(2, dtype=torch.int64, device="cpu"),
        ids[0].new_empty(shape, dtype=torch.uint8, device="cpu"),
    )


def infer_forward(
    id_names: str, edges: list[Tensor], inputs: list[Tensor], saves_state: bool, *fields: Any
) -> list[Tensor]:
    operation = get_native(decode_operation(fields))
    names, (_, _, num_dst, num_out) = operation.input_names, edges[1].shape
    values = inputs[names.index("values") if "values" in names else 0]
    edge_count = edges[2].shape[0]
    row_count = edge_count if operation.reducer == "none" else num_dst
    if id_names.endswith("out_mapping"):
        row_count = num_out
    features = list(values.shape[1:])
    score_features = features[:-1]
    if operation.formula is not None:
        features, score_features = _infer_feature_shapes(operation, inputs)
    elif operation.is_softmax:
        row_count = values.shape[0]
    elif operation.aggregators:
        features.insert(0, len(operation.aggregators))
    elif operation.message_op is not None:
        features = list(torch.broadcast_shapes(*(tensor.shape[1:] for tensor in inputs)))
        if operation.message_op == "dot" and features:
            features[-1] = 1

    outputs = [values.new_empty((row_count, *features))]
    if operation.returns_argmax:
        outputs.append(values.new_empty((row_count, *features), dtype=torch.int64))
    if operation.returns_weights:
        outputs.append(values.new_empty((edge_count, *score_features)))
    if saves_state and operation.is_attention:
        shape = [row_count, 2, *score_features, *([1] if operation.formula is None else [])]
        dtype = torch.promote_types(values.dtype, torch.float32)
        outputs.append(values.new_empty(shape, dtype=dtype))
    elif saves_state and operation.has_state:
        outputs.append(values.new_empty((row_count, *features), dtype=torch.int32))
    return outputs


def infer_backward(
    id_names: str,
    edges: list[Tensor],
    inputs: list[Tensor],
    state: Tensor | None,
    grad: Tensor,
    needs_grad: list[bool],
    *fields: Any,
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in itertools.compress(inputs, needs_grad)]


def _infer_feature_shapes(
    operation: _native.Operation, inputs: Sequence[Tensor]
) -> tuple[list[int], list[int]]:
    """Those of an expression's result and of its attention score."""

    def broadcast_sizes(sources: list[tuple[int, int]]) -> int:
        shapes = [(inputs[index].shape[axis],) for index, axis in sources]
        size: int = torch.broadcast_shapes((1,), *shapes)[0]
        return size

    result_axes, score_axes = operation.list_axis_sources([tensor.dim() for tensor in inputs])
    return list(map(broadcast_sizes, result_axes)), list(map(broadcast_sizes, score_axes))
