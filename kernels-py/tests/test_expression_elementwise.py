"""`elementwise` with a function of expressions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from expression_support import FUNCTIONS
from torch.testing import assert_close

from kernels_rs import QType, Quantized, elementwise, shared


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in ("sum", "squeeze")])
def test_function_matches_pytorch(name: str) -> None:
    a, b = torch.randn(5, 70), torch.randn(70)
    expected = FUNCTIONS[name](a.double(), b.double()).float()
    assert_close(elementwise(FUNCTIONS[name], a, b), expected)


def test_inputs_keep_their_order_and_broadcast_if_unused() -> None:
    a, b, c = np.float32([1, 2]), np.float32([[10], [20]]), np.zeros((1, 1, 1), np.float32)
    assert elementwise(lambda a, b, c: b - a, a, b, c).tolist() == [[[9, 8], [19, 18]]]


@pytest.mark.parametrize("rounding", ["half_away", "half_even"])
def test_quantized_operands_and_output_options(rounding: str) -> None:
    codes = np.random.default_rng(0).integers(-128, 128, (2, 500), dtype=np.int8)
    a, b = Quantized(codes[0], QType("qint8", 0.5)), Quantized(codes[1], QType("qint8", 0.25))
    options: dict[str, Any] = {"dtype": QType("qint8", 0.5), "rounding": rounding, "clamp": (1, 40)}
    actual = elementwise(lambda a, b: (a + b).relu(), a, b, **options)
    expected = elementwise("QFUSE_ADD_RELU", a, b, **options)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.codes, expected.codes)


@pytest.mark.parametrize(
    "function, input_count, error, message",
    [
        (3, 1, TypeError, "a name or a function"),
        (lambda: 1.0, 0, ValueError, "1 to 6 arrays"),
        (lambda *xs: sum(xs), 7, ValueError, "1 to 6 arrays"),
        (lambda x: None, 1, TypeError, "NoneType"),
        (lambda x: x.sum(-1), 1, ValueError, "only elementwise functions"),
        (lambda x: x * shared(np.ones(2)), 1, TypeError, "pass that array as an input"),
    ],
)
def test_misuse_raises(
    function: Callable[..., Any], input_count: int, error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=message):
        elementwise(function, *[np.ones(2, np.float32)] * input_count)


def test_tracked_tensor_raises() -> None:
    with pytest.raises(ValueError, match="no derivative"):
        elementwise(lambda x: x * x, torch.ones(2, requires_grad=True))
