"""Reductions of NumPy arrays by an unsorted index. Each call gets the index anew."""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from case import Array, ArrayStore, Case, Peer, Variant

SIZES = {"small": (1_000, 50), "large": (8_000_000, 1_000), "many groups": (4_000_000, 200_000)}
"""The numbers of rows and of groups."""
TARGETS = {"small": 1, "large": 2, "many groups": 2}
CALLS = [
    ("count", "int64", 1),
    ("sum", "float64", 1),
    ("sum", "float32", 1),
    ("sum", "float32", 4),
    ("sum", "int64", 1),
    ("sum", "int16", 1),
    ("sum", "complex128", 1),
    ("mean", "float64", 1),
    ("prod", "float64", 1),
    ("max", "float32", 1),
    ("max", "int64", 1),
    ("min", "uint8", 1),
    ("any", "bool", 1),
]
UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
}
TORCH_REDUCERS = {"max": "amax", "min": "amin", "any": "amax"}


def load_arguments(case: Case) -> tuple[Array, Array, str, int]:
    """The values, the index, the reducer and the number of groups."""
    values, index = np.load(case.files["values"]), np.load(case.files["index"])
    return values, index, case.details["reducer"], case.details["group_count"]


def make_variant(name: str, call: Callable[[], Any]) -> Variant:
    def get_results(result: Any) -> dict[str, Any]:
        array = np.asarray(result)
        return {"out": array.view(array.real.dtype)}

    return Variant(name, call, results=get_results)


def get_initial_value(reducer: str) -> int:
    """The values are from 0 to 100, so these act as identities."""
    return {"prod": 1, "min": 100}.get(reducer, 0)


def make_numpy_variants(case: Case) -> list[Variant]:
    values, index, reducer, group_count = load_arguments(case)
    bincount = functools.partial(np.bincount, index, minlength=group_count)
    if reducer == "count":
        return [make_variant("bincount", bincount)]
    if reducer == "mean":
        return [make_variant("bincount", lambda: bincount(values) / bincount().clip(1))]
    dtype = np.sum(values[:1]).dtype if reducer == "sum" else values.dtype
    shape, initial_value = (group_count, *values.shape[1:]), get_initial_value(reducer)

    def apply_ufunc() -> Array:
        out = np.full(shape, initial_value, dtype)
        # `at` is several times slower if it has to cast.
        UFUNCS[reducer].at(out, index, values.astype(dtype, copy=False))
        return out

    variants = [make_variant("ufunc.at", apply_ufunc)]
    if reducer == "sum" and values.ndim == 1 and dtype.kind != "c":
        variants.append(make_variant("bincount", functools.partial(bincount, values)))
    return variants


def make_torch_variants(case: Case) -> list[Variant]:
    import torch

    arrays = load_arguments(case)
    (values, index), (reducer, group_count) = map(torch.from_numpy, arrays[:2]), arrays[2:]
    if reducer == "count":
        return [make_variant("bincount", lambda: index.bincount(minlength=group_count))]
    dtype = values[:1].sum().dtype if reducer == "sum" else values.dtype
    shape, initial_value = (group_count, *values.shape[1:]), get_initial_value(reducer)
    index = index if values.ndim == 1 else index[:, None].expand_as(values)

    def scatter() -> Any:
        out, name = (
            torch.full(shape, initial_value, dtype=dtype),
            TORCH_REDUCERS.get(reducer, reducer),
        )
        return out.scatter_reduce_(0, index, values.to(dtype), name, include_self=name != "mean")

    return [make_variant("scatter_reduce_", scatter)]


PEERS = {
    "numpy": Peer("current", ["numpy"], make_numpy_variants),
    "torch": Peer("current", ["torch"], make_torch_variants),
}


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    rng = np.random.default_rng(arguments.seed)
    for size, (reducer, dtype, width) in itertools.product(
        SIZES, CALLS[: 2 if arguments.quick else None]
    ):
        (row_count, group_count), name = SIZES[size], f"{reducer} {dtype} w{width}"
        if not store.is_selected(size, name):
            continue
        row_count //= width
        index = rng.integers(0, group_count, row_count)
        index[-group_count:] = np.arange(group_count)
        values: Array = 100 * rng.random(row_count if width == 1 else (row_count, width))
        if reducer == "prod":
            values = np.exp((values - 50) / 1000)
        values = values < 1 if dtype == "bool" else values.astype(dtype)
        files = {"values": store.save("values", values), "index": store.save("index", index)}
        yield Case(size, name, [], files, {"reducer": reducer, "group_count": group_count})
