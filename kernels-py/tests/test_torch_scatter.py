import itertools
import math
import pickle

import pytest
import torch
from scatter_support import LAYOUTS, expand_index
from torch.autograd import gradcheck
from torch.testing import assert_close

from kernels_rs import torch_scatter as ts

REDUCERS = {"sum": sum, "mul": math.prod, "min": min, "max": max}


def compute_reference(src, index, dim, size, reduce, out=None):
    """The result and the argmax, one element at a time."""
    dim %= src.dim()
    index = expand_index(index, src.shape, dim).movedim(dim, -1)
    src = src.movedim(dim, -1)
    result = src.new_zeros(*src.shape[:-1], size)
    argmax = torch.full(result.shape, src.shape[-1])
    for *outer_index, group in itertools.product(*map(range, result.shape)):
        output_index, outer_index = (*outer_index, group), tuple(outer_index)
        positions = (index[outer_index] == group).nonzero().flatten().tolist()
        initial = [] if out is None else [out.movedim(dim, -1)[output_index].item()]
        values = initial + src[outer_index][positions].tolist()
        if reduce == "mean":
            count = max(len(positions), 1)
            result[output_index] = (
                sum(values) / count if src.is_floating_point() else sum(values) // count
            )
        else:
            result[output_index] = REDUCERS[reduce](values or [int(reduce == "mul")])
        if reduce in ("min", "max") and values:
            argmax[output_index] = ([src.shape[-1]] * len(initial) + positions)[
                values.index(result[output_index].item())
            ]
    return result.movedim(-1, dim), argmax.movedim(-1, dim)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int16])
@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max"])
@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS)
def test_scatter(shape, index_shape, dim, reduce, dtype):
    src, index = torch.randint(-3, 4, shape).to(dtype), torch.randint(3, index_shape)
    named_scatter, parts = (
        getattr(ts, f"scatter_{reduce}"),
        slice(2) if reduce in ("min", "max") else 0,
    )
    expected = compute_reference(src, index, dim, 4, reduce)
    assert_close(ts.scatter(src, index, dim, dim_size=4, reduce=reduce), expected[0])
    assert_close(named_scatter(src, index, dim, dim_size=4), expected[parts])

    out = torch.randint(-3, 4, expected[0].shape).to(dtype)
    expected = compute_reference(src, index, dim, 4, reduce, out)
    assert_close(named_scatter(src, index, dim, out), expected[parts])
    assert_close(out, expected[0])


@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max"])
@pytest.mark.parametrize("shape, index_shape, dim", [LAYOUTS[1], LAYOUTS[6]])
def test_gradients(shape, index_shape, dim, reduce):
    src = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    index = torch.randint(3, index_shape)
    assert gradcheck(lambda src: ts.scatter(src, index, dim, reduce=reduce), [src])
    out = torch.randn_like(ts.scatter(src, index, dim), requires_grad=True)
    assert gradcheck(
        lambda src, out: ts.scatter(src, index, dim, out * 1, reduce=reduce), [src, out]
    )


def test_defaults_and_an_expanded_index():
    src, index = torch.tensor([[1, 2, 3], [4, 5, 6]]), torch.tensor([2, 0, 2])
    assert ts.scatter(src, index).tolist() == [[2, 0, 4], [5, 0, 10]]
    assert ts.scatter_add(src, index.expand(2, 3)).tolist() == [[2, 0, 4], [5, 0, 10]]


@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS[:-2])
def test_softmax(shape, index_shape, dim):
    src = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    index = torch.randint(2, index_shape)
    out = ts.scatter_softmax(src, index, dim)
    # Within a group the results sum to 1, and are in proportion to the exponentials.
    totals, _ = compute_reference(out.detach(), index, dim, 2, "sum")
    assert_close(totals, (totals > 0).double())
    ratios = (out / src.exp()).detach()
    assert_close(
        compute_reference(ratios, index, dim, 2, "min")[0],
        compute_reference(ratios, index, dim, 2, "max")[0],
    )
    assert gradcheck(lambda src: ts.scatter_softmax(src, index, dim), [src])


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(
    "shape, indptr",
    [
        ((6, 2), [0, 2, 2, 6]),
        ((6, 2), [1, 2, 2, 5]),
        ((6, 2), [3, 3, 3, 3]),
        ((2, 6), [[0, 2, 2, 6]]),
        ((2, 6, 3), [[0, 2, 2, 6], [1, 1, 4, 5]]),
    ],
)
def test_segments(shape, indptr, reduce):
    src, indptr = torch.randn(shape, dtype=torch.float64), torch.tensor(indptr)
    dim, parts = indptr.dim() - 1, slice(2) if reduce in ("min", "max") else 0
    index = (torch.arange(6)[:, None] >= indptr[..., None, :]).sum(-1)
    all_groups = compute_reference(src, index, dim, 5, reduce)
    assert_close(getattr(ts, f"segment_{reduce}_coo")(src, index, dim_size=5), all_groups[parts])
    expected = [tensor.narrow(dim, 1, 3) for tensor in all_groups]
    assert_close(getattr(ts, f"segment_{reduce}_csr")(src, indptr), expected[parts])
    out = torch.ones_like(expected[0])
    assert ts.segment_csr(src, indptr, out, reduce) is out
    assert_close(out, expected[0])
    assert gradcheck(lambda src: ts.segment_csr(src, indptr, reduce=reduce), [src.requires_grad_()])


