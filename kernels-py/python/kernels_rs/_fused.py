"""Calls that do the work of several ops in one pass over the edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import AnyArray, Array, is_tensor
from ._graph import AnyGraph, as_graph
from ._names import Aggregator, Target
from ._operation import describe_aggregate, describe_attention
from ._run import run


def aggregate(
    g: AnyGraph,
    x: Array,
    aggregators: Sequence[Aggregator],
    target: Target = "u",
    epsilon: float = 0.0,
) -> Array:
    """Several statistics of what reaches each destination: `[num_dst, aggregators, *features]`.

    Args:
        aggregators: any of sum, mean, min, max, var and std. The last two divide by the count.
        target: whose rows `x` has: the sources' (u), the destinations' (v) or the edges' (e).
        epsilon: added to the variance under the root of std.

    >>> aggregate(Graph([0, 1], [0, 0], 2, 1), np.array([1.0, 5.0]), ["mean", "max", "std"])
    array([[3., 5., 2.]])
    """
    if isinstance(aggregators, str):
        raise TypeError(f"aggregators: expected a list of names, found {aggregators!r}")
    out: Array = run(as_graph(g), describe_aggregate(target, aggregators, epsilon), [x])[0]
    return out


def gat_attention(
    g: AnyGraph,
    src: AnyArray,
    dst: AnyArray,
    values: AnyArray,
    negative_slope: float = 0.2,
    *,
    bias: AnyArray = None,
    multiplier: AnyArray = None,
    return_weights: bool = False,
) -> Any:
    """For each destination and head, its sources' values weighted by the softmax of the scores.

    An edge from u to v scores `leaky_relu(src[u] + dst[v])`. Nothing is stored per edge, forward
    or backward. A destination with no edges gets zeros.

    Args:
        src, dst: `[nodes, heads]` or `[nodes, heads, 1]`.
        values: `[num_src, heads, dim]`. With one head, every array may leave out that axis.
        bias: added to the scores: `[edges, heads]` or `[edges]`. Negative infinity masks an edge.
        multiplier: multiplies the weights after the softmax, as dropout does. Shaped like a bias.
        return_weights: also return the weights, `[edges, heads]`.

    >>> g, values = Graph([0, 1], [0, 0], 2, 1), np.array([[4.0], [8.0]])
    >>> gat_attention(g, np.log([1.0, 3.0]), np.zeros(1), values).round(6)
    array([[7.]])
    """
    return _attend(g, "gat", [src, dst, values], negative_slope, bias, multiplier, return_weights)


def gatv2_attention(
    g: AnyGraph,
    src: AnyArray,
    dst: AnyArray,
    weight: AnyArray,
    values: AnyArray,
    negative_slope: float = 0.2,
    *,
    bias: AnyArray = None,
    multiplier: AnyArray = None,
    return_weights: bool = False,
) -> Any:
    """As `gat_attention`, with the score `weight · leaky_relu(src[u] + dst[v])`.

    `src` and `dst` are `[nodes, heads, dim]`, and `weight` is `[heads, dim]`.

    >>> g, values = Graph([0, 1], [0, 0], 2, 1), np.array([[4.0], [8.0]])
    >>> gatv2_attention(g, np.log([[1.0], [3.0]]), np.zeros((1, 1)), np.ones(1), values).round(6)
    array([[7.]])
    """
    inputs = [src, dst, values, weight]
    return _attend(g, "gatv2", inputs, negative_slope, bias, multiplier, return_weights)


def dot_attention(
    g: AnyGraph,
    queries: AnyArray,
    keys: AnyArray,
    values: AnyArray,
    scale: float | None = None,
    *,
    bias: AnyArray = None,
    multiplier: AnyArray = None,
    return_weights: bool = False,
) -> Any:
    """As `gat_attention`, with the score `scale * keys[u] · queries[v]`.

    `queries` and `keys` are `[nodes, heads, dim]`. The default scale is `dim ** -0.5`.

    >>> g, values = Graph([0, 1], [0, 0], 2, 1), np.array([[4.0], [8.0]])
    >>> dot_attention(g, np.ones((1, 1)), np.log([[1.0], [3.0]]), values).round(6)
    array([[7.]])
    """
    if scale is None:
        shape = keys.shape if is_tensor(keys) else np.shape(keys)
        scale = max(int(shape[-1]), 1) ** -0.5 if shape else 1.0
    inputs = [keys, queries, values]
    return _attend(g, "dot_attention", inputs, scale, bias, multiplier, return_weights)


def _attend(
    g: AnyGraph,
    score: str,
    inputs: list[AnyArray],
    parameter: float,
    bias: AnyArray,
    multiplier: AnyArray,
    return_weights: bool,
) -> Any:
    operation = describe_attention(
        score, parameter, bias is not None, multiplier is not None, bool(return_weights)
    )
    if bias is not None:
        inputs = [*inputs, bias]
    if multiplier is not None:
        inputs = [*inputs, multiplier]
    outputs = run(as_graph(g), operation, inputs)
    return tuple(outputs) if return_weights else outputs[0]
