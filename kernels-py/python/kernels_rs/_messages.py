"""Message passing in full. `ops` has its common cases under DGL's names."""

from typing import Any

from ._arrays import AnyArray, as_ids
from ._graph import AnyGraph, as_graph
from ._names import MessageOp, Reducer, Target
from ._operation import describe_message
from ._run import run


def message_passing(
    g: AnyGraph,
    op: MessageOp,
    reducer: Reducer,
    lhs: AnyArray = None,
    rhs: AnyArray = None,
    lhs_target: Target = "u",
    rhs_target: Target = "e",
    *,
    lhs_mapping: AnyArray = None,
    rhs_mapping: AnyArray = None,
    out_mapping: AnyArray = None,
    num_out: int | None = None,
    return_winners: bool = False,
) -> Any:
    """Sends `op(lhs, rhs)` along each edge, and reduces what reaches each destination.

    Args:
        op: add, sub, mul, div, dot, copy_lhs or copy_rhs. Feature shapes broadcast as in NumPy,
            and dot leaves a last axis of 1. Bools take lor, land and the copies.
        reducer: sum, mean, max, min or prod; or none, for a row per edge. A destination that
            receives nothing gets 0, or 1 under prod, and passes on no gradient. Bools take lor,
            land, max, min and none.
        lhs_target, rhs_target: which row an edge reads: its source's (u), its destination's (v),
            or its own (e).
        lhs_mapping, rhs_mapping: read row `mapping[id]` in place of row `id`.
        out_mapping: write to row `mapping[id]`, of `num_out`.
        return_winners: for max and min, also return the edge that each element came from, or -1.
            Ties go to the lowest edge id.

    >>> g, x, w = Graph([0, 1, 2], [1, 1, 0]), np.array([1.0, 2.0, 3.0]), np.array([5.0, 2.0, 1.0])
    >>> message_passing(g, "mul", "max", x, w, return_winners=True)
    (array([3., 5., 0.]), array([ 2,  0, -1]))
    """
    graph = as_graph(g)
    if op == "copy_rhs":
        op, lhs, lhs_target, lhs_mapping = "copy_lhs", rhs, rhs_target, rhs_mapping
    if op == "copy_lhs":
        inputs, second_target, rhs_mapping = [lhs], None, None
    else:
        inputs, second_target = [lhs, rhs], str(rhs_target)
    operation = describe_message(
        str(op), str(reducer), str(lhs_target), second_target, bool(return_winners)
    )
    if lhs_mapping is not None or rhs_mapping is not None or out_mapping is not None:
        mappings = [as_ids(mapping) for mapping in (lhs_mapping, rhs_mapping, out_mapping)]
        graph = graph._with_mappings(mappings, num_out)
    if num_out is not None and out_mapping is None:
        raise ValueError(f"num_out: expected none without an out_mapping, found {num_out}")
    outputs = run(graph, operation, inputs)
    return tuple(outputs) if return_winners else outputs[0]