@pytest.mark.parametrize("features", [(), (9,)])
def test_an_index_that_changes_between_calls(features):
    src, edge_index = torch.randint(9, (5000, *features)), torch.randint(7, (2, 5000))
    for row in (0, 1, 1, 0):
        for _ in range(2):
            expected = src.new_zeros(7, *features).index_add(0, edge_index[row], src)
            assert ts.scatter(src, edge_index[row], 0, dim_size=7).equal(expected)
        # Autograd's version counter does not see this.
        edge_index.numpy()[row, :50] = (edge_index.numpy()[row, :50] + 1) % 7


def test_integer_means():
    src, index = torch.tensor([-1, -2]), torch.tensor([0, 0])
    assert ts.scatter_mean(src, index).item() == -2
    assert ts.segment_mean_coo(src, index).item() == -1
    assert ts.segment_mean_csr(src, torch.tensor([0, 2])).item() == -1


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("reduce, sign", [("max", 1), ("min", -1)])
def test_a_group_of_only_the_identity_is_empty(reduce, sign, requires_grad):
    lowest = torch.finfo().min
    src = sign * torch.tensor([-math.inf, -math.inf, math.inf, -math.inf, 2, lowest, math.nan])
    index, indptr = torch.tensor([0, 0, 1, 2, 2, 3, 4]), torch.tensor([0, 2, 3, 5, 6, 7])
    expected = sign * torch.tensor([0, math.inf, 2, lowest, math.nan])
    src.requires_grad_(requires_grad)
    for reduce_values, reduce_with_argmax, ids in [
        (ts.scatter, getattr(ts, f"scatter_{reduce}"), index),
        (ts.segment_coo, getattr(ts, f"segment_{reduce}_coo"), index),
        (ts.segment_csr, getattr(ts, f"segment_{reduce}_csr"), indptr),
    ]:
        values, argmax = reduce_with_argmax(src, ids)
        assert argmax.tolist() == [7, 2, 4, 5, 6]
        for result in (values, reduce_values(src, ids, reduce=reduce)):
            assert_close(result, expected, equal_nan=True)
            if requires_grad:
                assert torch.autograd.grad(result.sum(), src)[0].tolist() == [0, 0, 1, 0, 1, 1, 1]


def test_an_infinite_initial_value_is_kept():
    out = torch.full([2], -math.inf)
    values, argmax = ts.scatter_max(torch.tensor([-math.inf]), torch.tensor([0]), out=out)
    assert (values.tolist(), argmax.tolist()) == ([-math.inf] * 2, [1, 1])


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("shape, index_shape, dim", LAYOUTS)
def test_complex_scatter(shape, index_shape, dim, reduce):
    src, index = torch.randn(shape, dtype=torch.complex128).conj(), torch.randint(3, index_shape)
    result = ts.scatter(src, index, dim, dim_size=4, reduce=reduce)
    initial = torch.randn_like(result)
    out = initial.clone()
    assert ts.scatter(src, index, dim, out, reduce=reduce) is out
    for part in (torch.real, torch.imag):
        assert_close(part(result), compute_reference(part(src), index, dim, 4, reduce)[0])
        expected = compute_reference(part(src), index, dim, 4, reduce, part(initial))[0]
        assert_close(part(out), expected)


