"""Elementwise calls on f64, integers, scalars and the quantized types of ONNX."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from case import Array, ArrayStore, Case, Peer, Variant

from families._onnx_peers import make_onnx_variants

TARGETS: dict[str, float] = {}

# The function of each mode in NumPy or `scipy.special`, and in PyTorch, if its name differs.
NUMPY_NAMES = {
    "QSUB": "subtract", "QMUL": "multiply", "QTRUE_DIV": "divide", "QFLOOR_DIV": "floor_divide",
    "QMOD": "fmod", "QMAX": "maximum", "QPOW": "power", "LT": "less", "EQ": "equal",
    "QSIGMOID": "expit", "QASIN": "arcsin", "QATAN2": "arctan2",
}  # fmt: skip
TORCH_NAMES = NUMPY_NAMES | {"QPOW": "pow", "EQ": "eq", "QSIGMOID": "sigmoid"}

# A group, its modes, and their operands' dtypes. A number is a scalar, and `>` names the output.
PLAIN_CALLS = [
    ("arithmetic", "QADD QMUL QMAX", "float64 float64, int64 int64, int32 int32, uint8 uint8"),
    ("division", "QFLOOR_DIV QMOD", "int64 int64, int32 int32, int16 int16, int64 7, int32 7"),
    ("division", "QTRUE_DIV QPOW", "int64 int64"),
    ("comparison", "LT EQ", "float64 float64, int64 int64, uint16 uint16, float64 2.5"),
    ("conversion", "CONVERT", "float64 >float32, float32 >float64, float64 >float16"),
    ("conversion", "CONVERT", "float64 >int64, float64 >int32, float32 >uint8, int64 >float64"),
    ("conversion", "CONVERT", "int32 >int64, int64 >int16, uint8 >float32"),
    ("mixed", "QADD", "int8 uint8, int32 int64, float32 float64, int32 float64"),
    ("mixed", "QMUL", "float64 0.5, int32 3, int64 0.5"),
    ("f64 function", "QSQRT QEXP QEXPM1 QLOG QLOG1P QTANH QSIGMOID QSIN QASIN", "float64"),
    ("f64 function", "QERF QERFC QERFINV QGELU", "float64"),
    ("f64 function", "QPOW QATAN2 QTRUE_DIV QMOD", "float64 float64"),
    ("out=", "QADD", "float64 float64, int32 int32"),
    ("activation", "QGELU QSILU QH_SIGMOID QRSQRT", "float32"),
    ("activation", "QLEAKY_RELU", "float32 0.1"),
]
# The same for ONNX Runtime. `/` is followed by the axis and the block size of the scales.
QUANTIZED_CALLS = [
    ("activation", "QGELU QSILU QH_SIGMOID", "qint8 >qint8"),
    ("activation", "QLEAKY_RELU", "quint8 0.1 >quint8"),
    ("mixed", "QADD QMUL", "qint8 quint8 >qint8"),
    ("quantization", "CONVERT", "float32 >quint16, quint16 >float32, float64 >qint8"),
    ("quantization", "CONVERT", "float32 >qint8/-1, float32 >qint8/-1/32, qint8/0/32 >float32"),
    ("quantization", "CONVERT", "float32 >qint4, qint4 >float32, qint4/-1/32 >float32"),
]
SHAPES = {"16": (4, 4), "64K": (64, 1023), "8M": (2048, 4095)}


def load_operands(case: Case) -> list[Any]:
    operands = case.details["operands"]
    return [np.load(item["path"]) if isinstance(item, dict) else item for item in operands]


def make_numpy_variants(case: Case) -> list[Variant]:
    from scipy import special

    mode, operands = case.details["mode"], load_operands(case)
    name = NUMPY_NAMES.get(mode, mode.removeprefix("Q").lower())
    if case.details["is_quantized"]:
        return []
    if mode == "CONVERT":
        out = np.empty(operands[0].shape, case.details["out"]["dtype"])
        copy = partial(np.copyto, out, operands[0], "unsafe")
        return [
            Variant("", partial(operands[0].astype, out.dtype)),
            Variant("", copy, False, lambda _: {"out": out}),
        ]
    function = getattr(np, name, None) or getattr(special, name, None)
    return list_function_variants(case, function, operands) if function else []


def make_torch_variants(case: Case) -> list[Variant]:
    import torch

    mode, operands = case.details["mode"], load_operands(case)
    # PyTorch has no arithmetic on uint16, and divides integers in float32.
    is_float32 = case.name.startswith(("QTRUE_DIV int", "QMUL int64 0.5"))
    if case.details["is_quantized"] or "uint16" in case.name or is_float32:
        return []
    tensors = [torch.from_numpy(x).clone() if isinstance(x, np.ndarray) else x for x in operands]
    if mode == "CONVERT":
        out = torch.empty(operands[0].shape, dtype=getattr(torch, case.details["out"]["dtype"]))
        return [
            Variant("", partial(tensors[0].to, out.dtype)),
            Variant("", partial(out.copy_, tensors[0]), False),
        ]
    name = TORCH_NAMES.get(mode, mode.removeprefix("Q").lower().replace("h_", "hard"))
    if mode in ("QGELU", "QSILU", "QH_SIGMOID", "QLEAKY_RELU"):
        return [Variant("", partial(getattr(torch.nn.functional, name), *tensors))]
    return list_function_variants(case, getattr(torch, name), tensors)


def list_function_variants(
    case: Case, function: Callable[..., Any], operands: list[Any]
) -> list[Variant]:
    into = Variant("", partial(function, *operands, out=function(*operands)), allocates=False)
    return (
        [into]
        if case.group.startswith("out=")
        else [Variant("", partial(function, *operands)), into]
    )


PEERS = {
    "numpy": Peer("current", ["numpy", "scipy"], make_numpy_variants),
    "torch": Peer("current", ["torch"], make_torch_variants),
    "ONNX Runtime": Peer("current", ["onnxruntime"], make_onnx_variants),
}


def make_values(mode: str, dtype: str, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Values in every function's domain. A 4-bit value has a byte of its own."""
    if dtype.startswith("float"):
        width = 0.98 if mode in ("QASIN", "QERFINV") else 4
        return (rng.random(shape) * width + 0.01).astype(dtype)
    storage = dtype.removeprefix("q").replace("int4", "int8")
    if dtype.startswith("q"):
        limits = np.iinfo(storage)
        low, high = (-8, 7) if dtype == "qint4" else (limits.min, limits.max)
    else:
        low, high = 1, 9 if mode == "QPOW" else min(np.iinfo(storage).max, 30_000)
    return rng.integers(low, high, shape, endpoint=True).astype(storage)


