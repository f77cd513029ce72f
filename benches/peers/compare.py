"""Runs each case in kernels and in every peer, one process at a time, and prints the results."""

import argparse
import importlib
import json
import signal
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from case import ArrayStore, Case
from processes import Metrics, Worker, measure_binary, measure_package

MAX_REPEATED_SECONDS = 1.5
"""A case that has taken this long gets no further round."""


def measure_rounds(
    measure: Callable[[], list[list[Metrics]]], round_count: int
) -> list[list[Metrics]]:
    """Repeats `measure`, and keeps the lowest times of each variant of each library.

    A shared machine has slow periods that outlast the measurement of one library.
    """
    start_time, libraries = time.perf_counter(), measure()
    for _ in range(round_count - 1):
        if time.perf_counter() - start_time > MAX_REPEATED_SECONDS:
            break
        for variants, repeated_variants in zip(libraries, measure(), strict=True):
            for variant, repeated in zip(variants, repeated_variants, strict=True):
                for name in variant.keys() & {"seconds", "allocating_seconds", "ceiling_seconds"}:
                    variant[name] = min(variant[name], repeated[name])
                if repeated.get("disagreement"):
                    variant["disagreement"] = repeated["disagreement"]
    return libraries


def compare_with_fastest_peer(case: Case, ours: Metrics, peers: list[list[Metrics]]) -> Metrics:
    """Compares `ours` with the fastest peer. Allocating calls are paired with allocating calls."""
    comparable = []
    for variants in peers:
        allocating = [variant for variant in variants if variant["allocates"]]
        for variant in variants if "seconds" in ours else allocating or variants:
            reuses_output = "seconds" in ours and not variant["allocates"]
            seconds = ours["seconds" if reuses_output else "allocating_seconds"]
            comparable.append(variant | {"ours": seconds, "ratio": variant["seconds"] / seconds})
    return min(comparable, key=lambda variant: variant["ratio"]) | {
        "group": f"{case.group} {ours.get('variant', '')}".strip(),
        "case": case.name,
        "ceiling": ours["ceiling_seconds"] / ours["seconds"] if "seconds" in ours else None,
        "our_peak_bytes": ours.get("peak_bytes"),
        "our_disagreement": ours.get("disagreement"),
        "all": [variant for variants in peers for variant in variants],
    }


def print_row(row: Metrics) -> None:
    ceiling = f"{row['ceiling']:4.0%}" if row["ceiling"] else "    "
    line = f"{row['group']:<22}{row['case']:<44}"
    line += f"{row['ours'] * 1e3:10.4f}{row['seconds'] * 1e3:10.4f}"
    line += f"{row['ratio']:7.2f}x  {ceiling}  {row['peer']}"
    if row["peak_bytes"] is not None:
        our_megabytes, peer_megabytes = row["our_peak_bytes"] / 1e6, row["peak_bytes"] / 1e6
        line += f"; peak MB {our_megabytes:.0f} against {peer_megabytes:.0f}"
    print(line, flush=True)
    if row["our_disagreement"]:
        print(f"  MISMATCH with our first variant: {row['our_disagreement']}", flush=True)
    for peer in row["all"]:
        if peer["disagreement"]:
            print(f"  MISMATCH with {peer['peer']}: {peer['disagreement']}", flush=True)


def print_summary(suite: str, rows: list[Metrics], targets: dict[str, float]) -> None:
    groups: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row["ratio"])
    print(f"\n{'group':<22}{'cases':>6}{'mean':>9}{'worst':>9}{'target':>9}")
    for group, ratios in {**groups, suite: [row["ratio"] for row in rows]}.items():
        target = f"{targets[group]:8.1f}x" if group in targets else ""
        mean = statistics.geometric_mean(ratios)
        print(f"{group:<22}{len(ratios):6}{mean:8.2f}x{min(ratios):8.2f}x{target}")


def compare_suite(
    suite: str, arguments: argparse.Namespace, pythons: dict[str, Path]
) -> list[Metrics]:
    module, rows = importlib.import_module(f"families.{suite}"), []
    with ExitStack() as stack:

        def start_worker(environment: str, source: str, name: str) -> Worker:
            return stack.enter_context(
                closing(Worker(pythons[environment], source, name, arguments))
            )

        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = [
            start_worker(peer.environment, suite, name) for name, peer in module.PEERS.items()
        ]
        package_environment = {"patched": "legacy", "pyg": "pyg"}.get(suite, "current")
        package = start_worker(package_environment, "_package", suite) if arguments.python else None
        versions = [
            f"{name} {version}" for worker in workers for name, version in worker.versions.items()
        ]
        print(f"\n{suite}, on {arguments.threads} threads, against {', '.join(versions)}\n")
        columns = f"{'group':<22}{'case':<44}{'ours, ms':>10}{'peer, ms':>10}{'ratio':>8}"
        print(f"{columns}  ceiling, fastest peer")

        store, out = ArrayStore(directory, arguments.only), directory / "ours.npy"

        def measure_libraries(case: Case) -> list[list[Metrics]]:
            """Returns our variants, then those of each peer."""
            for stale_path in directory.glob("ours*"):
                stale_path.unlink()
            ours = (
                measure_package(package, case, out)
                if package
                else [measure_binary(suite, case, out, arguments)]
            )
            return [ours, *(worker.measure(case, out) for worker in workers if ours)]

        for case in module.generate_cases(arguments, store):
            if not store.is_selected(case.group, case.name):
                continue
            measure = partial(measure_libraries, case)
            our_variants, *peers = measure_rounds(measure, arguments.rounds)
            for ours in our_variants:
                rows.append(compare_with_fastest_peer(case, ours, peers) | {"suite": suite})
                print_row(rows[-1])
    if rows:
        print_summary(suite, rows, module.TARGETS)
    return rows


def compare(arguments: argparse.Namespace, pythons: dict[str, Path]) -> None:
    # Stopped workers outlive a parent that exits without running its cleanup.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    rows = [row for suite in arguments.suites for row in compare_suite(suite, arguments, pythons)]
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    has_peer_mismatch = any(peer["disagreement"] for row in rows for peer in row["all"])
    if has_peer_mismatch or any(row["our_disagreement"] for row in rows):
        sys.exit("some results disagree with a peer's")
