//! Bindings of the graph family: entry points that serve every operation.

mod axes;
mod batched_index;
mod calls;
mod device_structure;
mod fingerprint;
mod groups;
mod lazy;
mod operation;
mod structure;
mod tangent;

use pyo3::prelude::*;

kernels::specs!("specs/pyg.toml");

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<operation::Operation>()?;
    module.add_class::<lazy::Lazy>()?;
    module.add_class::<structure::Structure>()?;
    module.add_function(wrap_pyfunction!(calls::force_generic_graph_path, module)?)?;
    module.add_function(wrap_pyfunction!(fingerprint::compute_fingerprint, module)?)?;
    module.add_function(wrap_pyfunction!(calls::explain_forward, module)?)?;
    module.add_function(wrap_pyfunction!(batched_index::flatten_index, module)?)?;
    module.add_function(wrap_pyfunction!(groups::parse_dtype, module)?)?;
    module.add_function(wrap_pyfunction!(groups::reduce_groups, module)?)?;
    module.add_function(wrap_pyfunction!(groups::multiply_complex_groups, module)?)?;
    module.add_function(wrap_pyfunction!(calls::forward, module)?)?;
    module.add_function(wrap_pyfunction!(calls::accumulate, module)?)?;
    module.add_function(wrap_pyfunction!(calls::backward, module)?)
}
