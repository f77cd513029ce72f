import pickle

import numpy as np
import pytest
import torch
from support import get_case_id, load_vectors

import kernels_rs
from kernels_rs import QType, Quantized, elementwise

CASES = load_vectors("elementwise")


def parse_dtype(description):
    if description["scale"] is None:
        return description["dtype"]
    return QType(description["dtype"], description["scale"], description["zero_point"])


def make_operand(description, array, uses_torch):
    dtype, length = parse_dtype(description), None
    if description["dtype"].endswith("int4"):
        length = array.shape[-1]
        padded = (
            np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, length % 2)]).astype(np.uint8) & 15
        )
        array = padded[..., ::2] | padded[..., 1::2] << 4
    if dtype == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    array = torch.from_numpy(array) if uses_torch else array
    return Quantized(array, dtype, length) if isinstance(dtype, QType) else array


def decode_values(result):
    if not isinstance(result, Quantized):
        return (result.double().numpy() if torch.is_tensor(result) else result).astype(np.float64)
    stored = decode_values(result.codes)
    if result.length is None:
        return stored
    nibbles = np.stack([stored % 16, stored // 16], -1).reshape(
        *stored.shape[:-1], 2 * stored.shape[-1]
    )
    return ((nibbles + 8) % 16 - 8 if result.dtype.name == "qint4" else nibbles)[
        ..., : result.length
    ]


def test_vector_count():
    assert len(CASES) == 876
    assert {case["mode"] for case, _ in CASES} <= set(kernels_rs.modes())


@pytest.mark.parametrize("case, arrays", CASES, ids=get_case_id)
def test_vector(case, arrays):
    expected = decode_values(make_operand(case["output"], arrays["out"], False))
    # NumPy has no bfloat16.
    for uses_torch in {True, case["output"]["dtype"] == "bfloat16"}:
        inputs = [make_operand(spec, arrays[spec["name"]], uses_torch) for spec in case["inputs"]]
        actual = decode_values(
            elementwise(case["mode"], *inputs, dtype=parse_dtype(case["output"]))
        )
        assert actual.shape == expected.shape
        differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
        assert differs.sum() <= case["max_mismatches"]
        assert (abs(actual[differs] - expected[differs]) <= case["max_abs_diff"]).all()


def test_output_dtype_defaults_to_the_first_input():
    x = Quantized(np.array([-5, 5, 99], np.int8), QType("qint8", 0.1))
    out = pickle.loads(pickle.dumps(elementwise("QRELU", x, clamp=(0, 6))))
    assert (out.codes.tolist(), out.dtype) == ([0, 5, 60], x.dtype)


def test_rounding():
    x, dtype = torch.tensor([0.5, 2.5, 1e9]), QType("quint8", 1.0, 100)
    assert kernels_rs.quantize(x, dtype).codes.tolist() == [101, 103, 255]
    assert kernels_rs.quantize(x, dtype, "half_even").codes.tolist() == [100, 102, 255]


def test_per_channel():
    dtype = QType("qint4", torch.tensor([0.5, 2.0]), axis=0)
    x = np.array([[1, -2, 3], [2, -4, 6]], np.float32)
    quantized = kernels_rs.quantize(x, dtype)
    assert (quantized.codes.shape, quantized.length) == ((2, 2), 3)
    assert np.array_equal(kernels_rs.dequantize(quantized), x)


X = np.ones(3, np.float32)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: elementwise("QADDD", X, X), ValueError, "QADDD"),
        (lambda: elementwise("QADD", X), ValueError, "2"),
        (lambda: elementwise("QADD"), ValueError, "2"),
        (lambda: elementwise("QADD", X, X[:2]), ValueError, "broadcast"),
        (lambda: elementwise("QRELU", X, rounding="up"), ValueError, "rounding"),
        (lambda: elementwise("QRELU", X, dtype="qint8"), TypeError, "dtype"),
        (lambda: elementwise("QRELU", X, dtype=QType("qint8", 0)), ValueError, "scale"),
        (lambda: elementwise("QRELU", Quantized(X, QType("qint8", 1))), TypeError, "float32"),
        (lambda: elementwise("QRELU", torch.ones(1, requires_grad=True)), ValueError, "detached"),
        (lambda: QType("int8", 1), ValueError, "int8"),
        (lambda: QType("qint8", [1, 2]), ValueError, "axis"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
