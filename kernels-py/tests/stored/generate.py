"""Writes the pickles that `test_stored.py` loads. Run it with the package of commit b6c4dd8."""

import pickle
from pathlib import Path

import numpy as np

from kernels_rs import Graph, Matrix, QType, ops, quantize

VALUES = np.array([1.0, 2.0, 4.0])
COMPRESSED = {"offsets": np.int32([0, 2, 3]), "indices": np.int32([0, 2, 1])}
REALS = np.float32([[1, -2, 3], [2, -4, 6]])
PER_TENSOR = QType("quint8", 0.5, 100)
PER_CHANNEL = QType("qint4", [0.5, 2.0], [0, 1], axis=0)

OBJECTS = {
    "graph": Graph([3, 0, 1, 0], [2, 0, 2, 2], 5, 4),
    "matrices": {
        "full": Matrix((1, 3), VALUES),
        "iso": Matrix((2, 3), 7.0, **COMPRESSED),
        "bitmap": Matrix((3, 1), VALUES, bitmap=np.uint8([1, 0, 1])),
        "csr": Matrix((2, 3), VALUES, **COMPRESSED),
        "csc": Matrix((3, 2), VALUES, order="column", **COMPRESSED),
        "hypersparse": Matrix((4, 3), VALUES, lines=np.int32([1, 3]), **COMPRESSED),
    },
    "qtypes": [PER_TENSOR, PER_CHANNEL],
    "quantized": [quantize(REALS, PER_TENSOR), quantize(REALS, PER_CHANNEL)],
    "functions": [ops.copy_u_sum, ops.u_mul_e_max, ops.edge_softmax],
}

for name, value in OBJECTS.items():
    Path(__file__).with_name(f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))