@pytest.mark.parametrize("indptr", [[0, 2, 3], [[0, 1], [1, 2], [0, 2]]])
def test_complex_gradients(indptr):
    src, index = torch.randn(3, 2, dtype=torch.complex128), torch.tensor([1, 0, 1])
    indptr = torch.tensor(indptr)
    expected = torch.complex(ts.segment_csr(src.real, indptr), ts.segment_csr(src.imag, indptr))
    assert_close(ts.segment_csr(src, indptr), expected)
    assert gradcheck(lambda src: ts.segment_csr(src, indptr), [src.requires_grad_()])
    assert gradcheck(lambda src: ts.scatter_sum(src, index, 0).mul_(2), [src])
    assert gradcheck(lambda src: ts.scatter_mean(src, index, 0, src[:2] * 1), [src])


@pytest.mark.parametrize("alias, reduce", [("prod", "mul"), ("amin", "min"), ("amax", "max")])
def test_pytorch_reducer_names(alias, reduce):
    src, indptr = torch.randn(4), torch.tensor([0, 3, 4])
    expected = ts.segment_csr(src, indptr, reduce=reduce)
    assert ts.segment_csr(src, indptr, reduce=alias).equal(expected)


def test_no_offsets():
    src, indptr = torch.ones(0, 2), torch.zeros(0, dtype=torch.int64)
    assert ts.segment_csr(src, indptr).shape == ts.gather_csr(src, indptr).shape == (0, 2)


@pytest.mark.parametrize("name", ts.__all__)
def test_functions_unpickle(name):
    function = getattr(ts, name)
    assert pickle.loads(pickle.dumps(function)) is function
    # The first release had every function in one module.
    assert pickle.loads(f"ckernels_rs.torch_scatter\n{name}\n.".encode()) is function


SRC, INDEX = torch.ones(2, 3), torch.tensor([[0, 1, 2], [0, 0, 0]])


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ts.scatter(SRC, INDEX, dim_size=2), ValueError, "index"),
        (lambda: ts.scatter(SRC, INDEX[0], dim_size=2), ValueError, r"index\[2\]"),
        (lambda: ts.scatter(SRC, INDEX - 1), ValueError, "index"),
        (lambda: ts.scatter(SRC, INDEX[0], 0), ValueError, "broadcasts"),
        (lambda: ts.scatter(SRC, INDEX.float()), TypeError, "index"),
        (lambda: ts.scatter(SRC, INDEX, 2), ValueError, "dim"),
        (lambda: ts.scatter(SRC, INDEX, reduce="median"), ValueError, "median"),
        (lambda: ts.scatter(SRC, INDEX, out=torch.ones(5, 3)), ValueError, "out"),
        (lambda: ts.segment_csr(SRC, torch.tensor([0, 3])), ValueError, "indptr"),
        (lambda: ts.segment_csr(SRC, torch.tensor([0, 2, 1, 2])), ValueError, "offsets"),
        (lambda: ts.scatter_max(SRC * 1j, INDEX), TypeError, "real dtype"),
        (lambda: ts.segment_min_csr(SRC * 1j, torch.tensor([0, 2])), TypeError, "real dtype"),
        (lambda: ts.scatter_std(SRC * 1j, INDEX), TypeError, "real dtype"),
        (lambda: ts.scatter_std(INDEX, INDEX, out=INDEX.clone()), TypeError, "out"),
        (lambda: ts.scatter_std(SRC, INDEX[0], dim_size=2), ValueError, "index"),
        (lambda: ts.scatter_logsumexp(INDEX, INDEX), TypeError, "src"),
        (lambda: ts.scatter_logsumexp(SRC, INDEX[0], out=torch.ones(2, 2)), ValueError, "index"),
        (lambda: ts.scatter_log_softmax(INDEX, INDEX), TypeError, "src"),
        (lambda: ts.gather_coo(SRC, INDEX[0]), ValueError, "index"),
        (lambda: ts.gather_coo(SRC, INDEX + 1), ValueError, "index"),
        (lambda: ts.gather_coo(SRC, INDEX[None]), ValueError, "index"),
        (lambda: ts.gather_coo(SRC, INDEX, torch.ones(2, 4)), ValueError, "out"),
        (lambda: ts.gather_csr(SRC, torch.tensor([0, 3])), ValueError, "3 offsets"),
        (lambda: ts.gather_csr(SRC, torch.tensor([0, 3, 2])), ValueError, "indptr"),
        (lambda: ts.gather_csr(SRC, torch.tensor([0, 1, 3]), SRC.clone()), ValueError, "indptr"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
