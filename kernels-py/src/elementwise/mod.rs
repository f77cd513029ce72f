//! Bindings of the elementwise family.

mod input;
mod prepared_calls;
mod qtype;
mod quantized;

use std::sync::LazyLock;

use kernels::elementwise::{Encoding, Mode, Operation, Packing, Rounding, on};
use kernels::{DType, Dyn, Expression};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::input::Input;
use self::qtype::QType;
use self::quantized::Quantized;
use crate::array::{Array, Destination, Library, Output, deliver_result, parse_dtype, run_call};
use crate::device::{Device, Task, run_task};
use crate::error::{Error, Result, parse_choice};
use crate::names::translate_dtypes;

const INPUT_NAMES: [&str; 6] = ["input 0", "input 1", "input 2", "input 3", "input 4", "input 5"];

/// The device-independent arguments of a call.
struct Request<'a> {
    operation: Operation<'a>,
    inputs: &'a [Input<'a>],
    /// `None` for the library's default.
    output: Option<Encoding<'a>>,
    qtype: Option<&'a QType>,
    rounding: Rounding,
    clamp: Option<[f64; 2]>,
    out: Option<(&'a Destination, Option<&'a Quantized>)>,
}

impl Task for Request<'_> {
    /// The output unless it was written to `out`, and the shape of its values if they are packed.
    type Output = (Option<Output>, Option<Vec<usize>>);

    fn work_size(&self) -> usize {
        broadcast_size(self.inputs.iter().filter_map(Input::as_array))
    }

    fn run<P: Device>(self, processor: &P) -> Result<Self::Output> {
        let Self { operation, inputs, output, qtype, rounding, clamp, out } = self;
        let (destination, packing) = (out.map(|out| out.0), qtype.and_then(QType::get_packing));
        let mut operands = SmallVec::<_, 4>::new();
        for input in inputs {
            operands
                .push(input.to_operand::<P>(inputs, destination.filter(|_| packing.is_none()))?);
        }
        let mut call = on(processor).apply(operation, operands).rounding(rounding);
        if let Some(output) = output {
            call = call.output(output);
        }
        if let Some([low, high]) = clamp {
            call = call.clamp(low, high);
        }
        let mut packed_shape = None;
        if let Some(qtype) = qtype.filter(|qtype| qtype.is_per_block() || packing.is_some()) {
            let shape = call.shape()?;
            qtype.check_scale_shape("dtype", &shape)?;
            if let Some((destination, Some(quantized))) = out {
                quantized.check_packed_shape(&destination.array, &shape)?;
            }
            packed_shape = packing.map(|_| shape);
        }
        Ok((run_call(&call.typed::<Dyn>(), destination, Error::from)?, packed_shape))
    }
}

