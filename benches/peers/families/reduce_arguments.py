"""Python's `reduce` and `scan` with `out=`, on flattened, sparse and bool input."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from case import ArrayStore, Case, Peer, Variant

TARGETS = {"small": 1, "out=": 2, "flattened": 2, "scipy": 2, "torch sparse": 2, "bools": 1}


def load_input(case: Case) -> Any:
    """An array, or a matrix in the case's layout. A COO matrix is unsorted, with duplicates."""
    layout = case.details["layout"]
    if layout in ("dense", "transposed"):
        x = np.load(case.files["input"])
        return x.T if layout == "transposed" else x
    from scipy.sparse import coo_array

    values, coordinates = np.load(case.files["input"]), np.load(case.files["coordinates"])
    matrix = coo_array((values, tuple(coordinates)), case.details["shape"]).asformat(layout[-3:])
    if not layout.startswith("torch"):
        return matrix
    import torch

    data = torch.from_numpy(matrix.data)
    if matrix.format == "coo":
        indices = torch.from_numpy(coordinates)
        return torch.sparse_coo_tensor(indices, data, matrix.shape, check_invariants=True)
    offsets, indices = map(torch.from_numpy, (matrix.indptr, matrix.indices))
    return torch.sparse_csr_tensor(offsets, indices, data, matrix.shape, check_invariants=True)


def create_variant(case: Case, function: Callable[..., Any], name: str = "") -> Variant:
    """Passes `out=` to `function` if the case has it."""

    def to_dense_results(result: Any) -> dict[str, Any]:
        densify = getattr(result, "toarray", None) or getattr(result, "to_dense", None)
        return {"out": densify() if densify else result}

    call = partial(function, out=function()) if case.details["has_out"] else function
    return Variant(name, call, results=to_dense_results)


def make_numpy_variants(case: Case) -> list[Variant]:
    if "coordinates" in case.files:
        return []
    method = getattr(load_input(case), case.details["call"])
    return [create_variant(case, partial(method, case.details["axis"]))]


def make_scipy_variants(case: Case) -> list[Variant]:
    if "coordinates" not in case.files or case.details["layout"].startswith("torch"):
        return []
    x, call, axis = load_input(case), case.details["call"], case.details["axis"]

    def reduce_matrix() -> Any:
        # SciPy sorts a COO array in place, and would skip that in every later call.
        matrix = type(x)((x.data, x.coords), x.shape) if sorts_in_place else x
        return getattr(matrix, call)(axis)

    sorts_in_place = x.format == "coo" and (axis is None or call != "sum")
    variants = [create_variant(case, reduce_matrix)]
    if call == "sum" and axis is not None and x.shape[axis] <= 10**6:
        oriented, ones = x if axis == 1 else x.T, np.ones(x.shape[axis], x.dtype)
        variants.append(create_variant(case, partial(oriented.dot, ones), "@ ones"))
    return variants


def make_torch_variants(case: Case) -> list[Variant]:
    import torch

    layout, call, axis = (case.details[key] for key in ("layout", "call", "axis"))
    if layout in ("coo", "csr", "csc") or call in ("argmax", "argmin"):
        return []
    x = load_input(case)
    if not layout.startswith("torch"):
        x = torch.from_numpy(x)
        if call == "cumsum" and axis is None:
            return [create_variant(case, lambda: x.flatten().cumsum(0))]
        function = getattr(torch, "amax" if call == "max" else call)
        return [create_variant(case, partial(function, x, *([] if axis is None else [axis])))]
    if axis is None:
        return [create_variant(case, x.sum)]
    variants = [create_variant(case, partial(x.sum, axis, keepdim=True))]
    if axis == 1:
        variants.append(create_variant(case, partial(x.mv, torch.ones(x.shape[1])), "mv"))
    return variants


PEERS = {
    "numpy": Peer("current", ["numpy"], make_numpy_variants),
    "scipy": Peer("current", ["scipy"], make_scipy_variants),
    "torch": Peer("current", ["torch"], make_torch_variants),
}


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    rng = np.random.default_rng(arguments.seed)
    files: dict[str, str] = {}

    def make_cases(
        group: str, label: str, calls: str, layout: str = "dense", shape: Any = None
    ) -> Iterator[Case]:
        """Each of `calls` is a name, an optional axis, and `out=` if it has that."""
        for text in calls.split(", "):
            call, *options = text.split()
            axis = next((int(option) for option in options if option.isdigit()), None)
            has_out = "out=" in options
            details = dict(call=call, axis=axis, has_out=has_out, layout=layout, shape=shape)
            # NumPy's sequential f32 sums have this much error.
            yield Case(group, f"{label} {layout} {text}", [], dict(files), details, tolerance=2e-2)

    for side_length, groups in [(4, ["small"] * 2), (3000, ["out=", "flattened"])]:
        label, shape = f"{side_length}x{side_length}", (side_length, side_length)
        files["input"] = store.save("x", rng.random(shape, np.float32))
        calls = "sum 0 out=, max 1 out=, cumsum 0 out=, cumsum 1 out="
        yield from make_cases(groups[0], label, calls)
        for layout in ("dense", "transposed"):
            yield from make_cases(groups[1], label, "cumsum", layout)

    for group, label, flags in [
        ("small", "4x4 bools", rng.random((4, 4)) < 0.5),
        ("bools", "4000x4000 early", rng.random((4000, 4000), np.float32) < 0.01),
        ("bools", "4000x4000 false", np.zeros((4000, 4000), bool)),
    ]:
        files["input"] = store.save("x", flags)
        yield from make_cases(group, label, "argmax, argmax 1, argmax 0, any")

    for size, shape, nnz in [
        ("small", (4, 4), 8),
        ("tall", (10**8, 3), 3),
        ("large", (100_000, 100_000), 2_000_000),
    ]:
        coordinates = np.stack([rng.integers(0, length, nnz, np.int32) for length in shape])
        files["coordinates"] = store.save("coordinates", coordinates)
        files["input"] = store.save("x", rng.random(nnz, np.float32))
        label = f"{shape[0]}x{shape[1]}/{nnz}"
        if size == "tall":
            yield from make_cases("small", label, "sum", "coo", shape)
            continue
        for group, layouts, calls in [
            ("scipy", ["coo", "csr"], "sum, sum 0, sum 1, max 1"),
            ("torch sparse", ["torch coo", "torch csr"], "sum, sum 0, sum 1"),
        ]:
            for layout in layouts:
                yield from make_cases(
                    size if size == "small" else group, label, calls, layout, shape
                )
