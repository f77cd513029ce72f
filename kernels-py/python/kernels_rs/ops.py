"""The functions of `dgl.ops`, with their names and signatures, and with prod as a fifth reducer.

`g` is a `Graph`, or a `DGLGraph` with one edge type. In a name, u stands for an edge's source, v
for its destination and e for the edge. Where DGL gives an infinity for the max or min of no
messages, these give 0.
"""

from typing import Any, Protocol

from ._arrays import AnyArray, Array, is_tensor
from ._graph import AnyGraph, as_graph
from ._groups import Groups
from ._messages import message_passing
from ._names import MessageOp, NormBy, Reducer, RowReducer, Target
from ._operation import (
    SEGMENT_SOFTMAX,
    describe_edge_softmax,
    describe_message,
    describe_segment_op,
)
from ._run import run

ALL = "__ALL__"
"""Every edge. It equals `dgl.ALL`."""


def gspmm(
    g: AnyGraph, op: MessageOp, reduce_op: Reducer, lhs_data: AnyArray, rhs_data: AnyArray
) -> Any:
    """Reduces `op(lhs_data[source], rhs_data[edge])` over the edges that reach each destination.

    `op` is add, sub, mul, div, dot, copy_lhs or copy_rhs, with None for the operand that a copy
    leaves out. `reduce_op` is sum, mean, max, min or prod.

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> ops.gspmm(g, "mul", "sum", x, np.array([10.0, 1.0, 2.0])).tolist()
    [10.0, 23.0, 0.0]
    """
    return message_passing(g, op, reduce_op, lhs_data, rhs_data)


def gsddmm(
    g: AnyGraph,
    op: MessageOp,
    lhs_data: AnyArray,
    rhs_data: AnyArray,
    lhs_target: Target = "u",
    rhs_target: Target = "v",
) -> Any:
    """`op` for each edge, on the rows of its source (u), its destination (v) or its own (e).

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> ops.gsddmm(g, "sub", x, x, "u", "v").tolist()
    [-1.0, 0.0, 3.0]
    """
    return message_passing(g, op, "none", lhs_data, rhs_data, lhs_target, rhs_target)


def edge_softmax(graph: AnyGraph, logits: Array, eids: Any = ALL, norm_by: NormBy = "dst") -> Array:
    """The softmax, for each feature, over the edges that share a destination or a source (src).

    With `eids` only those edges take part, and the logits and the result are in their order.

    >>> ops.edge_softmax(Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.zeros(3)).tolist()
    [0.5, 0.5, 1.0]
    """
    edges = as_graph(graph)
    if eids is not None and not (isinstance(eids, str) and eids == ALL):
        edges = edges.edge_subgraph(eids)
    out: Array = run(edges, describe_edge_softmax(norm_by), [logits])[0]
    return out


def segment_reduce(seglen: AnyArray, value: Array, reducer: RowReducer = "sum") -> Array:
    """Reduces consecutive runs of rows, of the lengths `seglen`. An empty run gives 0 (prod: 1).

    >>> ops.segment_reduce([2, 0, 1], np.array([2.0, 3.0, 5.0]), "mean").tolist()
    [2.5, 0.0, 5.0]
    """
    if str(reducer) == "none":
        raise ValueError("reducer: expected sum, mean, max, min, prod, lor or land, found none")
    runs = Groups("lengths", seglen, _get_row_count(seglen))
    out: Array = run(runs, describe_segment_op("segment_reduce", str(reducer)), [value])[0]
    return out


def segment_softmax(seglen: AnyArray, value: Array) -> Array:
    """The softmax, for each feature, over each run of rows.

    >>> ops.segment_softmax([2, 1], np.zeros(3)).tolist()
    [0.5, 0.5, 1.0]
    """
    runs = Groups("lengths", seglen, _get_row_count(seglen))
    out: Array = run(runs, SEGMENT_SOFTMAX, [value])[0]
    return out


