"""`reduce` and `scan` of PyTorch's sparse tensors, against the dense tensors."""

import pytest
import torch

from kernels_rs import reduce, scan

LAYOUTS = ["coalesced", "uncoalesced", "csr", "csc", "csr_with_duplicates"]


def build_tensor(layout, dtype):
    """Returns it and its dense form. The last row and column are empty."""
    indices = torch.stack([torch.randint(5, (40,)), torch.randint(7, (40,))])
    values = torch.randint(0 if dtype == torch.uint8 else -4, 5, (40,)).to(dtype)
    dense = torch.zeros(6, 8, dtype=dtype).index_put(tuple(indices), values, accumulate=True)
    if layout == "csr_with_duplicates":
        rows, order = indices[0].sort()
        offsets = torch.searchsorted(rows, torch.arange(7))
        arrays = offsets, indices[1, order], values[order]
        return torch.sparse_csr_tensor(*arrays, (6, 8), check_invariants=False), dense
    x = torch.sparse_coo_tensor(indices, values, (6, 8), check_invariants=True)
    if layout in ("csr", "csc"):
        return x.to_sparse(layout=getattr(torch, f"sparse_{layout}")), dense
    return x.coalesce() if layout == "coalesced" else x, dense


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16, torch.uint8])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matches_the_dense_tensor(layout, dtype):
    x, dense = build_tensor(layout, dtype)
    before = repr(x)
    for axis in (None, 0, 1):
        references = {"sum": torch.sum, "max": torch.amax, "argmin": torch.argmin}
        if dtype.is_floating_point:
            references |= {"mean": torch.mean, "var": lambda *x: torch.var(*x, correction=0)}
        for op, reference in references.items():
            torch.testing.assert_close(reduce(x, op, axis), reference(dense, axis))
    torch.testing.assert_close(scan(x, "sum", 0), dense.cumsum(0))
    assert repr(x) == before


@pytest.mark.parametrize("layout", LAYOUTS)
def test_complex_values(layout):
    x, dense = build_tensor(layout, torch.complex64)
    torch.testing.assert_close(reduce(x * 1j, "prod", 0), (dense * 1j).prod(0))
    torch.testing.assert_close(reduce(x * 1j, "sum", 1), (dense * 1j).sum(1))


def test_duplicates_are_added_in_64_bits():
    def build_duplicates(values):
        indices = torch.zeros(2, len(values), dtype=torch.int64)
        return torch.sparse_coo_tensor(indices, values, (2, 2), check_invariants=True)

    x = build_duplicates(torch.ones(300, dtype=torch.uint8))
    for op in ("sum", "max"):
        torch.testing.assert_close(reduce(x, op), torch.tensor(300))
        total = reduce(build_duplicates(torch.ones(512, dtype=torch.bfloat16)), op)
        torch.testing.assert_close(total, torch.tensor(512, dtype=torch.bfloat16))


def test_no_entries():
    x = torch.zeros(2, 3)
    for tensor in (x.to_sparse(), x.to_sparse_csr(), x.to_sparse_csc()):
        assert reduce(tensor, "sum", 0).tolist() == reduce(tensor, "max", 0).tolist() == [0] * 3


@pytest.mark.parametrize(
    "convert, error, message",
    [
        (lambda x: x.to_sparse_bsr((2, 2)), TypeError, "COO, CSR or CSC tensor, found .*bsr"),
        (lambda x: x.to_sparse(1), ValueError, "1 sparse and 1 dense"),
        (lambda x: x[0].to_sparse(), ValueError, r"two sparse axes .*shape \(4,\)"),
        (lambda x: x[None].to_sparse_csr(), ValueError, r"shape \(1, 4, 4\)"),
        (lambda x: x.to_sparse().to("meta"), TypeError, "one on meta"),
        (lambda x: x.to_sparse().requires_grad_(), ValueError, "detached"),
        (lambda x: x.to_sparse_csr().requires_grad_(), ValueError, "detached"),
    ],
)
def test_errors(convert, error, message):
    with pytest.raises(error, match=message):
        reduce(convert(torch.eye(4)), "sum")
