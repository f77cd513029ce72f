"""Every operation under `torch.func`, against plain autograd and loops."""

import itertools
from unittest import mock

import pytest
import torch
from calls import CALLS, compute_loss, make_call
from support import get_endpoints, make_features
from torch import func
from torch.autograd import functional
from torch.testing import assert_close

from kernels_rs import Graph, _native, ops, src, torch_scatter

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")


def make_batches(inputs):
    return [torch.stack([x, x.flip(0) if x.dim() else -x, 1.1 * x], -1).detach() for x in inputs]


def run_samples(function, in_dims, *inputs):
    """`vmap` over the last axes, as a loop."""
    pairs = list(zip(inputs, in_dims, strict=True))
    samples = [function(*(x if dim is None else x[..., i] for x, dim in pairs)) for i in range(3)]
    return tuple(map(torch.stack, zip(*samples, strict=True)))


@pytest.mark.parametrize("name", CALLS)
def test_vmap_is_one_kernel_call(graph, name):
    call, inputs = make_call(graph, name)
    batches = make_batches(inputs)
    with mock.patch.object(_native, "forward", wraps=_native.forward) as forward:
        call(*inputs)
        unbatched_count = forward.call_count
        # Each input alone, and then all of them.
        for index in range(len(inputs) + (len(inputs) > 1)):
            in_dims = tuple(-1 if index in (i, len(inputs)) else None for i in range(len(inputs)))
            arguments = [inputs[i] if dim is None else batches[i] for i, dim in enumerate(in_dims)]
            expected = run_samples(call, in_dims, *arguments)
            forward.reset_mock()
            assert_close(func.vmap(call, in_dims)(*arguments), expected)
            assert forward.call_count == unbatched_count


@pytest.mark.parametrize("name", CALLS)
def test_gradients_and_vmap_compose(graph, name):
    call, inputs = make_call(graph, name)
    batches, argnums = make_batches(inputs), tuple(range(len(inputs)))

    def get_loss(*inputs):
        return compute_loss(call(*inputs))

    def get_gradients(*inputs):
        leaves = [x.clone().requires_grad_() for x in inputs]
        return torch.autograd.grad(get_loss(*leaves), leaves)

    expected = run_samples(get_gradients, [-1] * len(inputs), *batches)
    assert_close(func.vmap(func.grad(get_loss, argnums), -1)(*batches), expected)
    gradients = func.grad(lambda *x: func.vmap(get_loss, -1)(*x).sum(), argnums)(*batches)
    assert_close([gradient.movedim(-1, 0) for gradient in gradients], expected)


@pytest.mark.parametrize("name", CALLS)
def test_jacobians(graph, name):
    call, inputs = make_call(graph, name)
    argnums, expected = tuple(range(len(inputs))), functional.jacobian(call, inputs)
    assert_close(func.jacrev(call, argnums)(*inputs), expected)
    assert_close(func.jacfwd(call, argnums)(*inputs), expected)

    out = call(*inputs)[0]
    basis = torch.eye(out.numel(), dtype=out.dtype).view(-1, *out.shape)
    rows = func.vmap(lambda row: torch.autograd.grad(out, inputs, row, retain_graph=True))(basis)
    assert_close([x.flatten() for x in rows], [x.flatten() for x in expected[0]])


@pytest.mark.parametrize("name", CALLS)
def test_hessians(graph, name):
    call, inputs = make_call(graph, name)
    directions = [torch.randn(2, *x.shape, dtype=x.dtype) for x in inputs]

    def get_loss(step):
        moved = [x + torch.tensordot(step, d, 1) for x, d in zip(inputs, directions, strict=True)]
        return compute_loss(call(*moved))

    step = torch.zeros(2, dtype=torch.float64)
    expected = functional.hessian(get_loss, step)
    for outer, inner in itertools.product([func.jacfwd, func.jacrev], repeat=2):
        assert_close(outer(inner(get_loss))(step), expected)


def test_vmap_of_scatter_sum():
    def scatter(x):
        return torch_scatter.scatter_sum(x, torch.tensor([0, 1, 0]))

    assert torch.vmap(scatter)(torch.tensor([[1, 2, 3], [4, 5, 6]])).tolist() == [[4, 2], [10, 5]]


def test_vmap_over_graphs():
    def get_loss(x, edge_index):
        g = Graph.from_edge_index(edge_index, 5)
        return (ops.copy_u_max(g, x) * ops.copy_u_prod(g, x)).sum()

    x, edge_index = torch.randn(3, 5, 2), torch.randint(5, (3, 2, 9))
    expected = [
        functional.jacobian(lambda x, e=e: get_loss(x, e), y)
        for y, e in zip(x, edge_index, strict=True)
    ]
    assert_close(func.vmap(func.grad(get_loss))(x, edge_index), torch.stack(expected))


def test_nested_vmap(graph):
    x, w = torch.randn(2, 5, 4), torch.randn(3, 7)
    inner = func.vmap(lambda x, w: ops.u_mul_e_max(graph, x, w), (None, 0))
    expected = [torch.stack([ops.u_mul_e_max(graph, a, b) for b in w]) for a in x]
    assert_close(func.vmap(inner, (0, None))(x, w), torch.stack(expected))


def test_vmap_of_an_operand_that_is_broadcast_along_two_axes(graph):
    def call(x):
        return (graph.sum(src(x) * src(x).sum(-1)),)

    batch = torch.randn(5, 2, 2, 3)
    assert_close(func.vmap(call, -1)(batch), run_samples(call, [-1], batch))


def test_a_sum_of_scalars_does_not_reduce_the_batch(graph):
    with pytest.raises(ValueError, match="a feature axis to sum along"):
        func.vmap(lambda x: graph.sum(src(x).sum(-1, keepdim=True)))(torch.randn(3, 5))


def test_no_grad_inside_a_transform(graph):
    def get_loss(x):
        with torch.no_grad():
            constant, _ = func.jvp(lambda y: ops.copy_u_sum(graph, y), (x,), (x,))
        return (constant * x[:4]).sum()

    x = make_features(graph, "u", 2)
    assert_close(func.grad(get_loss)(x)[:4], ops.copy_u_sum(graph, x))


def test_a_graph_that_a_transform_built_works_outside_it(graph):
    graphs, edge_index = [], torch.stack(get_endpoints(graph))

    def get_loss(x):
        graphs.append(Graph.from_edge_index(edge_index, (5, 4)))
        assert graphs[0].in_degrees().tolist() == [3, 0, 3, 1]
        return ops.copy_u_sum(graphs[0], x).sum()

    x = make_features(graph, "u", 2)
    func.grad(get_loss)(x)
    edge_index.zero_()
    assert_close(ops.copy_u_max(graphs[0], x), ops.copy_u_max(graph, x))
