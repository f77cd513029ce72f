"""Shapes and index broadcasting for the tests of `torch_scatter`."""

LAYOUTS = [
    ((7,), (7,), -1),
    ((7, 3), (7,), 0),
    ((7, 3), (7, 1), 0),
    ((7, 3), (7, 3), 0),
    ((2, 7), (7,), -1),
    ((2, 7, 3), (7,), 1),
    ((2, 7, 3), (2, 7), 1),
    ((2, 3, 7), (1, 3, 7), 2),
    ((7, 2, 3), (7, 1, 3), 0),
    ((2, 7, 3), (2, 7, 3), 1),
    ((0, 3), (0,), 0),
    ((0, 7), (0, 7), 1),
]
"""The shape of `src`, the shape of `index`, and `dim`."""


def expand_index(index, shape, dim):
    padded = [1] * (dim % len(shape)) * (index.dim() == 1) + list(index.shape)
    return index.view(padded + [1] * (len(shape) - len(padded))).expand(shape)
