"""Reduce cases. The peers' calls are in `_reduce_peers`."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from case import ArrayStore, Case, Peer

from . import _reduce_peers

TARGETS = {"reduce": 3}

PEERS = {
    "numpy": Peer("current", ["numpy"], _reduce_peers.make_numpy_variants),
    "torch": Peer("current", ["torch"], _reduce_peers.make_torch_variants),
    "scipy": Peer("current", ["scipy"], _reduce_peers.make_scipy_variants),
    "graphblas": Peer("current", ["python-graphblas"], _reduce_peers.make_graphblas_variants),
    "ndarray": Peer("current", [], _reduce_peers.make_ndarray_variants),
}

Axis = int | None


@dataclass
class LazyInput:
    """An input, which is written only if one of its cases runs."""

    name: str
    write: Callable[[], dict[str, str]]
    layout: str | None = None

    @cached_property
    def files(self) -> dict[str, str]:
        return self.write()


class InputFactory:
    def __init__(self, seed: int, store: ArrayStore) -> None:
        self.random, self.store = np.random.default_rng(seed), store

    def dense(self, *shape: int, dtype: str = "float32", scale: float = 1) -> LazyInput:
        def write() -> dict[str, str]:
            values = self.random.random(shape, dtype=np.float32)
            scaled = values * scale if dtype.startswith(("float", "bool")) else values * 100 + 1
            return {"input": self.store.save("dense", scaled.astype(dtype, copy=False))}

        return LazyInput(f"{'x'.join(map(str, shape))} {np.dtype(dtype).str[1:]}", write)

    def bitmap(self, *shape: int) -> LazyInput:
        def write() -> dict[str, str]:
            flags = self.random.integers(0, 2, shape, dtype=np.uint8)
            return self.dense(*shape).files | {"bitmap": self.store.save("bitmap", flags)}

        return LazyInput("x".join(map(str, shape)), write)

    def sparse(self, row_count: int, column_count: int, nnz: int, order: str = "csr") -> LazyInput:
        """Rows of uneven length, with uniformly distributed columns."""

        def write() -> dict[str, str]:
            import scipy.sparse

            row = self.random.permutation(row_count)[
                (self.random.random(nnz) ** 2 * row_count).astype(int)
            ]
            coordinates = (
                row.astype(np.int32),
                self.random.integers(0, column_count, nnz, dtype=np.int32),
            )
            values = self.random.random(nnz, dtype=np.float32)
            path = self.store.directory / "sparse.npz"
            matrix = scipy.sparse.csr_array(
                (values, coordinates), (row_count, column_count)
            ).asformat(order)
            scipy.sparse.save_npz(path, matrix, compressed=False)
            return {"input": str(path)}

        return LazyInput(f"{row_count}x{column_count}/{nnz / 1e6:.2g}M {order}", write)


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    factory = InputFactory(arguments.seed, store)

    @cache
    def scale_length(length: int) -> int:
        """Randomizes `length` under `--quick`, to show that kernels are not tuned to it."""
        return int(length * factory.random.uniform(0.3, 0.7)) if arguments.quick else length

    def make_cases(
        group: str, data: LazyInput, calls: list[tuple[str, Axis]], *extra_arguments: str
    ) -> Iterator[Case]:
        for call, axis in calls:
            name = f"{data.name} {call}" + ("" if axis is None else f" axis {axis}")
            name += " hypersparse" * ("format=hypersparse" in extra_arguments)
            if not store.is_selected(group, name):
                continue
            special_arguments = {
                "cumsum": ["op=scan", "reducer=sum"],
                "transpose": ["reducer=sum", "--copies"],
            }
            flags = [] if axis is None else [f"--axis={axis}"]
            yield Case(
                group,
                name,
                [*special_arguments.get(call, [f"reducer={call}"]), *flags, *extra_arguments],
                data.files,
                {
                    "call": call,
                    "axis": axis,
                    "skips": "--absent=skip" in extra_arguments,
                    "layout": data.layout,
                },
                figure="transposing_copy" if call == "transpose" else "specialized",
                # NumPy's sequential f32 sums have this much error over a long column.
                tolerance=0 if call.startswith("idx") else 2e-2,
            )

    def with_axes(calls: str, *axes: Axis) -> list[tuple[str, Axis]]:
        return [(call, axis) for call in calls.split() for axis in axes]

    common_reducers, side_length = "sum max idxmax var", scale_length(8192)
    large_calls = (
        with_axes(common_reducers, None, 1, 0)
        + with_axes("cumsum", 0, 1)
        + with_axes("transpose", None)
    )
    yield from make_cases("large", factory.dense(side_length, side_length), large_calls)
    yield from make_cases(
        "cached", factory.dense(scale_length(500), scale_length(700)), large_calls
    )
    for group, shape in [
        ("tall", (scale_length(2_000_000), 3)),
        ("tall", (scale_length(400_000), 20)),
        ("wide", (3, scale_length(2_000_000))),
    ]:
        yield from make_cases(group, factory.dense(*shape), with_axes(common_reducers, 1, 0))
    yield from make_cases("3-d", factory.dense(50, 60, 70), with_axes("sum", 0, 1, 2))
    yield from make_cases("tiny", factory.dense(4, 4), with_axes("sum var", None, 1, 0))
    for dtype in ["float64", "float16", "int32", "uint8"]:
        data = factory.dense(scale_length(3000), scale_length(3000), dtype=dtype)
        yield from make_cases("dtypes", data, with_axes("max mean", 1) + with_axes("max idxmax", 0))
    yield from make_cases(
        "bitmap",
        factory.bitmap(side_length, side_length),
        with_axes("sum", None, 1, 0),
        "--absent=skip",
    )
    for sizes in [(500_000, 500_000, 5_000_000), (20_000, 20_000, 4_000_000)]:
        data = factory.sparse(
            scale_length(sizes[0]), scale_length(sizes[1]), scale_length(sizes[2])
        )
        yield from make_cases("sparse", data, with_axes("sum max", None, 1, 0))
        yield from make_cases("monoids", data, with_axes("plus", 1, 0), "--absent=skip")
    yield from make_cases(
        "monoids", data, with_axes("plus", 1, 0), "--absent=skip", "format=hypersparse"
    )
    yield from make_cases(
        "sparse", factory.sparse(50_000, 50_000, 2_000_000, "csc"), with_axes("sum", 1, 0)
    )

    shape = scale_length(2000), scale_length(1500)
    yield from make_cases(
        "reducers", factory.dense(*shape), with_axes("prod min minmax idxmin stddev", 1, 0)
    )
    yield from make_cases(
        "reducers", factory.dense(*shape, dtype="uint16"), with_axes("bxor", 1, 0)
    )
    yield from make_cases(
        "reducers", factory.dense(*shape, dtype="bool", scale=0), with_axes("lor", 1, 0)
    )
    yield from make_cases(
        "subnormal", factory.dense(*shape, scale=1e-40), with_axes("sum max", 1, 0)
    )
    # The binary copies inputs to aligned memory, so layouts apply only to Python.
    for layout in ["unaligned", "strided"] if arguments.python else []:
        data = replace(factory.dense(*shape), layout=layout)
        yield from make_cases(layout, data, with_axes("sum var", None, 1, 0))
