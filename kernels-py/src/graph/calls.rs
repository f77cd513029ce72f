//! The forward and the backward call of any graph operation, on any dtype and device.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kernels::graph::{Call, Outputs, Winners};
use kernels::{Dyn, Path};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::operation::Operation;
use super::structure::{Kind, Structure};
use crate::array::{Array, Destination, Library, Output, deliver_result};
use crate::device::{Device, Task, run_task};
use crate::error::{Error, Result};
use crate::registry::Explanation;

static IS_GENERIC_PATH_FORCED: AtomicBool = AtomicBool::new(false);

/// Makes every graph call of the process ignore specializations, for tests and benchmarks.
#[pyfunction]
pub fn force_generic_graph_path(is_forced: bool) {
    IS_GENERIC_PATH_FORCED.store(is_forced, Relaxed);
}

/// An operation on a structure, and its borrowed inputs.
struct Request<'a> {
    structure: &'a Structure,
    operation: &'a Operation,
    inputs: Vec<Array>,
}

impl<'a> Request<'a> {
    fn new(
        structure: &'a Structure,
        operation: &'a Operation,
        inputs: &[Bound<'_, PyAny>],
    ) -> Result<Self> {
        Self::with_borrow(structure, operation, inputs, Array::new)
    }

    /// Converts each named input with `borrow`.
    fn with_borrow<'py>(
        structure: &'a Structure,
        operation: &'a Operation,
        inputs: &[Bound<'py, PyAny>],
        borrow: impl Fn(&str, &Bound<'py, PyAny>) -> Result<Array>,
    ) -> Result<Self> {
        let names = &operation.input_names;
        if names.len() != inputs.len() {
            return Err(Error::value_error("inputs", names.join(", "), inputs.len()));
        }
        let mut arrays = Vec::with_capacity(inputs.len());
        for (name, input) in names.iter().zip(inputs) {
            arrays.push(borrow(name, input)?);
        }
        Ok(Self { structure, operation, inputs: arrays })
    }

    fn work_size(&self) -> usize {
        self.inputs.iter().map(Array::element_count).fold(self.structure.work_size(), usize::max)
    }

    fn named_inputs(&self) -> impl Iterator<Item = (&'static str, &Array)> {
        self.operation.input_names.iter().copied().zip(&self.inputs)
    }

    fn build_call<P: Device>(&'a self, processor: &'a P) -> Result<Call<'a, 'a, Dyn, P>> {
        let Structure { kind, mappings, out_mapping } = self.structure;
        let mut views = SmallVec::<_, 3>::new();
        for (name, array) in self.named_inputs() {
            views.push(P::borrow(name, array)?);
        }
        let operation = self.operation.inner.clone();
        let mut call = match kind {
            Kind::Graph(graph) => graph.on(processor).call(operation, views),
            Kind::Segments(segments) => segments.on(processor).call(operation, views),
        };
        if IS_GENERIC_PATH_FORCED.load(Relaxed) {
            call = call.force(Path::Generic);
        }
        for (index, mapping) in mappings.iter().enumerate() {
            if let Some(mapping) = mapping {
                call = call.mapping(index, &mapping[..]);
            }
        }
        Ok(match out_mapping {
            Some((mapping, row_count)) => call.out_mapping(&mapping[..], *row_count),
            None => call,
        })
    }
}

struct ForwardTask<'a> {
    request: &'a Request<'a>,
    saves_state: bool,
}

impl Task for ForwardTask<'_> {
    /// The result, the argmax edges or weights if the operation returns them, and the state.
    type Output = [Option<Output>; 3];

    fn work_size(&self) -> usize {
        self.request.work_size()
    }

    fn run<P: Device>(self, processor: &P) -> Result<Self::Output> {
        let (operation, call) = (self.request.operation, self.request.build_call(processor)?);
        let saves_state = self.saves_state && operation.inner.has_state();
        let (out, extra_output, state) = if operation.returns_argmax {
            let (out, argmax): (_, Winners<P>) = call.run_with_winners()?;
            (out, Some(P::to_output::<i64>(argmax.edges()?)), Some(argmax.into_state()))
        } else if operation.returns_weights {
            let Outputs { out, state, weights, .. } = call.run_with_weights()?;
            (out, weights.map(P::to_output::<Dyn>), state)
        } else if saves_state {
            let Outputs { out, state, .. } = call.run_with_state()?;
            (out, None, state)
        } else {
            (call.run()?, None, None)
        };
        let state = state.filter(|_| saves_state).map(P::to_output::<Dyn>);
        Ok([Some(P::to_output::<Dyn>(out)), extra_output, state.map(Output::cast_to_signed)])
    }
}

struct AccumulateTask<'a> {
    /// No input overlaps `out`.
    request: &'a Request<'a>,
    out: &'a Destination,
    alpha: f64,
    beta: f64,
}

impl Task for AccumulateTask<'_> {
    type Output = ();

    fn work_size(&self) -> usize {
        self.request.work_size().max(self.out.array.element_count())
    }

    fn run<P: Device>(self, processor: &P) -> Result<()> {
        // SAFETY: a `Destination` is writable, and `accumulate` copied each input that overlaps it.
        let out = unsafe { P::borrow_mut("out", &self.out.array) }?;
        Ok(self
            .request
            .build_call(processor)?
            .accumulate_scaled_into(self.alpha, self.beta, out)?)
    }
}

