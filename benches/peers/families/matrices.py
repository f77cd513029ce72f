"""Graphs as sparse matrices: products, `y = alpha * A @ x + beta * y`, and steps of traversals."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from case import Array, ArrayStore, Case, Peer, Variant

from .group_by import make_variant

SIZES = {"small": (100, 1_000), "large": (200_000, 4_000_000)}
"""The numbers of rows and of entries, before duplicates are added."""
TARGETS = {"small": 1, "large": 2}
CALLS = [
    *itertools.product(["product"], ["float32", "float64", "int64", "bool", "complex128"], [1, 16]),
    *itertools.product(["scaled", "transposed"], ["float32"], [1, 16]),
    ("scaled", "float64", 1),
    ("shortest paths", "int32", 1),
    ("components", "int32", 1),
    ("from csr", "float64", 1),
    ("from coo", "float64", 1),
]
ALPHA, BETA = 0.5, 0.25


def load_arrays(case: Case) -> tuple[Any, Array]:
    """A square SciPy matrix, and `x`."""
    from scipy import sparse

    values, indices, offsets, x = (np.load(path) for path in case.files.values())
    matrix = sparse.csr_array((values, indices, offsets), (len(x), len(x)))
    if case.details["call"] != "from coo":
        return matrix, x
    order, entries = np.random.default_rng(0).permutation(matrix.nnz), matrix.tocoo()
    return sparse.coo_array(
        (values[order], (entries.row[order], entries.col[order])), matrix.shape
    ), x


def make_scipy_variants(case: Case) -> list[Variant]:
    (matrix, x), call = load_arrays(case), case.details["call"]
    y = x.copy()

    def accumulate_minimum(messages: Array) -> Array:
        # Every row has an entry, which `reduceat` needs.
        minima: Array = np.minimum(y, np.minimum.reduceat(messages, matrix.indptr[:-1]), out=y)
        return minima

    calls: dict[str, Callable[[], Any]] = {
        "scaled": lambda: np.add(ALPHA * (matrix @ x), np.multiply(y, BETA, out=y), out=y),
        "transposed": lambda: matrix.T @ x,
        "shortest paths": lambda: accumulate_minimum(x.take(matrix.indices) + matrix.data),
        "components": lambda: accumulate_minimum(x.take(matrix.indices)),
        "from coo": lambda: matrix.tocsr() @ x,
    }
    return [make_variant("", calls.get(call, lambda: matrix @ x))]


def make_torch_variants(case: Case) -> list[Variant]:
    import torch

    (source, array), call = load_arrays(case), case.details["call"]
    if call not in ("product", "scaled") or array.dtype.kind not in "fc":
        return []
    matrix = torch.sparse_csr_tensor(source.indptr, source.indices, source.data, source.shape)
    x, y = torch.tensor(array), torch.tensor(array)
    if call == "product":
        return [make_variant("", lambda: matrix @ x)]
    accumulate = torch.addmv if x.ndim == 1 else torch.addmm
    return [make_variant("", lambda: accumulate(y, matrix, x, alpha=ALPHA, beta=BETA, out=y))]


PEERS = {
    "scipy": Peer("current", ["scipy"], make_scipy_variants),
    "torch": Peer("current", ["torch"], make_torch_variants),
}


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    rng = np.random.default_rng(arguments.seed)
    for size, (row_count, entry_count) in SIZES.items():
        diagonal = np.arange(row_count) * (row_count + 1)
        positions = np.unique(np.r_[diagonal, rng.integers(0, row_count**2, entry_count)])
        rows, columns = np.divmod(positions, row_count)
        offsets = np.searchsorted(rows, np.arange(row_count + 1))
        for call, dtype, width in CALLS[: 2 if arguments.quick else None]:
            name = f"{call} {dtype} w{width}"
            if not store.is_selected(size, name):
                continue
            x = 100 * rng.random(row_count if width == 1 else (row_count, width))
            arrays = {
                "values": (1 + 9 * rng.random(len(columns))).astype(dtype),
                "indices": columns.astype(np.int32),
                "offsets": offsets.astype(np.int32),
                "x": x < 3 if dtype == "bool" else x.astype(dtype),
            }
            files = {name: store.save(name, array) for name, array in arrays.items()}
            yield Case(size, name, [], files, {"call": call})
