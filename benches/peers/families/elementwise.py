"""Every elementwise mode, and the broadcasts and conversions that models use."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from case import Array, ArrayStore, Case, Peer

from families._elementwise_peers import (
    make_megengine_variants,
    make_onnx_variants,
    make_torch_variants,
)

TARGETS = {"8-bit unary": 2.0, "add, mul": 1.0}
PEERS = {
    "MegEngine": Peer("legacy", ["MegEngine"], make_megengine_variants),
    "ONNX Runtime": Peer("current", ["onnxruntime"], make_onnx_variants),
    "torch": Peer("current", ["torch"], make_torch_variants),
}

UNARY = """QRELU QABS QNEGATE QCEIL QFLOOR QROUND QH_SWISH QFAST_TANH QSIGMOID QTANH QSIN QCOS QEXP
    QEXPM1 QLOG QLOG1P QASIN QACOS QERF QERFC QERFINV QERFCINV"""
BINARY = """QSUB QTRUE_DIV QFLOOR_DIV QMOD QMAX QMIN QLT QLEQ QEQ QPOW QATAN2 QLOG_SUM_EXP
    QFUSE_ADD_RELU QFUSE_ADD_H_SWISH QFUSE_ADD_SIGMOID QFUSE_ADD_TANH QABS_GRAD QSWITCH_GT0
    QSIGMOID_GRAD QTANH_GRAD QFAST_TANH_GRAD QH_SWISH_GRAD"""
TERNARY = "QFUSE_MUL_ADD3 QCOND_LEQ_MOV QCOND_LT_MOV"
RESCALE = "FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT{0}x{0}x{0}x8"
# The operands' dtypes, the result's, and how many operands vary by element. The rest are scalars.
FIXED_POINT_MODES = {
    "FUSE_MUL_ADD3_INT16x32x32x32": ("i16 i32 i32", "i32", 1),
    "FUSE_MUL_ADD3_IXxF32xF32xI8": ("i16 f32 f32", "i8", 1),
    "FUSE_MUL_ADD3_INT16xF32xF32xF32": ("i16 f32 f32", "f32", 1),
    "FUSE_MUL_ADD3_UINT8xF32xF32xF32": ("u8 f32 f32", "f32", 1),
    "MUL_INT16xF32xF32": ("i16 f32", "f32", 1),
    "ROUND_SHR_SATURATE_IXxI8xI8": ("i32 shift", "i8", 1),
    "ROUND_SHR_SATURATE_IXxI8xI16": ("i32 shift", "i16", 1),
    RESCALE.format(16): ("i16 i16 i16 shift low high", "i8", 2),
    RESCALE.format(32): ("i32 i32 i32 shift low high", "i8", 2),
}
BROADCASTS = {
    "NCHW 7x7": ((64, 512, 7, 7), (1, 512, 1, 1)),
    "NCHW 56x56": ((8, 64, 56, 56), (1, 64, 1, 1)),
    "NCHW 3 channels": ((10, 3, 224, 224), (1, 3, 1, 1)),
    "NHWC 3 channels": ((10, 224, 224, 3), (1, 1, 1, 3)),
    "NHWC 64 channels": ((8, 56, 56, 64), (1, 1, 1, 64)),
    "scalar": ((8, 64, 56, 56), (1,)),
}
# Three input scales and the output scale. With `TIED_SCALES`, a quarter of sums are rounding ties.
SCALES, TIED_SCALES = [0.0311, 0.0237, 0.0419, 0.0571], [0.1, 0.2, 0.3, 0.4]

Shape = tuple[int, ...]


@dataclass
class Call:
    group: str
    mode: str
    dtypes: list[str]
    out: str
    shapes: list[Shape]
    label: str = ""


def generate_calls(element_count: int, is_quick: bool) -> Iterator[Call]:
    flat_shapes: list[Shape] = [(element_count,)] * 3
    for group, modes, arity in [
        ("8-bit unary", UNARY, 1),
        ("8-bit binary", BINARY, 2),
        ("8-bit ternary", TERNARY, 3),
    ]:
        for mode in modes.split()[:: 4 if is_quick else 1]:
            yield Call(group, mode, ["quint8"] * arity, "quint8", flat_shapes)
    for size in [element_count] if is_quick else [1 << 16, element_count, 1 << 26]:
        for dtype in ["qint8", "quint8"]:
            yield Call("add, mul", "QADD", [dtype] * 2, dtype, [(size,)] * 2)
            yield Call("add, mul", "QMUL", [dtype] * 2, dtype, [(size,)] * 2)
        yield Call("8-bit unary", "QSIGMOID", ["qint8"], "qint8", [(size,)])
    yield Call("many ties", "QADD", ["qint8"] * 2, "qint8", flat_shapes)
    for label, shapes in BROADCASTS.items():
        yield Call("broadcast", "QADD", ["qint8"] * 2, "qint8", list(shapes), label)
    for mode, (dtypes, out, array_operand_count) in FIXED_POINT_MODES.items():
        yield Call(
            "fixed point", mode, dtypes.split(), out, flat_shapes[:array_operand_count] + [(1,)] * 5
        )
    for mode in ["LT", "LEQ", "EQ", "NEQ"]:
        for dtype in ["f32", "i8"]:
            yield Call("boolean", mode, [dtype] * 2, "bool", flat_shapes)
    for mode in ["ISNAN", "ISINF"]:
        yield Call("boolean", mode, ["f32"], "bool", flat_shapes)
    for dtype, out in [("f32", "quint8"), ("quint8", "f32")]:
        yield Call("convert", "CONVERT", [dtype], out, flat_shapes, f"to {out}")
    for mode in ["QRELU", "QH_SWISH", "QSIGMOID", "QTANH", "QEXP", "QLOG", "QERF", "QSIN"]:
        yield Call("float", mode, ["f32"], "f32", flat_shapes)
    for mode, dtype in [("QADD", "f32"), ("QADD", "f16"), ("QPOW", "f32"), ("QATAN2", "f32")]:
        yield Call("float", mode, [dtype] * 2, dtype, flat_shapes)


def make_operand(dtype: str, shape: Shape, rng: np.random.Generator) -> Array:
    """Returns values small enough to avoid integer overflow, which MegEngine leaves undefined."""
    if dtype in ("f32", "f16"):
        return (rng.random(shape) * 4 + 0.01).astype(dtype.replace("f", "float"))
    storage, low, high = {
        "qint8": (np.int8, -128, 127),
        "quint8": (np.uint8, 0, 255),
        "i8": (np.int8, -128, 127),
        "u8": (np.uint8, 0, 255),
        "i16": (np.int16, -1000, 1000),
        "i32": (np.int32, -1_000_000, 1_000_000),
        "shift": (np.int8, 1, 7),
        "low": (np.int8, -128, -100),
        "high": (np.int8, 100, 127),
    }[dtype]
    return rng.integers(low, high, shape, storage, endpoint=True)


def generate_cases(arguments: argparse.Namespace, store: ArrayStore) -> Iterator[Case]:
    rng = np.random.default_rng(arguments.seed)
    element_count = int(rng.integers(300_000, 3_000_000)) if arguments.quick else 1 << 21
    for call in generate_calls(element_count, arguments.quick):
        input_dtype, short_mode = (
            call.dtypes[0],
            call.mode.replace("ROUND_SHR_SATURATE", "SHR")[-26:],
        )
        name = f"{short_mode} {input_dtype} {call.label or math.prod(call.shapes[0])}"
        if not store.is_selected(call.group, name):
            continue
        inputs = [
            store.save(f"input{index}", make_operand(dtype, call.shapes[index], rng))
            for index, dtype in enumerate(call.dtypes)
        ]
        *scales, out_scale = TIED_SCALES if call.group == "many ties" else SCALES
        scales = scales[: len(inputs)]
        zero_point, out_zero_point = (
            120 if dtype == "quint8" else 0 for dtype in (input_dtype, call.out)
        )
        # Peers cache their lookup tables and constants between calls too.
        cli_arguments = [f"op={call.mode}", f"dtype={input_dtype}", f"out={call.out}", "--prepared"]
        cli_arguments += [f"--input={path}" for path in inputs]
        if input_dtype.startswith("q"):
            cli_arguments += [f"--scale={','.join(map(str, scales))}", f"--zero-point={zero_point}"]
        if call.out.startswith("q"):
            cli_arguments += [f"--out-scale={out_scale}", f"--out-zero-point={out_zero_point}"]
        details = {
            "mode": call.mode,
            "inputs": inputs,
            "dtype": input_dtype,
            "out": call.out,
            "scales": scales,
            "zero_point": zero_point,
            "out_scale": out_scale,
            "out_zero_point": out_zero_point,
            "threads": arguments.threads,
        }
        # The peers' fast paths may be off by one quantization step. Integers must match exactly.
        tolerance, absolute_tolerance = (
            1e-3 * call.out.startswith("f"),
            float(call.out.startswith("q")),
        )
        yield Case(
            call.group,
            name,
            cli_arguments,
            {},
            details,
            tolerance=tolerance,
            absolute_tolerance=absolute_tolerance,
        )
