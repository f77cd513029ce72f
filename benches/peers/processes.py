"""The processes that time a case: our binary, and a worker for each peer or for our package."""

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from case import Case
from worker import measure_median_seconds

Metrics = dict[str, Any]

# The values that glibc's dynamic malloc thresholds reach in a long-running process, such as a
# peer's. The binary is restarted for each case, so it would otherwise use the initial ones.
ENVIRONMENT = os.environ | {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class Worker:
    """A `worker.py` process. It is suspended between cases, since idle OpenMP threads spin."""

    def __init__(self, python: Path, family: str, peer: str, arguments: argparse.Namespace) -> None:
        thread_variables = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
        script, budget_seconds = (
            Path(__file__).with_name("worker.py"),
            arguments.milliseconds / 1000,
        )
        self.process = subprocess.Popen(
            [python, script, family, peer, str(budget_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=ENVIRONMENT
            | dict.fromkeys(thread_variables, str(arguments.threads))
            | {"DGLBACKEND": "pytorch"},
        )
        self.versions: dict[str, str] = self.read_response()

    def read_response(self) -> Any:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            sys.exit(f"a peer failed: {self.process.args!r}")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def measure(self, case: Case, out: Path) -> list[Metrics]:
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps([dataclasses.asdict(case), str(out)]), file=self.process.stdin, flush=True)
        return list(self.read_response())

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def measure_package(package: Worker, case: Case, out: Path) -> list[Metrics]:
    """Times each variant in the Python package, which always allocates its output."""
    case.details["results"] = str(out)
    return [
        {
            "variant": metrics["variant"],
            "disagreement": metrics["disagreement"],
            "allocating_seconds": metrics["seconds"],
            "peak_bytes": metrics["peak_bytes"],
        }
        for metrics in package.measure(case, out)
    ]


def measure_binary(family: str, case: Case, out: Path, arguments: argparse.Namespace) -> Metrics:
    """Returns the timings that `kernels bench` reports, or the wall time of a whole command."""

    def run_binary(*cli_arguments: str) -> bytes:
        command = [arguments.binary, *cli_arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True, env=ENVIRONMENT).stdout

    if case.figure == "command":
        cli_arguments = case.cli_arguments + [f"--out={out}"] * (case.cli_arguments[0] == "run")
        return {"allocating_seconds": measure_median_seconds(lambda: run_binary(*cli_arguments), 1)}
    flags = case.files | {
        "out": out,
        "path": None if case.family else "specialized",
        "simd": arguments.simd,
        "threads": arguments.threads,
        # The threads of a new process may share one core for tens of milliseconds.
        "milliseconds": max(arguments.milliseconds, 100),
    }
    flag_arguments = (f"--{flag}={value}" for flag, value in flags.items() if value is not None)
    command = ["bench", case.family or family, *case.cli_arguments, "--json", *flag_arguments]
    report = json.loads(run_binary(*command))
    metrics: Metrics = (report.get(case.figure) or report["generic"]) | {
        "peak_bytes": report["peak_bytes"]
    }
    if "seconds" in metrics:
        metrics["ceiling_seconds"] = report["ceiling"]["seconds"]
    return metrics
