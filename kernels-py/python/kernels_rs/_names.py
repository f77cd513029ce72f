"""The names that arguments take, as types. The extension checks them at run time."""

from typing import Literal, TypeAlias

MessageOp: TypeAlias = Literal[
    "add", "sub", "mul", "div", "dot", "lor", "land", "copy_lhs", "copy_rhs"
]

RowReducer: TypeAlias = Literal["sum", "mean", "max", "min", "prod", "lor", "land"]
"""A graph reducer that combines a group of rows into one."""

Reducer: TypeAlias = Literal[RowReducer, "none"]
"""A graph reducer. "none" returns a row for each edge."""

GroupReducer: TypeAlias = Literal[
    "sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", "count"
]

Target: TypeAlias = Literal["u", "v", "e", "src", "dst", "edge"]
"""Which row an edge reads: its source's, its destination's or its own."""

NormBy: TypeAlias = Literal["dst", "src"]

Aggregator: TypeAlias = Literal["sum", "mean", "min", "max", "var", "std"]

ScanOp: TypeAlias = Literal["sum", "prod", "min", "max", "min_monoid", "max_monoid"]

ReduceOp: TypeAlias = Literal[
    ScanOp, "minmax", "argmin", "argmax", "mean", "var", "std", "any", "all",
    "plus", "times", "any_monoid", "lor", "land", "lxor", "lxnor", "bor", "band", "bxor", "bxnor",
    "idxmin", "idxmax", "stddev",
]  # fmt: skip
"""The last three are the names of argmin, argmax and std in specs."""

AbsentPolicy: TypeAlias = Literal["zero", "skip"]

NanPolicy: TypeAlias = Literal["propagate", "skip"]

Order: TypeAlias = Literal["row", "column"]

Rounding: TypeAlias = Literal["half_away", "half_even"]

QTypeName: TypeAlias = Literal["qint4", "quint4", "qint8", "quint8", "qint16", "quint16", "qint32"]

Packing: TypeAlias = Literal["rows", "flat"]

Mode: TypeAlias = Literal[
    "CONVERT", "EQ", "FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT16x16x16x8",
    "FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT32x32x32x8", "FUSE_MUL_ADD3_INT16x32x32x32",
    "FUSE_MUL_ADD3_INT16xF32xF32xF32", "FUSE_MUL_ADD3_IXxF32xF32xI8",
    "FUSE_MUL_ADD3_UINT8xF32xF32xF32", "ISINF", "ISNAN", "LEQ", "LT", "MUL_INT16xF32xF32", "NEQ",
    "QABS", "QABS_GRAD", "QACOS", "QADD", "QASIN", "QATAN2", "QCEIL", "QCOND_LEQ_MOV",
    "QCOND_LT_MOV", "QCOS", "QEQ", "QERF", "QERFC", "QERFCINV", "QERFINV", "QEXP", "QEXPM1",
    "QFAST_TANH", "QFAST_TANH_GRAD", "QFLOOR", "QFLOOR_DIV", "QFUSE_ADD_H_SWISH", "QFUSE_ADD_RELU",
    "QFUSE_ADD_SIGMOID", "QFUSE_ADD_TANH", "QFUSE_MUL_ADD3", "QGELU", "QH_SIGMOID", "QH_SWISH",
    "QH_SWISH_GRAD", "QLEAKY_RELU", "QLEQ", "QLOG", "QLOG1P", "QLOG_SUM_EXP", "QLT", "QMAX", "QMIN",
    "QMOD", "QMUL", "QNEGATE", "QPOW", "QRELU", "QROUND", "QRSQRT", "QSIGMOID", "QSIGMOID_GRAD",
    "QSILU", "QSIN", "QSQRT", "QSUB", "QSWITCH_GT0", "QTANH", "QTANH_GRAD", "QTRUE_DIV",
    "ROUND_SHR_SATURATE_IXxI8xI16", "ROUND_SHR_SATURATE_IXxI8xI8",
]  # fmt: skip
"""A built-in elementwise mode."""
