"""Python's names: in the `Literal` types, in `explain` and `registry`, in errors and in `modes`."""

import contextlib
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any, get_args

import numpy as np
import pytest
import torch

import kernels_rs.typing
from kernels_rs import (
    Graph,
    Matrix,
    QType,
    Quantized,
    _names,
    aggregate,
    elementwise,
    explain,
    message_passing,
    modes,
    ops,
    quantize,
    reduce,
    registry,
    scan,
)

G = Graph([0, 1], [1, 0])
X = np.ones((2, 2), np.float32)
FEATURES = dict.fromkeys(["lor", "land"], X > 0)
BYTES = np.ones(2, np.uint8)
QINT8 = QType("qint8", 1.0)
SPEC_NAME = re.compile(r"\b([iuf](8|16|32|64)|bf16|c64|c128|idxmin|idxmax|stddev)\b")
SPEC_REDUCERS = {"idxmin": "argmin", "idxmax": "argmax", "stddev": "std"}
DTYPES = {
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{"bfloat16": "bf16", "bool": "bool", "complex64": "c64", "complex128": "c128"},
}

# For each type, a call that takes one of its names.
CALLS: dict[str, Callable[[Any], Any]] = {
    "MessageOp": lambda name: message_passing(G, name, "max", *[FEATURES.get(name, X)] * 2),
    "Reducer": lambda name: message_passing(G, "copy_lhs", name, FEATURES.get(name, X)),
    "RowReducer": lambda name: ops.segment_reduce([2], FEATURES.get(name, X), name),
    "GroupReducer": lambda name: kernels_rs.group_by(X, [0, 1], name),
    "Target": lambda name: message_passing(G, "add", "sum", X, X, name),
    "NormBy": lambda name: ops.edge_softmax(G, X, norm_by=name),
    "Aggregator": lambda name: aggregate(G, X, [name]),
    "ReduceOp": lambda name: reduce(BYTES, name),
    "ScanOp": lambda name: scan(BYTES, name),
    "AbsentPolicy": lambda name: reduce(X, "sum", absent=name),
    "NanPolicy": lambda name: reduce(X, "sum", nan=name),
    "Order": lambda name: Matrix((1, 2), BYTES, order=name),
    "Rounding": lambda name: quantize(X, QINT8, name),
    "Packing": lambda name: QType("qint4", 1.0, packing=name),
    "QTypeName": lambda name: QType(name, 1.0),
}


def get_error_message(call: Callable[..., Any], *arguments: Any) -> str:
    with pytest.raises((TypeError, ValueError)) as error:
        call(*arguments)
    return str(error.value)


def list_suggestions(call: Callable[[str], Any]) -> set[str]:
    return set(re.findall(r"\w+", get_error_message(call, "?" * 40)))


def test_each_literal_is_checked_and_exported() -> None:
    assert {name for name, value in vars(_names).items() if get_args(value)} == {*CALLS, "Mode"}
    assert set(kernels_rs.typing.__all__) == {*CALLS, "Mode"}
    assert set(get_args(_names.Mode)) == set(modes())


@pytest.mark.parametrize("type_name", CALLS)
def test_literal_lists_exactly_the_accepted_names(type_name: str) -> None:
    candidates = list_suggestions(CALLS[type_name])
    for other_type_name in CALLS:
        candidates.update(get_args(getattr(_names, other_type_name)))
    accepted = set()
    for name in candidates:
        with contextlib.suppress(ValueError):
            CALLS[type_name](name)
            accepted.add(name)
    assert accepted == set(get_args(getattr(_names, type_name)))


@pytest.mark.parametrize("op", get_args(_names.ReduceOp))
def test_explain_takes_and_shows_each_op_of_reduce(op: str) -> None:
    for terms in (f"reduce reducer={op}", f"reducer={op}", f"op={op}", f"op=reduce op={op}"):
        explanation = explain(f"{terms} dtype=uint8")
        assert explanation.fields["reducer"] == SPEC_REDUCERS.get(op, op)
        assert f"reducer={SPEC_REDUCERS.get(op, op)} " in repr(explanation)
        assert not SPEC_NAME.search(repr(explanation))


