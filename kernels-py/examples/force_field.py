"""Trains an attention force field on forces, takes its Hessian, and exports its energy.

    python force_field.py [PROGRAM.pt2]

A force is a gradient of the energy, so training on forces needs second derivatives. Each step is
compared with the same model in plain PyTorch.
"""

import sys

import torch
from torch import Tensor, nn

from kernels_rs import Graph, dot_attention, dst, edge, src

HEADS, WIDTH, BASIS_SIZE, STEP_COUNT = 2, 8, 8, 60


class ForceField(nn.Module):
    """The energy of atoms that attend to their neighbours, with a bias from each distance."""

    def __init__(self) -> None:
        super().__init__()
        self.centers = nn.Parameter(torch.linspace(0.5, 3.0, BASIS_SIZE))
        self.embed = nn.Linear(BASIS_SIZE, 3 * HEADS * WIDTH)
        self.to_bias = nn.Linear(BASIS_SIZE, HEADS, bias=False)
        self.readout = nn.Sequential(nn.SiLU(), nn.Linear(HEADS * WIDTH, 1, bias=False))

    def forward(self, positions: Tensor, edge_index: Tensor) -> Tensor:
        g = Graph.from_edge_index(edge_index, positions.shape[0])
        distances = g.per_edge((src(positions) - dst(positions)).square().sum(-1, True).sqrt())
        basis = self.expand_distances(distances)
        queries, keys, values = self.project(g.sum(edge(basis)))
        messages = dot_attention(g, queries, keys, values, bias=self.to_bias(basis))
        return self.sum_energies(messages + values)

    def expand_distances(self, distances: Tensor) -> Tensor:
        return (-2 * (distances - self.centers).square()).exp()

    def project(self, densities: Tensor) -> tuple[Tensor, ...]:
        features: Tensor = self.embed(densities)
        return tuple(features.unflatten(1, (3, HEADS, WIDTH)).unbind(1))

    def sum_energies(self, features: Tensor) -> Tensor:
        energies: Tensor = self.readout(features.flatten(1))
        return energies.sum()


class PlainForceField(ForceField):
    """The same model, with a tensor for each edge and feature."""

    def forward(self, positions: Tensor, edge_index: Tensor) -> Tensor:
        sources, targets = edge_index

        def sum_edges(rows: Tensor) -> Tensor:
            return rows.new_zeros(len(positions), *rows.shape[1:]).index_add(0, targets, rows)

        distances = (positions[sources] - positions[targets]).square().sum(-1, True).sqrt()
        basis = self.expand_distances(distances)
        queries, keys, values = self.project(sum_edges(basis))
        scores = (queries[targets] * keys[sources]).sum(-1) / WIDTH**0.5 + self.to_bias(basis)
        weights = scores.exp() / sum_edges(scores.exp())[targets]
        return self.sum_energies(sum_edges(weights[..., None] * values[sources]) + values)


def generate_cluster(side: int) -> tuple[Tensor, Tensor]:
    """The positions of a perturbed cubic lattice, and its pairs within a cutoff."""
    lattice = torch.cartesian_prod(*[torch.arange(side) * 1.2] * 3)
    positions = lattice + 0.1 * torch.randn(lattice.shape)
    distances = torch.cdist(positions, positions).fill_diagonal_(torch.inf)
    return positions, (distances < 2.0).nonzero().T


def compute_morse_energy(positions: Tensor, edge_index: Tensor) -> Tensor:
    distances = (positions[edge_index[0]] - positions[edge_index[1]]).norm(dim=1)
    energy: Tensor = (1 - (1.3 - distances).exp()).square().sum() / 2
    return energy


def train(model: ForceField, clusters: list[tuple[Tensor, Tensor]]) -> list[float]:
    """Fits the forces of a Morse potential. Returns the loss of each step."""
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for step in range(STEP_COUNT):
        positions, edge_index = clusters[step % len(clusters)]
        expected = torch.func.grad(compute_morse_energy)(positions, edge_index)
        positions = positions.clone().requires_grad_()
        (actual,) = torch.autograd.grad(model(positions, edge_index), positions, create_graph=True)
        loss = (actual - expected).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    clusters = [generate_cluster(3) for _ in range(4)]
    model, plain_model = ForceField(), PlainForceField()
    plain_model.load_state_dict(model.state_dict())

    losses = train(model, clusters)
    torch.testing.assert_close(losses, train(plain_model, clusters))
    print(f"force loss: {losses[0]:.4f} at first, {losses[-1]:.4f} at last")

    cluster = generate_cluster(2)
    hessian = torch.func.hessian(model)(*cluster).reshape(24, 24)
    torch.testing.assert_close(hessian, torch.func.hessian(plain_model)(*cluster).reshape(24, 24))
    # Each of the three translations leaves the forces unchanged.
    print(f"zero modes of the Hessian: {int((torch.linalg.eigvalsh(hessian).abs() < 1e-9).sum())}")

    if len(sys.argv) > 1:
        shapes = {0: torch.export.Dim("atoms")}, {1: torch.export.Dim("pairs")}
        inputs = tuple(tensor.contiguous() for tensor in cluster)
        torch.export.save(torch.export.export(model, inputs, dynamic_shapes=shapes), sys.argv[1])
        print(f"energy of the last cluster: {model(*clusters[-1]).item()!r}")


if __name__ == "__main__":
    main()
