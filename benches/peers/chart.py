#!/usr/bin/env python3
"""Plots the speedups that `run.py --json` wrote: a dot for each case, and each group's mean."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

TICKS = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--out", type=Path, required=True, metavar="IMAGE")
    arguments = parser.parse_args()
    groups: dict[str, list[float]] = defaultdict(list)
    for path in arguments.figures:
        for row in json.loads(path.read_text()):
            groups[f"{row['suite']}: {row['group']}"].append(row["ratio"])

    rcParams["svg.fonttype"] = "none"
    figure = Figure(figsize=(8, 1 + 0.19 * len(groups)), layout="constrained")
    axes = figure.subplots()
    for y, ratios in enumerate(groups.values()):
        clipped = [min(ratio, TICKS[-1]) for ratio in ratios]
        axes.plot(clipped, [y] * len(ratios), ".", color="steelblue", alpha=0.4)
        mean = min(statistics.geometric_mean(ratios), TICKS[-1])
        axes.plot(mean, y, "|", color="black", markersize=11, markeredgewidth=2)
    axes.axvline(1, color="firebrick", linewidth=1)
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(TICKS, [*(f"{tick}×" for tick in TICKS[:-1]), f"{TICKS[-1]}×+"])
    axes.set_yticks(range(len(groups)), list(groups), fontsize=8)
    axes.set(ylim=(len(groups), -1), xlabel="Speed over the fastest peer; bars are geometric means")
    figure.savefig(arguments.out)


if __name__ == "__main__":
    main()