/// Applies `mode`, such as `"QADD"`, elementwise to arrays, `Quantized` arrays and numbers, with
/// broadcasting and NumPy's type promotion. `modes()` lists the modes and their formulas.
///
/// `mode` may also be a function of up to six `Expression`s, such as
/// `lambda x, bias: (x + bias).relu()`, which runs as one pass on the decoded values, in float32 or
/// float64.
///
/// `dtype` is the output dtype: a `QType`, which returns a `Quantized`, or an unquantized dtype. It
/// defaults to the mode's fixed output dtype if there is one, then to the `QType` of the first array,
/// and otherwise to the inputs' common dtype.
/// `rounding` is `"half_away"`, as in MegDNN, or `"half_even"`, as in ONNX and PyTorch.
/// `clamp=(low, high)` clamps the real-valued result.
///
/// `out` receives the result and is returned, and may be an input. It is an array of the result's dtype,
/// or a `Quantized`, whose `QType` is then the output's.
///
/// >>> x = quantize(np.float32([1, -3]), QType("qint8", 0.5))
/// >>> elementwise("QADD", x, x, dtype=QType("qint8", 1.0)).codes.tolist()
/// [2, -6]
/// >>> elementwise(lambda a: a.relu() + 1, x, dtype="float32").tolist()
/// [2.0, 1.0]
/// >>> counts = np.int64([7, -7])
/// >>> elementwise("QFLOOR_DIV", counts, 2, out=counts).tolist()
/// [3, -4]
#[pyfunction]
#[pyo3(signature = (mode, *inputs, dtype = None, rounding = "half_away", clamp = None, out = None))]
fn elementwise(
    mode: &Bound<'_, PyAny>,
    inputs: &Bound<'_, PyTuple>,
    dtype: Option<&Bound<'_, PyAny>>,
    rounding: &str,
    clamp: Option<[f64; 2]>,
    out: Option<&Bound<'_, PyAny>>,
) -> Result<Py<PyAny>> {
    let roundings = [("half_away", Rounding::HalfAway), ("half_even", Rounding::HalfEven)];
    let operation = match mode.cast::<PyString>() {
        Ok(name) => parse_operation(name.to_str()?)?,
        Err(_) => trace_function(mode, inputs.len())?.into(),
    };
    let rounding = parse_choice("rounding", rounding, &roundings)?;
    let plain_dtype = dtype.filter(|dtype| !dtype.is_exact_instance_of::<QType>());
    let plain_dtype = plain_dtype.map(|dtype| parse_dtype("dtype", dtype)).transpose()?;
    if let (&Operation::Mode(mode), None) = (&operation, clamp)
        && dtype.is_some() == plain_dtype.is_some()
        && let Some(result) = prepared_calls::try_run(mode, inputs, plain_dtype, out)
    {
        return Ok(result.unbind());
    }
    run_operation(operation, inputs, (dtype, plain_dtype), rounding, clamp, out)
}

/// `dtype` is the argument of that name, and its value unless it is a `QType`.
#[inline(never)]
fn run_operation(
    operation: Operation<'static>,
    inputs: &Bound<'_, PyTuple>,
    (dtype, plain_dtype): (Option<&Bound<'_, PyAny>>, Option<DType>),
    rounding: Rounding,
    clamp: Option<[f64; 2]>,
    out: Option<&Bound<'_, PyAny>>,
) -> Result<Py<PyAny>> {
    let py = inputs.py();
    let objects: SmallVec<_, 4> = inputs.iter().collect();
    let mut inputs = SmallVec::<Input<'_>, 4>::new();
    for object in &objects {
        inputs.push(Input::new(object)?);
    }
    let quantized_out = out.and_then(|out| out.cast_exact::<Quantized>().ok()).map(Bound::get);
    let qtype = choose_qtype(&operation, &inputs, dtype, quantized_out)?;
    let output = qtype.map(|qtype| qtype.get().encoding()).or(plain_dtype.map(Encoding::from));
    let destination = match out {
        None => None,
        Some(out) if qtype.is_some() && quantized_out.is_none() => {
            return Err(Error::type_error(
                "out",
                "a Quantized, as the result is quantized",
                out.get_type(),
            ));
        }
        Some(out) => {
            let is_packed = qtype.is_some_and(|qtype| qtype.get().get_packing().is_some());
            let select = |can_be_in_place: bool| {
                let selected = inputs
                    .iter()
                    .filter(move |input| can_be_in_place != (is_packed || input.is_packed()));
                selected.filter_map(Input::as_array)
            };
            let codes = quantized_out.map_or(out, |quantized| quantized.codes.bind(py));
            Some(Destination::new_in_place(codes, select(false), select(true))?)
        }
    };

    let request = Request {
        operation,
        inputs: &inputs,
        output,
        qtype: qtype.map(Py::get),
        rounding,
        clamp,
        out: destination.as_ref().map(|destination| (destination, quantized_out)),
    };
    let named_inputs = INPUT_NAMES
        .into_iter()
        .zip(&inputs)
        .filter_map(|(name, input)| Some((name, input.as_array()?)));
    let arrays =
        named_inputs.chain(destination.iter().map(|destination| ("out", &destination.array)));
    let library = Library::from_arrays(inputs.iter().filter_map(Input::as_array));
    let (result, packed_shape) = run_task(py, library, arrays, request)?;
    let codes = deliver_result(py, result, destination, library)?;
    let (None, Some(qtype)) = (out, qtype) else {
        return Ok(out.map_or(codes, |out| out.clone().unbind()));
    };
    let (length, shape) = match qtype.get().get_packing() {
        Some(Packing::Flat) => (None, packed_shape),
        _ => (packed_shape.and_then(|shape| shape.last().copied()), None),
    };
    Ok(Py::new(py, Quantized { codes, dtype: qtype.clone_ref(py), length, shape })?.into_any())
}

/// The `QType` of the result, if it is quantized.
#[inline]
fn choose_qtype<'a>(
    operation: &Operation<'_>,
    inputs: &[Input<'a>],
    dtype: Option<&'a Bound<'_, PyAny>>,
    out: Option<&'a Quantized>,
) -> Result<Option<&'a Py<QType>>> {
    let explicit = dtype.and_then(|dtype| dtype.cast_exact::<QType>().ok()).map(Bound::as_unbound);
    match (dtype, out) {
        (Some(dtype), Some(out)) if explicit.is_none_or(|qtype| qtype.get() != out.dtype.get()) => {
            Err(Error::value_error("dtype", "None or the QType of out", dtype))
        }
        (_, Some(out)) => Ok(Some(&out.dtype)),
        (None, None) if operation.signature().out.is_none() => {
            match inputs.iter().find(|input| input.as_array().is_some()).and_then(Input::get_qtype)
            {
                Some(qtype) if qtype.get().is_per_channel() => Err(kernels::Error::Missing {
                    argument: "dtype",
                    expected: "output dtype, required as the first input has per-channel scales"
                        .into(),
                }
                .into()),
                inherited => Ok(inherited),
            }
        }
        _ => Ok(explicit),
    }
}

