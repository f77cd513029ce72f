"""End-to-end times of the binary, from process start until the output file is written.

Peers are timed inside an interpreter that is already running, which favours them.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from case import ArrayStore, Case, Peer, Variant

TARGETS = {"reading": 2}


def make_scipy_variants(case: Case) -> list[Variant]:
    from scipy.io import mmread
    from scipy.sparse import load_npz

    def reduce_coo() -> None:
        result = getattr(load_npz(paths["coo"]), paths["reducer"])(axis=1)
        np.save(paths["out"], result.toarray() if paths["reducer"] == "max" else result)

    paths = case.details
    calls: dict[str, Callable[[], Any]] = {
        "info": lambda: mmread(paths["matrix"]),
        "graph": lambda: np.save(paths["out"], mmread(paths["matrix"]) @ np.load(paths["x"])),
        "reduce": lambda: np.save(paths["out"], np.load(paths["x"]).var(axis=0)),
        "elementwise": lambda: np.save(paths["out"], np.tanh(np.load(paths["x"]))),
    }
    command = case.cli_arguments[case.cli_arguments[0] == "run"]
    call = reduce_coo if "coo" in paths else calls[command]
    return [
        Variant(
            "", call, results=lambda _: {"out": np.load(paths["out"])} if command != "info" else {}
        )
    ]


PEERS = {"scipy": Peer("current", ["numpy", "scipy"], make_scipy_variants)}


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    from scipy.io import mmwrite
    from scipy.sparse import coo_array, save_npz

    rng, out = np.random.default_rng(arguments.seed), str(store.directory / "theirs.npy")

    def make_command_case(group: str, size: str, template: str, **paths: str) -> Case:
        name = f"{size} {' '.join(template.split()[:2])}"
        cli_arguments = [token.format(**paths) for token in template.split()]
        return Case(group, name, cli_arguments, {}, paths | {"out": out}, figure="command")

    for node_count, nnz in [(2_000, 20_000), (200_000, 3_000_000)]:
        coordinates = rng.integers(0, node_count, (2, nnz))
        matrix, path = (
            coo_array((rng.random(nnz), coordinates), (node_count, node_count)),
            str(store.directory / "a.mtx"),
        )
        for field in ("pattern", "real"):
            mmwrite(path, matrix, field=field)
            size = f"{Path(path).stat().st_size / 1e6:.2g} MB {field}"
            yield make_command_case("reading", size, "info {matrix}", matrix=path)
        x = store.save("x", rng.random((node_count, 32)))
        template = "run graph op=mul selectors=src,edge reducer=sum --graph={matrix} --lhs={x}"
        yield make_command_case("commands", size, template, matrix=path, x=x)
        x = store.save("x", rng.random((node_count, 128), np.float32))
        size = f"{node_count}x128"
        yield make_command_case(
            "commands", size, "run reduce reducer=var --axis=0 --input={x}", x=x
        )
        yield make_command_case("commands", size, "run elementwise op=QTANH --input={x}", x=x)

    coordinates = rng.integers(0, 500_000, (2, 10_000_000), np.int32)
    matrix = coo_array((rng.random(10_000_000, np.float32), coordinates))
    for reducer, size in [("sum", "10M"), ("max", "10M"), ("sum", "10M deflated")]:
        path, name = str(store.directory / "coo.npz"), f"{size} COO {reducer}"
        if store.is_selected("commands", name):
            save_npz(path, matrix, compressed="deflated" in size)
            template = "run reduce reducer={reducer} --axis=1 --input={coo}"
            yield make_command_case("commands", name, template, reducer=reducer, coo=path)
