"""Test inputs, and reference implementations of the ops."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import kernels_rs

VECTORS = Path(__file__).parents[2] / "tests" / "vectors"
needs_recent_torch = pytest.mark.skipif(torch.__version__ < "2.6", reason="needs PyTorch 2.6")


def get_row_count(graph, target):
    return {"u": graph.num_src, "v": graph.num_dst, "e": graph.num_edges}[target]


def make_features(graph, target, *shape, dtype=torch.float64):
    """Values in [0.5, 1.5), so that they are safe divisors."""
    return (torch.rand(get_row_count(graph, target), *shape, dtype=dtype) + 0.5).requires_grad_()


def copy_misaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def make_random_graph(node_count, edge_count):
    return kernels_rs.Graph(*torch.randint(node_count, (2, edge_count)), node_count, node_count)


def get_endpoints(graph):
    return [torch.from_numpy(ids) for ids in graph.edges()]


def compute_reference_sum(graph, messages):
    return messages.new_zeros(graph.num_dst, *messages.shape[1:]).index_add(
        0, get_endpoints(graph)[1], messages
    )


def compute_reference_softmax(graph, scores):
    return scores.exp() / compute_reference_sum(graph, scores.exp())[get_endpoints(graph)[1]]


def load_vectors(family):
    """Each golden case, with its tensors as NumPy arrays. bfloat16 is loaded as uint16."""
    data = (VECTORS / f"{family}.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for key, entry in header.items():
        dtype_name, (begin, end) = entry["dtype"].replace("BF", "U"), entry["data_offsets"]
        dtype = (
            "?" if dtype_name == "BOOL" else f"{dtype_name[0].lower()}{int(dtype_name[1:]) // 8}"
        )
        case, name = key.rsplit("/", 1)
        array = np.frombuffer(data[start + begin : start + end], dtype).reshape(entry["shape"])
        tensors.setdefault(case, {})[name] = array.copy()
    return [
        (case, tensors[case["id"]]) for case in json.loads((VECTORS / f"{family}.json").read_text())
    ]


def get_case_id(value):
    return value.get("id", "")
