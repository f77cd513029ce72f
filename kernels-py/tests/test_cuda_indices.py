"""Indices that stay on the GPU, against the same calls on the CPU."""

import ctypes
import pickle
from unittest import mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from kernels_rs import Graph, Matrix, ops, reduce, torch_scatter

ROW_COUNT, GROUP_COUNT = 400, 6
# With `x`, an unsorted `index`, and the `offsets` of its sorted form.
CALLS = {
    "graph": lambda x, index, offsets: ops.u_mul_e_mean(
        Graph(index.flip(0), index, GROUP_COUNT, GROUP_COUNT), x[:GROUP_COUNT], x
    ),
    "scatter_sum": lambda x, index, offsets: torch_scatter.scatter(x, index, 0, None, GROUP_COUNT),
    "scatter_max": lambda x, index, offsets: torch_scatter.scatter_max(
        x, index, 0, None, GROUP_COUNT
    )[0],
    "scatter_mean into out": lambda x, index, offsets: torch_scatter.scatter_mean(
        x, index, 0, x.new_ones(GROUP_COUNT, 2)
    ),
    "full index": lambda x, index, offsets: torch_scatter.scatter(
        x, torch.stack([index, index.flip(0)], 1), 0, None, GROUP_COUNT
    ),
    "segment_csr": lambda x, index, offsets: torch_scatter.segment_csr(x, offsets[1:]),
    "gather_coo": lambda x, index, offsets: torch_scatter.gather_coo(x[:GROUP_COUNT], index),
    "segment_reduce": lambda x, index, offsets: ops.segment_reduce(offsets.diff(), x),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_with_sizes_never_waits(device, name):
    def run_step(x, *indices):
        out = CALLS[name](x, *indices)
        return [out, *torch.autograd.grad(out, x, out)]

    # Group 1 has more rows than a chunk, and group 0 has none.
    index = torch.randint(-3, GROUP_COUNT, (ROW_COUNT,)).clamp(min=1)
    offsets = torch.searchsorted(index.sort().values, torch.arange(GROUP_COUNT + 1))
    inputs = torch.randn(ROW_COUNT, 2, dtype=torch.float64, requires_grad=True), index, offsets
    with device.upload(*inputs) as device_inputs, device.forbid_waits():
        actual = run_step(*device_inputs)
    torch.testing.assert_close([result.cpu() for result in actual], run_step(*inputs))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_a_sparse_tensor_becomes_a_graph_without_a_wait(device, layout):
    dense, x = torch.randn(4, 7).relu().double(), torch.randn(7, 2).double()
    with device.upload(dense, x) as (device_dense, device_x):
        matrix = device_dense.to_sparse(layout=layout)
        with device.forbid_waits():
            out = ops.u_mul_e_sum(Graph.from_sparse(matrix), device_x, matrix.values())
    torch.testing.assert_close(out.cpu(), dense @ x)


def test_a_matrix_reduces_without_a_wait_and_serves_the_host_too(device):
    arrays = torch.tensor([5.0, 6, 7]), torch.tensor([0, 2, 3]), torch.tensor([2, 0, 2]).int()
    with device.upload(*arrays) as (values, offsets, indices), device.forbid_waits():
        matrix = Matrix((2, 3), values, offsets=offsets, indices=indices)
        sums = [reduce(matrix, "sum", axis) for axis in (None, 0, 1)]
    assert [result.tolist() for result in sums] == [18, [6, 0, 12], [11, 7]]
    on_host = matrix.with_values(torch.tensor([1.0, 2, 4]))
    for copy in (on_host, pickle.loads(pickle.dumps(on_host))):
        assert reduce(copy, "sum", 0).tolist() == [2, 0, 5]
        assert (copy @ torch.tensor([1.0, 0, 10])).tolist() == [12, 40]


def test_a_graph_without_sizes_serves_the_host_too(device):
    with device.upload(torch.tensor([[0, 1, 3], [1, 1, 0]])) as (edge_index,):
        g = Graph.from_edge_index(edge_index)
        with pytest.raises(ValueError, match=r"src\[0\]: expected an index"):
            Graph.from_edge_index(edge_index - 1)
    assert ops.copy_u_sum(g, torch.tensor([1.0, 2, 0, 4])).tolist() == [4, 3, 0, 0]
    assert pickle.loads(pickle.dumps(g)).in_degrees().tolist() == [1, 2, 0, 0]


def test_a_traced_call_copies_no_index_on_mock_driver(mock_driver):
    def run_layer(x, index):
        return torch_scatter.scatter(
            ops.copy_u_sum(Graph(index, index, 3, 3), x), index, 0, None, 3
        )

    traced, results = make_fx(run_layer)(torch.zeros(3), torch.tensor([0, 1, 2])), []
    with (
        mock_driver.upload(torch.tensor([1.0, 2, 4]), torch.tensor([2, 0, 2])) as inputs,
        mock.patch.object(torch.Tensor, "is_cuda", True),
    ):
        counts = mock_driver.count_operations(lambda: results.append(traced(*inputs)))
    assert counts["launches"] and not {"waits", "copies"} & counts.keys()
    assert results[0].tolist() == [0, 0, 9]


def test_a_captured_scatter_follows_its_index(device):
    with device.upload(torch.tensor([1.0, 2, 4]), torch.tensor([0, 1, 1])) as (x, index):
        torch_scatter.scatter(x, index, dim_size=2)
        out, replay = device.capture(lambda: torch_scatter.scatter(x, index, dim_size=2))
        index[2] = 0
        replay()
    assert out.tolist() == [5, 2]


def test_an_invalid_index_is_printed_on_mock_driver(mock_driver, capfd):
    """On a GPU, the assertion would end every later test too."""
    with (
        mock_driver.upload(torch.ones(2), torch.tensor([0, 7])) as (x, index),
        pytest.raises(RuntimeError, match="CUDA"),
    ):
        torch_scatter.scatter(x, index, dim_size=3)
    ctypes.CDLL(None).fflush(None)
    assert "kernels: index[1]: expected an index in 0..3, found 7" in capfd.readouterr().out
