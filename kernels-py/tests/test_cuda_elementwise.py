"""Modes on CUDA tensors, against the same calls on the CPU."""

import pytest
import torch

from kernels_rs import QType, dequantize, elementwise, quantize

SHIFT_MODE = "ROUND_SHR_SATURATE_IXxI8xI8"


def test_quantized_values_match_the_cpu(device):
    x = 4 * torch.randn(3, 37)

    def run_calls(x):
        packed = quantize(x, QType("quint4", 0.7, 8), "half_even")
        per_channel = quantize(x, QType("qint8", [0.1, 0.02, 0.3], [0, 5, -9], axis=0))
        activated = elementwise("QTANH", packed, dtype=QType("qint8", 0.01), clamp=(-0.5, 1))
        assert (packed.length, activated.length) == (37, None)
        return [packed.codes, dequantize(per_channel), activated.codes, elementwise("LT", x, x[0])]

    with device.upload(x) as (device_x,):
        actual = run_calls(device_x)
    assert all(map(device.is_on_device, actual))
    torch.testing.assert_close([result.cpu() for result in actual], run_calls(x), rtol=0, atol=0)


def test_scalars_promotion_and_out_match_the_cpu(device):
    def run_calls(x):
        scaled = elementwise("QMUL", x, 0.1)
        assert elementwise("QFLOOR_DIV", x, -7, out=x) is x
        return [scaled, x]

    x = torch.arange(-500, 500) * 3**30
    with device.upload(x.clone()) as (device_x,):
        actual = [result.cpu() for result in run_calls(device_x)]
    torch.testing.assert_close(actual, run_calls(x), rtol=0, atol=0)


def test_a_bad_scalar_shift_is_an_error(device):
    with device.upload(torch.tensor([100, -5], dtype=torch.int8)) as (values,):
        assert elementwise(SHIFT_MODE, values, 1).tolist() == [50, -3]
        with pytest.raises(ValueError, match="shift: expected 0..=7"):
            elementwise(SHIFT_MODE, values, 8)


def test_a_bad_shift_fails_an_assertion_on_mock_driver(mock_driver):
    values, shifts = torch.tensor([[100, -5], [1, 8]], dtype=torch.int8)
    with mock_driver.upload(values, shifts) as (values, shifts):
        assert elementwise(SHIFT_MODE, values, shifts[:1]).tolist() == [50, -3]
        with pytest.raises(RuntimeError):
            elementwise(SHIFT_MODE, values, shifts)


def test_shifts_are_replayed(device):
    with device.upload(*torch.tensor([[100, -5], [1, 1]], dtype=torch.int8)) as (values, shifts):
        elementwise(SHIFT_MODE, values, shifts)
        out, replay = device.capture(lambda: elementwise(SHIFT_MODE, values, shifts))
        shifts.fill_(2)
        replay()
    assert out.tolist() == [25, -1]