def copy_u(g: AnyGraph, x: Array) -> Array:
    """For each edge, its source's row.

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> ops.copy_u(g, x).tolist()
    [2.0, 3.0, 5.0]
    """
    out: Array = gsddmm(g, "copy_lhs", x, None)
    return out


def copy_v(g: AnyGraph, x: Array) -> Array:
    """For each edge, its destination's row.

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> ops.copy_v(g, x).tolist()
    [3.0, 3.0, 2.0]
    """
    out: Array = gsddmm(g, "copy_rhs", None, x)
    return out


def copy_e(g: AnyGraph, x: Array) -> Array:
    """For each edge, its own row: as in DGL, `x` itself.

    >>> g, x = Graph(src=[0, 1, 2], dst=[1, 1, 0]), np.array([2.0, 3.0, 5.0])
    >>> ops.copy_e(g, x) is x
    True
    """
    if _get_row_count(x) != (edges := as_graph(g).num_edges):
        raise ValueError(f"x: expected {edges} rows, one per edge, found {_get_row_count(x)}")
    return x


def _get_row_count(rows: AnyArray) -> int:
    # Unlike `len`, a shape stays symbolic under `torch.compile`.
    count: int = rows.shape[0] if is_tensor(rows) and rows.dim() else len(rows)
    return count


class _Unary(Protocol):
    def __call__(self, g: AnyGraph, x: Array) -> Array: ...


class _Binary(Protocol):
    def __call__(self, g: AnyGraph, x: Array, y: Array) -> Array: ...


_ROWS = {"u": "source", "v": "destination", "e": "edge"}
_INDEXERS = {"u": "[u]", "v": "[v]", "e": ""}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "dot": "*"}


def _format_docstring(name: str, reducer: Reducer, message: str, numpy_messages: str) -> str:
    """The docstring of a generated op, whose example compares it with `numpy_messages`."""
    summary, comparison = f"For each edge, {message}.", "out, messages"
    if reducer != "none":
        summary = f"For each destination, the {reducer} of {message} over its edges."
        comparison = f"out[1], messages[v == 1].{reducer}(axis=0)"
    is_copy = name.startswith("copy")
    return f"""{summary}

>>> u, v = np.array([0, 2, 1]), np.array([1, 1, 0])
>>> {"x = np.random.rand(3, 4)" if is_copy else "x, y = 1 + np.random.rand(2, 3, 4)"}
>>> out = ops.{name}(Graph(u, v), {"x" if is_copy else "x, y"})
>>> messages = {numpy_messages}
>>> np.allclose({comparison})
True
"""


def _create_copy_op(target: Target, reducer: RowReducer) -> _Unary:
    operation = describe_message("copy_lhs", reducer, target, None)

    def function(g: AnyGraph, x: AnyArray) -> Any:
        return run(as_graph(g), operation, [x])[0]

    name = function.__name__ = function.__qualname__ = f"copy_{target}_{reducer}"
    message, numpy_messages = f"`x[{_ROWS[target]}]`", f"x{_INDEXERS[target]}"
    function.__doc__ = _format_docstring(name, reducer, message, numpy_messages)
    return function


def _create_binary_op(
    lhs: Target, op: MessageOp, rhs: Target, reducer: Reducer = "none"
) -> _Binary:
    name = f"{lhs}_{op}_{rhs}" + ("" if reducer == "none" else f"_{reducer}")
    operation = describe_message(op, reducer, lhs, rhs)

    def function(g: AnyGraph, x: AnyArray, y: AnyArray) -> Any:
        return run(as_graph(g), operation, [x, y])[0]

    message = f"`{op}(x[{_ROWS[lhs]}], y[{_ROWS[rhs]}])`"
    numpy_messages = f"x{_INDEXERS[lhs]} {_OPERATORS[op]} y{_INDEXERS[rhs]}"
    if op == "dot":
        numpy_messages = f"({numpy_messages}).sum(-1, keepdims=True)"
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _format_docstring(name, reducer, message, numpy_messages)
    return function


