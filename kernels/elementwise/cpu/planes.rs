//! A fast path for long contiguous planes that each have one channel or one bias, as in NCHW.
//!
//! Each plane runs as a separate array, with per-tensor parameters or with its own lookup table.

use smallvec::SmallVec;

use super::lookup_table::{LookupTable, ScalarOperands};
use super::loops::lookup::KeyKind;
use super::program::Program;
use super::traversal::Traversal;
use crate::elementwise::arrays::ArrayRef;
use crate::elementwise::plan::Plan;
use crate::elementwise::quantization::Format;
use crate::shape::{Chunk, MAX_INPUTS, StridedIter};
use crate::{Result, SimdLevel, parallel};

/// The minimum plane length that amortizes computing its decoders and encoder.
const MIN_PLANE_LEN: usize = 384;
/// The minimum plane length that amortizes building a lookup table.
const MIN_TABLE_PLANE_LEN: usize = 2048;

/// Runs `program` plane by plane. Returns false, and writes nothing, if this path does not apply.
///
/// # Safety
/// Same contract as [`Traversal::run`], where `inputs` are those that `program` reads.
#[inline]
pub(super) unsafe fn try_run(
    program: &Program<'_>,
    traversal: Traversal,
    out: ArrayRef<'_>,
    inputs: &[ArrayRef<'_>],
) -> Result<bool> {
    // Without AVX-512, a table lookup is no faster than the fused loops of the common modes.
    let can_use_tables = inputs.len() > 1 && traversal.cpu.level() == SimdLevel::Avx512;
    // SAFETY: the caller guarantees that `out` and `inputs` are the program's valid arrays.
    unsafe {
        match program.plan.has_channel_params {
            true => try_run_per_channel(program, traversal, out, inputs),
            false if can_use_tables && program.should_use_byte_table() => try_run_with_tables(
                program,
                Traversal { is_costly: false, ..traversal },
                out,
                inputs,
            ),
            false => Ok(false),
        }
    }
}

unsafe fn try_run_per_channel(
    program: &Program<'_>,
    traversal: Traversal,
    out: ArrayRef<'_>,
    inputs: &[ArrayRef<'_>],
) -> Result<bool> {
    let plan = program.plan;
    if !plan.inputs.iter().chain([&plan.output]).all(Format::supports_per_tensor_loops) {
        return Ok(false);
    }
    let per_tensor_plan = Plan {
        inputs: plan.inputs.iter().map(Format::without_channel_params).collect(),
        output: plan.output.without_channel_params(),
        has_channel_params: false,
        operation: plan.operation.clone(),
        ..*plan
    };
    let arity = plan.inputs.len();
    let process_chunk = |plane_plan: &mut Plan, chunk: &Chunk| {
        let mut channel_inputs = chunk.inputs[arity..].iter();
        let mut next_params = |format: &Format| {
            Some(format.channel_params.as_ref()?.get_by_address(*channel_inputs.next()?))
        };
        for (operand_index, format) in plan.inputs.iter().enumerate() {
            if let Some(params) = next_params(format) {
                plane_plan.inputs[operand_index].params = params;
                plane_plan.decoders[operand_index] = plane_plan.inputs[operand_index].to_decoder();
            }
        }
        if let Some(params) = next_params(&plan.output) {
            plane_plan.output.params = params;
            plane_plan.encoder = plane_plan.output.to_encoder(plan.rounding, plan.clamp);
        }
        // SAFETY: the caller guarantees valid arrays, and `try_for_each_plane` checked that the
        // plane is contiguous in the output and in each operand.
        unsafe {
            Program { plan: plane_plan, decoders: &plane_plan.decoders, ..*program }.run(chunk)
        };
    };
    try_for_each_plane(
        traversal,
        out,
        inputs,
        |input| input < arity,
        MIN_PLANE_LEN,
        per_tensor_plan,
        process_chunk,
    )
}

/// Handles 1-byte operands of which one varies within a plane, and the others only between planes.
unsafe fn try_run_with_tables(
    program: &Program<'_>,
    traversal: Traversal,
    out: ArrayRef<'_>,
    inputs: &[ArrayRef<'_>],
) -> Result<bool> {
    let is_large = |input: &usize| inputs[*input].view.len() > out.view.len() / MIN_TABLE_PLANE_LEN;
    let mut large_inputs = (0..inputs.len()).filter(is_large);
    let (Some(varying_index), None) = (large_inputs.next(), large_inputs.next()) else {
        return Ok(false);
    };
    let process_chunk = |(): &mut (), chunk: &Chunk| {
        let mut scalars = ScalarOperands::default();
        // SAFETY: the caller guarantees valid arrays, `are_bytes` holds, and `try_for_each_plane`
        // checked that the plane is contiguous in the output and in the varying input.
        unsafe {
            for input in (0..inputs.len()).filter(|&input| input != varying_index) {
                scalars[input] = Some(u32::from(*chunk.inputs[input]));
            }
            let varying_chunk = Chunk { inputs: [chunk.inputs[varying_index]; _], ..*chunk };
            LookupTable::new(program, &scalars, KeyKind::Byte).run(traversal.cpu, &varying_chunk);
        }
    };
    let are_bytes = inputs.iter().all(|input| input.view.element_size == 1);
    Ok(are_bytes
        && try_for_each_plane(
            traversal,
            out,
            inputs,
            |input| input == varying_index,
            MIN_TABLE_PLANE_LEN,
            (),
            process_chunk,
        )?)
}

/// Calls `process_chunk` on each plane, with a per-task copy of `state`. Returns false instead,
/// unless planes have at least `min_plane_len` elements, are contiguous in `out` and in each input
/// for which `is_varying` holds, and have stride 0 in the other inputs.
fn try_for_each_plane<State: Clone + Sync>(
    traversal: Traversal,
    out: ArrayRef<'_>,
    inputs: &[ArrayRef<'_>],
    is_varying: impl Fn(usize) -> bool,
    min_plane_len: usize,
    state: State,
    process_chunk: impl Fn(&mut State, &Chunk) + Sync,
) -> Result<bool> {
    let views: SmallVec<_, MAX_INPUTS> = inputs.iter().map(|input| input.view).collect();
    let (strided_iter, task_len) =
        (StridedIter::new(out.view, &views)?, traversal.get_task_len(out.view, &views));
    let tiling = strided_iter.tiles(task_len, task_len);
    let mut first_tile = None;
    tiling.for_each(0, |tile| _ = first_tile.get_or_insert(*tile));
    let are_planes = first_tile.is_some_and(|tile| {
        let get_stride = |array| strided_iter.grid(&tile, array).column_stride;
        let get_expected_stride =
            |input: usize| if is_varying(input) { views[input].element_size as isize } else { 0 };
        tile.columns >= min_plane_len
            && get_stride(0) == out.view.element_size as isize
            && (0..views.len()).all(|input| get_stride(1 + input) == get_expected_stride(input))
    });
    if !are_planes {
        return Ok(false);
    }

    parallel::for_each(tiling.tasks(), parallel::get_thread_count(traversal.serial), |task| {
        let mut state = state.clone();
        tiling.for_each(task, |tile| {
            for row in 0..tile.rows {
                let get_row_start = |array| strided_iter.grid(tile, array).at(row, 0);
                let inputs = std::array::from_fn(|input| get_row_start(1 + input).cast_const());
                process_chunk(
                    &mut state,
                    &Chunk { output: get_row_start(0), inputs, len: tile.columns },
                );
            }
        });
    });
    Ok(true)
}
