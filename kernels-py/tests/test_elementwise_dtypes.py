"""Modes on every plain dtype, with scalars and `out=`, against NumPy and mpmath."""

import itertools

import numpy as np
import pytest
import torch
from mpmath import mp

from kernels_rs import QType, Quantized, elementwise, quantize

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
UFUNCS = {
    "QADD": np.add, "QSUB": np.subtract, "QMUL": np.multiply, "QMOD": np.fmod, "QMAX": np.maximum,
    "QMIN": np.minimum, "LT": np.less, "LEQ": np.less_equal, "EQ": np.equal, "NEQ": np.not_equal,
}  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def make_array(dtype, seed, size=300):
    rng = np.random.default_rng(seed)
    if dtype.startswith("float"):
        return (rng.standard_normal(size) * 10.0 ** rng.integers(-3, 4, size)).astype(dtype)
    integers = rng.integers(-(2**63), 2**63, size) >> rng.integers(0, 64, size)
    return (integers % 2 if dtype == "bool" else integers).astype(dtype)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("left, right", list(itertools.product(DTYPES, repeat=2)))
def test_every_pair_of_dtypes_matches_numpy(left, right):
    x, y = make_array(left, 0), make_array(right, 1)
    if {x.dtype.kind, y.dtype.kind} == {"i", "u"} and "uint64" in (left, right):
        with pytest.raises(TypeError, match="both uint64 and a signed"):
            elementwise("LT", x, y)
        return
    functions = {"QMAX": np.maximum} if left == right == "bool" else dict(UFUNCS)
    if np.result_type(x, y).kind in "iu":
        functions["QFLOOR_DIV"] = np.floor_divide
    for mode, function in (functions | {"QTRUE_DIV": np.divide}).items():
        assert_identical(elementwise(mode, x, y), function(x, y))


@pytest.mark.parametrize("source, target", list(itertools.product(DTYPES, repeat=2)))
def test_conversions_match_numpy(source, target):
    x = make_array(source, 2)
    # NumPy leaves a float outside the integer's range undefined.
    if x.dtype.kind == "f" and target in INTEGERS:
        x = x[(x > np.iinfo(target).min) & (x < np.iinfo(target).max)]
    assert_identical(elementwise("CONVERT", x, dtype=target), x.astype(target))


def test_floats_saturate_to_integers():
    x = np.array([np.nan, -np.inf, -1.9, 1.9, 1e300])
    assert elementwise("CONVERT", x, dtype="int64").tolist() == [0, -(2**63), -1, 1, 2**63 - 1]
    assert elementwise("CONVERT", np.int32([300, -300]), dtype="int8").tolist() == [44, -44]
    assert elementwise("CONVERT", np.int32([300]), dtype="int8", clamp=(-128, 127)) == 127


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("number", [True, 3, 0.1])
def test_python_numbers_take_the_dtype_of_the_array(dtype, number):
    x = make_array(dtype, 3)
    for mode in ("QSUB", "QMUL", "LT"):
        assert_identical(elementwise(mode, x, number), UFUNCS[mode](x, number))
        assert_identical(elementwise(mode, number, x), UFUNCS[mode](number, x))


def test_numbers_outside_the_dtype():
    x = np.uint8([0, 255])
    assert elementwise("LT", x, 256).all() and elementwise("LT", -1, x).all()
    assert elementwise("QADD", x, 1000, dtype="int32").tolist() == [1000, 1255]
    assert elementwise("QMUL", np.float64([2]), 10**20) == 2e20
    assert elementwise("QADD", x, np.int16(1000)).dtype == np.int16
    for number, message in [(256, "a value of uint8, found 256"), (2**64, "64 bits")]:
        with pytest.raises(ValueError, match=message):
            elementwise("QADD", x, number)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_powers_wrap_as_in_numpy(dtype):
    x, y = make_array(dtype, 4), np.arange(300).astype(dtype) % 70
    assert_identical(elementwise("QPOW", x, y), x**y)


def test_activations_match_pytorch():
    x, functional = torch.linspace(-6, 6, 241, dtype=torch.float64), torch.nn.functional
    for mode, operands, expected in [
        ("QGELU", [x], functional.gelu(x)),
        ("QSILU", [x], functional.silu(x)),
        ("QLEAKY_RELU", [x, 0.1], functional.leaky_relu(x, 0.1)),
        ("QH_SIGMOID", [x], functional.hardsigmoid(x)),
        ("QSQRT", [x], x.sqrt()),
        ("QRSQRT", [x], x.rsqrt()),
    ]:
        actual = elementwise(mode, *operands)
        torch.testing.assert_close(actual, expected, rtol=1e-14, atol=1e-15, equal_nan=True)


def invert_erfc(x):
    estimate = elementwise("QERFCINV", np.float64([x]))[0]
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / x), (estimate, estimate * (1 + 1e-9)))


def draw_uniform(low, high):
    return lambda rng, size: rng.uniform(low, high, size)


def draw_magnitudes(low, high, offset=0.0, sign=1):
    return lambda rng, size: offset + sign * 2.0 ** rng.uniform(low, high, size)


