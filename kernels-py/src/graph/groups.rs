//! The kernels of `kernels_rs.group_by`, which selects the dtype.

use kernels::graph::Segments;
use kernels::{Complex64, Host, Tensor};
use pyo3::prelude::*;

use super::operation::Operation;
use super::structure::{copy_groups, with_borrowed_groups};
use crate::array::{self, Array, Library, Output};
use crate::error::{Error, Result, parse_count};
use crate::names::get_dtype_name;
use crate::threads;

/// Wider rows may be sorted, and a copy finds out whether the index is sorted already.
const MAX_BORROWED_WIDTH: usize = 4;

/// Calls `reduce` with the groups of `index`, and with `values`, which has a row for each index.
#[inline]
fn run_on_groups(
    values: &Bound<'_, PyAny>,
    index: &Bound<'_, PyAny>,
    num_groups: Option<i128>,
    reduce: impl FnOnce(&Segments<'_>, &Array) -> Result<Output> + Send,
) -> Result<Py<PyAny>> {
    let py = values.py();
    let (values, index) = (Array::new("values", values)?, Array::new("index", index)?);
    let group_count = num_groups.map(|count| parse_count("num_groups", count)).transpose()?;
    let work_size = values.element_count().max(index.element_count()).max(group_count.unwrap_or(0));
    let output = threads::run(py, Library::NumPy, work_size, || {
        let check_and_reduce = |groups: &Segments<'_>| {
            if values.shape.first() == Some(&groups.rows()) {
                return reduce(groups, &values);
            }
            let expected = format!("{} rows, one per index", groups.rows());
            Err(Error::value_error("values", expected, format!("shape {:?}", values.shape)))
        };
        match values.element_count() / MAX_BORROWED_WIDTH <= index.element_count() {
            true => with_borrowed_groups(&index, group_count, check_and_reduce),
            false => check_and_reduce(&copy_groups(&index, group_count)?),
        }
    })?;
    output.into_python(py, Library::NumPy)
}

/// The full name of a dtype argument.
#[pyfunction]
pub fn parse_dtype(argument: &str, dtype: &Bound<'_, PyAny>) -> Result<&'static str> {
    array::parse_dtype(argument, dtype).map(get_dtype_name)
}

/// Runs a scatter, and returns its argmax if `operation` has one. An empty group gets the identity.
#[pyfunction]
pub fn reduce_groups(
    operation: &Operation,
    values: &Bound<'_, PyAny>,
    index: &Bound<'_, PyAny>,
    num_groups: Option<i128>,
) -> Result<Py<PyAny>> {
    run_on_groups(values, index, num_groups, |groups, values| {
        let call = groups.on(&Host).call(operation.inner.clone(), [values.host_view("values")?]);
        Ok(match operation.returns_argmax {
            true => call.run_with_winners()?.1.edges()?.into(),
            false => call.identity_in_empty_rows().run()?.into(),
        })
    })
}

/// The running product of each group of complex128 values, which have one axis. A complex product
/// mixes two columns, so it is no graph reducer.
#[pyfunction]
pub fn multiply_complex_groups(
    values: &Bound<'_, PyAny>,
    index: &Bound<'_, PyAny>,
    num_groups: Option<i128>,
) -> Result<Py<PyAny>> {
    run_on_groups(values, index, num_groups, |groups, values| {
        let mut products = Tensor::from_fn(&[groups.count()], |_| Complex64::ONE)?;
        let (table, factors) = (&mut products[..], values.to_slice::<Complex64>("values")?);
        groups.segment_ids()?.zip(&*factors).for_each(|(group, factor)| table[group] *= factor);
        Ok(products.into())
    })
}
