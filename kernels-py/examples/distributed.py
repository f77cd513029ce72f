"""Trains GraphSAGE on a graph that is partitioned by destination, with `torch.distributed`.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 distributed.py
    python distributed.py

Both print the same losses. Each rank owns a range of nodes and the edges that reach them, which is
a bipartite graph from all nodes to its own. So every reduction, a maximum too, is whole on one
rank, and only features cross between ranks.
"""

import os
from typing import Any

import torch
import torch.distributed as dist

# The optimizer would import this later, and it would then keep the process group alive for good.
# The group's threads can abort the process if they outlive the interpreter.
import torch.distributed.nn
from torch import Tensor, nn

import kernels_rs
from kernels_rs import ops

NODES, EDGES, FEATURES, CLASSES, STEPS = 601, 6000, 16, 4, 20


def owned(rank: int, ranks: int) -> slice:
    return slice(NODES * rank // ranks, NODES * (rank + 1) // ranks)


class AllRows(torch.autograd.Function):
    """Every rank's rows. Backward, each rank gets the sum of all gradients of its own."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, own: slice) -> Tensor:
        ctx.own = own
        everything = rows.new_zeros(NODES, rows.shape[1])
        everything[own] = rows
        return summed(everything)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return summed(grad.clone())[ctx.own], None


def summed(tensor: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


class Sage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * inputs, outputs)

    def forward(self, graph: kernels_rs.Graph, x: Tensor, own: slice) -> Any:
        return self.linear(torch.cat([x, ops.copy_u_max(graph, AllRows.apply(x, own))], 1))


def train(rank: int, ranks: int) -> None:
    # Every rank draws the same data and weights, and keeps its part.
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    src, dst = torch.randint(NODES, (2, EDGES))
    own = owned(rank, ranks)
    x = torch.randn(NODES, FEATURES)[own]
    labels = x[:, :CLASSES].argmax(1)
    is_ours = (own.start <= dst) & (dst < own.stop)
    graph = kernels_rs.Graph(src[is_ours], dst[is_ours] - own.start, NODES, len(x))

    first, second = Sage(FEATURES, 32), Sage(32, CLASSES)
    parameters = [*first.parameters(), *second.parameters()]
    optimizer = torch.optim.Adam(parameters, 0.02)
    for _ in range(STEPS):
        out = second(graph, first(graph, x, own).relu(), own)
        loss = nn.functional.cross_entropy(out, labels, reduction="sum") / NODES
        for parameter, grad in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter.grad = summed(grad.contiguous())
        optimizer.step()
        total = summed(loss.detach())
        if rank == 0:
            print(total.item())


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group(
            "gloo",
            os.environ.get("INIT_METHOD", "env://"),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )
        train(dist.get_rank(), dist.get_world_size())
        dist.destroy_process_group()
    else:
        train(0, 1)
