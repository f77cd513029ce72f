//! Fast paths: they give the same results as the program, but have a setup cost.

use super::lookup_table::{LookupTable, ScalarOperands};
use super::loops::codec::Quantized;
use super::loops::{BinaryOp, Divisor, FixedPoint, Loop};
use super::program::Program;
use crate::elementwise::mode::Mode;
use crate::elementwise::modes::{Convert, Qadd, QfuseAddRelu, Qmax, Qmin, Qmul, Qsub};
use crate::elementwise::plan::Plan;
use crate::elementwise::quantization::Format;
use crate::shape::Chunk;
use crate::{DType, SimdLevel};

/// The minimum ratio of output elements to table entries for a call to build a table in memory.
const MIN_REUSE_COUNT: usize = 4;
/// The rest of a chunk uses the f32 loop once fixed point falls back more often than once in this
/// many vectors.
const FALLBACK_THRESHOLD_VECTORS: usize = 8;

/// The common modes on two 8-bit quantized operands, each with its f32 loop and fixed-point
/// operator.
static BINARY_8BIT_MODES: [(Mode, Loop, BinaryOp); 6] = [
    (Mode::QADD, Loop::binary_8bit::<Qadd>(), BinaryOp::Add),
    (Mode::QSUB, Loop::binary_8bit::<Qsub>(), BinaryOp::Sub),
    (Mode::QFUSE_ADD_RELU, Loop::binary_8bit::<QfuseAddRelu>(), BinaryOp::Add),
    (Mode::QMUL, Loop::binary_8bit::<Qmul>(), BinaryOp::Mul),
    (Mode::QMAX, Loop::binary_8bit::<Qmax>(), BinaryOp::Max),
    (Mode::QMIN, Loop::binary_8bit::<Qmin>(), BinaryOp::Min),
];

static QUANTIZE_LOOP: Loop = Loop::fused_uniform::<Convert, f32, f32, Quantized<u8>>();

/// A fast path. Its inputs are the non-scalar operands only.
#[expect(clippy::large_enum_variant, reason = "avoids a heap allocation for a per-call table")]
pub(super) enum FastPath {
    LookupTable(LookupTable),
    /// An 8-bit quantized output in fixed point, with an f32 loop for values near a rounding tie.
    FixedPoint(FixedPoint, &'static Loop),
    /// `QFLOOR_DIV` of i32 by a positive scalar.
    Division(Divisor),
}

impl FastPath {
    /// The minimum element count at which any fast path amortizes its setup cost.
    pub const MIN_LEN: usize = 2 * 256;

    /// Builds a fast path that amortizes its setup cost over `len` elements, if there is one.
    pub fn new(program: &Program<'_>, scalars: &ScalarOperands, len: usize) -> Option<Self> {
        if program.plan.has_channel_params {
            return None;
        }
        if let Some(divisor) = find_scalar_divisor(program.plan, scalars) {
            return Some(Self::Division(divisor));
        }
        let key_kind = LookupTable::find_key_kind(program, scalars);
        let min_len = key_kind.and_then(|key_kind| {
            match key_kind.fits_in_registers(program.plan.output.element_size()) {
                true => program.should_use_byte_table().then_some(Self::MIN_LEN),
                false => {
                    program.plan.operation.is_costly().then_some(MIN_REUSE_COUNT * key_kind.count())
                }
            }
        });
        if let Some((key_kind, min_len)) = key_kind.zip(min_len) {
            return (len >= min_len)
                .then(|| Self::LookupTable(LookupTable::new(program, scalars, key_kind)));
        }
        if !is_quantized_byte(&program.plan.output) || *scalars != ScalarOperands::default() {
            return None;
        }

        let mode = program.plan.operation.as_mode()?;
        let ([x, y, ..], mut encoder) = (program.plan.decoders, program.plan.encoder);
        let (fixed_point, fallback) = match BINARY_8BIT_MODES.iter().find(|entry| entry.0 == mode) {
            Some((_, fallback, op)) if program.plan.inputs.iter().all(is_quantized_byte) => {
                if mode == Mode::QFUSE_ADD_RELU {
                    encoder.bounds[0] = 0f32.clamp(encoder.bounds[0], encoder.bounds[1]);
                }
                (FixedPoint::for_binary_op(*op, [x, y], encoder)?, fallback)
            }
            _ if mode == Mode::CONVERT && program.plan.inputs[0].dtype == DType::F32 => {
                (FixedPoint::for_quantize(encoder)?, &QUANTIZE_LOOP)
            }
            _ => return None,
        };
        Some(Self::FixedPoint(fixed_point, fallback))
    }

    /// Whether to use an already built fast path on fewer than [`MIN_LEN`](Self::MIN_LEN) elements.
    pub fn should_use_for_short_chunks(&self) -> bool {
        matches!(self, Self::LookupTable(_))
    }

    /// # Safety
    /// Same contract as [`Program::run`], where `chunk.inputs` holds the non-scalar operands only.
    #[inline]
    pub unsafe fn run(&self, program: &Program<'_>, chunk: &Chunk) {
        // SAFETY: the caller guarantees that `chunk` is valid for the formats that `self` was built
        // for.
        unsafe {
            match self {
                Self::LookupTable(table) => table.run(program.cpu, chunk),
                Self::Division(divisor) => divisor.run(program.cpu, chunk),
                Self::FixedPoint(fixed_point, fallback) => {
                    run_fixed_point(fixed_point, fallback, program, chunk)
                }
            }
        }
    }
}

fn find_scalar_divisor(plan: &Plan, scalars: &ScalarOperands) -> Option<Divisor> {
    let [None, Some(bits), ..] = *scalars else { return None };
    let is_division = plan.operation.as_mode() == Some(Mode::QFLOOR_DIV) && plan.clamp.is_none();
    let is_i32 = plan.inputs.iter().chain([&plan.output]).all(|format| format.dtype == DType::I32);
    if is_division && is_i32 { Divisor::new(bits.cast_signed()) } else { None }
}

fn is_quantized_byte(format: &Format) -> bool {
    matches!(format.dtype, DType::QInt8 | DType::QUint8)
}

/// Runs `fixed_point`, and `fallback` on each vector that it stops at. If ties are so frequent that
/// they exceed [`FALLBACK_THRESHOLD_VECTORS`], `fallback` processes the rest of `chunk`.
///
/// # Safety
/// Same contract as [`Program::run`]. `fixed_point` and `fallback` must match the program's dtypes.
unsafe fn run_fixed_point(
    fixed_point: &FixedPoint,
    fallback: &Loop,
    program: &Program<'_>,
    chunk: &Chunk,
) {
    let (cpu, lane_count, mut index, mut fallback_count) =
        (program.cpu, program.cpu.vector_bytes(), 0, 0);
    // SSE2 has no 32-bit lane multiplication.
    let mut use_fixed_point = cpu.level() != SimdLevel::Baseline;
    while index < chunk.len {
        // SAFETY: the caller guarantees that `chunk` is valid, and `index + len <= chunk.len`.
        unsafe {
            if use_fixed_point {
                (index, fallback_count) = (fixed_point.run(cpu, chunk, index), fallback_count + 1);
                use_fixed_point =
                    fallback_count <= 2 + index / (FALLBACK_THRESHOLD_VECTORS * lane_count);
            }
            let len =
                (chunk.len - index).min(if use_fixed_point { lane_count } else { usize::MAX });
            fallback.run(
                cpu,
                &fallback.slice_chunk(chunk, index, len),
                &program.plan.decoders,
                &program.plan.encoder,
            );
            index += len;
        }
    }
}
