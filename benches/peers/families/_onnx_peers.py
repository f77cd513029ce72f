"""The quantized cases of `dtypes` as models that dequantize, compute and quantize.

ONNX Runtime fuses those steps into one operator where it has one.
"""

from typing import Any

import numpy as np
from case import Array, Case, Variant

OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "QGELU": ("Gelu", {}),
    "QH_SIGMOID": ("HardSigmoid", {"alpha": 1 / 6}),
    "QLEAKY_RELU": ("LeakyRelu", {"alpha": 0.1}),
    "QADD": ("Add", {}),
    "QMUL": ("Mul", {}),
}


def pack_nibbles(values: Array) -> Array:
    nibbles = np.pad(values.ravel().astype(np.uint8) & 15, (0, values.size % 2))
    return np.asarray(nibbles[::2] | nibbles[1::2] << 4)


def unpack_nibbles(codes: Array, count: int) -> Array:
    signed = codes.ravel().view(np.int8)
    return np.stack([signed << 4 >> 4, signed >> 4], -1).ravel()[:count]


def get_element_type(dtype: str) -> int:
    from onnx import TensorProto

    name = {"float32": "FLOAT", "float64": "DOUBLE"}.get(dtype, dtype.removeprefix("q").upper())
    return int(getattr(TensorProto, name))


def build_model(case: Case, arrays: list[dict[str, Any]], shape: tuple[int, ...]) -> bytes:
    from onnx import helper, numpy_helper

    nodes, constants, mode = list[Any](), list[Any](), case.details["mode"]

    def add_node(operator: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        output = output or f"value{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_conversion(operator: str, value: str, array: dict[str, Any], output: str = "") -> str:
        if array["scale"] is None:
            return add_node("Cast", [value], output, to=get_element_type("float32"))
        scales, element_type = np.load(array["scale"]), get_element_type(array["dtype"])
        zeros = np.zeros(scales.shape, helper.tensor_dtype_to_np_dtype(element_type))
        names = [f"{value} {operator} {parameter}" for parameter in ("scale", "zero")]
        constants.extend(map(numpy_helper.from_array, [scales, zeros], names))
        attributes = {key: array[key] for key in ("axis", "block_size") if array[key] is not None}
        return add_node(operator, [value, *names], output, **attributes)

    names = [f"input{index}" for index in range(len(arrays))]
    values = [add_conversion("DequantizeLinear", *pair) for pair in zip(names, arrays, strict=True)]
    if mode == "QSILU":
        values = [add_node("Mul", [*values, add_node("Sigmoid", values)])]
    elif mode != "CONVERT":
        values = [add_node(OPERATORS[mode][0], values, **OPERATORS[mode][1])]
    add_conversion("QuantizeLinear", values[0], case.details["out"], "out")
    *inputs, output = (
        helper.make_tensor_value_info(name, get_element_type(array["dtype"]), shape)
        for name, array in zip([*names, "out"], [*arrays, case.details["out"]], strict=True)
    )
    graph = helper.make_graph(nodes, "case", inputs, [output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    return bytes(model.SerializeToString())


def make_onnx_variants(case: Case) -> list[Variant]:
    import onnxruntime

    if not case.details["is_quantized"]:
        return []
    arrays = [item for item in case.details["operands"] if isinstance(item, dict)]
    buffers = [np.load(array["path"]) for array in arrays]
    shape, out_dtype = buffers[0].shape, case.details["out"]["dtype"]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.details["threads"]
    session = onnxruntime.InferenceSession(build_model(case, arrays, shape), options)
    binding = session.io_binding()
    for index, array in enumerate(arrays):
        if array["dtype"] == "qint4":
            buffers[index] = pack_nibbles(buffers[index])
        element_type, address = get_element_type(array["dtype"]), buffers[index].ctypes.data
        binding.bind_input(f"input{index}", "cpu", 0, element_type, shape, address)
    out = np.zeros(shape, out_dtype.removeprefix("q").replace("int4", "int8"))
    binding.bind_output("out", "cpu", 0, get_element_type(out_dtype), shape, out.ctypes.data)

    def run_model() -> list[Array]:
        session.run_with_iobinding(binding)
        # The binding holds only addresses, so this keeps the inputs alive.
        return buffers

    def get_results(_: Any) -> dict[str, Array]:
        return {"out": unpack_nibbles(out, out.size) if out_dtype == "qint4" else out}

    return [Variant("", run_model, False, get_results)]
