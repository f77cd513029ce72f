"""Times kernels_rs against its peers on one GPU, checks the results, and prints the ratio.

    python3 -m benches.peers.gpu graph --quick

It needs PyTorch for CUDA and the package. A ratio above 1 means that kernels is faster than the
fastest peer; against `copy` it is the achieved fraction of the measured copy bandwidth.
"""

import argparse
import importlib
import json
import statistics
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from .case import Call, Case, Selection

FAMILIES = sorted(path.stem for path in Path(__file__).with_name("families").glob("[a-z]*.py"))
MIN_SAMPLE_SECONDS = 1e-3
MIN_SAMPLE_COUNT = 5
COPY_BYTES = 1 << 30
"""Much larger than any GPU cache."""
COMPARE_CHUNK_SIZE = 1 << 24


@dataclass
class Metrics:
    seconds: float
    peak_bytes: int | None = None


@dataclass
class Row:
    group: str
    case: str
    ours: Metrics
    peers: dict[str, Metrics]
    against: str | None
    out_of_memory: list[str]
    disagreements: list[str]

    @property
    def ratio(self) -> float | None:
        return self.peers[self.against].seconds / self.ours.seconds if self.against else None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help=f"of {', '.join(FAMILIES)} (default: all)")
    add("--only", default="", metavar="REGEX", help="run the cases whose group and name match")
    add("--quick", action="store_true", help="a few cases of each group")
    add("--seed", type=int, default=0)
    add("--milliseconds", type=int, default=100, help="time budget per measurement")
    add("--json", type=Path, metavar="FILE", help="also write all measurements to FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"unknown family {unknown.pop()}")
    return arguments


def measure_device_seconds(call: Call, call_count: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(call_count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def measure(call: Call, budget_seconds: float) -> Metrics:
    """Returns the median time and the peak memory of `call`, after a warm-up call."""
    call()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    peak = torch.cuda.max_memory_allocated() - before
    batch_size, total_seconds, samples = 1, 0.0, list[float]()
    while len(samples) < MIN_SAMPLE_COUNT or total_seconds < budget_seconds:
        elapsed = measure_device_seconds(call, batch_size)
        if elapsed < MIN_SAMPLE_SECONDS:
            batch_size *= 2
        else:
            total_seconds += elapsed
            samples.append(elapsed / batch_size)
    return Metrics(statistics.median(samples), peak)


def measure_copy_bandwidth(device: torch.device, budget_seconds: float) -> float:
    """Returns the bytes read plus written per second by a device-to-device copy."""
    source, target = torch.zeros(2, COPY_BYTES, dtype=torch.uint8, device=device)
    return 2 * COPY_BYTES / measure(lambda: target.copy_(source), budget_seconds).seconds


def get_results(call: Call) -> list[torch.Tensor]:
    returned = call()
    tensors = [returned] if isinstance(returned, torch.Tensor) else returned
    return [tensor.detach().reshape(-1) for tensor in tensors]


def find_mismatch(case: Case, ours: list[torch.Tensor], theirs: list[torch.Tensor]) -> str | None:
    sizes = [[len(tensor) for tensor in tensors] for tensors in (ours, theirs)]
    if sizes[0] != sizes[1]:
        return f"ours have {sizes[0]} elements, not {sizes[1]}"
    for actual, expected in zip(ours, theirs, strict=True):
        chunks = list(
            zip(actual.split(COMPARE_CHUNK_SIZE), expected.split(COMPARE_CHUNK_SIZE), strict=True)
        )
        finite = (tensor.double().nan_to_num(0, 0, 0).abs() for _, tensor in chunks if len(tensor))
        max_difference = (
            case.tolerance * max((float(tensor.max()) for tensor in finite), default=0)
            + case.absolute_tolerance
        )
        for a, b in chunks:
            a, b = a.double(), b.double()
            if not torch.allclose(a, b, rtol=0, atol=max_difference, equal_nan=True):
                return f"differs by {float((a - b).abs().max()):.3g}"
    return None


def compare(case: Case, bandwidth: float, budget_seconds: float) -> Row:
    with case.enter_ours():
        row = Row(case.group, case.name, measure(case.ours, budget_seconds), {}, None, [], [])
        ours = get_results(case.ours)
    for name, call in (
        case.peers | ({"reference": case.reference} if case.reference else {})
    ).items():
        try:
            if name in case.peers:
                row.peers[name] = measure(call, budget_seconds)
            if name not in case.unchecked and (
                mismatch := find_mismatch(case, ours, get_results(call))
            ):
                row.disagreements.append(f"{name}: {mismatch}")
        except torch.cuda.OutOfMemoryError:
            row.out_of_memory.append(name)
    row.against = min(row.peers, key=lambda name: row.peers[name].seconds, default=None)
    if case.bytes_moved is not None:
        row.against, row.peers["copy"] = "copy", Metrics(case.bytes_moved / bandwidth)
    return row


def print_row(row: Row) -> None:
    def format_metrics(metrics: Metrics) -> str:
        peak = "" if metrics.peak_bytes is None else f"{metrics.peak_bytes / 1e6:.0f}"
        return f"{metrics.seconds * 1e3:10.4f}{peak:>7}"

    line = f"{row.group:<16}{row.case:<44}{format_metrics(row.ours)}"
    if row.against:
        line += f"{format_metrics(row.peers[row.against])}{row.ratio:7.2f}x  {row.against}"
    others = (item for item in row.peers.items() if item[0] != row.against)
    line += "".join(f"; {name} {metrics.seconds * 1e3:.4f}" for name, metrics in others)
    line += "".join(f"; {name} ran out of memory" for name in row.out_of_memory)
    print(
        line + "".join(f"\n  MISMATCH with {mismatch}" for mismatch in row.disagreements),
        flush=True,
    )


def print_summary(rows: list[Row], targets: dict[str, float]) -> None:
    groups: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        if row.ratio:
            groups[row.group].append(row.ratio)
    print(f"\n{'group':<16}{'cases':>6}{'mean':>9}{'worst':>9}{'target':>9}")
    for group, ratios in groups.items():
        target = f"{targets[group]:8.2f}x" if group in targets else ""
        mean = statistics.geometric_mean(ratios)
        print(f"{group:<16}{len(ratios):6}{mean:8.2f}x{min(ratios):8.2f}x{target}")


def main() -> None:
    arguments = parse_arguments()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and PyTorch finds none")
    selection = Selection(torch.device("cuda"), arguments.only, arguments.quick, arguments.seed)
    gpu_name, budget_seconds = torch.cuda.get_device_name(), arguments.milliseconds / 1e3
    bandwidth = measure_copy_bandwidth(selection.device, budget_seconds)
    print(f"{gpu_name}, copying {bandwidth / 1e9:.0f} GB/s, with PyTorch {torch.__version__}")

    rows: dict[str, list[Row]] = defaultdict(list)
    for family in arguments.families or FAMILIES:
        module = importlib.import_module(f".families.{family}", __package__)
        torch.manual_seed(arguments.seed)
        print(f"\n{family:<60}{'ours, ms':>10}{'MB':>7}{'peer, ms':>10}{'MB':>7}{'ratio':>8}")
        for case in module.generate_cases(selection):
            if selection.is_selected(case.group, case.name):
                rows[family].append(compare(case, bandwidth, budget_seconds))
                print_row(rows[family][-1])
            # Free this case's tensors before the next case allocates its own.
            del case
        print_summary(rows[family], module.TARGETS)

    if arguments.json:
        rows_by_family = {
            family: [asdict(row) | {"ratio": row.ratio} for row in family_rows]
            for family, family_rows in rows.items()
        }
        report = {"gpu": gpu_name, "copy_bytes_per_second": bandwidth, **rows_by_family}
        arguments.json.write_text(json.dumps(report, indent=1))
    if any(row.disagreements for family_rows in rows.values() for row in family_rows):
        sys.exit("some results disagree with a peer's")


if __name__ == "__main__":
    main()