struct ExplainTask<'a>(&'a Request<'a>);

impl Task for ExplainTask<'_> {
    type Output = Explanation;

    fn work_size(&self) -> usize {
        0
    }

    fn run<P: Device>(self, processor: &P) -> Result<Explanation> {
        Ok(self.0.build_call(processor)?.explain()?.into())
    }
}

struct BackwardTask<'a> {
    request: &'a Request<'a>,
    state: Option<&'a Array>,
    grad_out: &'a Array,
    needs_grad: &'a [bool],
}

impl Task for BackwardTask<'_> {
    type Output = Vec<Option<Output>>;

    fn work_size(&self) -> usize {
        self.request.work_size()
    }

    fn run<P: Device>(self, processor: &P) -> Result<Self::Output> {
        let Self { request, state, grad_out, needs_grad } = self;
        let mut backward =
            request.build_call(processor)?.backward(P::borrow("grad_out", grad_out)?);
        if request.operation.inner.is_softmax() {
            backward = backward.state::<Dyn>(P::borrow("out", &request.inputs[0])?);
        } else if let Some(state) = state {
            backward = backward.state::<Dyn>(P::borrow("state", state)?);
        }
        let gradients = backward.gradients(needs_grad)?.into_iter();
        Ok(gradients.map(|gradient| gradient.map(P::to_output::<Dyn>)).collect())
    }
}

/// Runs `operation`, and returns its outputs. If it has a state and `saves_state` is set, that
/// follows them: the argmax edges of a max or min as int32, or attention's normalizers.
#[pyfunction]
pub fn forward(
    py: Python<'_>,
    structure: &Structure,
    operation: &Operation,
    inputs: Vec<Bound<'_, PyAny>>,
    saves_state: bool,
) -> Result<Vec<Py<PyAny>>> {
    let request = &Request::new(structure, operation, &inputs)?;
    let library = Library::from_arrays(&request.inputs);
    let task = ForwardTask { request, saves_state };
    let outputs = run_task(py, library, request.named_inputs(), task)?;
    outputs.into_iter().flatten().map(|output| output.into_python(py, library)).collect()
}

/// Combines `alpha` times the result of `operation` with `beta` times `out`, and returns `out`.
#[pyfunction]
pub fn accumulate(
    structure: &Structure,
    operation: &Operation,
    inputs: Vec<Bound<'_, PyAny>>,
    out: &Bound<'_, PyAny>,
    alpha: f64,
    beta: f64,
) -> Result<Py<PyAny>> {
    let (py, out) = (out.py(), Destination::new(out, [])?);
    let request = &Request::with_borrow(structure, operation, &inputs, |name, input| {
        let array = Array::new_untracked(name, input)?;
        let copy = match array.library {
            _ if !array.may_overlap(&out.array) => return Ok(array),
            Library::Torch => input.call_method0("clone")?,
            Library::NumPy => py.import("numpy")?.call_method1("copy", (input,))?,
        };
        Array::new(name, &copy)
    })?;
    let arrays = request.named_inputs().chain([("out", &out.array)]);
    let library = out.array.library;
    run_task(py, library, arrays, AccumulateTask { request, out: &out, alpha, beta })?;
    deliver_result(py, None, Some(out), library)
}

/// Reports which path `forward` would take, and why.
#[pyfunction]
pub fn explain_forward(
    py: Python<'_>,
    structure: &Structure,
    operation: &Operation,
    inputs: Vec<Bound<'_, PyAny>>,
) -> Result<Explanation> {
    let request = &Request::new(structure, operation, &inputs)?;
    let library = Library::from_arrays(&request.inputs);
    run_task(py, library, request.named_inputs(), ExplainTask(request))
}

/// Returns the gradient of each input whose `needs_grad` flag is true, and `None` for the others.
///
/// Without a `state`, it is recomputed. For a softmax, `inputs` holds the result, not the logits.
#[pyfunction]
pub fn backward(
    structure: &Structure,
    operation: &Operation,
    inputs: Vec<Bound<'_, PyAny>>,
    state: Option<&Bound<'_, PyAny>>,
    grad_out: &Bound<'_, PyAny>,
    needs_grad: Vec<bool>,
) -> Result<Vec<Option<Py<PyAny>>>> {
    let (py, request) = (grad_out.py(), &Request::new(structure, operation, &inputs)?);
    let library = Library::from_arrays(&request.inputs);
    let grad_out = &Array::new("grad_out", grad_out)?;
    let state =
        state.map(|state| Array::new("state", state).map(Array::cast_to_unsigned)).transpose()?;
    let arrays = request.named_inputs().chain([("grad_out", grad_out)]);
    let task = BackwardTask { request, state: state.as_ref(), grad_out, needs_grad: &needs_grad };
    run_task(py, library, arrays, task)?
        .into_iter()
        .map(|gradient| gradient.map(|output| output.into_python(py, library)).transpose())
        .collect()
}