/// Uses a hash map: the library's parser searches all modes linearly, which slows small calls.
fn parse_operation(name: &str) -> Result<Operation<'static>> {
    static MODES: LazyLock<FxHashMap<&str, Mode>> =
        LazyLock::new(|| Mode::all().into_iter().map(|mode| (mode.name(), mode)).collect());
    Ok(MODES.get(name).map_or_else(|| name.parse(), |&mode| Ok(mode.into()))?)
}

/// The expression that `function` returns for `input_count` operands.
#[inline(never)]
fn trace_function(function: &Bound<'_, PyAny>, input_count: usize) -> Result<Expression> {
    static BUILD_FORMULA: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if !(1..=INPUT_NAMES.len()).contains(&input_count) {
        let expected = format!("1 to {} arrays", INPUT_NAMES.len());
        return Err(Error::value_error("inputs", expected, input_count));
    }
    let formula = BUILD_FORMULA
        .import(function.py(), "kernels_rs._expression", "build_elementwise_formula")?
        .call1((function, input_count))?;
    let names = &["x0", "x1", "x2", "x3", "x4", "x5"][..input_count];
    let expression = Expression::parse(formula.extract()?, names)?;
    // An input that the function ignores still counts for the arity and the shape.
    Ok(match expression.operand_count() < input_count {
        true => {
            Expression::call("broadcast", &[&expression, &Expression::operand(input_count - 1)])?
        }
        false => expression,
    })
}

fn broadcast_size<'a>(arrays: impl Iterator<Item = &'a Array> + Clone) -> usize {
    let max_axis_len = |axis_from_end| {
        arrays.clone().filter_map(|array| array.shape.iter().nth_back(axis_from_end).copied()).max()
    };
    (0..).map_while(max_axis_len).fold(1, usize::saturating_mul)
}

/// Returns the name, input count, formula and notes of each mode, sorted by name.
#[pyfunction]
fn list_modes() -> Vec<(&'static str, usize, &'static str, String)> {
    let describe_mode = |mode: Mode| {
        (mode.name(), mode.arity(), mode.formula_text(), translate_dtypes(mode.notes()))
    };
    Mode::all().into_iter().map(describe_mode).collect()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<QType>()?;
    module.add_class::<Quantized>()?;
    module.add_function(wrap_pyfunction!(elementwise, module)?)?;
    module.add_function(wrap_pyfunction!(list_modes, module)?)
}