@pytest.mark.parametrize(("name", "spec_name"), DTYPES.items())
def test_explain_takes_each_dtype_name(name: str, spec_name: str) -> None:
    for value in (name, f"torch.{name}", spec_name):
        explanation = explain(f"op=plus dtype={value} compute={value}")
        assert (explanation.fields["dtype"], explanation.fields["compute"]) == (name, name)
        assert explanation.spec_fields["dtype"] == spec_name


def test_explain_takes_logical_graph_ops() -> None:
    for terms in ("op=u_land_e_lor", "op=land selectors=u,e reducer=lor"):
        fields = explain(f"{terms} dtype=bool").fields
        assert (fields["family"], fields["op"], fields["reducer"]) == ("graph", "land", "lor")


def test_explain_gives_the_key_of_the_call() -> None:
    """Each case is a call, and the terms that describe it."""
    cases = [
        (f"ops.{name}(g, x{'' if name.startswith('copy') else ', x'})", f"op={name} dtype=float32")
        for name in ["copy_u", "copy_v", "copy_e_max", "u_mul_e_sum", "e_div_v", "v_dot_u"]
    ]
    cases += [
        ("gat_attention(g, x, x, x[..., None])", "op=gat_attention dtype=float32"),
        ("aggregate(g, x, ['std'], 'e')", "op=aggregate selectors=e dtype=float32"),
        ("elementwise('QADD', x, x)", "mode=QADD dtype=float32"),
    ]
    for function, op_type in [("reduce", _names.ReduceOp), ("scan", _names.ScanOp)]:
        for op in get_args(op_type):
            for dtype in ["uint8"] if op.startswith("b") else ["uint8", "float16", "float32"]:
                values, terms = f"np.ones(1, '{dtype}')", f"op={function} op={op} dtype={dtype}"
                matrix = f"Matrix((1, 2), {values}, offsets=[0, 1], indices=[0])"
                cases.append((f"{function}({values}, '{op}')", terms))
                cases.append((f"{function}({matrix}, '{op}')", f"{terms} format=sparse"))
    setup = "import numpy as np; from kernels_rs import *; g = Graph([0], [0])"
    program = "\n".join([setup, "x = np.ones((1, 1), 'float32')", *(call for call, _ in cases)])
    environment = os.environ | {"KERNELS_TRACE": "1"}
    process = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    keys = re.findall(r"^kernels: (family=[^:]*):", process.stderr, re.MULTILINE)
    for (call, terms), key in zip(cases, keys, strict=True):
        assert explain(terms).spec_fields == dict(term.split("=") for term in key.split()), call


def test_explain_keeps_explicit_policies() -> None:
    fields = explain("op=min_monoid dtype=float32 format=sparse nan=propagate absent=zero").fields
    assert (fields["nan"], fields["absent"]) == ("propagate", "zero")