SMALL = draw_magnitudes(-60, 0, sign=-1)
# The documented bound in ULP, the exact function, and the distributions of its operands.
F64_FUNCTIONS = {
    "QEXP": (2, mp.exp, [[draw_uniform(-745, 709.7)], [draw_uniform(-2, 2)]]),
    "QEXPM1": (2, mp.expm1, [[draw_uniform(-45, 709.7)], [draw_uniform(-2, 2)], [SMALL]]),
    "QLOG": (2, mp.log, [[draw_magnitudes(-1074, 1023)], [draw_uniform(0.5, 2)]]),
    "QLOG1P": (2, mp.log1p, [[draw_uniform(-1, 3)], [SMALL]]),
    "QSIGMOID": (3, lambda x: 1 / (1 + mp.exp(-x)), [[draw_uniform(-700, 40)], [SMALL]]),
    "QTANH": (3, mp.tanh, [[draw_uniform(-21, 21)], [draw_uniform(-1, 1)], [SMALL]]),
    "QSIN": (2, mp.sin, [[draw_uniform(-7, 7)], [draw_magnitudes(-30, 40)]]),
    "QCOS": (2, mp.cos, [[draw_uniform(-7, 7)], [draw_magnitudes(-30, 40)]]),
    "QASIN": (3, mp.asin, [[draw_uniform(-1, 1)]]),
    "QACOS": (2, mp.acos, [[draw_uniform(-1, 1)], [draw_magnitudes(-53, -1, 1, -1)]]),
    "QERF": (2, mp.erf, [[draw_uniform(-6.5, 6.5)], [draw_uniform(0, 1.5)], [SMALL]]),
    "QERFC": (5, mp.erfc, [[draw_uniform(-6, 28)], [draw_uniform(0, 3)]]),
    "QERFINV": (4, mp.erfinv, [[draw_uniform(-1, 1)], [draw_magnitudes(-53, -1, 1, -1)]]),
    "QERFCINV": (4, invert_erfc, [[draw_uniform(0, 2)], [draw_magnitudes(-1074, -1)]]),
    "QATAN2": (3, mp.atan2, [[draw_uniform(-2, 2)] * 2]),
    "QPOW": (1, mp.power, [
        [draw_uniform(0, 4), draw_uniform(-9, 9)],
        [draw_uniform(0.7, 1.42), draw_uniform(-1980, 1980)],
        [draw_magnitudes(-1074, 1023), draw_uniform(-0.9, 0.9)],
    ]),
}  # fmt: skip


def find_worst_error(mode, sample_count):
    _, function, distributions = F64_FUNCTIONS[mode]
    rng, worst = np.random.default_rng(5), 0.0
    for draws in distributions:
        operands = [draw(rng, sample_count) for draw in draws]
        for actual, *arguments in zip(elementwise(mode, *operands), *operands, strict=True):
            with mp.workprec(90):
                exact = function(*map(mp.mpf, arguments))
                worst = max(worst, float(abs(exact - actual) / np.spacing(abs(float(exact)))))
    return worst


@pytest.mark.parametrize("mode", F64_FUNCTIONS)
def test_f64_functions_keep_their_bounds(mode):
    assert find_worst_error(mode, 200) <= F64_FUNCTIONS[mode][0]


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("column_count", [3, 200])
def test_out_may_be_or_overlap_an_input(convert, column_count):
    original = np.arange(100 * column_count, dtype=np.int64).reshape(100, -1)
    for select_input, select_out in [
        (np.s_[:], np.s_[:]),
        (np.s_[::2, 1:], np.s_[::2, 1:]),
        (np.s_[:-1], np.s_[1:]),
        (np.s_[0], np.s_[:]),
    ]:
        expected, x = original.copy(), convert(original.copy())
        np.multiply(expected[select_input], expected[select_out], out=expected[select_out])
        out = x[select_out]
        assert elementwise("QMUL", x[select_input], out, out=out) is out
        assert_identical(np.asarray(x), expected)


def test_quantized_out_gives_the_output_dtype():
    x = np.float32([[1, -2, 3], [0, 1, 2]])
    for dtype in [QType("qint8", 0.5), QType("qint4", 1), QType("qint4", 1, packing="flat")]:
        out = quantize(x, dtype)
        assert elementwise("QNEGATE", out, out=out) is out
        assert_identical(out.codes, quantize(-x, dtype).codes)
        assert_identical(elementwise("CONVERT", x, out=out).codes, quantize(x, dtype).codes)


def test_invalid_out_is_unchanged():
    x, out, dtype = np.float64([1.5, 2, 3]), np.full(3, 7, np.int8), QType("qint8", 1)
    nibbles = Quantized(out[:2].view(np.uint8), QType("qint4", 1), 4)
    for keywords, error, message in [
        ({"out": out}, TypeError, "out: expected dtype float64, found int8"),
        ({"out": out[:2], "dtype": "int8"}, ValueError, "out: expected shape"),
        ({"out": out, "dtype": dtype}, TypeError, "out: expected a Quantized"),
        ({"out": Quantized(out, dtype), "dtype": QType("qint8", 2)}, ValueError, "QType of out"),
        ({"out": nibbles}, ValueError, r"out: expected values of shape \[3\]"),
    ]:
        with pytest.raises(error, match=message):
            elementwise("QABS", x, **keywords)
    assert out.tolist() == [7, 7, 7]
