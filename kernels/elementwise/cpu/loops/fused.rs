//! The fused loop, which loads the operands, evaluates a formula and stores the result.

use fearless_simd::prelude::*;

use super::codec::{Load, Store};
use crate::elementwise::formula::{MAX_ARITY, ModeFormula};
use crate::elementwise::quantization::{Decoder, Encoder};
use crate::parallel::sizes::PREFETCH_DISTANCE_BYTES;
use crate::shape::Chunk;
use crate::simd::{
    CACHE_LINE_BYTES, Cpu, Isa, Number, Vector, prefetch, prevent_unrolling, with_simd,
};

/// The most bytes of one array that a vector of lanes covers: 64-bit elements, for 32-bit lanes on AVX-512.
pub const MAX_VECTOR_BYTES: usize = 2 * CACHE_LINE_BYTES;

/// A loop over full vectors. It has no tail loop, so its formula is inlined only once.
#[derive(Clone, Copy)]
pub struct Loop {
    pub(super) function: unsafe fn(Cpu, &Chunk, &[Decoder], &Encoder),
    /// The size of a SIMD lane in bytes.
    pub lane_size: usize,
    /// The element size of each input in bytes, and 0 for unused inputs.
    pub(super) input_sizes: [u8; MAX_ARITY],
    pub(super) output_size: u8,
}

impl Loop {
    /// `M` computed in `C` and stored as `Out`. The first `LEADING_COUNT` operands are `In`, and any
    /// others `Rest`.
    pub const fn fused<M, C, In, const LEADING_COUNT: usize, Rest, Out>() -> Self
    where
        M: ModeFormula<C>,
        C: Number,
        In: Load<C>,
        Rest: Load<C>,
        Out: Store<C>,
    {
        let (mut input_sizes, mut operand_index) = ([0; MAX_ARITY], 0);
        while operand_index < M::ARITY {
            input_sizes[operand_index] =
                if operand_index < LEADING_COUNT { In::SIZE } else { Rest::SIZE } as u8;
            operand_index += 1;
        }
        Self {
            function: fused::<M, C, In, LEADING_COUNT, Rest, Out>,
            lane_size: size_of::<C>(),
            input_sizes,
            output_size: Out::SIZE as u8,
        }
    }

    /// [`fused`](Self::fused) with every operand of type `In`.
    pub const fn fused_uniform<M: ModeFormula<C>, C: Number, In: Load<C>, Out: Store<C>>() -> Self {
        Self::fused::<M, C, In, MAX_ARITY, In, Out>()
    }

    /// Runs the loop on a `chunk` of any length. `decoders` has one entry per operand.
    ///
    /// # Safety
    /// Each pointer of `chunk` must be valid for `chunk.len` elements of the loop's type for it, or for
    /// [`MAX_VECTOR_BYTES`] if it is a splat. An input may equal the output, but must not overlap it otherwise.
    #[inline]
    pub(crate) unsafe fn run(
        &self,
        cpu: Cpu,
        chunk: &Chunk,
        decoders: &[Decoder],
        encoder: &Encoder,
    ) {
        let lane_count = cpu.vector_bytes() >> self.lane_size.trailing_zeros();
        // SAFETY: the caller guarantees that `chunk` is valid for the types of `self.function`.
        unsafe {
            (self.function)(cpu, chunk, decoders, encoder);
            if chunk.len & (lane_count - 1) != 0 {
                let mut tail_loop = *self;
                for (size, decoder) in tail_loop.input_sizes.iter_mut().zip(decoders) {
                    *size = if decoder.is_splat { 0 } else { *size };
                }
                tail_loop.run_tail(cpu, chunk, lane_count, decoders, encoder);
            }
        }
    }

    /// The elements `start..start + len` of `chunk`.
    #[inline]
    pub(crate) fn slice_chunk(&self, chunk: &Chunk, start: usize, len: usize) -> Chunk {
        let mut slice = Chunk { len, ..*chunk };
        slice.output = chunk.output.wrapping_add(start * usize::from(self.output_size));
        for (input, size) in slice.inputs.iter_mut().zip(self.input_sizes) {
            *input = input.wrapping_add(start * usize::from(size));
        }
        slice
    }

