"""torch_scatter's composite functions and gathers, against the same formulas in plain PyTorch."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from case import ArrayStore, Case, Peer, Variant

FUNCTIONS = ["scatter_std", "scatter_logsumexp", "scatter_log_softmax", "gather_coo", "gather_csr"]
TARGETS = dict.fromkeys(FUNCTIONS, 1)
ROWS_PER_GROUP = 10


def make_function_variant(case: Case, function: Callable[[Any, Any, int], Any]) -> Variant:
    """Times `function(src, ids, group_count)`, and in a step also its gradient."""
    import torch

    src, ids = (torch.from_numpy(np.load(case.files[name])).clone() for name in ("src", "ids"))
    group_count = case.details["group_count"]
    if not case.details["is_step"]:
        return Variant("", lambda: function(src, ids, group_count))
    torch.manual_seed(0)
    grad_out = torch.rand(function(src, ids, group_count).shape)
    src.requires_grad_()
    return Variant(
        "", lambda: torch.autograd.grad(function(src, ids, group_count), src, grad_out)[0]
    )


def make_torch_variants(case: Case) -> list[Variant]:
    def sum_groups(src: Any, index: Any, group_count: int) -> Any:
        zeros = src.new_zeros(group_count, src.shape[1])
        return zeros.scatter_add_(0, index[:, None].expand_as(src), src)

    def compute_std(src: Any, index: Any, group_count: int) -> Any:
        sizes = index.bincount(minlength=group_count)[:, None]
        means = sum_groups(src, index, group_count) / sizes
        squares = (src - means.index_select(0, index)).square()
        return (sum_groups(squares, index, group_count) / (sizes - 1)).sqrt()

    def compute_logsumexp(src: Any, index: Any, group_count: int) -> Any:
        maxima = src.new_zeros(group_count, src.shape[1]).scatter_reduce_(
            0, index[:, None].expand_as(src), src.detach(), "amax", include_self=False
        )
        exponentials = (src - maxima.index_select(0, index)).exp_()
        return sum_groups(exponentials, index, group_count).log() + maxima

    def compute_log_softmax(src: Any, index: Any, group_count: int) -> Any:
        return src - compute_logsumexp(src, index, group_count).index_select(0, index)

    functions: dict[str, Callable[[Any, Any, int], Any]] = {
        "scatter_std": compute_std,
        "scatter_logsumexp": compute_logsumexp,
        "scatter_log_softmax": compute_log_softmax,
        "gather_coo": lambda src, index, _: src.index_select(0, index),
        "gather_csr": lambda src, indptr, _: src.repeat_interleave(indptr.diff(), 0),
    }
    return [make_function_variant(case, functions[case.group])]


PEERS = {"torch": Peer("current", ["torch"], make_torch_variants)}


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    rng = np.random.default_rng(arguments.seed)
    group_count, widths = (3_000, [16]) if arguments.quick else (30_000, [1, 8, 64])
    # Every group has two or more rows, so that the peer's std is finite.
    sizes = 2 + rng.poisson(ROWS_PER_GROUP - 2, group_count)
    sorted_index = np.arange(group_count).repeat(sizes)
    gather_ids = {"gather_coo": sorted_index, "gather_csr": np.r_[0, sizes.cumsum()]}
    for function, width, is_step in itertools.product(FUNCTIONS, widths, [False, True]):
        name = f"w{width} {'step' if is_step else 'forward'}"
        if not store.is_selected(function, name):
            continue
        row_count = group_count if function in gather_ids else len(sorted_index)
        files = {
            "src": store.save("src", rng.standard_normal((row_count, width), np.float32)),
            "ids": store.save("ids", gather_ids.get(function, rng.permutation(sorted_index))),
        }
        yield Case(function, name, [], files, {"group_count": group_count, "is_step": is_step})
