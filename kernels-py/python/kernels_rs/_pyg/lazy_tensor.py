"""A tensor that records the ops that a kernel can fuse, and computes its elements for any other."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd.grad_mode import _unsafe_preserve_version_counter
from torch.autograd.graph import GradientEdge
from torch.utils._pytree import tree_map_only

from .._call import fill_unselected
from .._derivatives import add_terms
from .._saved import retains_graph
from .node import ExpressionBuilder, Node, Use
from .rules import RULES

_PROPERTIES = "shape ndim dtype device layout requires_grad is_cuda is_cpu is_sparse is_nested"
_METHODS = "size dim ndimension numel nelement is_floating_point is_complex element_size __len__"
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
    torch.is_floating_point,
    torch.numel,
}
_GRADIENT_HOOKS = {Tensor.register_hook, Tensor.retain_grad}
_DATA: Any = Tensor.data
_MEMORY_ACCESSORS = {_DATA.__get__, _DATA.__set__, Tensor.data_ptr, Tensor.untyped_storage}
_FACTORIES = {Tensor.new_zeros, Tensor.new_ones, Tensor.new_full, Tensor.new_empty}


class LazyTensor(Tensor):
    """Once it is materialized, every op runs on the stored tensor instead."""

    node: Node
    uses: list[Use]
    """The calls whose gradients bypass it, which only user code can notice."""
    lazy_uses: list[Use]
    """The same for each `_LazyGradient` that includes it, its own too."""
    linked_node: Any = None
    """The autograd node of its stored value, as of its latest `_StoredGradient`."""

    def as_tensor(self) -> Tensor:
        """The extension calls it for a tensor that has no memory."""
        return self.node.materialize("another kernel")

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        first = get_pending_node(args[0]) if args else None
        if first is not None and function in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        if first is not None and function in _FACTORIES:
            template = torch.empty(0, dtype=first.dtype, device=first.device)
            return function(template, *args[1:], **kwargs)
        if function is torch.autograd.grad:
            return _compute_gradients(*args, **kwargs)
        if function in _GRADIENT_HOOKS and args[0].uses:
            name = _get_name(function)
            raise RuntimeError(f"under patch_pyg, call {name} on a message before its first use")
        if function is torch.autograd.backward and any(
            getattr(x, "uses", None) for x in kwargs.get("inputs") or ()
        ):
            raise RuntimeError("under patch_pyg, pass a message to `grad`, not to `backward`")
        rule = RULES.get(function)
        if rule and all(x.node.scope.is_current() for x in args if type(x) is LazyTensor):
            result = rule(
                function, [_unwrap_argument(argument, function) for argument in args], kwargs
            )
            if result is not None:
                is_same = result is first
                return (
                    args[0]
                    if is_same
                    else create_lazy_tensor(result)
                    if isinstance(result, Node)
                    else result
                )
        return _run_on_values(function, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """Reached from C++, as in TorchScript. `_LazyGradient` gives the gradient."""

        def compute_value(tensor: LazyTensor) -> Tensor:
            node = tensor.node
            if node.is_materialized() or not node.requires_grad:
                return node.materialize(_get_name(function)).detach()
            with torch.no_grad():
                return node.reduce("none", reason=_get_name(function))

        args, kwargs = tree_map_only(LazyTensor, compute_value, (args, kwargs or {}))
        return function(*args, **kwargs)


def get_pending_node(tensor: object) -> Node | None:
    """The node of a lazy tensor that is not materialized."""
    return tensor.node if type(tensor) is LazyTensor and not tensor.node.is_materialized() else None


def materialize_tensor(tensor: Any, reason: str) -> Any:
    return tensor.node.materialize(reason) if type(tensor) is LazyTensor else tensor


def create_lazy_tensor(node: Node) -> LazyTensor:
    if not node.requires_grad:
        return _create_wrapper(node)
    outputs: tuple[LazyTensor, Any] = _LazyGradient.apply(node, *node.list_operands())
    tensor, owner = outputs
    if node.scope.has_user_code:
        use = Use(node, "none", None, {}, GradientEdge(owner.grad_fn, 0), owner)
        for part in node.list_differentiable_nodes():
            if (other := part.get_tensor()) is not None:
                other.lazy_uses.append(use)
    return tensor


def _run_on_values(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    tensors: list[LazyTensor] = []

    def get_value(tensor: LazyTensor) -> Tensor:
        tensors.append(tensor)
        tensor.node.is_exposed |= function in _MEMORY_ACCESSORS
        return tensor.node.materialize(_get_name(function))

    arguments, keywords = tree_map_only(LazyTensor, get_value, (arguments, keywords))
    result = function(*arguments, **keywords)
    for tensor in tensors:
        node, value = tensor.node, tensor.node.materialize("")
        is_outdated = value.requires_grad and tensor.linked_node is not value.grad_fn
        if is_outdated and node.scope.has_user_code and torch.is_grad_enabled():
            with node.scope.restore_modes(True), torch._C.DisableTorchFunctionSubclass():
                # A function that has saved it must notice only a real in-place op.
                is_modified = node.is_modified()
                with nullcontext() if is_modified else _unsafe_preserve_version_counter(tensor):
                    _StoredGradient.apply(tensor, value)
            tensor.linked_node = value.grad_fn
    return result


def _compute_gradients(outputs: Any, inputs: Sequence[Any], **options: Any) -> tuple[Any, ...]:
    """`torch.autograd.grad`. A lazy input also gets the gradient of each call that fused it."""
    lazy_inputs = {index: x for index, x in enumerate(inputs) if type(x) is LazyTensor}
    uses = [(index, use) for index, x in lazy_inputs.items() for use in x.uses + x.lazy_uses]
    outputs, inputs, options = tree_map_only(
        LazyTensor, lambda x: x.node.materialize("`grad`"), (outputs, inputs, options)
    )
    targets = [*inputs, *(use.result for _, use in uses)]
    target_options = options | {"allow_unused": True, "materialize_grads": False}
    gradients: list[Any] = list(torch.autograd.grad(outputs, targets, **target_options))
    for (index, use), term in zip(uses, gradients[len(inputs) :], strict=True):
        if term is not None:
            with torch.enable_grad():
                alias = inputs[index].view_as(inputs[index])
                builder = ExpressionBuilder(use.stored | {lazy_inputs[index].node: alias})
                result = use.root.run(builder, use.reducer, use.num_dst, "`grad`")
            (term,) = torch.autograd.grad(result, alias, term, create_graph=options["create_graph"])
        gradients[index] = add_terms(gradients[index], term)
    for index, tensor in enumerate(inputs):
        if gradients[index] is None and options["materialize_grads"]:
            gradients[index] = torch.zeros_like(tensor)
        elif gradients[index] is None and not options["allow_unused"]:
            raise RuntimeError(f"input {index} was not used in the graph: set allow_unused=True")
    return tuple(gradients[: len(inputs)])


def _unwrap_argument(argument: Any, function: Callable[..., Any]) -> Any:
    return get_pending_node(argument) or materialize_tensor(argument, _get_name(function))


def _get_name(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return f"`{function.__self__.__name__ if name == '__get__' else name}`"


def _create_wrapper(node: Node) -> LazyTensor:
    tensor: LazyTensor = Tensor._make_wrapper_subclass(
        LazyTensor, node.shape, dtype=node.dtype, device=node.device
    )
    # Native code that reads its memory then gets an error, not a null pointer.
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    tensor.node, tensor.uses, tensor.lazy_uses = node, [], []
    node.get_tensor = weakref.ref(tensor)
    return tensor


class _LazyGradient(torch.autograd.Function):
    """Gives a lazy tensor a gradient where `__torch_function__` is bypassed, as by a custom
    autograd function. Otherwise nothing depends on this node."""

    @staticmethod
    def forward(ctx: Any, node: Node, *operands: Tensor) -> tuple[LazyTensor, Tensor]:
        """The second output only keeps this node alive."""
        ctx.node = node
        ctx.set_materialize_grads(False)
        return _create_wrapper(node), torch.empty(0, device=node.device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        # Reading the saved tensors raises in a second backward call, unless the graph was retained.
        _saved_tensors, node, create_graph = ctx.saved_tensors, ctx.node, torch.is_grad_enabled()
        if not retains_graph():
            ctx.node = None
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        if node.base is not None and node.is_modified():
            raise RuntimeError(
                f"a view of shape {list(node.shape)} was read by a custom function, and its base "
                "was modified in place: clone the view first"
            )
        with torch.enable_grad():
            # An alias gives the partial derivative, even if one operand was computed from another.
            aliases = {id(x): x.view_as(x) for x in node.list_operands()}
            value = node.run(ExpressionBuilder({}, aliases), "none", None, "a custom function")
        needs_grad = [x.requires_grad for x in aliases.values()]
        needed = list(itertools.compress(aliases.values(), needs_grad))
        gradients = torch.autograd.grad(
            value, needed, grad, create_graph=create_graph, allow_unused=True
        )
        return None, *fill_unselected(gradients, needs_grad)


class _StoredGradient(torch.autograd.Function):
    """As `_LazyGradient`, once the tensor is materialized: its gradient is then its value's."""

    @staticmethod
    def forward(ctx: Any, tensor: LazyTensor, value: Tensor) -> LazyTensor:
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad
