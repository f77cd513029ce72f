"""Quantization against ONNX Runtime's `QuantizeLinear` and `DequantizeLinear`, byte for byte."""

import ctypes
import pickle

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from kernels_rs import QType, Quantized, dequantize, elementwise, quantize

RANGES = {
    "qint4": (-8, 7), "quint4": (0, 15), "qint8": (-128, 127), "quint8": (0, 255),
    "qint16": (-32768, 32767), "quint16": (0, 65535),
}  # fmt: skip
# The shape, the axis and the block size.
LAYOUTS = [
    ((3, 5), None, None), ((3, 5, 7), -1, None), ((3, 5, 7), -3, None), ((5, 67), -1, 32),
    ((9, 7), 0, 4), ((3, 10, 5), -2, 3), ((131, 257), 1, 16), ((3,), 0, 2),
]  # fmt: skip


def run_model(nodes, inputs, outputs, constants):
    """Returns the outputs as `OrtValue`s, since a 4-bit one has no NumPy form."""
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        list(map(helper.make_empty_tensor_value_info, outputs)),
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in inputs.items()}
    return session.run_with_ort_values(outputs, values)


def get_numpy_dtype(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name[1:].upper()))


@pytest.mark.parametrize("name", RANGES)
@pytest.mark.parametrize("shape, axis, block_size", LAYOUTS)
@pytest.mark.parametrize("float_dtype", [np.float32, np.float64])
def test_quantization_matches_onnx_runtime(name, shape, axis, block_size, float_dtype):
    rng, (low, high) = np.random.default_rng(0), RANGES[name]
    scale_shape = [] if axis is None else [shape[axis]]
    if block_size:
        scale_shape = list(shape)
        scale_shape[axis] = -(-shape[axis] // block_size)
    # Scales of 1/4 and 1/2 make ties of the multiples of 1/8.
    scale = np.asarray(rng.choice([0.25, 0.5, 0.1, 0.37], scale_shape), np.float32)
    zero_point = np.asarray(rng.integers(low, high, scale_shape)).astype(get_numpy_dtype(name))
    x = rng.standard_normal(shape) * (high - low) / 8
    x = np.where(rng.random(shape) < 0.5, np.round(x * 8) / 8 + 1e-12, x).astype(float_dtype)

    attributes = {
        key: value
        for key, value in [("axis", axis), ("block_size", block_size)]
        if value is not None
    }
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("QuantizeLinear", ["floats", "scale", "zero"], ["codes"], **attributes),
        helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["values"], **attributes),
    ]
    codes, values = run_model(
        nodes, {"x": x}, ["codes", "values"], {"scale": scale, "zero": zero_point}
    )

    dtype = QType(name, scale, zero_point, axis, block_size, packing="flat")
    actual = pickle.loads(pickle.dumps(quantize(x, dtype, "half_even")))
    expected = bytearray(ctypes.string_at(codes.data_ptr(), codes.tensor_size_in_bytes()))
    if name.endswith("4") and x.size % 2:
        # ONNX Runtime leaves the unused half of the last byte unspecified.
        expected[-1] &= 15
    assert (actual.codes.tobytes(), actual.dtype) == (expected, dtype)
    np.testing.assert_array_equal(dequantize(actual), values.numpy(), strict=True)


@pytest.mark.parametrize("mode, operator", [("QADD", "Add"), ("QMUL", "Mul"), ("QSUB", "Sub")])
def test_signed_with_unsigned_operands_match_onnx_runtime(mode, operator):
    x, y = np.meshgrid(np.arange(-128, 128, dtype=np.int8), np.arange(256, dtype=np.uint8))
    parameters = {
        "x": (0.031, np.int8(-3)),
        "y": (0.023, np.uint8(120)),
        "out": (0.057, np.int8(9)),
    }
    constants = {f"{key} scale": np.float32(scale) for key, (scale, _) in parameters.items()}
    constants |= {f"{key} zero": zero for key, (_, zero) in parameters.items()}
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "x scale", "x zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["y", "y scale", "y zero"], ["b"]),
        helper.make_node(operator, ["a", "b"], ["c"]),
        helper.make_node("QuantizeLinear", ["c", "out scale", "out zero"], ["out"]),
    ]
    (expected,) = run_model(
        nodes,
        {"x": x, "y": y},
        ["out"],
        {key: np.asarray(value) for key, value in constants.items()},
    )
    actual = elementwise(
        mode,
        Quantized(x, QType("qint8", *parameters["x"])),
        Quantized(y, QType("quint8", *parameters["y"])),
        dtype=QType("qint8", *parameters["out"]),
        rounding="half_even",
    )
    np.testing.assert_array_equal(actual.codes, expected.numpy(), strict=True)


X = np.ones((4, 6), np.float32)
FLAT = QType("qint4", 1, packing="flat")


@pytest.mark.parametrize(
    "call, message",
    [
        (
            lambda: quantize(X, QType("qint8", np.ones((3, 4)), 0, 1, 2)),
            r"scales of shape \[4, 3\]",
        ),
        (lambda: quantize(X, QType("qint8", np.ones((4, 3)), 0, 2, 2)), "on axis 2"),
        (lambda: quantize(X, QType("qint8", np.ones((4, 3)), 0, 1, 0)), "block size of at least 1"),
        (lambda: quantize(X, QType("qint8", np.ones(6), axis=-3)), "on axis -3"),
        (lambda: QType("qint8", np.ones((4, 3)), axis=1), "no block_size"),
        (lambda: QType("qint8", np.ones((4, 3)), np.ones((3, 4), int), 1, 2), "zero_point"),
        (lambda: QType("qint8", 1, block_size=2), "axis"),
        (lambda: QType("qint4", 1, packing="onnx"), "packing"),
        (lambda: dequantize(Quantized(np.uint8([1, 2]), FLAT, shape=(5,))), "3 bytes"),
        (lambda: Quantized(np.uint8([1]), QType("qint4", 1), shape=(2,)), "no flat packing"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
