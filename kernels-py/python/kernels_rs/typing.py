"""The `Literal` types of the names that arguments take, for annotating code that passes them on."""

from ._names import (
    AbsentPolicy,
    Aggregator,
    GroupReducer,
    MessageOp,
    Mode,
    NanPolicy,
    NormBy,
    Order,
    Packing,
    QTypeName,
    ReduceOp,
    Reducer,
    Rounding,
    RowReducer,
    ScanOp,
    Target,
)

__all__ = [
    "AbsentPolicy",
    "Aggregator",
    "GroupReducer",
    "MessageOp",
    "Mode",
    "NanPolicy",
    "NormBy",
    "Order",
    "Packing",
    "QTypeName",
    "ReduceOp",
    "Reducer",
    "Rounding",
    "RowReducer",
    "ScanOp",
    "Target",
]
