"""Whether autograd, a tracer or a transform is active. The extension is opaque to all of them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch._C import _functorch
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
is_transformed = torch._C._are_functorch_transforms_active
"""Whether a `torch.func` transform is active."""

_get_jit_state = getattr(torch._C, "_get_tracing_state", lambda: None)
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_count_function_modes = torch._C._len_torch_function_stack


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_differentiated(tensor: Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def is_traced() -> bool:
    """Whether a tracer, a dispatch mode or a transform must receive each call as an op."""
    return bool(
        is_compiling()
        or _count_dispatch_modes()
        or is_transformed()
        or (_count_function_modes() and _is_pre_dispatch())
        or _get_jit_state()
    )


def is_recorded() -> bool:
    """Whether a direct call's result would become a constant. `torch.compile` runs one eagerly."""
    if is_compiling():
        return False
    if _count_dispatch_modes() and torch._C._get_dispatch_mode(
        torch._C._TorchDispatchModeKey.PROXY
    ):
        return True
    return bool((_count_function_modes() and _is_pre_dispatch()) or _get_jit_state())


def _is_pre_dispatch() -> bool:
    return torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)


@contextmanager
def suspend_tracing() -> Iterator[None]:
    """Ops give real tensors inside it, and no tracer, mode or transform sees them."""
    with ExitStack() as stack:
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch._C.DisableTorchFunction())
        stack.enter_context(torch._C._DisableFuncTorch())
        if state := _get_jit_state():
            torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
            stack.callback(torch._C._set_tracing_state, state)  # type: ignore[attr-defined]
        yield


def is_abstract(tensor: Tensor) -> bool:
    """Whether it is a meta or a fake tensor, which has a shape and no elements."""
    return tensor.is_meta or type(tensor) is FakeTensor


def get_values(tensor: Tensor) -> Tensor | None:
    """`tensor` without the wrappers of `torch.func`, or None if no branch may depend on it."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_batchedtensor(tensor):
            return None
        tensor = _functorch.get_unwrapped(tensor)
    return tensor if type(tensor) is Tensor and not (tensor.is_meta or is_recorded()) else None


def is_idle() -> bool:
    """Whether no mode, tracer or forward-mode level is active."""
    return forward_ad._current_level < 0 and not (
        _count_dispatch_modes() or _count_function_modes() or _get_jit_state()
    )


def check_constant(argument: str, tensor: Tensor) -> None:
    """For a call that has no derivative and no op of PyTorch."""
    if is_differentiated(tensor):
        expected = "a detached tensor, as this call has no derivative"
        raise ValueError(f"{argument}: expected {expected}, found one that autograd tracks")
    if (_count_dispatch_modes() or _count_function_modes() or _get_jit_state()) and is_recorded():
        raise NotImplementedError("only graph ops can be traced")


def check_writable(tensor: Tensor) -> None:
    """For `out=`. The extension then writes to the tensor's memory, which PyTorch does not see."""
    check_constant("out", tensor)
    if tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor():
        found = "a lazily negated, conjugated or zero tensor"
    elif tensor.is_inference() and not torch.is_inference_mode_enabled():
        found = "an inference tensor outside inference mode"
    else:
        return
    raise ValueError(f"out: expected a writable tensor, found {found}")


def increment_version(tensor: Tensor) -> None:
    """Tells autograd that `tensor` was modified in place. An inference tensor has no version."""
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
