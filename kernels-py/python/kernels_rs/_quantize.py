"""Between floats and codes."""

from typing import Any

from ._arrays import AnyArray
from ._names import Rounding
from ._native import QType, Quantized, elementwise


def quantize(x: AnyArray | Quantized, dtype: QType, rounding: Rounding = "half_away") -> Quantized:
    """Turns floats, or codes of another `QType`, into codes. Values out of range saturate.

    >>> quantize(np.float32([0.25, -1, 100]), QType("qint8", 0.5)).codes.tolist()
    [1, -2, 127]
    """
    quantized: Quantized = elementwise("CONVERT", x, dtype=dtype, rounding=rounding)
    return quantized


def dequantize(x: Quantized, dtype: Any = "float32") -> AnyArray:
    """The numbers that codes stand for.

    >>> dequantize(Quantized(np.uint8([126, 132]), QType("quint8", 0.5, 128))).tolist()
    [-1.0, 2.0]
    """
    return elementwise("CONVERT", x, dtype=dtype)
