//! Evaluates an expression on a chunk whose inputs are in the caller's order.

use super::loops::Loop;
use crate::DType;
use crate::elementwise::expression::CompiledExpression;
use crate::elementwise::formula::MAX_ARITY;
use crate::elementwise::quantization::{Decoder, Encoder};
use crate::ops::formula::{Compute, Input};
use crate::shape::Chunk;
use crate::simd::Cpu;

/// Runs `fused`, the loop of a specialization of the plan's `expression`.
///
/// # Safety
/// Same contract as [`Loop::run`].
#[inline(never)]
pub(super) unsafe fn run_specialization(
    expression: &CompiledExpression,
    fused: &Loop,
    decoders: &[Decoder; MAX_ARITY],
    encoder: &Encoder,
    cpu: Cpu,
    chunk: &Chunk,
) {
    let (mut chunk, mut decoders) = (*chunk, *decoders);
    expression.permute_operands(&mut chunk.inputs);
    expression.permute_operands(&mut decoders);
    // SAFETY: the caller guarantees that `chunk` is valid. All operands have one codec, so it still
    // is after the permutation.
    unsafe { fused.run(cpu, &chunk, &decoders, encoder) }
}

/// Runs the interpreter of `expression`.
///
/// # Safety
/// The output and each operand of `block` must be valid for `block.len` values of `dtype`, which must be
/// f32 or f64. A splat is one vector. An operand may equal the output, but must not overlap it otherwise.
#[inline(never)]
pub(super) unsafe fn interpret_block(
    expression: &CompiledExpression,
    cpu: Cpu,
    dtype: DType,
    decoders: &[Decoder; MAX_ARITY],
    block: &Chunk,
) {
    let compute = if dtype == DType::F64 { Compute::F64 } else { Compute::F32 };
    let mut inputs = block.inputs.map(|input| Input::sequential(input, 0));
    for (input, decoder) in inputs.iter_mut().zip(decoders) {
        input.step = usize::from(!decoder.is_splat);
    }
    expression.permute_operands(&mut inputs);
    // SAFETY: the caller guarantees that the output and each operand are one valid row.
    let status =
        unsafe { expression.interpreter.run(cpu, compute, &inputs, block.output, [1, block.len]) };
    status.expect("the interpreter's registers take at most 1 MiB");
}