    /// Processes the final partial vector: as an overlapping full vector if possible, and otherwise
    /// through zero-padded copies.
    unsafe fn run_tail(
        &self,
        cpu: Cpu,
        chunk: &Chunk,
        lane_count: usize,
        decoders: &[Decoder],
        encoder: &Encoder,
    ) {
        let vector_at = |start| self.slice_chunk(chunk, start, lane_count);
        let mut inputs = chunk.inputs.iter().zip(self.input_sizes);
        let is_in_place = inputs.any(|(&input, size)| size > 0 && input == chunk.output);
        if chunk.len > lane_count && !is_in_place {
            // SAFETY: `chunk.len > lane_count`, so the last vector lies inside the valid `chunk`.
            // No input is the output, so recomputing elements gives the same values.
            return unsafe {
                (self.function)(cpu, &vector_at(chunk.len - lane_count), decoders, encoder)
            };
        }

        #[repr(align(64))]
        #[derive(Clone, Copy)]
        struct Padded([u8; MAX_VECTOR_BYTES]);
        let tail_len = chunk.len & (lane_count - 1);
        let (mut copies, mut result) = ([Padded([0; _]); MAX_ARITY], Padded([0; _]));
        let mut tail = vector_at(chunk.len - tail_len);
        let output = std::mem::replace(&mut tail.output, result.0.as_mut_ptr());
        // SAFETY: the last `tail_len` elements lie inside the valid `chunk`, and `Padded` holds
        // `lane_count` elements of any input or output type.
        unsafe {
            for ((input, size), copy) in
                tail.inputs.iter_mut().zip(self.input_sizes).zip(&mut copies)
            {
                if size > 0 {
                    input.copy_to_nonoverlapping(copy.0.as_mut_ptr(), tail_len * usize::from(size));
                    *input = copy.0.as_ptr();
                }
            }
            (self.function)(cpu, &tail, decoders, encoder);
            output.copy_from_nonoverlapping(tail.output, tail_len * usize::from(self.output_size));
        }
    }
}

unsafe fn fused<M, C, In, const LEADING_COUNT: usize, Rest, Out>(
    cpu: Cpu,
    chunk: &Chunk,
    decoders: &[Decoder],
    encoder: &Encoder,
) where
    M: ModeFormula<C>,
    C: Number,
    In: Load<C>,
    Rest: Load<C>,
    Out: Store<C>,
{
    // SAFETY: the caller of `Loop::run` guarantees that `chunk` is valid.
    with_simd!(cpu, simd => unsafe {
        fused_simd::<M, C, In, LEADING_COUNT, Rest, Out, _>(simd, *chunk, decoders, *encoder)
    })
}

/// The arguments are local copies, which the stores cannot alias, so they stay in registers.
#[inline(always)]
unsafe fn fused_simd<M, C, In, const LEADING_COUNT: usize, Rest, Out, S: Isa>(
    simd: S,
    Chunk { mut output, mut inputs, len }: Chunk,
    decoders: &[Decoder],
    encoder: Encoder,
) where
    M: ModeFormula<C>,
    C: Number,
    In: Load<C>,
    Rest: Load<C>,
    Out: Store<C>,
{
    let lane_count = Vector::<C, S>::LEN;
    let (mut local_decoders, mut steps) = ([Decoder::IDENTITY; MAX_ARITY], [0; MAX_ARITY]);
    for index in 0..M::ARITY {
        let size = if index < LEADING_COUNT { In::SIZE } else { Rest::SIZE };
        local_decoders[index] = decoders[index];
        steps[index] = if decoders[index].is_splat { 0 } else { lane_count * size };
    }
    let mut operands = [Vector::splat(simd, C::zero()); MAX_ARITY];
    // SAFETY: the counts of the loops keep each vector inside the chunk, which the caller guarantees.
    unsafe {
        macro_rules! evaluate_next {
            ($should_prefetch:expr) => {{
                for index in 0..M::ARITY {
                    let (input, decoder) = (inputs[index], local_decoders[index]);
                    if $should_prefetch {
                        prefetch(input.wrapping_add(PREFETCH_DISTANCE_BYTES));
                    }
                    operands[index] =
                        match const { LEADING_COUNT >= M::ARITY } || index < LEADING_COUNT {
                            true => In::load(simd, input, decoder),
                            false => Rest::load(simd, input, decoder),
                        };
                    inputs[index] = input.wrapping_add(steps[index]);
                }
                M::eval(operands)
            }};
        }
        let mut vector_count = len / lane_count;
        if const { Out::PACKED_COUNT > 1 } {
            let mut results = [operands[0]; size_of::<u64>()];
            for _ in 0..vector_count / Out::PACKED_COUNT {
                for (position, result) in results[..Out::PACKED_COUNT].iter_mut().enumerate() {
                    *result =
                        evaluate_next!((position * S::u8s::LEN).is_multiple_of(CACHE_LINE_BYTES));
                }
                Out::pack(results).store(output, None);
                output = output.add(S::u8s::LEN);
            }
            vector_count %= Out::PACKED_COUNT;
        }
        for _ in 0..vector_count {
            // A long formula leaves the CPU with few loads in flight, but prefetching slows loops that are
            // store-bound or load a full cache line at once.
            let result = evaluate_next!(const { Out::SIZE <= In::SIZE && size_of::<C>() > 1 });
            Out::store(simd, result, output, encoder);
            output = output.add(lane_count * Out::SIZE);
            if const { Out::PACKED_COUNT > 1 } {
                prevent_unrolling();
            }
        }
    }
}
