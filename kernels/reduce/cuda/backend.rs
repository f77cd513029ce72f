//! Runs a plan on a stream: selects the launches for its input format.

use std::sync::Arc;

use kernels_spec::Format;

use super::cache::{get_bitmap_address, get_host_matrix, get_schedule};
use super::dense::Layout;
use super::engine::{Engine, Input};
use super::scan::expand_to_bitmap;
use super::schedule::Schedule;
use super::variant::Storage;
use crate::backend::{CudaBackend, Execution};
use crate::call::run_typed;
use crate::cuda::{Indexer, RawDeviceView, SharedBuffer, Stream, Tensor};
use crate::device::{AnyTensor, AnyViewMut};
use crate::reduce::fallible::try_collect;
use crate::reduce::input::AnyInput;
use crate::reduce::matrix::Pattern;
use crate::reduce::plan::{Operation, Plan};
use crate::reduce::sparse_tensor::AnySparseTensor;
use crate::{Dyn, Error, Result};

// SAFETY: scans and the dense launches write every output. For a matrix, `reduce_listed` writes the listed
// outputs, and `write_empty_outputs` first writes all of them if some are not listed.
#[expect(private_interfaces, reason = "as for the trait")]
unsafe impl CudaBackend for Plan {
    /// The stream caches the kernels, whose variant depends on the strides of the arrays.
    type Lowered = ();

    fn lower(&self, _stream: &Stream) -> Result<()> {
        match self.operation {
            Operation::Reduce | Operation::Scan => Ok(()),
            Operation::Partial => {
                Err(Error::Unsupported { operation: "run_partial", feature: "CUDA" })
            }
        }
    }

    unsafe fn execute(
        &self,
        (): &(),
        stream: &Stream,
        inputs: &[AnyInput<'_>],
        outputs: &[AnyViewMut<'_>],
    ) -> Result<()> {
        let out = outputs[0].on_stream("out", stream)?;
        let launcher = Launcher::new(self, stream, &inputs[0])?;
        // SAFETY: the caller guarantees that the input and `out` match the plan, and the mutable
        // borrow of `out` cannot alias the input. `on_stream` has ordered the write.
        unsafe {
            match self.operation {
                Operation::Scan => launcher.scan(out),
                _ => launcher.reduce_all(out),
            }
        }
    }
}

/// Enqueues only the outputs that have a stored entry.
pub(in crate::reduce) fn reduce_to_sparse_tensor(
    execution: &Execution<'_, '_, Plan>,
) -> Result<AnySparseTensor> {
    let (plan, input) = (execution.plan(), &execution.inputs()[0]);
    plan.config.check_single_result()?;
    let (len, dtype) = (plan.result_len(), plan.config.out);
    let Some(pattern) = input.pattern().filter(|pattern| pattern.format() != Format::Dense) else {
        let values = match plan.reduction_len {
            0 => execution.run_on_stream(|stream| Tensor::allocate_uninit(stream, dtype, &[0]))?,
            _ => run_typed::<_, Dyn, Stream>(execution)?.reshape(&[len])?,
        };
        let indices = try_collect(0..values.len())?.into();
        return Ok(AnySparseTensor { len, indices, values: AnyTensor::Cuda(values) });
    };
    execution.run_on_stream(|stream| {
        let launcher = Launcher::new(plan, stream, input)?.with_host_pattern()?;
        let schedule = launcher.get_schedule(launcher.pattern.unwrap_or(pattern))?;
        let values = Tensor::allocate_uninit(stream, dtype, &[schedule.nonempty.len()])?;
        let engine = launcher.create_engine(values.address(), &[1]);
        // SAFETY: an `Execution` pairs the plan with its own input. `schedule.ranks` maps the
        // nonempty outputs to the elements of `values`, a new allocation, and skips the rest.
        unsafe { launcher.reduce_listed(engine, &schedule, schedule.ranks.as_ref(), &[1]) }?;
        let indices = schedule.nonempty.clone();
        Ok(AnySparseTensor { len, indices, values: AnyTensor::Cuda(values) })
    })
}

/// A plan with an input that is ready on a stream.
struct Launcher<'a> {
    plan: &'a Plan,
    stream: &'a Stream,
    values: &'a RawDeviceView,
    pattern: Option<&'a Pattern<'a>>,
}

impl<'a> Launcher<'a> {
    fn new(plan: &'a Plan, stream: &'a Stream, input: &'a AnyInput<'_>) -> Result<Self> {
        let values = input.values().on_stream("input", stream)?;
        let launcher = Self { plan, stream, values, pattern: input.pattern() };
        let needs_host_pattern = plan.operation == Operation::Scan || plan.config.tracks_indices();
        if needs_host_pattern { launcher.with_host_pattern() } else { Ok(launcher) }
    }

    /// Replaces a pattern whose arrays were given on a device by the host's copy of it.
    fn with_host_pattern(self) -> Result<Self> {
        let host_matrix = self.pattern.map(get_host_matrix).transpose()?.flatten();
        Ok(Self { pattern: host_matrix.map(|matrix| matrix.pattern()).or(self.pattern), ..self })
    }

    fn get_schedule(&self, pattern: &Pattern<'_>) -> Result<Arc<Schedule>> {
        let Plan { reduced_mask, config, .. } = self.plan;
        get_schedule(pattern, self.stream, reduced_mask, config.tracks_indices())
    }

