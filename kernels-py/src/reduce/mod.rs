//! Bindings of the reduce family.

mod coo;
mod keywords;
mod operand;
mod pattern;
mod prepared_calls;

use kernels::reduce::{self as family, Input, Request};
use kernels::{Call, DType, Dyn, Host};
use pyo3::prelude::*;
use smallvec::SmallVec;

use self::keywords::Keywords;
use self::operand::Operand;
pub use self::pattern::Pattern;
use self::prepared_calls::PreparedCall;
use crate::array::{Destination, Library, Output, deliver_result, run_call};
use crate::device::{Device, Task, run_task};
use crate::error::{Error, Result};

/// NumPy's limit.
const MAX_AXES: usize = 64;

#[derive(Clone, Copy)]
enum Operation<'a> {
    Reduce {
        axes: Option<&'a [isize]>,
        keeps_dims: bool,
        ddof: f64,
    },
    /// With no `axis`, the input is flattened.
    Scan {
        axis: Option<isize>,
    },
}

struct ReduceTask<'a> {
    operand: &'a Operand,
    keywords: &'a Keywords<'a>,
    operation: Operation<'a>,
    out: Option<&'a Destination>,
}

#[inline]
fn run_for_python(
    py: Python<'_>,
    operand: &Operand,
    keywords: &Keywords<'_>,
    operation: Operation<'_>,
    out: Option<&Bound<'_, PyAny>>,
) -> Result<Py<PyAny>> {
    let values = &operand.values;
    keywords.check_nan_rule(values.dtype)?;
    let out = out.map(|out| Destination::new(out, operand.list_arrays())).transpose()?;
    let arrays = [("x", values)].into_iter().chain(out.as_ref().map(|out| ("out", &out.array)));
    let task = ReduceTask { operand, keywords, operation, out: out.as_ref() };
    let result = run_task(py, values.library, arrays, task)?;
    deliver_result(py, result, out, values.library)
}

impl ReduceTask<'_> {
    fn get_default_dtype(&self) -> DType {
        let (Operand { values, original_dtype, .. }, op) = (self.operand, self.keywords.op);
        let input_dtype = self.keywords.compute.or(*original_dtype).unwrap_or(values.dtype);
        let is_signed_sum = values.library == Library::Torch && values.dtype != DType::U64;
        match op.reducer.result_dtype(input_dtype) {
            // Python's indices are signed, and so are PyTorch's sums.
            DType::U64 if is_signed_sum || op.is_index() => DType::I64,
            dtype => dtype,
        }
    }

    /// Applies the keyword arguments to `call`.
    #[inline]
    fn apply_keywords<'c, const IS_SCAN: bool, P: Device>(
        &self,
        call: Call<'c, Request<'c, IS_SCAN>, Dyn, P>,
    ) -> Call<'c, Request<'c, IS_SCAN>, Dyn, P> {
        let Keywords { dtype, compute, absent, nan, .. } = *self.keywords;
        let mut call = call.out_dtype(dtype.unwrap_or_else(|| self.get_default_dtype()));
        if let Some(dtype) = compute.or(self.operand.compute) {
            call = call.compute(dtype);
        }
        if let Some(rule) = absent {
            call = call.absent(rule);
        }
        if let Some(rule) = nan {
            call = call.nan(rule);
        }
        call
    }

    /// Passes the call on `input` to the function for its operation.
    #[inline]
    fn with_call<'c, P: Device, T>(
        &self,
        processor: &'c P,
        input: Input<'c, Dyn, P>,
        on_reduce: impl FnOnce(&Call<'c, Request<'c, false>, Dyn, P>) -> T,
        on_scan: impl FnOnce(&Call<'c, Request<'c, true>, Dyn, P>) -> T,
    ) -> T {
        let (on, reducer) = (family::on(processor), self.keywords.op.reducer);
        match self.operation {
            Operation::Reduce { axes, keeps_dims, ddof } => {
                let mut call = on.reduce::<Dyn, Dyn>(reducer, input).ddof(ddof);
                if let Some(axes) = axes {
                    call = call.axes(axes);
                }
                on_reduce(&self.apply_keywords(if keeps_dims { call.keep_dims() } else { call }))
            }
            Operation::Scan { axis } => {
                let call = on.scan::<Dyn, Dyn>(reducer, input, axis.unwrap_or(0));
                on_scan(&self.apply_keywords(if axis.is_none() { call.flatten() } else { call }))
            }
        }
    }
}

/// Prepares a call on the dense host array `x`, with no keyword arguments.
#[cold]
fn prepare_call(x: &Bound<'_, PyAny>, op: &str, operation: Operation<'_>) -> Result<PreparedCall> {
    let keywords = &Keywords::parse(op, [None; 2], [None; 2])?;
    let operand = &Operand::new(x, keywords, None)?;
    let task = ReduceTask { operand, keywords, operation, out: None };
    operand.with_input(&Host, |input| {
        task.with_call(
            &Host,
            input,
            |call| Ok((call.prepare()?, call.dtype()?, call.shape()?)),
            |call| Ok((call.prepare()?, call.dtype()?, call.shape()?)),
        )
    })
}

impl Task for ReduceTask<'_> {
    type Output = Option<Output>;

    fn work_size(&self) -> usize {
        self.operand.work_size()
    }

    fn run<P: Device>(self, processor: &P) -> Result<Option<Output>> {
        let convert_error = |error| self.keywords.op.convert_error(error);
        self.operand.with_input(processor, |input| {
            self.with_call(
                processor,
                input,
                |call| run_call(call, self.out, convert_error),
                |call| run_call(call, self.out, convert_error),
            )
        })
    }
}

