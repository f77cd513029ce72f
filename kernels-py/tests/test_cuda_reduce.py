"""Reductions of CUDA tensors, against the same calls on the CPU."""

import pytest
import torch

from kernels_rs import Matrix, reduce, scan

OFFSETS, COLUMNS = torch.tensor([0, 2, 2, 5]), torch.tensor([0, 2, 1, 2, 3])
VALUES = torch.tensor([-3.0, -1.0, 4.0, 0.5, 4.0])


def test_keyword_arguments_match_the_cpu(device):
    x = torch.randint(100, (5, 6, 7), dtype=torch.uint8)

    def run_calls(x):
        return [
            reduce(x, "sum", (0, 2), True),
            reduce(x, "argmax", -1),
            reduce(x, "var", 0, ddof=1, dtype=torch.float32),
        ]

    with device.upload(x) as (device_x,):
        actual = run_calls(device_x)
    assert all(map(device.is_on_device, actual))
    torch.testing.assert_close([result.cpu() for result in actual], run_calls(x))


def test_matrices_of_each_format(device):
    def run_calls(values, offsets, columns, bitmap):
        matrices = [
            Matrix((3, 4), values, offsets=offsets, indices=columns),
            Matrix((4, 3), values[0], order="column", offsets=offsets, indices=columns),
            Matrix((9, 4), values, offsets=offsets, indices=columns, lines=columns[2:]),
            Matrix((1, 5), values, bitmap=bitmap),
            Matrix((5, 1), values),
        ]
        rules = [(axis, absent) for axis in (None, 0, 1) for absent in ("zero", "skip")]
        return [
            reduce(matrix, "max", axis, absent=absent)
            for matrix in matrices
            for axis, absent in rules
        ]

    arrays = VALUES, OFFSETS, COLUMNS, torch.tensor([1, 0, 0, 1, 0], dtype=torch.uint8)
    with device.upload(*arrays) as device_arrays:
        actual = run_calls(*device_arrays)
    assert all(map(device.is_on_device, actual))
    torch.testing.assert_close([result.cpu() for result in actual], run_calls(*arrays))


def test_matrix_copies_its_index_arrays(device):
    on_host = device.keep_on_host(COLUMNS.clone())
    with device.upload(VALUES, OFFSETS) as (values, offsets):
        matrix = Matrix((3, 4), values, offsets=offsets, indices=on_host)
        offsets.data[1] = 9
        assert reduce(matrix, "sum", 1).tolist() == [-4, 0, 8.5]
        assert reduce(matrix.with_values(2 * values), "sum", 1).tolist() == [-8, 0, 17]
        with pytest.raises(ValueError, match="offsets"):
            Matrix((3, 4), values, offsets=offsets, indices=on_host)


def test_out(device):
    x = torch.randint(9, (4, 4)).float()
    host_out = device.keep_on_host(torch.zeros(4))
    with device.upload(x, torch.zeros(4, 2)) as (device_x, out):
        column = out[:, 1]
        assert reduce(device_x, "sum", 0, out=column) is column and out._version == 1
        assert out.cpu().T.tolist() == [[0] * 4, x.sum(0).tolist()]
        assert reduce(device_x, "sum", 1, out=device_x[3]).tolist() == x.sum(1).tolist()
        with pytest.raises(ValueError, match="out: expected an array on cuda:0"):
            reduce(device_x, "sum", 0, out=host_out)


def test_nonzero_bool_byte_is_true(device):
    with device.upload(torch.tensor([0, 2, 255, 1], dtype=torch.uint8)) as (x,):
        assert reduce(x.view(torch.bool), "sum").item() == 3


def test_scans_match_pytorch(device):
    x = torch.randint(-9, 9, (50, 30)).float()
    with device.upload(x, torch.empty(30, 50), VALUES) as (device_x, out, values):
        matrix = Matrix((3, 4), values, offsets=OFFSETS, indices=COLUMNS)
        actual = [scan(device_x, "sum", 0), scan(device_x.T, "sum", None), scan(matrix, "max")]
        assert all(map(device.is_on_device, actual))
        actual.append(scan(device_x, "sum", 1, out=out.T))
    dense = torch.zeros(3, 4).index_put((torch.repeat_interleave(OFFSETS.diff()), COLUMNS), VALUES)
    expected = [x.cumsum(0), x.T.flatten().cumsum(0), dense.cummax(1).values, x.cumsum(1)]
    torch.testing.assert_close([result.cpu() for result in actual], expected, rtol=0, atol=0)
