"""Elementwise modes, as a fraction of the copy bandwidth.

Each result must equal the CPU's exactly. PyTorch is timed where it has the same function.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import kernels_rs
from kernels_rs import QType, Quantized

from ..case import Case, Selection

TARGETS = dict.fromkeys(["qint8", "floats", "convert", "broadcast", "typed"], 0.85)

FLAT_SHAPE = (1 << 28,)
PEERS: dict[str, Callable[..., torch.Tensor]] = {
    "QRELU": torch.relu,
    "QSIGMOID": torch.sigmoid,
    "QEXP": torch.exp,
    "QTANH": torch.tanh,
    "QADD": torch.add,
    "QTRUE_DIV": torch.div,
    "LT": torch.lt,
}

Dtype = torch.dtype | QType
QINT8, QINT4 = QType("qint8", 0.03), QType("qint4", 0.5)
OUTPUT_QTYPE = QType("qint8", 0.047)


@dataclass
class Plan:
    group: str
    mode: str
    inputs: Sequence[tuple[Dtype, tuple[int, ...]]]
    out: Dtype | None = None

    @property
    def name(self) -> str:
        def format_dtype(dtype: Dtype) -> str:
            return dtype.name if isinstance(dtype, QType) else str(dtype).removeprefix("torch.")

        dtype, shape = self.inputs[0]
        parts = [
            self.mode,
            format_dtype(dtype),
            *([format_dtype(self.out)] if self.group == "convert" and self.out else []),
        ]
        return " ".join(parts if shape == FLAT_SHAPE else [*parts, "x".join(map(str, shape))])


def generate_plans() -> Iterator[Plan]:
    arities = kernels_rs.modes()
    for mode in (name for name in arities if name.startswith("Q")):
        yield Plan("qint8", mode, [(QINT8, FLAT_SHAPE)] * arities[mode], OUTPUT_QTYPE)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for mode in PEERS:
            yield Plan("floats", mode, [(dtype, FLAT_SHAPE)] * arities[mode])

    image_shape = (256, 64, 128, 128)
    per_channel = QType(
        "qint8", [0.02 + channel / 1000 for channel in range(image_shape[1])], axis=1
    )
    yield Plan("convert", "CONVERT", [(torch.float32, FLAT_SHAPE)], QINT8)
    yield Plan("convert", "CONVERT", [(torch.float32, image_shape)], per_channel)
    yield Plan("convert", "CONVERT", [(QINT8, FLAT_SHAPE)], torch.float32)
    yield Plan("convert", "CONVERT", [(QINT4, FLAT_SHAPE)], torch.float16)
    for shape, bias in [
        (image_shape, (64, 1, 1)),
        ((256, 128, 128, 64), (64,)),
        ((8192, 512, 7, 7), (512, 1, 1)),
    ]:
        yield Plan("broadcast", "QADD", [(QINT8, shape), (QINT8, bias)], OUTPUT_QTYPE)
        yield Plan("broadcast", "QADD", [(torch.float32, shape), (torch.float32, bias)])
    i32_input, f32_input = (torch.int32, FLAT_SHAPE), (torch.float32, FLAT_SHAPE)
    yield Plan(
        "typed", "FUSE_MUL_ADD3_INT16x32x32x32", [(torch.int16, FLAT_SHAPE), i32_input, i32_input]
    )
    yield Plan(
        "typed", "FUSE_MUL_ADD3_IXxF32xF32xI8", [(torch.int8, FLAT_SHAPE), f32_input, f32_input]
    )
    yield Plan("typed", "EQ", [(torch.uint8, FLAT_SHAPE)] * 2)


def make_random_input(dtype: Dtype, shape: tuple[int, ...], device: torch.device) -> Any:
    if isinstance(dtype, QType):
        return Quantized(
            make_random_input(torch.uint8 if dtype == QINT4 else torch.int8, shape, device), dtype
        )
    x = torch.empty(shape, dtype=dtype, device=device)
    return x.uniform_(-4, 4) if dtype.is_floating_point else x.random_(torch.iinfo(dtype).min, None)


def get_storage(array: Any) -> Any:
    return array.codes if isinstance(array, Quantized) else array


def run_plan(plan: Plan, inputs: Sequence[Any]) -> Any:
    return get_storage(kernels_rs.elementwise(plan.mode, *inputs, dtype=plan.out))


def run_on_cpu(plan: Plan, inputs: Sequence[Any]) -> Any:
    cpu_inputs = [
        Quantized(operand.codes.cpu(), operand.dtype)
        if isinstance(operand, Quantized)
        else operand.cpu()
        for operand in inputs
    ]
    return run_plan(plan, cpu_inputs).to(get_storage(inputs[0]).device)


def generate_cases(selection: Selection) -> Iterator[Case]:
    for plan in list(generate_plans())[:: 5 if selection.quick else 1]:
        if not selection.is_selected(plan.group, plan.name):
            continue
        inputs = [make_random_input(*operand, selection.device) for operand in plan.inputs]
        has_peer = plan.mode in PEERS and isinstance(inputs[0], torch.Tensor)
        yield Case(
            plan.group,
            plan.name,
            partial(run_plan, plan, inputs),
            {"torch": partial(PEERS[plan.mode], *inputs)} if has_peer else {},
            tolerance=0,
            bytes_moved=sum(get_storage(operand).nbytes for operand in inputs)
            + run_plan(plan, inputs).nbytes,
            unchecked={"torch"},
            reference=partial(run_on_cpu, plan, inputs),
        )