def test_registry_takes_and_shows_python_names() -> None:
    listed = registry("op=u_mul_e_sum index=int32 dtype=float32")
    expected = registry("graph op=mul selectors=src,edge reducer=sum index=i32 dtype=f32")
    assert listed and list(map(repr, listed)) == list(map(repr, expected))
    assert "index=int32 dtype=float32" in repr(listed[0])
    assert all(entry.fields["family"] == "reduce" for entry in registry("reducer=max_monoid"))
    assert len(registry("reducer=argmax reducer=sum")) >= len(listed)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: ops.u_add_v(G, X, X.astype("float64")), "expected dtype float32, found float64"),
        (lambda: ops.copy_u_sum(G, X * 1j), "bfloat16, float32, float64, int8 to int64, uint8"),
        (lambda: ops.edge_softmax(G, BYTES), "float32 or float64, found uint8"),
        (lambda: Graph(X[0], X[0]), "dtype int32, int64, uint32, uint64, found float32"),
        (lambda: Graph(np.int32([0]), torch.zeros(1).bfloat16()), "found bfloat16"),
        (lambda: aggregate(G, X, ["std", "std"]), "found [std, std]"),
        (lambda: Matrix((1, 2), BYTES, bitmap=X[0]), "bitmap: expected dtype uint8, found float32"),
        (lambda: Matrix((1, 2), BYTES, offsets=X[0], indices=X[0]), "found float32"),
        (lambda: reduce(X, "bor"), "x: expected dtype uint8, uint16, uint32 or uint64"),
        (lambda: reduce(X, "std", dtype="int32"), "dtype: expected dtype float16, bfloat16"),
        (lambda: reduce(X[:0], "argmax"), "x: expected at least one element to take the argmax of"),
        (lambda: reduce(X[:0], "min_monoid", absent="zero"), "take the min_monoid of"),
        (lambda: reduce(np.ones(300), "argmin", dtype="int8"), "fit `int8`"),
        (lambda: reduce(X, "argmx"), "did you mean `argmax`?"),
        (lambda: reduce(X, "?" * 9), "`argmax`, `mean`, `std`"),
        (lambda: scan(X, "std"), "op: expected sum, prod, min or max, found std"),
        (lambda: scan(X, "any"), "found any"),
        (lambda: scan(X, "any_monoid"), "found any_monoid"),
        (lambda: elementwise("QRELU", X * 1j), "a float or a quantized one, found complex64"),
        (lambda: elementwise("QRELU", Quantized(X, QINT8)), "int8, found float32"),
        (lambda: explain("op=std dtype=float32 compute=int64"), "float32 or float64, not `int64`"),
        (lambda: explain("op=u_add_v dtype=complex64"), "not `complex64`"),
        (lambda: explain("op=sum dtype=flaot32"), "did you mean `float32`?"),
        (lambda: explain("op=u_add_v dtype=float32 index=int8"), "one of `int32`, `int64`"),
        (lambda: explain("reduce reducer=argmx"), "did you mean `argmax`?"),
        (lambda: explain("graph reducer=argmax"), "unknown reducer `argmax`"),
        (lambda: explain("graph reducer=min_monoid"), "unknown reducer `min_monoid`"),
        (lambda: explain("op=u_pow_e_sum"), "unknown op `u_pow_e_sum`"),
        (lambda: registry("reduce op=gat_attention"), "unknown op `gat_attention`"),
    ],
)
def test_error_uses_python_names(call: Callable[[], Any], expected: str) -> None:
    message = get_error_message(call)
    assert expected in message
    assert not SPEC_NAME.search(message)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: reduce(X, "f32"), "`f32`"),
        (lambda: reduce(X, "sum", dtype="f32 x"), "found f32 x"),
        (lambda: reduce(X, "sum", dtype="i8"), '"i8"'),
        (lambda: reduce(X[:0], "idxmax"), "take the idxmax of"),
        (lambda: scan(X, "stddev"), "found stddev"),
        (lambda: elementwise("bf16", X), "`bf16`"),
        (lambda: message_passing(G, "add", "i64", X, X), "`i64`"),
        (lambda: QType("u8", 1.0), "`u8`"),
        (lambda: explain("f32"), "found `f32`"),
        (lambda: explain("op=f32"), "unknown op `f32`"),
        (lambda: explain("graph reducer=idxmax"), "unknown reducer `idxmax`"),
    ],
)
def test_error_quotes_the_input_unchanged(call: Callable[[], Any], expected: str) -> None:
    assert expected in get_error_message(call)


def test_modes_is_a_dict_of_input_counts() -> None:
    table = modes()
    assert isinstance(table, dict) and {type(count) for count in table.values()} == {int}
    assert (table["QRELU"], table["QADD"], table["QFUSE_MUL_ADD3"]) == (1, 2, 3)
    restored = pickle.loads(pickle.dumps(table))
    assert restored == dict(table) and repr(restored) == repr(table)


def test_modes_shows_each_formula() -> None:
    table = modes()
    rows = dict(zip(table, str(table).splitlines(), strict=True))
    for name, input_count in table.items():
        parameters, body = table.formulas[name].split(" -> ")
        assert len(parameters.split(",")) == input_count and body
        assert rows[name].startswith(name + table.formulas[name])
        assert not SPEC_NAME.search(rows[name]) and "::" not in rows[name]
    assert rows["QLT"] == "QLT(x, y) -> or_zero(x.lt(y), 1.0)"
    assert rows["QROUND"] == "QROUND(x) -> x.round()  # Ties round away from zero."