copy_u_sum = _create_copy_op("u", "sum")
copy_u_mean = _create_copy_op("u", "mean")
copy_u_max = _create_copy_op("u", "max")
copy_u_min = _create_copy_op("u", "min")
copy_u_prod = _create_copy_op("u", "prod")
copy_e_sum = _create_copy_op("e", "sum")
copy_e_mean = _create_copy_op("e", "mean")
copy_e_max = _create_copy_op("e", "max")
copy_e_min = _create_copy_op("e", "min")
copy_e_prod = _create_copy_op("e", "prod")

u_add_e_sum = _create_binary_op("u", "add", "e", "sum")
u_add_e_mean = _create_binary_op("u", "add", "e", "mean")
u_add_e_max = _create_binary_op("u", "add", "e", "max")
u_add_e_min = _create_binary_op("u", "add", "e", "min")
u_add_e_prod = _create_binary_op("u", "add", "e", "prod")
u_sub_e_sum = _create_binary_op("u", "sub", "e", "sum")
u_sub_e_mean = _create_binary_op("u", "sub", "e", "mean")
u_sub_e_max = _create_binary_op("u", "sub", "e", "max")
u_sub_e_min = _create_binary_op("u", "sub", "e", "min")
u_sub_e_prod = _create_binary_op("u", "sub", "e", "prod")
u_mul_e_sum = _create_binary_op("u", "mul", "e", "sum")
u_mul_e_mean = _create_binary_op("u", "mul", "e", "mean")
u_mul_e_max = _create_binary_op("u", "mul", "e", "max")
u_mul_e_min = _create_binary_op("u", "mul", "e", "min")
u_mul_e_prod = _create_binary_op("u", "mul", "e", "prod")
u_div_e_sum = _create_binary_op("u", "div", "e", "sum")
u_div_e_mean = _create_binary_op("u", "div", "e", "mean")
u_div_e_max = _create_binary_op("u", "div", "e", "max")
u_div_e_min = _create_binary_op("u", "div", "e", "min")
u_div_e_prod = _create_binary_op("u", "div", "e", "prod")

u_add_v = _create_binary_op("u", "add", "v")
u_sub_v = _create_binary_op("u", "sub", "v")
u_mul_v = _create_binary_op("u", "mul", "v")
u_div_v = _create_binary_op("u", "div", "v")
u_dot_v = _create_binary_op("u", "dot", "v")
u_add_e = _create_binary_op("u", "add", "e")
u_sub_e = _create_binary_op("u", "sub", "e")
u_mul_e = _create_binary_op("u", "mul", "e")
u_div_e = _create_binary_op("u", "div", "e")
u_dot_e = _create_binary_op("u", "dot", "e")
v_add_u = _create_binary_op("v", "add", "u")
v_sub_u = _create_binary_op("v", "sub", "u")
v_mul_u = _create_binary_op("v", "mul", "u")
v_div_u = _create_binary_op("v", "div", "u")
v_dot_u = _create_binary_op("v", "dot", "u")
v_add_e = _create_binary_op("v", "add", "e")
v_sub_e = _create_binary_op("v", "sub", "e")
v_mul_e = _create_binary_op("v", "mul", "e")
v_div_e = _create_binary_op("v", "div", "e")
v_dot_e = _create_binary_op("v", "dot", "e")
e_add_u = _create_binary_op("e", "add", "u")
e_sub_u = _create_binary_op("e", "sub", "u")
e_mul_u = _create_binary_op("e", "mul", "u")
e_div_u = _create_binary_op("e", "div", "u")
e_dot_u = _create_binary_op("e", "dot", "u")
e_add_v = _create_binary_op("e", "add", "v")
e_sub_v = _create_binary_op("e", "sub", "v")
e_mul_v = _create_binary_op("e", "mul", "v")
e_div_v = _create_binary_op("e", "div", "v")
e_dot_v = _create_binary_op("e", "dot", "v")
