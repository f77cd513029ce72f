"""Runs one peer in its own process: reads a JSON case per line, and responds with its metrics."""

import ctypes
import gc
import importlib
import importlib.metadata
import json
import os
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from case import Case, Variant, as_float64

MIN_SAMPLE_SECONDS = 20e-6
MIN_SAMPLE_COUNT = 3
SINGLE_SAMPLE_SECONDS = 0.25
"""A call that takes this long is sampled only once."""


def measure_median_seconds(call: Callable[[], Any], budget_seconds: float) -> float:
    start_time, batch_size, samples = time.perf_counter(), 1, list[float]()
    while len(samples) < MIN_SAMPLE_COUNT or time.perf_counter() - start_time < budget_seconds:
        before = time.perf_counter()
        for _ in range(batch_size):
            call()
        elapsed = time.perf_counter() - before
        if elapsed < MIN_SAMPLE_SECONDS:
            batch_size *= 2
        else:
            samples.append(elapsed / batch_size)
        if elapsed > max(SINGLE_SAMPLE_SECONDS, budget_seconds):
            break
    return statistics.median(samples)


def read_resident_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) * 1024 if match else 0


def measure_peak_rss_growth(call: Callable[[], Any]) -> int:
    """Returns the peak increase in resident memory during `call`, in bytes. Linux only."""
    # Memory that the allocator has cached from earlier calls would hide the growth.
    if package := sys.modules.get("kernels_rs._native"):
        package.release_cached_memory()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read_resident_bytes("VmRSS")
    call()
    return read_resident_bytes("VmHWM") - before


def find_mismatch(case: Case, variant: Variant, out: Path) -> str | None:
    """Describes how the results at `out` differ from those of `variant`. `None` if they match."""
    results = variant.results(variant.call())
    for name, result in results.items() if case.figure in ("specialized", "command") else ():
        actual = as_float64(np.load(out if out.exists() else out.with_suffix(f".{name}.npy")))
        expected = as_float64(result)
        if actual.shape != expected.shape:
            return f"{name} has {actual.size} elements, not {expected.size}"
        scaled_tolerance = case.tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if not np.allclose(
            actual,
            expected,
            rtol=0,
            atol=scaled_tolerance + case.absolute_tolerance,
            equal_nan=True,
        ):
            return f"{name} differs by {np.nanmax(np.abs(actual - expected)):.3g}"
    return None


def main() -> None:
    family, name, budget_seconds = sys.argv[1], sys.argv[2], float(sys.argv[3])
    # Some peers print on import, so the original stdout is reserved for responses.
    responses = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    peer = importlib.import_module(f"families.{family}").PEERS[name]
    print(
        json.dumps({package: importlib.metadata.version(package) for package in peer.packages}),
        file=responses,
    )
    for line in sys.stdin:
        fields, out = json.loads(line)
        case = Case(**fields)
        metrics = [
            {
                "peer": f"{name} {variant.name}".strip(),
                "variant": variant.name,
                "disagreement": find_mismatch(case, variant, Path(out)),
                "seconds": measure_median_seconds(variant.call, budget_seconds),
                "allocates": variant.allocates,
                "peak_bytes": measure_peak_rss_growth(variant.call) if case.memory else None,
            }
            for variant in peer.variants(case)
        ]
        print(json.dumps(metrics), file=responses)


if __name__ == "__main__":
    main()
