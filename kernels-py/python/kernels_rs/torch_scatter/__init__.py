"""The functions and submodules of `torch_scatter`, with their names, signatures and defaults.

A group with no rows gives 0, or 1 under mul. So does a max of only -inf, or a min of only inf. The
argmax is the first among equals, or `src.size(dim)` if no row won. Unlike in `torch_scatter`, a NaN
wins. `kernels_rs.patch_torch_scatter()` makes `import torch_scatter` give this package.

A call on CUDA tensors sorts its index on the GPU, and waits for that only to find a `dim_size`
that is left out. `ops.copy_e_sum` and the others, on a `Graph` that is built once, sort only once.
"""

from . import composite as composite
from . import utils as utils
from .composite import scatter_log_softmax, scatter_logsumexp, scatter_softmax, scatter_std
from .scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from .segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from .segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)

__version__ = "2.1.2"
"""The release of `torch_scatter` whose interface this is."""

__all__ = [
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]
