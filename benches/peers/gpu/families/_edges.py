"""Random edge lists, as a data loader gives them: unsorted, in int64, and on the GPU."""

import torch
from torch import Tensor


def sample_endpoints(node_count: int, edge_count: int, device: torch.device) -> Tensor:
    """Node ids with heavy-tailed frequencies."""
    ranks = (torch.rand(edge_count, device=device, dtype=torch.float64) ** 2 * node_count).long()
    return torch.randperm(node_count, device=device)[ranks]


def sample_edge_index(node_count: int, edge_count: int, device: torch.device) -> Tensor:
    return torch.stack([sample_endpoints(node_count, edge_count, device) for _ in range(2)])


def scatter(messages: Tensor, index: Tensor, row_count: int, reducer: str) -> Tensor:
    """PyTorch's own reduction of `messages` into the rows that `index` names."""
    out = messages.new_zeros(row_count, *messages.shape[1:])
    if reducer == "sum":
        return out.index_add_(0, index, messages)
    index = index.view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
    return out.scatter_reduce_(0, index, messages, f"a{reducer}", include_self=False)
