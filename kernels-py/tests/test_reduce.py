import numpy as np
import pytest
import torch
from scipy import sparse
from support import get_case_id, load_vectors

from kernels_rs import Matrix, QType, dequantize, elementwise, quantize, reduce, scan

CASES = load_vectors("reduce")
FULL_NAMES = {"i8": "int8", "u8": "uint8", "f16": "float16"}


def flatten_elements(array, dtype_name):
    """Complex numbers are stored as pairs of floats."""
    return (
        array.ravel().view(f"complex{dtype_name[1:]}")
        if dtype_name.startswith("c")
        else array.ravel()
    )


def iterate_operands(case, arrays):
    """The case's input in each format that can hold it."""
    values, shape = flatten_elements(arrays["values"], case["dtype"]), tuple(case["shape"])
    is_by_row = case["order"] == "row"
    if case["format"] == "dense" and not case["iso"]:
        yield values.reshape(shape, order="C" if is_by_row else "F")
    if case["format"] == "sparse" and not case["iso"]:
        matrix = (sparse.csr_array if is_by_row else sparse.csc_array)(
            (values, arrays["indices"], arrays["indptr"]), shape
        )
        # Sorting changes which entry is the first.
        if case["op"] != "any" or matrix.has_canonical_format:
            yield matrix
    if len(shape) == 2:
        yield as_matrix(case, arrays, values[0] if case["iso"] else values)


def as_matrix(case, arrays, values):
    return Matrix(
        tuple(case["shape"]),
        values,
        order="row" if case["order"] == "row" else "column",
        offsets=arrays.get("indptr"),
        indices=arrays.get("indices"),
        lines=arrays.get("major"),
        bitmap=arrays["bitmap"].ravel() if "bitmap" in arrays else None,
    )


def get_first_entries(case, arrays):
    """The result of `any_monoid`: each output's first stored value, or zero."""
    major, shape = int(case["order"] == "col"), case["shape"]
    if "indptr" in arrays:
        major_indices = np.repeat(
            arrays.get("major", np.arange(shape[major])), np.diff(arrays["indptr"])
        )
        coordinates = zip(major_indices, arrays["indices"], strict=True)
    else:
        coordinates = np.ndindex(shape[major], shape[1 - major])
    values, first = flatten_elements(arrays["values"], case["dtype"]), {}
    for position, coordinate in enumerate(coordinates):
        if "bitmap" not in arrays or arrays["bitmap"].flat[position]:
            output_index = (
                0 if len(case["axes"]) == 2 else coordinate[int(case["axes"][0] == major)]
            )
            first.setdefault(output_index, values[0 if case["iso"] else position])
    return np.array(
        [first.get(output_index, 0) for output_index in range(arrays["expected_present"].size)],
        values.dtype,
    )


def test_vector_count():
    assert len(CASES) == 857


@pytest.mark.parametrize("case, arrays", CASES, ids=get_case_id)
def test_vector(case, arrays):
    dtypes = {"dtype": case["out_dtype"], "compute": case.get("compute_dtype")}
    op, keywords = case["op"], {key: FULL_NAMES.get(name, name) for key, name in dtypes.items()}
    if case["kind"] == "monoid" and op in ("min", "max", "any"):
        op += "_monoid"
    expected = flatten_elements(arrays["expected"], case["out_dtype"])
    if case["check"] == "member":
        expected = get_first_entries(case, arrays)
    operands = list(iterate_operands(case, arrays))
    assert operands
    for x in operands:
        if case["kind"] == "cumulative":
            actual = scan(x, op, *case["axes"], **keywords).ravel()
        else:
            actual = reduce(x, op, case["axes"], ddof=case.get("ddof", 0), **keywords).ravel()
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if case["check"] == "close":
            np.testing.assert_allclose(actual, expected, case["rtol"], case["atol"])
        else:
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, -1, np.int64(0)])
@pytest.mark.parametrize(
    "op", ["sum", "prod", "min", "max", "argmin", "argmax", "mean", "var", "std"]
)
@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_defaults_match_numpy(dtype, op, axis, keepdims):
    x = np.random.default_rng(0).integers(1, 4, (3, 4, 4)).astype(dtype)[::-1, :, ::2]
    actual, expected = reduce(x, op, axis, keepdims), getattr(x, op)(axis, keepdims=keepdims)
    assert (type(actual), actual.dtype, actual.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-14)


def test_tensors():
    ones = torch.ones(2, 1000, dtype=torch.bfloat16)
    torch.testing.assert_close(reduce(ones.T, "sum", 0), ones.sum(1))
    torch.testing.assert_close(reduce(ones.byte(), "sum"), torch.tensor(2000))
    assert reduce(torch.tensor([1j, 2j]).conj(), "sum").item() == -3j
    assert scan(torch.arange(4), "sum").tolist() == [0, 1, 3, 6]


