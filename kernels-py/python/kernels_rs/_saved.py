"""What a call saves for its derivatives, and for how long.

Tensors go through `save_for_backward`, so that autograd frees them and saved-tensor hooks apply.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._call import Call
from ._operation import Operation, get_native
from ._traced_edges import TracedEdges
from ._tracking import is_traced

# PyTorch 2.2 cannot tell.
retains_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


@functools.lru_cache(maxsize=1024)
def list_unsaved_inputs(operation: Operation, needs_grad: tuple[bool, ...]) -> tuple[int, ...]:
    """The indices of the inputs that may be modified in place before the backward call."""
    is_read = _select_read_inputs(operation, needs_grad)
    return tuple(index for index in range(len(needs_grad)) if not is_read[index])


def _select_read_inputs(operation: Operation, needs_grad: tuple[bool, ...]) -> tuple[bool, ...]:
    """For each input, whether the gradients in `needs_grad` read its values."""
    native = get_native(operation)
    nothing, everything = (False,) * len(needs_grad), (True,) * len(needs_grad)
    op, reducer = native.message_op, native.reducer
    if native.aggregators:
        return nothing if {"sum", "mean"}.issuperset(native.aggregators) else everything
    if native.formula is not None:
        return everything if reducer in (None, "prod") else (*native.list_read_inputs(needs_grad),)
    if native.is_attention:
        # Only the gradients of the scores read the values.
        is_score_input = [name != "values" for name in native.input_names]
        reads_values = any(itertools.compress(needs_grad, is_score_input))
        return tuple(is_read or reads_values for is_read in is_score_input)
    if reducer == "prod":
        return everything
    if op in ("copy_lhs", "add", "sub"):
        return nothing
    if op in ("mul", "dot"):
        return needs_grad[::-1]
    return (needs_grad[1], True) if op == "div" else everything


def save_call(ctx: Any, call: Call, tensors: Sequence[Tensor | None]) -> None:
    """Saves `call` and `tensors` for `restore_call`."""
    ctx.call = call
    if isinstance(call.edges, TracedEdges):
        ctx.call = type(call)(call.edges._replace(tensors=()), call.operation)
        ctx.tensor_count, tensors = len(tensors), [*tensors, *call.edges.tensors]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)


def restore_call(ctx: Any) -> tuple[Call, Sequence[Any]]:
    """In a backward call, the arguments of `save_call`."""
    tensors, call = ctx.saved_tensors, ctx.call
    if not retains_graph():
        # `ctx` lives as long as any result, such as an accumulated loss.
        ctx.call = None
    if isinstance(call.edges, TracedEdges):
        edges = call.edges._replace(tensors=tensors[ctx.tensor_count :])
        return type(call)(edges, call.operation), tensors[: ctx.tensor_count]
    if is_traced():
        return type(call)(call.get_traced_edges(), call.operation), tensors
    return call, tensors


def save_primals(ctx: Any, call: Call, tensors: Sequence[Tensor | None]) -> None:
    """Saves `call` and `tensors` for `restore_primals`, which follows within the same `apply`."""
    ctx.primal_call = call
    ctx.save_for_forward(*tensors)


def restore_primals(ctx: Any) -> tuple[Call, Sequence[Any]]:
    """In a forward-mode call, the arguments of `save_primals`, without their tangents."""
    call, ctx.primal_call = ctx.primal_call, None
    return call, [x if x is None else forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]


def get_placeholder(call: Call, shape: torch.Size, like: Tensor) -> Tensor:
    """Zeros for an unsaved input, of which a backward call reads only the shape."""
    if like.is_cpu and not isinstance(call.edges, TracedEdges):
        return _get_host_zeros(shape, like.dtype)
    return create_zeros(shape, like)


@functools.lru_cache(maxsize=64)
def _get_host_zeros(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.zeros(shape[1:], dtype=dtype, device="cpu").expand(shape)


def create_zeros(shape: Sequence[int], like: Tensor) -> Tensor:
    """They take the memory of one row, and have no batch axis even if `like` has one."""
    return torch.zeros(shape[1:], dtype=like.dtype, device=like.device).expand(shape)