fn parse_axes(axis: &Bound<'_, PyAny>) -> Result<SmallVec<isize, 4>> {
    let axes = match axis.is_instance_of::<pyo3::types::PyInt>() {
        true => axis.extract().map(|axis| [axis].into()),
        // Check the length first, so that an unbounded iterable is never collected.
        false => match axis.try_iter() {
            Ok(axes) if axis.len().is_ok_and(|len| len <= MAX_AXES) => {
                axes.map(|item| item?.extract()).collect()
            }
            _ => axis.extract().map(|axis| [axis].into()),
        },
    };
    axes.map_err(|_| Error::type_error("axis", "an axis or a tuple of them", axis))
}

/// Reduces `x` over `axis`, or over all axes if it is `None`. `x` is an array, a tensor, a SciPy
/// sparse array, a COO, CSR or CSC tensor, or a `Matrix`. The result is dense.
///
/// Aggregates, as in NumPy: sum, prod, min, max, minmax, argmin, argmax, mean, var, std, any and
/// all. They treat absent entries as zero and propagate NaN; any and all treat NaN as true.
///
/// Monoids, as in GraphBLAS: plus, times, min_monoid, max_monoid, any_monoid (the first stored
/// entry), lor, land, lxor, lxnor, bor, band, bxor and bxnor. They skip absent entries, and
/// min_monoid and max_monoid skip NaN.
///
/// `absent` (`"zero"` or `"skip"`) and `nan` (`"propagate"` or `"skip"`) override these defaults.
/// `dtype` is the output dtype, and `compute` the accumulation dtype. var and std divide by
/// `count - ddof`. `out` is an array or tensor of the result's shape and dtype, which is
/// overwritten and returned. It may overlap `x`.
///
/// >>> x = np.array([[1, 5, 3], [4, 2, 6]])
/// >>> reduce(x, "sum", axis=0).tolist()
/// [5, 7, 9]
/// >>> reduce(x, "argmax", axis=1).tolist()
/// [1, 2]
#[pyfunction]
#[pyo3(signature = (
    x, op, axis = None, keepdims = false, absent = None, *, nan = None, dtype = None, compute = None,
    ddof = 0.0, out = None
))]
#[expect(clippy::too_many_arguments, reason = "they are keywords")]
fn reduce(
    x: &Bound<'_, PyAny>,
    op: &str,
    axis: Option<&Bound<'_, PyAny>>,
    keepdims: bool,
    absent: Option<&str>,
    nan: Option<&str>,
    dtype: Option<&Bound<'_, PyAny>>,
    compute: Option<&Bound<'_, PyAny>>,
    ddof: f64,
    out: Option<&Bound<'_, PyAny>>,
) -> Result<Py<PyAny>> {
    let axes = axis.map(parse_axes).transpose()?;
    let operation = Operation::Reduce { axes: axes.as_deref(), keeps_dims: keepdims, ddof };
    if !keepdims
        && ddof == 0.0
        && absent.or(nan).is_none()
        && dtype.or(compute).or(out).is_none()
        && let None | Some([_]) = axes.as_deref()
        && let arguments = (op, axes.as_ref().map(|axes| axes[0]), false)
        && let Some(result) =
            prepared_calls::try_run(x, arguments, || prepare_call(x, op, operation))
    {
        return Ok(result.unbind());
    }
    let keywords = Keywords::parse(op, [absent, nan], [dtype, compute])?;
    let operand = Operand::new(x, &keywords, Some(axes.as_deref().unwrap_or_default()))?;
    run_for_python(x.py(), &operand, &keywords, operation, out)
}

/// Computes the inclusive scan (cumulative sum, prod, min or max) of `x` along `axis`.
///
/// With `axis=None` it scans the elements in row-major order, and the output has one axis. The
/// output is dense. `x` and the keyword arguments are as in `reduce`.
///
/// >>> scan(np.array([1, 2, 3]), "sum").tolist()
/// [1, 3, 6]
/// >>> scan(np.array([[1, 2], [3, 4]]), "sum", axis=None, out=np.empty(4, int)).tolist()
/// [1, 3, 6, 10]
#[pyfunction]
#[pyo3(
    signature = (
        x, op, axis = Some(-1), absent = None, *, nan = None, dtype = None, compute = None, out = None
    ),
    text_signature = "(x, op, axis=-1, absent=None, *, nan=None, dtype=None, compute=None, out=None)"
)]
#[expect(clippy::too_many_arguments, reason = "they are keywords")]
fn scan(
    x: &Bound<'_, PyAny>,
    op: &str,
    axis: Option<isize>,
    absent: Option<&str>,
    nan: Option<&str>,
    dtype: Option<&Bound<'_, PyAny>>,
    compute: Option<&Bound<'_, PyAny>>,
    out: Option<&Bound<'_, PyAny>>,
) -> Result<Py<PyAny>> {
    let operation = Operation::Scan { axis };
    if absent.or(nan).is_none()
        && dtype.or(compute).or(out).is_none()
        && let Some(result) =
            prepared_calls::try_run(x, (op, axis, true), || prepare_call(x, op, operation))
    {
        return Ok(result.unbind());
    }
    let keywords = Keywords::parse(op, [absent, nan], [dtype, compute])?;
    let operand = Operand::new(x, &keywords, None)?;
    run_for_python(x.py(), &operand, &keywords, operation, out)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Pattern>()?;
    module.add_function(wrap_pyfunction!(coo::sort_coo, module)?)?;
    module.add_function(wrap_pyfunction!(reduce, module)?)?;
    module.add_function(wrap_pyfunction!(scan, module)?)
}