    /// # Safety
    /// The input and `out` must match the plan and not overlap, and `out` must be ready on the
    /// stream.
    unsafe fn reduce_all(&self, out: &RawDeviceView) -> Result<()> {
        let Plan { reduced_mask, config, .. } = self.plan;
        let (mut strides, width) = (out.strides.clone(), config.values_per_output());
        let part_stride = if width > 1 { strides.pop().unwrap_or(0) } else { 0 };
        // With `keep_dims`, the output also has the reduced axes.
        if strides.len() == reduced_mask.len() {
            let mut reduced_mask = reduced_mask.iter();
            strides.retain(|_| reduced_mask.next() == Some(&false));
        }
        let (mut engine, output_count) =
            (self.create_engine(out.origin, &strides), out.len() / width);
        engine.output.part_stride = part_stride;
        if output_count == 0 {
            return Ok(());
        }
        // SAFETY: the caller's guarantees and `Launcher::new` establish the `Engine` contract.
        unsafe {
            if let Some(pattern) = self.pattern.filter(|pattern| pattern.format() != Format::Dense)
            {
                let schedule = self.get_schedule(pattern)?;
                if schedule.listed_count < output_count {
                    engine.write_empty_outputs(output_count)?;
                }
                return self.reduce_listed(engine, &schedule, schedule.ids.as_ref(), &strides);
            }
            match self.create_input(&engine)? {
                input if input.is_iso != 0 => engine.reduce_iso(output_count, input.values),
                input => engine.reduce_dense(
                    Storage::View,
                    input,
                    &self.create_layout(&engine, &strides),
                ),
            }
        }
    }

    /// # Safety
    /// As for [`reduce_all`](Self::reduce_all).
    unsafe fn scan(&self, out: &RawDeviceView) -> Result<()> {
        if out.len() == 0 {
            return Ok(());
        }
        let (Plan { reduced_mask, config, .. }, engine) = (self.plan, self.create_engine(0, &[]));
        let input = self.create_input(&engine)?;
        let scan = |input, layout: (&[usize], &[isize])| {
            // SAFETY: the caller guarantees the `Engine` contract, and each use passes the layout
            // of its input.
            unsafe { engine.scan(input, layout, reduced_mask, out) }
        };
        let Some(pattern) = self.pattern else {
            return scan((Storage::View, input), (&self.values.shape, &self.values.strides));
        };
        match pattern.format() {
            Format::Dense if input.is_iso != 0 => {
                scan((Storage::View, input), (&pattern.shape, &[0; 2]))
            }
            Format::Dense => scan((Storage::View, input), (&pattern.shape, &pattern.strides())),
            Format::Bitmap => scan((Storage::Bitmap, input), (&pattern.shape, &pattern.strides())),
            Format::Sparse | Format::Hypersparse => {
                let schedule = get_schedule(pattern, self.stream, &[true; 2], true)?;
                // SAFETY: a schedule for both axes that tracks indices lists the flat indices, and
                // the values of an `AnyInput` match its pattern.
                let (input, _buffers) = unsafe {
                    expand_to_bitmap(self.stream, (input, config.dtype), &schedule, out.len())
                }?;
                scan((Storage::Bitmap, input), (&pattern.shape, &[pattern.shape[1] as isize, 1]))
            }
        }
    }

    /// # Safety
    /// The input must match the plan, and the output of `engine` must meet the `Engine` contract for
    /// the output indices in `ids`.
    unsafe fn reduce_listed(
        &self,
        engine: Engine<'_>,
        schedule: &Schedule,
        ids: Option<&SharedBuffer>,
        out_strides: &[isize],
    ) -> Result<()> {
        let input = self.create_input(&engine)?;
        let bitmap = (input.bitmap != 0).then(|| self.create_layout(&engine, out_strides));
        // SAFETY: the caller guarantees the output, and the values of an `AnyInput` match its pattern.
        unsafe { engine.reduce_listed(input, schedule, ids, bitmap) }
    }

    /// `out_strides` has a stride for each axis that is not reduced, of which a matrix has at most
    /// one.
    fn create_engine(&self, out: u64, out_strides: &[isize]) -> Engine<'a> {
        let mut engine = Engine::new(self.stream, &self.plan.config, self.plan.reduction_len);
        engine.output.out = out;
        engine.output.indexer = Indexer::linear(out_strides.first().copied().unwrap_or(0));
        engine
    }

    fn create_input(&self, engine: &Engine<'_>) -> Result<Input> {
        let Self { stream, values, pattern, .. } = *self;
        Ok(Input {
            values: values.origin,
            bitmap: pattern.map_or(Ok(0), |pattern| get_bitmap_address(pattern, stream))?,
            is_iso: (pattern.is_some() && values.shape.is_empty()).into(),
            has_zeros: engine.has_zeros().into(),
        })
    }

    fn create_layout(&self, engine: &Engine<'_>, out_strides: &[isize]) -> Layout {
        let (shape, strides): (&[usize], &[isize]) = match self.pattern {
            Some(pattern) => (&pattern.shape, &pattern.strides()),
            None => (&self.values.shape, &self.values.strides),
        };
        engine.create_layout(shape, strides, &self.plan.reduced_mask, out_strides)
    }
}
