from collections.abc import Callable, Sequence
from typing import Any, Literal, SupportsIndex, final

import numpy as np
from numpy.typing import NDArray

from ._arrays import AnyArray
from ._names import AbsentPolicy, Mode, NanPolicy, Order, QTypeName, ReduceOp, Rounding, ScanOp

__version__: str
AGGREGATORS: tuple[str, ...]
MAX_NODES: int
MAX_OPERANDS: int

def set_num_threads(count: int | None) -> None: ...
def get_num_threads() -> int: ...
def release_cached_memory() -> None: ...
def force_generic_graph_path(is_forced: bool) -> None: ...

@final
class Explanation:
    @property
    def fields(self) -> dict[str, str]: ...
    @property
    def spec_fields(self) -> dict[str, str]: ...
    @property
    def path(self) -> Literal["specialized", "generic"]: ...
    @property
    def reason(self) -> str: ...
    @property
    def simd(self) -> str: ...
    @property
    def spec(self) -> str | None: ...

def explain(words: str) -> Explanation: ...
def registry(words: str = "") -> list[Explanation]: ...

@final
class Pattern:
    def __new__(
        cls, shape: tuple[int, int], order_name: Order, objects: Sequence[AnyArray]
    ) -> Pattern: ...
    @property
    def shape(self) -> tuple[int, int]: ...

def reduce(
    x: AnyArray,
    op: ReduceOp,
    axis: SupportsIndex | Sequence[SupportsIndex] | None = None,
    keepdims: bool = False,
    absent: AbsentPolicy | None = None,
    *,
    nan: NanPolicy | None = None,
    dtype: Any = None,
    compute: Any = None,
    ddof: float = 0.0,
) -> Any: ...
def scan(
    x: AnyArray,
    op: ScanOp,
    axis: SupportsIndex = -1,
    absent: AbsentPolicy | None = None,
    *,
    nan: NanPolicy | None = None,
    dtype: Any = None,
    compute: Any = None,
) -> Any: ...

@final
class QType:
    def __new__(
        cls,
        name: QTypeName,
        scale: float | Sequence[float] | AnyArray,
        zero_point: int | Sequence[int] | AnyArray | None = None,
        axis: int | None = None,
    ) -> QType: ...
    @property
    def name(self) -> QTypeName: ...
    @property
    def scale(self) -> float | list[float]: ...
    @property
    def zero_point(self) -> int | list[int]: ...
    @property
    def axis(self) -> int | None: ...

@final
class Quantized:
    def __new__(cls, codes: AnyArray, dtype: QType, length: int | None = None) -> Quantized: ...
    @property
    def codes(self) -> AnyArray: ...
    @property
    def dtype(self) -> QType: ...
    @property
    def length(self) -> int | None: ...

def elementwise(
    mode: Mode | str | Callable[..., Any],  # A spec may add names.
    *inputs: AnyArray | Quantized,
    dtype: QType | Any = None,
    rounding: Rounding = "half_away",
    clamp: tuple[float, float] | None = None,
) -> Any: ...
def list_modes() -> list[tuple[str, int, str, str]]: ...

@final
class Structure:
    @staticmethod
    def from_edges(
        src: AnyArray, dst: AnyArray, num_src: int | None, num_dst: int | None
    ) -> Structure: ...
    @staticmethod
    def from_compressed(
        indptr: AnyArray, indices: AnyArray, minor_count: int, is_by_row: bool
    ) -> Structure: ...
    @staticmethod
    def from_lengths(lengths: AnyArray) -> Structure: ...
    @staticmethod
    def from_offsets(offsets: AnyArray) -> Structure: ...
    @staticmethod
    def from_index(index: AnyArray, group_count: int) -> Structure: ...
    def edge_subgraph(self, eids: AnyArray) -> Structure: ...
    def mapped(self, mappings: Sequence[AnyArray], num_out: int | None) -> Structure: ...
    def without_out_mapping(self) -> Structure: ...
    def presort(self) -> None: ...
    def edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
    def degrees(self, incoming: bool) -> NDArray[np.int64]: ...
    @property
    def counts(self) -> tuple[int, int, int]: ...

@final
class Operation:
    def __new__(
        cls,
        name: str,
        formula: str | None,
        lhs_target: str | None,
        rhs_target: str | None,
        reducer: str | None,
        aggregators: Sequence[str],
        parameter: float,
        has_bias: bool,
        has_multiplier: bool,
        returns_argmax: bool,
        returns_weights: bool,
    ) -> Operation: ...
    @property
    def name(self) -> str: ...
    @property
    def formula(self) -> str | None: ...
    @property
    def selectors(self) -> list[str]: ...
    @property
    def message_op(self) -> str | None: ...
    @property
    def reducer(self) -> str | None: ...
    @property
    def aggregators(self) -> list[str]: ...
    @property
    def input_names(self) -> list[str]: ...
    @property
    def is_softmax(self) -> bool: ...
    @property
    def is_attention(self) -> bool: ...
    @property
    def returns_argmax(self) -> bool: ...
    @property
    def returns_weights(self) -> bool: ...
    def without_reducer(self) -> Operation | None: ...
    def list_tangent_terms(
        self, has_direction: Sequence[bool]
    ) -> list[tuple[Operation | None, list[int]]]: ...
    def list_axis_sources(
        self, ranks: Sequence[int]
    ) -> tuple[list[list[tuple[int, int]]], list[list[tuple[int, int]]]]: ...

@final
class State:
    def get_argmax_edges(self, like: AnyArray) -> Any: ...

def forward(
    structure: Structure,
    operation: Operation,
    inputs: Sequence[AnyArray],
    is_training: bool,
) -> tuple[list[Any], State | None]: ...
def explain_forward(
    structure: Structure, operation: Operation, inputs: Sequence[AnyArray]
) -> Explanation: ...
def backward(
    structure: Structure,
    operation: Operation,
    inputs: Sequence[AnyArray],
    state: State | None,
    grad_out: AnyArray,
    needs_grad: Sequence[bool],
) -> list[Any]: ...
