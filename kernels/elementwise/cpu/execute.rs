//! Execution of a plan on the CPU.

use super::fast_path::FastPath;
use super::lookup_table::ScalarOperands;
use super::loops::Loop;
use super::max_shift::find_max_shift;
use super::program::Program;
use super::splats::Splats;
use super::traversal::{Traversal, get_task_len};
use super::{planes, tiles};
use crate::Result;
use crate::device::AnyView;
use crate::elementwise::arrays::{ArrayRef, Inputs, with_arrays};
use crate::elementwise::operand::{AnyOperand, Source};
use crate::elementwise::plan::Plan;
use crate::elementwise::quantization::{get_bit_width, is_packed};
use crate::elementwise::shifts;
use crate::shape::Chunk;
use crate::simd::Cpu;
use crate::tensor::strided::RawView;

/// The CPU's choices for a plan.
pub struct Lowered {
    pub(super) cpu: Cpu,
    pub(super) serial: bool,
    /// The specialization's loop, or `None` on the generic path.
    pub(super) fused: Option<&'static Loop>,
    /// The cached fast path for operands that are all non-scalar: `None` if it has not been
    /// computed, and `Some(None)` if there is none.
    pub(super) fast_path: Option<Option<Box<FastPath>>>,
}

impl Lowered {
    #[inline]
    pub(super) fn to_program<'p>(&self, plan: &'p Plan) -> Program<'p> {
        Program { plan, cpu: self.cpu, fused: self.fused, decoders: &plan.decoders }
    }

    /// Writes every element of `out`, unless it fails.
    ///
    /// # Safety
    /// `self` must be lowered from `plan`, which must have checked `operands` and the dtype and shape
    /// of `out`. `out` must be valid for writes, and overlap no operand.
    pub(super) unsafe fn run(
        &self,
        plan: &Plan,
        operands: &[AnyOperand<'_>],
        out: &RawView,
    ) -> Result<()> {
        let mut chunk = Chunk { output: out.origin, inputs: [std::ptr::null(); _], len: out.len() };
        let mut splats = None;
        if !bind_single_chunk(plan, operands, out, &mut chunk, &mut splats) {
            // SAFETY: the caller guarantees checked `operands` and a checked, disjoint `out`.
            return unsafe { self.run_broadcast(&self.to_program(plan), operands, out) };
        }
        // SAFETY: `bind_single_chunk` found `chunk.len` contiguous elements in every array, and the caller
        // guarantees their dtypes and a disjoint `out`.
        unsafe { self.run_single_chunk(plan, &chunk, splats.as_ref()) };
        Ok(())
    }

    /// # Safety
    /// `self` must be lowered from `plan`, which must be [flat](is_flat). Otherwise the same contract as
    /// [`Splats::run`] if there are `splats`, and as [`Program::run`] if not.
    #[inline(always)]
    pub(super) unsafe fn run_single_chunk(
        &self,
        plan: &Plan,
        chunk: &Chunk,
        splats: Option<&Splats>,
    ) {
        let program = &self.to_program(plan);
        let is_long = chunk.len >= FastPath::MIN_LEN;
        let fast_path = self
            .get_cached_fast_path()
            .filter(|fast_path| is_long || fast_path.should_use_for_short_chunks());
        // SAFETY: the caller guarantees that `chunk` is valid, and the cached fast path was built for `plan`.
        unsafe {
            match splats {
                Some(splats) => splats.run(program, chunk),
                None if is_long && self.fast_path.is_none() => {
                    run_with_new_fast_path(program, chunk)
                }
                None => run_chunk(program, fast_path, chunk),
            }
        }
    }

    #[inline]
    fn get_cached_fast_path(&self) -> Option<&FastPath> {
        self.fast_path.as_ref()?.as_deref()
    }

    /// # Safety
    /// Same contract as [`run`](Self::run), for the plan of `program`.
    #[inline(never)]
    unsafe fn run_broadcast(
        &self,
        program: &Program<'_>,
        operands: &[AnyOperand<'_>],
        out: &RawView,
    ) -> Result<()> {
        let plan = program.plan;
        with_arrays(
            plan,
            operands,
            out,
            |argument, view| view.on_host(argument),
            |bits| std::ptr::from_ref(bits).cast::<u8>().cast_mut(),
            |params, shape| Ok(params.view(shape)),
            // SAFETY: the caller guarantees valid, disjoint arrays of the plan's dtypes and shapes.
            // The closure runs only for a non-empty output, so no input is empty.
            |out, inputs| unsafe {
                if let Some(operand_index) = plan.operation.get_shift_operand_index() {
                    let max_shift = find_max_shift(inputs[operand_index].view);
                    shifts::check_range(max_shift, get_bit_width(plan.key_dtype))?;
                }
                self.write_output(program, out, inputs)
            },
        )
    }

    /// Runs a fast path if it amortizes its setup cost, and otherwise the program.
    ///
    /// # Safety
    /// `out` and `inputs` must be valid, and come from [`with_arrays`] for the plan of `program`.
    #[inline]
    unsafe fn write_output(
        &self,
        program: &Program<'_>,
        out: ArrayRef<'_>,
        mut inputs: Inputs<'_>,
    ) -> Result<()> {
        let (cpu, serial, len) = (self.cpu, self.serial, out.view.len());
        let (mut fast_path, uncached) = (self.get_cached_fast_path(), &mut None);
        let needs_tiles = !inputs.iter().chain([&out]).all(|array| array.is_addressable());
        let traversal = Traversal { cpu, serial, is_costly: program.plan.operation.is_costly() };
        // SAFETY: the caller guarantees that these are the program's valid arrays.
        if !needs_tiles && unsafe { planes::try_run(program, traversal, out, &inputs) }? {
            return Ok(());
        }
        if len >= FastPath::MIN_LEN && !program.plan.has_channel_params {
            let mut scalars = ScalarOperands::default();
            for (scalar, input) in scalars.iter_mut().zip(&inputs) {
                // SAFETY: the caller guarantees that `input` is valid. It is not empty, since it
                // broadcasts to a non-empty output.
                let bits = unsafe { input.read_scalar() };
                *scalar = bits.filter(|_| input.view.element_size <= 4).map(|bits| bits as u32);
            }
            if (self.fast_path.is_none() || scalars != ScalarOperands::default())
                && let Some(built) = FastPath::new(program, &scalars, len)
            {
                fast_path = Some(uncached.insert(built));
                let mut scalars = scalars.iter();
                inputs.retain(|_| scalars.next() == Some(&None));
            }
        }
        // SAFETY: the caller guarantees valid arrays, which are not empty. `inputs` holds exactly those
        // that the fast path reads, or else those of the program that are not splats.
        unsafe {
            let mut splats = None;
            if fast_path.is_none() {
                Splats::extract(program.plan, &mut inputs, &mut splats);
            }
            let process_chunk = |chunk: &_| match &splats {
                Some(splats) => splats.run(program, chunk),
                None => run_chunk(program, fast_path, chunk),
            };
            let traversal =
                Traversal { is_costly: traversal.is_costly && fast_path.is_none(), ..traversal };
            match needs_tiles {
                true => tiles::run(traversal, out, &inputs, &process_chunk),
                false => traversal.run(out, &inputs, &process_chunk),
            }
        }
    }
}

/// Whether the loops of `plan` write whole elements, and need no per-channel parameters or range check.
#[inline(always)]
pub(super) fn is_flat(plan: &Plan) -> bool {
    !plan.has_channel_params
        && plan.operation.get_shift_operand_index().is_none()
        && !is_packed(plan.output.dtype)
}

/// Binds `chunk.inputs` to the arrays of `operands`, and `splats` to their scalars. Returns true if the call
/// needs no [`Traversal`]: it is one task on contiguous arrays of one shape, which need no other check.
#[inline(always)]
fn bind_single_chunk(
    plan: &Plan,
    operands: &[AnyOperand<'_>],
    out: &RawView,
    chunk: &mut Chunk,
    splats: &mut Option<Splats>,
) -> bool {
    if !is_flat(plan) || !out.is_contiguous_from(0) {
        return false;
    }
    let (mut array_count, mut bytes_per_element) = (0, out.element_size);
    for (index, (operand, format)) in operands.iter().zip(&plan.inputs).enumerate() {
        let view = match &operand.source {
            Source::Array { view: AnyView::Host(view), packing: None } => &view.raw,
            Source::Output { .. } => out,
            // A longer call may have a fast path for the scalar's value.
            Source::Scalar(scalar) if chunk.len < FastPath::MIN_LEN => {
                Splats::insert(splats, plan, index, scalar.to_bits(format.dtype));
                continue;
            }
            _ => return false,
        };
        // The operand broadcasts to `out`, so an equal length means that no axis is broadcast.
        if view.len() != chunk.len || !view.is_contiguous_from(0) {
            return false;
        }
        chunk.inputs[array_count] = view.origin;
        (array_count, bytes_per_element) = (array_count + 1, bytes_per_element + view.element_size);
    }
    chunk.len <= get_task_len(bytes_per_element, plan.operation.is_costly())
}

/// Builds a fast path for `chunk` alone, and runs it or else `program`. It is not inlined, so that
/// the smallest calls need no stack space for a lookup table.
///
/// # Safety
/// Same contract as [`Program::run`].
#[inline(never)]
unsafe fn run_with_new_fast_path(program: &Program<'_>, chunk: &Chunk) {
    let fast_path = FastPath::new(program, &ScalarOperands::default(), chunk.len);
    // SAFETY: the caller guarantees that `chunk` is valid, and `fast_path` reads all of its inputs.
    unsafe { run_chunk(program, fast_path.as_ref(), chunk) }
}

/// # Safety
/// Same contract as [`FastPath::run`] if there is a `fast_path`, and as [`Program::run`] otherwise.
#[inline(always)]
unsafe fn run_chunk(program: &Program<'_>, fast_path: Option<&FastPath>, chunk: &Chunk) {
    // SAFETY: the caller guarantees that `chunk` is valid for the one that runs.
    unsafe {
        match fast_path {
            Some(fast_path) => fast_path.run(program, chunk),
            None => program.run(chunk),
        }
    }
}
