"""The fastest calls found for each elementwise case. Each peer is imported in its own process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from case import Array, Case, Variant

STORAGE_DTYPES = {
    "qint8": "int8",
    "quint8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "f16": "float16",
    "f32": "float32",
    "bool": "bool",
}


def load_inputs(case: Case) -> list[Array]:
    return [np.load(path) for path in case.details["inputs"]]


def make_megengine_variants(case: Case) -> list[Variant]:
    import megengine
    from megengine.core._imperative_rt.core2 import apply, full_sync
    from megengine.core.ops.builtin import ElemwiseMultiType
    from megengine.core.tensor import dtype as dtypes

    details = case.details
    if case.group in ("float", "convert"):
        return []

    def make_dtype(dtype_name: str, scale: float, zero_point: int) -> Any:
        if not dtype_name.startswith("q"):
            return np.dtype(STORAGE_DTYPES[dtype_name])
        return getattr(dtypes, dtype_name)(
            *([scale, zero_point] if dtype_name == "quint8" else [scale])
        )

    arrays = load_inputs(case)
    if details["dtype"].startswith("q"):
        quantized_dtypes = [
            make_dtype(details["dtype"], scale, details["zero_point"])
            for scale in details["scales"]
        ]
        arrays = [
            np.ndarray(array.shape, quantized_dtype, array)
            for array, quantized_dtype in zip(arrays, quantized_dtypes, strict=True)
        ]
    tensors = [megengine.Tensor(array, dtype=array.dtype, device="cpu0") for array in arrays]
    op = ElemwiseMultiType(
        mode=getattr(ElemwiseMultiType.Mode, details["mode"]),
        dtype=make_dtype(details["out"], details["out_scale"], details["out_zero_point"]),
    )
    full_sync()

    def call() -> Any:
        (result,) = apply(op, *tensors)
        full_sync()
        return result

    return [Variant("", call, results=lambda result: {"out": result.numpy()})]


ONNX_QUANTIZED = {"QADD": "QLinearAdd", "QMUL": "QLinearMul", "QSIGMOID": "QLinearSigmoid"}
ONNX_PLAIN = {
    "QRELU": "Relu",
    "QH_SWISH": "HardSwish",
    "QSIGMOID": "Sigmoid",
    "QTANH": "Tanh",
    "QEXP": "Exp",
    "QLOG": "Log",
    "QERF": "Erf",
    "QSIN": "Sin",
    "QADD": "Add",
    "QPOW": "Pow",
    "LT": "Less",
    "LEQ": "LessOrEqual",
    "EQ": "Equal",
    "ISNAN": "IsNaN",
    "ISINF": "IsInf",
}


def make_onnx_node(case: Case, names: list[str]) -> tuple[Any, dict[str, Array]] | None:
    """The one operator that computes a case, and its constants."""
    from onnx import helper

    details, mode = case.details, case.details["mode"]
    input_dtype, out = details["dtype"], details["out"]
    constants: dict[str, Array] = {}

    def add_quantization_constants(
        name: str, dtype_name: str, scale: float, zero_point: int
    ) -> list[str]:
        constants[f"{name} scale"] = np.array(scale, np.float32)
        constants[f"{name} zero"] = np.array(zero_point, STORAGE_DTYPES[dtype_name])
        return [f"{name} scale", f"{name} zero"]

    inputs = []
    for name, scale in zip(names, details["scales"], strict=False):
        inputs.append(name)
        if input_dtype.startswith("q"):
            inputs += add_quantization_constants(name, input_dtype, scale, details["zero_point"])
    if out.startswith("q"):
        inputs += add_quantization_constants(
            "out", out, details["out_scale"], details["out_zero_point"]
        )

    domain = ""
    if mode == "CONVERT":
        op = {(True, False): "QuantizeLinear", (False, True): "DequantizeLinear"}.get(
            (input_dtype == "f32", out == "f32")
        )
    elif input_dtype.startswith("q"):
        op, domain = ONNX_QUANTIZED.get(mode), "com.microsoft"
    else:
        op = ONNX_PLAIN.get(mode)
    return (helper.make_node(op, inputs, ["out"], domain=domain), constants) if op else None


def make_onnx_variants(case: Case) -> list[Variant]:
    import onnxruntime
    from onnx import helper, numpy_helper

    arrays = {f"input{index}": array for index, array in enumerate(load_inputs(case))}
    if not (node_and_constants := make_onnx_node(case, list(arrays))):
        return []
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    out = np.zeros(shape, STORAGE_DTYPES[case.details["out"]])
    *inputs, output = (
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in (arrays | {"out": out}).items()
    )
    constants = [
        numpy_helper.from_array(array, name) for name, array in node_and_constants[1].items()
    ]
    model = helper.make_model(
        helper.make_graph([node_and_constants[0]], "case", inputs, [output], constants),
        opset_imports=[helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.details["threads"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for name, array in arrays.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("out", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    # The binding holds only addresses, so the variant keeps the arrays alive.
    arrays["out"] = out
    call = partial(session.run_with_iobinding, binding)
    return [Variant(node_and_constants[0].op_type, call, False, lambda _: {"out": arrays["out"]})]


def make_torch_variants(case: Case) -> list[Variant]:
    import torch

    details, mode = case.details, case.details["mode"]
    tensors = [torch.from_numpy(array).clone() for array in load_inputs(case)]
    scale, zero_point = details["out_scale"], details["out_zero_point"]
    if details["dtype"].startswith("q"):
        tensors = [
            torch._make_per_tensor_quantized_tensor(values, input_scale, details["zero_point"])
            for values, input_scale in zip(tensors, details["scales"], strict=True)
        ]

    def to_results(result: Any) -> dict[str, Any]:
        return {"out": result.int_repr() if result.is_quantized else result}

    if mode == "CONVERT":
        if details["dtype"] == "f32":
            quantize = partial(torch.quantize_per_tensor, tensors[0], scale, zero_point)
            return [Variant("", lambda: quantize(torch.quint8), results=to_results)]
        return [Variant("", tensors[0].dequantize)] if details["out"] == "f32" else []
    if details["dtype"].startswith("q"):
        # Its other quantized operators choose the output's scale themselves.
        name = {
            "QADD": "add",
            "QMUL": "mul",
            "QFUSE_ADD_RELU": "add_relu",
            "QSIGMOID": "sigmoid",
            "QH_SWISH": "hardswish",
        }.get(mode)
        if not name or case.group == "broadcast":
            return []
        op = getattr(torch.ops.quantized, name)
        return [Variant(name, lambda: op(*tensors, scale, zero_point), results=to_results)]

    allocating: dict[str, Callable[..., Any]] = {
        "ISNAN": torch.isnan,
        "ISINF": torch.isinf,
        "QRELU": torch.relu,
        "QH_SWISH": torch.nn.functional.hardswish,
    }
    if mode in allocating:
        return [Variant("", partial(allocating[mode], *tensors))]
    if case.group == "fixed point":
        return []
    function = getattr(torch, {"LEQ": "le", "NEQ": "ne"}.get(mode, mode.removeprefix("Q").lower()))
    return [Variant("", partial(function, *tensors, out=function(*tensors)), allocates=False)]
