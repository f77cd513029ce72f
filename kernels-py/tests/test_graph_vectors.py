import numpy as np
import pytest
import torch
from support import get_case_id, load_vectors

import kernels_rs
from kernels_rs import ops

CASES = load_vectors("graph")


def run_case(case, arrays, **keywords):
    if "seglen" in arrays:
        return ops.segment_reduce(arrays["seglen"], arrays["lhs"], case["reducer"])
    graph = kernels_rs.Graph(arrays["src"], arrays["dst"], case["num_src"], case["num_dst"])
    if "norm_by" in case:
        return ops.edge_softmax(graph, arrays["lhs"], norm_by=case["norm_by"])
    keywords |= {name: array for name, array in arrays.items() if name.endswith("mapping")}
    if "out_mapping" in arrays:
        keywords["num_out"] = len(arrays["out"])
    operands = arrays.get("lhs"), arrays.get("rhs"), case["lhs_selector"], case["rhs_selector"]
    return kernels_rs.message_passing(
        graph, case["binary_op"], case["reducer"], *operands, **keywords
    )


def assert_close(case, actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, case["rtol"], case["atol"])


def test_vector_count():
    assert len(CASES) == 480


@pytest.mark.parametrize("case, arrays", CASES, ids=get_case_id)
def test_vector(case, arrays):
    assert_close(case, run_case(case, arrays), arrays["out"])
    if "arg_edge" in arrays:
        out, argmax = run_case(case, arrays, return_winners=True)
        assert_close(case, out, arrays["out"])
        np.testing.assert_array_equal(argmax, arrays["arg_edge"])
        np.testing.assert_array_equal(np.append(arrays["src"], -1)[argmax], arrays["arg_src"])

    sides = [side for side in ("lhs", "rhs") if f"grad_{side}" in arrays]
    for needs_grad in {tuple(sides), *zip(sides)}:
        tensors = {
            name: torch.tensor(array, requires_grad=name in needs_grad)
            for name, array in arrays.items()
        }
        out = run_case(case, tensors)
        assert_close(case, out.detach().numpy(), arrays["out"])
        out.backward(tensors["grad_out"])
        for side in needs_grad:
            assert_close(case, tensors[side].grad.numpy(), arrays[f"grad_{side}"])
