"""Reductions, as a fraction of the copy bandwidth. Results are checked against PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import torch

import kernels_rs
from kernels_rs.typing import ReduceOp

from ..case import Call, Case, Selection

TARGETS = {"large": 0.85, "tall": 0.85, "wide": 0.85, "dtypes": 0.85}

PEERS: dict[str, Callable[..., torch.Tensor]] = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "argmax": torch.argmax,
    "var": partial(torch.var, correction=0),
}

SIDE_LENGTH = 16384
DENSE = [
    ("large", (SIDE_LENGTH, SIDE_LENGTH), torch.float32, "sum max argmax var"),
    ("tall", (SIDE_LENGTH * SIDE_LENGTH // 3, 3), torch.float32, "sum max"),
    ("tall", (SIDE_LENGTH * SIDE_LENGTH // 20, 20), torch.float32, "sum max"),
    ("wide", (3, SIDE_LENGTH * SIDE_LENGTH // 4), torch.float32, "sum max"),
    ("dtypes", (SIDE_LENGTH, SIDE_LENGTH), torch.float64, "sum var"),
    ("dtypes", (SIDE_LENGTH, 2 * SIDE_LENGTH), torch.float16, "mean max"),
    ("dtypes", (SIDE_LENGTH, 2 * SIDE_LENGTH), torch.bfloat16, "mean max"),
    ("dtypes", (2 * SIDE_LENGTH, 2 * SIDE_LENGTH), torch.uint8, "sum max"),
]
SPARSE = [(4_000_000, 100_000_000), (100_000, 100_000_000)]
"""The side length and approximate nnz of each square matrix."""


def select_calls(
    prefix: str, ops: str, selection: Selection, group: str
) -> list[tuple[str, str, int | None]]:
    """Returns the name, op and axis of each selected case."""
    calls = [
        (op, axis) for op in ops.split()[: 1 if selection.quick else None] for axis in (None, 1, 0)
    ]
    named_calls = [
        (f"{prefix} {op}" + ("" if axis is None else f" axis {axis}"), op, axis)
        for op, axis in calls
    ]
    return [call for call in named_calls if selection.is_selected(group, call[0])]


def generate_dense_cases(selection: Selection) -> Iterator[Case]:
    for group, shape, dtype, ops in DENSE:
        prefix = f"{'x'.join(map(str, shape))} {str(dtype).removeprefix('torch.')}"
        if not (selected := select_calls(prefix, ops, selection, group)):
            continue
        x = torch.empty(shape, dtype=dtype, device=selection.device)
        x = x.uniform_() if dtype.is_floating_point else x.random_()
        for name, op, axis in selected:
            ours = partial(kernels_rs.reduce, x, cast(ReduceOp, op), axis)
            peer = partial(PEERS[op], x) if axis is None else partial(PEERS[op], x, axis)
            tolerance = 0 if "max" in op else 1e-2 if x.element_size() == 2 else 1e-4
            bytes_moved = x.nbytes + ours().nbytes
            yield Case(group, name, ours, {"torch": peer}, tolerance, bytes_moved=bytes_moved)


def make_heavy_tailed_csr(side_length: int, nnz: int, device: torch.device) -> torch.Tensor:
    """Rows of very uneven length, with uniformly distributed columns."""
    ranks = (torch.rand(nnz, device=device) ** 3 * side_length).long().clamp_(max=side_length - 1)
    rows = torch.randperm(side_length, device=device)[ranks]
    coordinates = torch.stack([rows, torch.randint(side_length, (nnz,), device=device)])
    values = torch.rand(nnz, device=device)
    return (
        torch.sparse_coo_tensor(coordinates, values, (side_length, side_length))
        .coalesce()
        .to_sparse_csr()
    )


def generate_sparse_cases(selection: Selection) -> Iterator[Case]:
    for side_length, nnz in SPARSE[: 1 if selection.quick else None]:
        if not (
            selected := select_calls(
                f"{side_length}x{side_length}/{nnz // 10**6}M", "sum", selection, "sparse"
            )
        ):
            continue
        csr = make_heavy_tailed_csr(side_length, nnz, selection.device)
        values, offsets, columns = csr.values(), csr.crow_indices(), csr.col_indices()
        matrix = kernels_rs.Matrix(
            (side_length, side_length), values, offsets=offsets, indices=columns
        )
        ones = torch.ones(side_length, device=selection.device)
        peers: dict[int | None, dict[str, Call]] = {
            None: {"torch": values.sum},
            1: {"cuSPARSE": partial(torch.mv, csr, ones)},
            0: {"index_add": partial(torch.zeros_like(ones).index_add, 0, columns, values)},
        }
        for name, op, axis in selected:
            ours = partial(kernels_rs.reduce, matrix, cast(ReduceOp, op), axis)
            bytes_read = values.nbytes + {None: 0, 1: offsets.nbytes, 0: columns.nbytes}[axis]
            yield Case("sparse", name, ours, peers[axis], bytes_moved=bytes_read + ours().nbytes)


def generate_cases(selection: Selection) -> Iterator[Case]:
    yield from generate_dense_cases(selection)
    yield from generate_sparse_cases(selection)
