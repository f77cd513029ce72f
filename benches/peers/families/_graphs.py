"""The graphs that cases run on."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from case import Array


@dataclass
class CooGraph:
    name: str
    src: Array
    dst: Array
    num_src: int
    num_dst: int

    def get_row_count(self, selector: str) -> int:
        return {"src": self.num_src, "dst": self.num_dst, "edge": len(self.src)}[selector]

    def sorted_by_dst(self) -> "CooGraph":
        order = np.lexsort((self.src, self.dst))
        return replace(self, src=self.src[order], dst=self.dst[order])


def make_heavy_tailed_graph(node_count: int, edge_count: int, rng: np.random.Generator) -> CooGraph:
    def sample_endpoints() -> Array:
        ids = rng.permutation(node_count).astype(np.int32)
        return ids.take((rng.random(edge_count) ** 2.5 * node_count).astype(int))

    return CooGraph(
        f"heavy{edge_count / 1e6:.2g}M",
        sample_endpoints(),
        sample_endpoints(),
        node_count,
        node_count,
    )


def make_sampled_block(seed_count: int, fan_out: int, rng: np.random.Generator) -> CooGraph:
    """Imitates a neighbour sampler's output: few sorted destinations, and many sources."""
    dst = np.repeat(np.arange(seed_count, dtype=np.int32), rng.integers(1, 2 * fan_out, seed_count))
    src_count = len(dst) // 2
    src = rng.integers(0, src_count, len(dst), dtype=np.int32)
    return CooGraph(f"block{len(dst)}", src, dst, src_count, seed_count)


def generate_degenerate_graphs(node_count: int, rng: np.random.Generator) -> Iterator[CooGraph]:
    """Yields a star, a path, a mostly empty graph, and a batch of molecule-sized graphs."""
    ids = np.arange(node_count, dtype=np.int32)
    yield CooGraph("star", np.r_[ids, ids * 0], np.r_[ids * 0, ids], node_count, node_count)
    yield CooGraph("path", ids[:-1], ids[1:], node_count, node_count)
    src, dst = rng.integers(0, node_count, (2, node_count // 100), dtype=np.int32)
    yield CooGraph("mostly-empty", src, dst, node_count, node_count)
    atom_count = 25
    first_ids = np.repeat(ids[: node_count - atom_count : atom_count], 2 * atom_count)
    src, dst = first_ids + rng.integers(0, atom_count, (2, len(first_ids)), dtype=np.int32)
    yield CooGraph("molecules", src, dst, node_count, node_count)


def generate_graphs(arguments: argparse.Namespace, rng: np.random.Generator) -> Iterator[CooGraph]:
    """Yields the graphs in the `--graphs` directory, then a synthetic one."""
    for path in sorted(arguments.graphs.glob("*.npz")) if arguments.graphs else []:
        arrays = np.load(path)
        if "src" in arrays:
            sizes = int(arrays["num_src"]), int(arrays["num_dst"])
            yield CooGraph(path.stem, arrays["src"], arrays["dst"], *sizes)
    if arguments.quick:
        node_count = int(rng.integers(5_000, 100_000))
        yield make_heavy_tailed_graph(node_count, node_count * int(rng.integers(3, 30)), rng)
    else:
        yield make_heavy_tailed_graph(500_000, 10_000_000, rng)
