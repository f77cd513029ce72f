"""The graph kernels as ops of PyTorch, for tracers, dispatch modes and `torch.func`.

An op depends only on its tensors and constants. Exported programs store these schemas, so a change
to one must still accept the old arguments.
"""

from typing import Any

import torch
from torch import Tensor

from . import _native
from ._autograd import DifferentiableCall, run_backward, run_forward
from ._batching import batch_backward, batch_forward, batch_prepare, create_kernel
from ._operation import decode_operation, get_native
from ._shapes import infer_backward, infer_forward, infer_prepare
from ._traced_edges import TracedEdges, get_structure, prepare

_EDGES = "str id_names, Tensor[] edges"
"""The fields of `TracedEdges`."""
_OPERATION = (
    "str name, str? formula, str? lhs_target, str? rhs_target, str? reducer, str aggregators, "
    "float parameter, bool has_bias, bool has_multiplier, bool returns_argmax, bool returns_weights"
)
"""The result of `encode_operation`."""

_LIBRARY = torch.library.Library("kernels_rs", "FRAGMENT")
_LIBRARY.define(
    "prepare(str id_names, Tensor[] ids, SymInt? num_src, SymInt? num_dst, SymInt? num_out)"
    " -> (Tensor, Tensor)"
)
_LIBRARY.define(f"forward({_EDGES}, Tensor[] inputs, bool saves_state, {_OPERATION}) -> Tensor[]")
# It returns only the gradients that `needs_grad` selects.
_LIBRARY.define(
    f"backward({_EDGES}, Tensor[] inputs, Tensor? state, Tensor grad, bool[] needs_grad, "
    f"{_OPERATION}) -> Tensor[]"
)


def _forward(
    id_names: str, edges: list[Tensor], inputs: list[Tensor], saves_state: bool, *fields: Any
) -> list[Tensor]:
    operation = get_native(decode_operation(fields))
    return _native.forward(get_structure(id_names, edges), operation, inputs, saves_state)


def _backward(
    id_names: str,
    edges: list[Tensor],
    inputs: list[Tensor],
    state: Tensor | None,
    grad: Tensor,
    needs_grad: list[bool],
    *fields: Any,
) -> list[Tensor]:
    structure, operation = get_structure(id_names, edges), get_native(decode_operation(fields))
    gradients = _native.backward(structure, operation, inputs, state, grad, needs_grad)
    return [gradient for gradient in gradients if gradient is not None]


def _forward_with_autograd(
    id_names: str, edges: list[Tensor], inputs: list[Tensor], saves_state: bool, *fields: Any
) -> list[Tensor]:
    call = DifferentiableCall(TracedEdges(id_names, edges), decode_operation(fields))
    return run_forward(call, inputs, saves_state)


def _backward_with_autograd(
    id_names: str,
    edges: list[Tensor],
    inputs: list[Tensor],
    state: Tensor | None,
    grad: Tensor,
    needs_grad: list[bool],
    *fields: Any,
) -> list[Tensor]:
    call = DifferentiableCall(TracedEdges(id_names, edges), decode_operation(fields))
    gradients = run_backward(call, state, needs_grad, grad, *inputs)
    return [gradient for gradient in gradients if gradient is not None]


_register_fake = getattr(torch.library, "register_fake", None) or torch.library.impl_abstract
for _name, _kernel, _infer, _batch, _autograd_kernel in [
    ("prepare", prepare, infer_prepare, batch_prepare, torch.library.fallthrough_kernel),
    ("forward", _forward, infer_forward, batch_forward, _forward_with_autograd),
    ("backward", _backward, infer_backward, batch_backward, _backward_with_autograd),
]:
    _op = getattr(torch.ops.kernels_rs, _name).default
    _LIBRARY.impl(_name, _kernel, "CPU")
    _LIBRARY.impl(_name, _kernel, "CUDA")
    _LIBRARY.impl(_name, _autograd_kernel, "Autograd")
    _LIBRARY.impl(_name, create_kernel(_op, _batch), "FuncTorchBatched")
    _register_fake(f"kernels_rs::{_name}", _infer, lib=_LIBRARY)
