//! `kernels_rs._native`: Python bindings that borrow arrays, call `kernels` and return arrays.

// Each family uses its own part of the shared code.
#![cfg_attr(not(feature = "all-families"), allow(unused))]

mod array;
mod cuda;
mod device;
#[cfg(feature = "elementwise")]
mod elementwise;
mod error;
#[cfg(feature = "graph")]
mod graph;
mod memory;
mod names;
mod openmp;
mod query;
#[cfg(feature = "reduce")]
mod reduce;
mod registry;
mod threads;
mod torch_allocator;

use kernels::Expression;
use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_NODES", Expression::MAX_NODES)?;
    module.add("MAX_OPERANDS", Expression::MAX_OPERANDS)?;
    module.add_function(wrap_pyfunction!(memory::release_cached_memory, module)?)?;
    #[cfg(feature = "elementwise")]
    elementwise::register(module)?;
    #[cfg(feature = "graph")]
    graph::register(module)?;
    #[cfg(feature = "reduce")]
    reduce::register(module)?;
    registry::register(module)?;
    threads::register(module)
}