def describe_array(
    text: str, name: str, shape: tuple[int, int], store: ArrayStore, rng: np.random.Generator
) -> dict[str, Any]:
    """Parses `dtype/axis/block_size`, and saves its scales."""
    dtype, *numbers = text.split("/")
    axis, block_size = [*map(int, numbers), None, None][:2]
    scale_shape = [] if axis is None else [shape[axis]]
    if axis is not None and block_size is not None:
        scale_shape = list(shape)
        scale_shape[axis] = -(-shape[axis] // block_size)
    step = {"qint4": 0.5, "quint16": 1e-4}.get(dtype, 0.03)
    scales = np.asarray(step * (1 + rng.random(scale_shape)), np.float32)
    scale_path = store.save(f"{name} scale", scales) if dtype.startswith("q") else None
    return {"dtype": dtype, "axis": axis, "block_size": block_size, "scale": scale_path}


def list_cli_arguments(mode: str, operands: list[Any], out: dict[str, Any] | None) -> list[str]:
    arrays = [item for item in operands if isinstance(item, dict)]
    arguments = [f"op={mode}", f"dtype={arrays[0]['dtype']}", "--rounding=even", "--prepared"]
    arguments += [f"--input={item['path'] if item in arrays else item}" for item in operands]
    if scales := [array["scale"] for array in arrays if array["scale"]]:
        arguments.append(f"--scale={','.join(scales)}")
    if out:
        arguments += [f"out={out['dtype']}", *[f"--out-scale={out['scale']}"] * bool(out["scale"])]
    for array, field in itertools.product([*arrays, out or {}], ["axis", "block_size"]):
        if array.get(field) is not None:
            arguments.append(f"--{field.replace('_', '-')}={array[field]}")
    return arguments


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    rng = np.random.default_rng(arguments.seed)
    shapes = {"quick": (int(rng.integers(300, 3000)), 999)} if arguments.quick else SHAPES
    for (size, shape), (group, modes, signatures) in itertools.product(
        shapes.items(), PLAIN_CALLS + QUANTIZED_CALLS
    ):
        for mode, signature in itertools.product(modes.split(), signatures.split(", ")):
            name = f"{mode} {signature}"
            if not store.is_selected(f"{group} {size}", name):
                continue
            inputs, _, output = signature.partition(" >")
            operands: list[Any] = []
            for index, text in enumerate(inputs.split()):
                if text[0].isdigit():
                    operands.append(int(text) if text.isdigit() else float(text))
                    continue
                array = describe_array(text, f"input{index}", shape, store, rng)
                values = make_values(mode, array["dtype"], shape, rng)
                operands.append(array | {"path": store.save(f"input{index}", values)})
            out = describe_array(output, "out", shape, store, rng) if output else None
            details = {"mode": mode, "operands": operands, "out": out, "threads": arguments.threads}
            yield Case(
                f"{group} {size}",
                name,
                list_cli_arguments(mode, operands, out),
                {},
                details | {"is_quantized": "qint" in signature or "quint" in signature},
                family="elementwise",
                tolerance=1e-3 if "float16" in name else 1e-6 if "float32" in name else 1e-13,
                # The peer's activations and sums may be off by one quantization step.
                absolute_tolerance=float(output.startswith("q") and mode != "CONVERT"),
            )
