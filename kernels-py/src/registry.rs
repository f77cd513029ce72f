//! Bindings that list specializations and explain dispatch decisions.

use std::collections::BTreeMap;

use kernels::registry::{self, Key};
use kernels_spec::{Field, SymbolTable};
use pyo3::prelude::*;

use crate::error::Result;
use crate::names::to_python_name;
use crate::query::Query;

/// A dispatch key (tuple), the path that a call with that key takes, and the reason.
///
/// >>> explanation = explain("op=std dtype=float16")
/// >>> explanation.fields["reducer"], explanation.fields["compute"]
/// ('std', 'float32')
/// >>> explanation.spec_fields["reducer"], explanation.spec_fields["compute"]
/// ('stddev', 'f32')
#[pyclass(frozen, module = "kernels_rs")]
pub struct Explanation {
    inner: kernels::Explanation,
    /// The caller's name for the reducer. A key does not tell `any` from `lor`, for example.
    reducer_alias: Option<&'static str>,
}

impl From<kernels::Explanation> for Explanation {
    fn from(inner: kernels::Explanation) -> Self {
        Self { inner, reducer_alias: None }
    }
}

impl Explanation {
    fn new(query: &Query, key: Key) -> Self {
        let reducer_alias = query.find_alias(key).map(|alias| alias.name);
        Self { inner: registry::explain(key), reducer_alias }
    }

    /// The name of each field of the key, and Python's name for its value.
    fn iterate_fields(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        SymbolTable::linked().get_names(self.inner.key).map(|(field, spec_name)| {
            let alias = self.reducer_alias.filter(|_| field == Field::Reducer);
            (field.name(), alias.unwrap_or_else(|| to_python_name(field, spec_name)))
        })
    }
}

#[pymethods]
impl Explanation {
    /// The dispatch key, as a dict from field name to Python's name for the value.
    #[getter]
    fn fields(&self) -> BTreeMap<&'static str, &'static str> {
        self.iterate_fields().collect()
    }

    /// As `fields`, with the names that a spec file uses.
    #[getter]
    fn spec_fields(&self) -> BTreeMap<&'static str, &'static str> {
        let names = SymbolTable::linked().get_names(self.inner.key);
        names.map(|(field, name)| (field.name(), name)).collect()
    }

    /// `"specialized"` or `"generic"`.
    #[getter]
    fn path(&self) -> String {
        self.inner.path.to_string()
    }

    /// The reason why `path` was selected.
    #[getter]
    fn reason(&self) -> &'static str {
        self.inner.reason
    }

    /// The SIMD instruction set that the kernel uses.
    #[getter]
    fn simd(&self) -> String {
        self.inner.simd.to_string()
    }

    /// The `file:line` of the spec entry that lists the key, or `None`.
    #[getter]
    fn spec(&self) -> Option<String> {
        self.inner.specialization.map(|entry| format!("{}:{}", entry.file(), entry.line()))
    }

    fn __repr__(&self) -> String {
        let terms = self.iterate_fields().map(|(field, name)| format!("{field}={name}"));
        let (text, key_text) = (self.inner.to_string(), self.inner.key.to_string());
        Vec::from_iter(terms).join(" ") + text.strip_prefix(&key_text).unwrap_or(&text)
    }
}

/// Explains how the key that the `field=value` terms in `words` specify is dispatched.
///
/// A value has its name in Python (`argmax`, `float32`) or in specs (`idxmax`, `f32`). `any` is
/// NumPy's, as in `reduce`. `op` may be a function of `kernels_rs.ops`, or an op of `reduce`.
/// `index`, the dtype of a graph's index arrays, defaults to `int64`.
///
/// Set `KERNELS_TRACE=1` to log the key and path of each call that a program makes.
///
/// >>> explain("op=mul selectors=src,edge reducer=sum index=int32 dtype=float32").path
/// 'specialized'
/// >>> explain("op=u_mul_e_sum dtype=bfloat16").fields["selectors"]
/// 'src,edge'
/// >>> explain("op=argmax dtype=int64").fields["family"]
/// 'reduce'
#[pyfunction]
fn explain(words: &str) -> Result<Explanation> {
    let query = Query::parse(words)?;
    Ok(Explanation::new(&query, query.resolve_key()?))
}

/// Lists the specializations that match the terms in `words`, which are as in `explain`. A term may
/// also be a family (graph, reduce or elementwise), and a repeated field matches each of its values.
///
/// >>> {entry.fields["dtype"] for entry in registry("graph op=mul dtype=float32")}
/// {'float32'}
#[pyfunction(name = "registry", signature = (words = ""))]
fn list_specializations(words: &str) -> Result<Vec<Explanation>> {
    let query = Query::parse(words)?;
    let keys = registry::all().into_iter().map(|entry| entry.key());
    Ok(keys.filter(|&key| query.matches(key)).map(|key| Explanation::new(&query, key)).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Explanation>()?;
    module.add_function(wrap_pyfunction!(explain, module)?)?;
    module.add_function(wrap_pyfunction!(list_specializations, module)?)
}
