"""The fastest calls that each peer has for a reduce case."""

from functools import partial
from typing import Any

import numpy as np
from case import Array, Case, Variant, apply_layout

from . import _rust

# NumPy's names, where they differ from those in specs.
NUMPY_NAMES = {"idxmax": "argmax", "idxmin": "argmin", "stddev": "std"}
MONOIDS = {"sum": "plus", "prod": "times"} | {
    name: name for name in ("plus", "max", "min", "bxor", "lor")
}


def load_input(case: Case) -> Array:
    return apply_layout(np.load(case.files["input"]), case.details["layout"])


def load_dense(case: Case) -> Array | None:
    is_dense = case.files["input"].endswith(".npy") and "bitmap" not in case.files
    return load_input(case) if is_dense else None


def load_sparse(case: Case) -> Any:
    import scipy.sparse

    path = case.files["input"]
    return scipy.sparse.load_npz(path) if path.endswith(".npz") else None


def make_numpy_variants(case: Case) -> list[Variant]:
    x, call, axis = load_dense(case), case.details["call"], case.details["axis"]
    if x is None:
        return []
    if call == "transpose":
        return [Variant("", x.T.copy)]
    if call == "minmax":
        return [Variant("", lambda: np.stack([x.min(axis), x.max(axis)], -1))]
    if call in ("bxor", "lor"):
        ufunc = np.bitwise_xor if call == "bxor" else np.logical_or
        return [Variant("", partial(ufunc.reduce, x, axis))]
    method = partial(getattr(x, NUMPY_NAMES.get(call, call)), axis=axis)
    if axis is None:
        return [Variant("", method)]
    return [Variant("", method), Variant("out=", partial(method, out=method()), allocates=False)]


def make_torch_variants(case: Case) -> list[Variant]:
    import torch

    array, call, axis = load_dense(case), case.details["call"], case.details["axis"]
    if array is None:
        matrix = load_sparse(case)
        if matrix is None or matrix.format != "csr" or call != "sum" or axis != 1:
            return []
        indptr, indices, data = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
        csr = torch.sparse_csr_tensor(indptr, indices, data, matrix.shape)
        ones = torch.ones(matrix.shape[1])
        return [Variant("mv", partial(torch.mv, csr, ones))]
    x = torch.from_numpy(array)
    if call == "transpose":
        return [Variant("", x.T.contiguous)]
    if call in ("bxor", "lor"):
        return []
    if call == "minmax":
        return [Variant("", lambda: torch.stack(torch.aminmax(x, dim=axis), -1))]
    keywords: dict[str, Any] = {"correction": 0} if call in ("var", "stddev") else {}
    if call == "mean" and not x.is_floating_point():
        keywords["dtype"] = torch.float64
    function = getattr(torch, (NUMPY_NAMES | {"max": "amax", "min": "amin"}).get(call, call))
    if axis is None:
        return [Variant("", partial(function, x, **keywords))]
    bound = partial(function, x, axis, **keywords)
    return [Variant("", bound), Variant("out=", partial(bound, out=bound()), allocates=False)]


def make_scipy_variants(case: Case) -> list[Variant]:
    matrix, call, axis = load_sparse(case), case.details["call"], case.details["axis"]
    if matrix is None or case.details["skips"]:
        return []

    def to_dense_results(result: Any) -> dict[str, Any]:
        return {"out": result.toarray() if hasattr(result, "toarray") else result}

    variants = [Variant("", partial(getattr(matrix, call), axis=axis), results=to_dense_results)]
    if call == "sum" and axis is not None:
        oriented = matrix if axis == 1 else matrix.T
        variants.append(
            Variant("@ ones", partial(oriented.dot, np.ones(oriented.shape[1], matrix.dtype)))
        )
    return variants


def make_graphblas_variants(case: Case) -> list[Variant]:
    import graphblas as gb

    call, axis, array = case.details["call"], case.details["axis"], load_dense(case)
    if call not in MONOIDS or (
        array is not None and (array.ndim != 2 or array.dtype == np.float16)
    ):
        return []
    if array is not None:
        matrix = gb.Matrix.ss.import_fullr(np.ascontiguousarray(array))
    elif "bitmap" in case.files:
        values, bitmap = (np.load(case.files[name]) for name in ("input", "bitmap"))
        matrix = gb.Matrix.ss.import_bitmapr(values=values, bitmap=bitmap.astype(bool))
    else:
        matrix = gb.io.from_scipy_sparse(load_sparse(case))
    monoid = getattr(gb.monoid, MONOIDS[call])
    # The values are positive, so skipping absent entries equals treating them as zero.
    if axis is None:
        return [
            Variant(
                "",
                lambda: matrix.reduce_scalar(monoid).new(),
                results=lambda result: {"out": result.value},
            )
        ]
    reduce = matrix.reduce_rowwise if axis == 1 else matrix.reduce_columnwise
    return [
        Variant(
            "", lambda: reduce(monoid).new(), results=lambda result: {"out": result.to_dense(0)}
        )
    ]


def make_ndarray_variants(case: Case) -> list[Variant]:
    x, call, axis = load_dense(case), case.details["call"], case.details["axis"]
    if x is None or x.dtype != np.float32 or x.ndim != 2 or not x.flags.c_contiguous:
        return []
    if call not in ("sum", "max", "var", "cumsum", "transpose"):
        return []
    if call == "var" and axis is None and x.size > 2**24:
        return []  # Its f32 accumulator stops growing, and the result is wrong.
    output_count = 1 if axis is None else x.shape[1 - axis]
    out = np.empty(x.size if call in ("cumsum", "transpose") else output_count, np.float32)
    address = x.ctypes.data
    arguments = call.encode(), address, *x.shape, -1 if axis is None else axis
    function = partial(_rust.load_library().reduce, *arguments)

    def results(_: Any, keep_alive: Array = x) -> dict[str, Any]:
        function(out.ctypes.data)
        return {"out": out}

    return [Variant("", partial(function, None), results=results)]
