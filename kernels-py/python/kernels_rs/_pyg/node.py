"""The immutable expression behind a lazy tensor, and its evaluation as one kernel call."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from .._expression import Expression, build_formula
from .._graph import Graph
from .._operation import describe_expression, get_native
from .._run import run
from .._saved import list_unsaved_inputs
from .extremum import reduce_extremum
from .scope import Edges, Scope, get_version


class Node:
    """An operand, or a function of other nodes, with a row for each edge."""

    # For an operand:
    selector: str | None = None
    tensor: Tensor
    version: int
    # For a function:
    function: Callable[..., Expression] | None = None
    """None stands for `detach`."""
    arguments: Sequence[Node | float] = ()
    # For a view, which in-place ops on either node modify:
    base: Node | None = None
    create_view: Callable[[Tensor], Tensor]

    value: Tensor | None = None
    """Its tensor, once an op has needed it. In-place ops modify that and not the expression."""
    get_tensor: Callable[[], Any] = staticmethod(lambda: None)
    """A weak reference to its lazy tensor."""
    is_exposed = False
    """Whether its value may be written without a change of version, as through `data`."""
    operation_count = 1
    """Its operands and functions, counted once for each use."""

    def __init__(self, scope: Scope, edges: Edges, shape: Sequence[int], like: Tensor) -> None:
        self.scope, self.edges, self.shape = scope, edges, shape
        self.dtype, self.device = like.dtype, like.device
        self.requires_grad = False

    def create_operand(self, selector: str, tensor: Tensor, shape: Sequence[int]) -> Node:
        return create_operand(self.scope, self.edges, selector, tensor, shape)

    def create_function(
        self,
        function: Callable[..., Expression] | None,
        arguments: Sequence[Node | float],
        shape: Sequence[int],
    ) -> Node:
        node = Node(self.scope, self.edges, shape, self)  # type: ignore[arg-type]
        node.function, node.arguments = function, arguments
        for argument in arguments:
            if isinstance(argument, Node):
                node.operation_count += argument.operation_count
                node.requires_grad |= argument.requires_grad and function is not None
        return node

    def detach(self) -> Node:
        return self.create_function(None, [self], self.shape) if self.requires_grad else self

    def is_materialized(self) -> bool:
        return self.value is not None or (self.base is not None and self.base.is_materialized())

    def is_modified(self) -> bool:
        """Whether an in-place op has changed its value."""
        if self.base is not None:
            return self.base.is_modified()
        return self.value is not None and (self.is_exposed or get_version(self.value) > 0)

    def materialize(self, reason: str) -> Tensor:
        if self.value is None:
            with self.scope.restore_modes(self.requires_grad):
                if self.base is None:
                    self.value = self.reduce("none", reason=reason)
                else:
                    self.value = self.create_view(self.base.materialize(reason))
        return self.value

    def list_operands(self) -> list[Tensor]:
        if not self.arguments:
            return [self.tensor]
        nodes = [node for node in self.arguments if isinstance(node, Node)]
        return list({id(x): x for node in nodes for x in node.list_operands()}.values())

    def list_differentiable_nodes(self) -> set[Node]:
        """Itself and those that it is computed from, if its gradient reaches them."""
        arguments = [x for x in self.arguments if isinstance(x, Node) and x.requires_grad]
        return {self}.union(*(node.list_differentiable_nodes() for node in arguments))

    def reduce(self, reducer: str, num_dst: int | None = None, *, reason: str = "") -> Tensor:
        """One kernel call. `reason` says why a result with a row for each edge is needed."""
        builder = ExpressionBuilder()
        out = self.run(builder, reducer, num_dst, reason)
        if self.scope.has_user_code and out.requires_grad:
            use = Use(
                self, reducer, num_dst, builder.stored, get_gradient_edge(out), out[:0].clone()
            )
            for node in builder.fused_nodes:
                is_result = node is self and reducer == "none"
                if not is_result and (tensor := node.get_tensor()) is not None:
                    tensor.uses.append(use)
        return out

    def run(
        self, builder: ExpressionBuilder, reducer: str, num_dst: int | None, reason: str
    ) -> Tensor:
        graph = self.scope.get_graph(self.edges, num_dst)
        formula, selectors, inputs = build_formula(builder.build(self))
        inputs = [x if x.dtype == self.dtype else x.to(self.dtype) for x in inputs]
        if reducer in ("max", "min"):
            # Ties are found by comparison, so a computed message must be stored in its own dtype.
            if formula != "x0":
                messages = self.run(builder, "none", None, f"the ties of {reducer}")
                return reduce_extremum(graph, reducer, "edge", messages)
            out = reduce_extremum(graph, reducer, selectors[0], inputs[0])
        else:
            out = _run_formula(graph, formula, selectors, inputs, reducer, self.scope)
        self.scope.record(_describe_call(formula, selectors, reducer, reason, out))
        return out


def _run_formula(
    graph: Graph, formula: str, selectors: list[str], inputs: list[Any], reducer: str, scope: Scope
) -> Tensor:
    needs_grad = tuple([torch.is_grad_enabled() and tensor.requires_grad for tensor in inputs])
    # The gradient of a mean divides once for each edge, unless the message is a copy.
    if reducer == "mean" and len(inputs) > 1 and any(needs_grad) and inputs[0].element_size() > 2:
        sums = _run_formula(graph, formula, selectors, inputs, "sum", scope)
        degrees = torch.from_numpy(graph.in_degrees().clip(1)).to(sums)
        return sums.div_(degrees.view(-1, *[1] * (sums.dim() - 1)))
    operation = describe_expression(formula, ",".join(selectors), reducer)
    if scope.must_copy_saved and any(needs_grad):
        unsaved_indices = list_unsaved_inputs(operation, needs_grad)
        for index, selector in enumerate(selectors):
            if selector != "edge" and index not in unsaved_indices:
                inputs[index] = inputs[index].clone()
    out: Tensor = run(graph, operation, inputs)[0]
    return out


class Use(NamedTuple):
    """A kernel call that computed a node without storing it."""

    root: Node
    reducer: str
    num_dst: int | None
    stored: dict[Node, Tensor]
    """The nodes whose stored values it read."""
    result: Any
    """Its gradient edge."""
    owner: Tensor
    """An empty tensor that keeps the autograd node of `result` alive, which an edge may not."""


class ExpressionBuilder:
    def __init__(
        self, stored: dict[Node, Tensor] | None = None, aliases: dict[int, Tensor] | None = None
    ) -> None:
        """`stored` replaces nodes by tensors, and by default grows with each stored value that may
        have a gradient hook. `aliases` replaces operands, by id."""
        self._finds_stored, self.stored, self._aliases = stored is None, stored or {}, aliases or {}
        self.fused_nodes: list[Node] = []
        """Those that it computes, and that have a gradient."""
        self._expressions: dict[tuple[Node, bool], Expression] = {}

    def build(self, node: Node, is_detached: bool = False) -> Expression:
        key = node, is_detached
        if key not in self._expressions:
            self._expressions[key] = self._build_new(node, is_detached)
        return self._expressions[key]

    def _build_new(self, node: Node, is_detached: bool) -> Expression:
        if (
            self._finds_stored
            and node.requires_grad
            and node.value is not None
            and not node.is_modified()
        ):
            self.stored[node] = node.value
        selector, tensor = "edge", self.stored.get(node)
        if tensor is None and node.requires_grad and not is_detached:
            self.fused_nodes.append(node)
        if tensor is None and node.selector is not None and node.arguments:
            # A reshaped operand reads whatever its argument reads.
            source = self.build(cast(Node, node.arguments[0]), is_detached)
            selector, (rows,) = source._template, source._arguments
            tensor = rows.reshape(len(rows), *node.shape[1:])
        elif tensor is None and node.selector is not None:
            if get_version(node.tensor) != node.version:
                raise RuntimeError(
                    f"the {node.selector} operand of shape {list(node.tensor.shape)} was modified "
                    "in place before its message was computed"
                )
            selector, tensor = node.selector, self._aliases.get(id(node.tensor), node.tensor)
        if tensor is not None:
            return Expression(selector, (tensor.detach() if is_detached else tensor,), True)
        arguments: list[Any] = [
            self.build(x, is_detached or node.function is None) if isinstance(x, Node) else x
            for x in node.arguments
        ]
        return arguments[0] if node.function is None else node.function(*arguments)


def create_operand(
    scope: Scope, edges: Edges, selector: str, tensor: Tensor, shape: Sequence[int]
) -> Node:
    """`shape` is that of the gathered tensor."""
    node = Node(scope, edges, shape, tensor)
    node.requires_grad = tensor.requires_grad and torch.is_grad_enabled()
    # Autograd cannot save an inference tensor.
    if scope.has_user_code or (tensor.is_inference() and torch.is_grad_enabled()):
        tensor = tensor.clone()
    elif tensor.requires_grad and not node.requires_grad:
        tensor = tensor.detach()
    node.selector, node.tensor, node.version = selector, tensor, get_version(tensor)
    return node


@functools.lru_cache(maxsize=1024)
def _describe_formula(formula: str, selectors: tuple[str, ...]) -> str:
    """In its shortest form, with each operand named by its selector."""
    text = str(get_native(describe_expression(formula, ",".join(selectors), "sum")).formula)
    return re.sub(r"\bx(\d+)", lambda match: selectors[int(match[1])], text)


def _describe_call(
    formula: str, selectors: list[str], reducer: str, reason: str, out: Tensor
) -> str:
    text = _describe_formula(formula, tuple(selectors))
    if reducer != "none":
        return f"fused: {reducer} of {text}"
    return f"stored {math.prod(out.shape[1:])} per edge, for {reason}: {text}"
