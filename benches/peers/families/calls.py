"""Calls on 16 elements, which measure the per-call overhead."""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
from case import Array, ArrayStore, Case, Peer, Variant

TARGETS = {"calls": 1}


def load_input(case: Case) -> Array:
    x: Array = np.load(case.files["input"])
    return x


def make_numpy_variants(case: Case) -> list[Variant]:
    x, name = load_input(case), case.details["call"]
    if name == "add":
        return [Variant("", partial(np.add, x, x))]
    return [Variant("", partial(getattr(x, name), case.details["axis"]))]


PEERS = {"numpy": Peer("current", ["numpy"], make_numpy_variants)}


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    x = np.random.default_rng(arguments.seed).random((4, 4), np.float32)
    calls = [(call, axis) for call in ("sum", "max", "argmax", "var") for axis in (None, 0)]
    for call, axis in [*calls, ("cumsum", 1), ("add", None)]:
        name = call if axis is None else f"{call} axis {axis}"
        yield Case(
            "16 elements", name, [], {"input": store.save("x", x)}, {"call": call, "axis": axis}
        )