def test_absent_entries_and_nan():
    x = sparse.coo_array(([-3.0, 1.0, -2.0], ([0, 0, 0], [0, 2, 2])), (2, 3))
    assert reduce(x, "max") == 0
    assert reduce(x, "max", absent="skip") == reduce(x, "max_monoid") == -1
    assert reduce(x, "argmax", 1, absent="skip").tolist() == [2, -1]
    assert np.isnan(reduce([1, np.nan], "max")) and reduce([1, np.nan], "max", nan="skip") == 1


def test_duplicates_in_csr_are_summed_in_a_copy():
    x = sparse.csr_array(([2, 3], [1, 1], [0, 2]), (1, 2))
    assert reduce(x, "max") == 5 and x.data.tolist() == [2, 3]


@pytest.mark.parametrize("op", ["any", "all"])
@pytest.mark.parametrize("axis", [None, 0, 1, (0, 1)])
@pytest.mark.parametrize(
    "x",
    [
        np.array([[False, True], [True, True]]),
        np.array([[0, 256], [0, -1]]),
        np.array([[np.nan, 0.5], [-0.0, 0], [0, 1e-320]]),
        np.array([[1j, 1], [0, 1]]),
        np.zeros((0, 3)),
    ],
)
def test_any_and_all_match_numpy(x, axis, op):
    expected = getattr(x, op)(axis)
    for operand in (
        x,
        sparse.csr_array(x),
        sparse.csc_array(x),
        sparse.coo_array(x),
        torch.tensor(x),
    ):
        actual = np.asarray(reduce(operand, op, axis))
        assert (actual.dtype, actual.tolist()) == (bool, expected.tolist())


@pytest.mark.parametrize("op", ["argmax", "argmin", "any", "all", "min", "max"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.98, 1])
def test_any_nonzero_byte_of_bools_is_true(fraction, op):
    rng = np.random.default_rng(0)
    codes = rng.integers(1, 256, (9, 70), np.uint8) * (rng.random((9, 70)) < fraction)
    for x in (codes, codes.T, codes[:, 3:], codes[::2, ::2], codes.reshape(2, -1)):
        for axis in (None, 0, 1):
            expected = getattr(x != 0, op)(axis)
            for operand in (x.view(bool), torch.from_numpy(x).view(torch.bool)):
                np.testing.assert_array_equal(reduce(operand, op, axis), expected, strict=True)


def test_any_is_not_the_monoid():
    assert reduce([False, True], "any") is reduce([False, True], "ANY") is np.True_
    assert reduce([0, 7], "any_monoid") == 0
    x = sparse.csr_array([[1, 0]])
    assert not reduce(x, "all") and reduce(x, "all", absent="skip")


@pytest.mark.parametrize("name, full_name", FULL_NAMES.items())
def test_ambiguous_dtype_names_raise(name, full_name):
    ones, message = np.ones(300, np.int32), f"{full_name}.*ambiguous"
    quantized = quantize(np.float32([1]), QType("qint8", 1.0))
    for call in (
        lambda: reduce(ones, "sum", dtype=name),
        lambda: reduce(ones, "sum", compute=name),
        lambda: scan(ones, "sum", dtype=name),
        lambda: scan(ones, "sum", compute=name),
        lambda: elementwise("CONVERT", quantized, dtype=name),
        lambda: dequantize(quantized, name),
    ):
        with pytest.raises(TypeError, match=message):
            call()
    assert reduce(ones, "max", dtype=full_name).dtype == full_name


@pytest.mark.parametrize("dtype", ["i64", "int64", np.dtype("i8"), np.int64, torch.int64])
def test_unambiguous_dtypes(dtype):
    total = reduce(np.ones(300, np.int32), "sum", dtype=dtype)
    assert (total, total.dtype) == (300, np.int64)


X = np.ones((2, 3))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: reduce(X, "summ"), ValueError, "summ"),
        (lambda: reduce(X, "sum", 2), ValueError, "axis"),
        (lambda: reduce(X, "sum", 0.5), TypeError, "axis"),
        (lambda: reduce(X, "sum", absent="one"), ValueError, "absent"),
        (lambda: reduce(X, "any", nan="skip"), ValueError, "NaN is true"),
        (lambda: reduce(X, "bor"), TypeError, "float64"),
        (lambda: reduce(X, "sum", dtype=str), TypeError, "dtype"),
        (lambda: reduce(np.ma.array(X), "sum"), TypeError, "MaskedArray"),
        (lambda: reduce(torch.ones(2, requires_grad=True), "sum"), ValueError, "detached"),
        (
            lambda: reduce(Matrix((1, 2), [1], offsets=[0, 1], indices=[2]), "sum"),
            ValueError,
            "0..2",
        ),
        (lambda: reduce(Matrix((1, 2), [1], offsets=[0, 1]), "sum"), ValueError, "indices"),
        (lambda: scan(X, "mean"), ValueError, "mean"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
