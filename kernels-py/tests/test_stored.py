"""Objects that the first release pickled, through `stored/generate.py`."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from kernels_rs import Graph, Matrix, QType, Quantized, dequantize, ops, reduce, scan

QTYPES = [QType("quint8", 0.5, 100), QType("qint4", [0.5, 2.0], [0, 1], axis=0)]


def load_pickle(name):
    return pickle.loads((Path(__file__).parent / "stored" / f"{name}.pickle").read_bytes())


def test_graph():
    graph = load_pickle("graph")
    assert type(graph) is Graph and (graph.num_src, graph.num_dst) == (5, 4)
    assert [ids.tolist() for ids in graph.edges()] == [[3, 0, 1, 0], [2, 0, 2, 2]]
    assert ops.copy_u_sum(graph, 10.0 ** np.arange(5)).tolist() == [1, 0, 1011, 0]


@pytest.mark.parametrize(
    "name, expected",
    [
        ("full", [[1, 2, 4]]),
        ("iso", [[7, 0, 7], [0, 7, 0]]),
        ("bitmap", [[1], [0], [4]]),
        ("csr", [[1, 0, 2], [0, 4, 0]]),
        ("csc", [[1, 0], [0, 4], [2, 0]]),
        ("hypersparse", [[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 4, 0]]),
    ],
)
def test_matrix(name, expected):
    matrix, expected = load_pickle("matrices")[name], np.array(expected)
    assert type(matrix) is Matrix and matrix.shape == expected.shape
    assert scan(matrix, "sum", 1).tolist() == expected.cumsum(1).tolist()
    doubled = matrix.with_values(2 * matrix.values)
    assert reduce(doubled, "sum", 0).tolist() == (2 * expected).sum(0).tolist()


def test_qtypes():
    assert load_pickle("qtypes") == QTYPES


def test_quantized_arrays():
    arrays = load_pickle("quantized")
    assert [array.dtype for array in arrays] == QTYPES
    assert [array.length for array in arrays] == [None, 3]
    for array in arrays:
        assert type(array) is Quantized
        assert dequantize(array).tolist() == [[1, -2, 3], [2, -4, 6]]


def test_functions():
    assert load_pickle("functions") == [ops.copy_u_sum, ops.u_mul_e_max, ops.edge_softmax]
