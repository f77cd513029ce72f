#!/usr/bin/env python3
"""Times each case in kernels and in its peers, checks the results, and prints the speedup.

    python3 benches/peers/run.py graph --graphs DIR     # from Rust
    python3 benches/peers/run.py graph steps --python   # through the Python package
    python3 benches/peers/run.py expressions --python --graphs DIR --only 'gated pubmed w64'

The first run installs the peers, which takes some gigabytes and needs Python 3.10 for DGL and
MegEngine. A ratio above 1 means that kernels is faster than the fastest peer.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
ROOT = BENCHMARK_DIRECTORY.parents[1]
FAMILIES = ["graph", "reduce", "elementwise", "dtypes"]
RUST_SUITES = [*FAMILIES, "files"]
PYTHON_SUITES = [*FAMILIES, "calls", "scatter", "steps", "patched", "expressions", "pyg"]
PYTHON_SUITES += ["group_by", "matrices", "reduce_arguments"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(RUST_SUITES)} (default: all)"
    )
    add("--python", action="store_true", help=f"time the package: {', '.join(PYTHON_SUITES)}")
    add("--only", default="", metavar="REGEX", help="run the cases whose group and name match")
    add("--quick", action="store_true", help="a few cases of each group, with shapes from --seed")
    add("--seed", type=int, default=0)
    add("--graphs", type=Path, metavar="DIR", help="a directory of .npz graphs to add")
    add("--threads", type=int, default=os.cpu_count())
    add("--milliseconds", type=int, default=100, help="time budget per measurement")
    add("--rounds", type=int, default=3, help="most measurements of a case; the lowest counts")
    add("--simd", help="force the SIMD instruction set of kernels")
    add("--json", type=Path, metavar="FILE", help="also write all measurements to FILE")
    add("--binary", type=Path, help="a built kernels binary (default: build it)")
    add("--wheel", type=Path, help="a built wheel of the package (default: build it)")
    add("--environments", type=Path, default=ROOT / "target" / "peers", metavar="DIR")
    add("--no-install", action="store_true", help="use the packages of this interpreter")
    add("--legacy-python", default="python3.10", help="the Python for DGL and MegEngine")
    arguments = parser.parse_args()
    suites = PYTHON_SUITES if arguments.python else RUST_SUITES
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"unknown suite {unknown.pop()}; there are {', '.join(suites)}")
    arguments.suites = arguments.suites or suites
    return arguments


def create_environment(directory: Path, python: str, requirements: Path) -> Path:
    """Creates a virtual environment unless it is up to date, and returns its interpreter."""
    interpreter, installed_requirements = (
        directory / "bin" / "python",
        directory / "requirements.txt",
    )
    if (
        not installed_requirements.exists()
        or installed_requirements.read_text() != requirements.read_text()
    ):
        if not shutil.which(python):
            sys.exit(f"{python} is needed to install {requirements.name}")
        subprocess.run([python, "-m", "venv", directory], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-qr", requirements], check=True)
        shutil.copy(requirements, installed_requirements)
    return interpreter


def install_package(wheel: Path | None, pythons: dict[str, Path]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        if wheel is None:
            pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "-qw", directory]
            subprocess.run([*pip, ROOT / "kernels-py"], check=True)
            wheel = next(Path(directory).iterdir())
        for python in pythons.values():
            flags = ["--no-deps", "--force-reinstall", "-q"]
            subprocess.run([python, "-m", "pip", "install", *flags, wheel], check=True)


def create_environments(arguments: argparse.Namespace) -> dict[str, Path]:
    """Installs the peers, and restarts this script in the `current` environment if it is not."""
    base_pythons = {"current": sys.executable, "legacy": arguments.legacy_python}
    if "pyg" in arguments.suites:
        base_pythons["pyg"] = sys.executable
    pythons = {
        name: create_environment(
            arguments.environments.absolute() / name,
            base_python,
            BENCHMARK_DIRECTORY / f"requirements-{name}.txt",
        )
        for name, base_python in base_pythons.items()
    }
    if Path(sys.prefix).resolve() != pythons["current"].parents[1].resolve():
        os.execv(pythons["current"], [str(pythons["current"]), *sys.argv])
    if arguments.python:
        install_package(arguments.wheel, pythons)
    return pythons


def main() -> None:
    arguments = parse_arguments()
    if arguments.no_install:
        pythons = dict.fromkeys(["current", "legacy", "pyg"], Path(sys.executable))
    else:
        pythons = create_environments(arguments)
    if not arguments.python and arguments.binary is None:
        subprocess.run(["cargo", "build", "--release", "-p", "kernels-cli"], cwd=ROOT, check=True)
        arguments.binary = (
            Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release" / "kernels"
        )

    # Imported late, since only the virtual environment has NumPy.
    from compare import compare

    compare(arguments, pythons)


if __name__ == "__main__":
    main()
