//! Computes a chunk of the output, with one fused loop or block by block on the generic path.

use std::mem::MaybeUninit;

use super::conversions::{Conversion, clamp_in_place};
use super::expression::{interpret_block, run_specialization};
use super::loops::Loop;
use super::loops::codec::ClampedF32;
use crate::DType;
use crate::elementwise::formula::MAX_ARITY;
use crate::elementwise::mode::Mode;
use crate::elementwise::modes::Convert;
use crate::elementwise::operation::CompiledOperation;
use crate::elementwise::plan::Plan;
use crate::elementwise::quantization::{Decoder, Encoder, Format};
use crate::shape::{Chunk, MAX_INPUTS};
use crate::simd::Cpu;

/// The size of each buffer of the generic path.
const BLOCK_BYTES: usize = 2048;

/// The decoders of a loop that reads one buffer of lanes.
const PLAIN: &[Decoder] = &[Decoder::IDENTITY];

static CLAMP_F32_LOOP: Loop = Loop::fused_uniform::<Convert, f32, f32, ClampedF32>();

/// A plan with its loops selected. The inputs of its chunks are in the order of
/// [`Inputs`](crate::elementwise::arrays::Inputs).
#[derive(Clone, Copy)]
pub(super) struct Program<'p> {
    pub plan: &'p Plan,
    pub cpu: Cpu,
    /// The specialization's loop, or `None` on the generic path.
    pub fused: Option<&'static Loop>,
    /// The plan's, or a copy in which some operands are splats.
    pub decoders: &'p [Decoder; MAX_ARITY],
}

impl Program<'_> {
    /// # Safety
    /// Each pointer of `chunk` must be valid for `chunk.len` unpacked elements of its format, or be a
    /// splat as [`Loop::run`] takes it. An input may equal the output, but must not overlap it otherwise.
    #[inline]
    pub unsafe fn run(&self, chunk: &Chunk) {
        // SAFETY: the caller guarantees that `chunk` is valid for the formats that these loops were
        // selected for. The clamp reads only the f32 output that was just written.
        unsafe {
            match self.fused.or_else(|| self.find_single_loop()) {
                Some(fused) if let Some(expression) = self.plan.operation.as_expression() => {
                    run_specialization(
                        expression,
                        fused,
                        self.decoders,
                        &self.plan.encoder,
                        self.cpu,
                        chunk,
                    )
                }
                Some(fused) => fused.run(self.cpu, chunk, self.decoders, &self.plan.encoder),
                None => self.run_in_blocks(chunk),
            }
            if self.plan.clamp.is_some() && self.plan.output.dtype == DType::F32 {
                let in_place = Chunk { inputs: [chunk.output.cast_const(); _], ..*chunk };
                CLAMP_F32_LOOP.run(self.cpu, &in_place, PLAIN, &self.plan.encoder);
            }
        }
    }

    /// Whether the output has 1-byte elements, and a byte-shuffle lookup is faster than the loop.
    pub fn should_use_byte_table(&self) -> bool {
        let single_loop = self.fused.or_else(|| self.find_single_loop());
        self.plan.output.element_size() == 1
            && single_loop.is_none_or(|single_loop| single_loop.lane_size > 1)
    }

    /// The generic-path loop that performs the whole call without buffers, if there is one.
    #[inline]
    fn find_single_loop(&self) -> Option<&'static Loop> {
        let Plan { ref inputs, compute, .. } = *self.plan;
        let mode =
            self.plan.operation.as_mode().filter(|_| self.plan.get_result_limits().is_none())?;
        let store = Conversion::for_store(self.plan);
        let mut loads = inputs.iter().map(|format| Conversion::for_load(format, compute));
        if mode == Mode::CONVERT {
            let load = loads.next()?;
            match (load.codec, store.codec) {
                _ if load.resize.or(store.resize).is_some() => return None,
                (None, None) => {}
                (load, store) => return load.xor(store),
            }
        }
        let needs_buffers = store.codec.is_some() || loads.any(|load| load.codec.is_some());
        (!needs_buffers).then(|| mode.0.get_loop(compute))
    }

    /// The generic path: load each operand into a buffer, compute, and store.
    ///
    /// # Safety
    /// Same contract as [`run`](Self::run).
    unsafe fn run_in_blocks(&self, chunk: &Chunk) {
        #[repr(align(64))]
        struct Buffer(MaybeUninit<[u8; BLOCK_BYTES]>);
        let mut buffers = [const { Buffer(MaybeUninit::uninit()) }; MAX_ARITY + 2];
        let [result, narrowed, buffers @ ..] =
            buffers.each_mut().map(|buffer| buffer.0.as_mut_ptr().cast::<u8>());

        let Self { plan, cpu, .. } = *self;
        let (store, limits) = (Conversion::for_store(plan), plan.get_result_limits());
        // A splat stays one for the formula, unless it is converted into a buffer.
        let (mut loads, mut lane_decoders) = ([Conversion::default(); MAX_ARITY], *self.decoders);
        for ((load, decoder), format) in loads.iter_mut().zip(&mut lane_decoders).zip(&plan.inputs)
        {
            *load = Conversion::for_load(format, plan.compute);
            decoder.is_splat &= load.codec.is_none();
        }
        let skips_formula = plan.operation.as_mode() == Some(Mode::CONVERT)
            && store.codec.is_some()
            && limits.is_none();
        let block_len = BLOCK_BYTES / plan.compute.size();
        for start in (0..chunk.len).step_by(block_len) {
            let len = block_len.min(chunk.len - start);
            let mut channel_inputs = chunk.inputs[plan.inputs.len()..].iter();
            let make_chunk = |input, output| Chunk { output, inputs: [input; MAX_INPUTS], len };
            let mut make_codec_chunk = |format: &Format, input, output| {
                let mut codec_chunk = make_chunk(input, output);
                if let Some(params) = &format.channel_params
                    && let Some(first) = channel_inputs.next()
                {
                    codec_chunk.inputs[1] = first.wrapping_add(start * params.element_size());
                }
                codec_chunk
            };
            let output = chunk.output.wrapping_add(start * plan.output.element_size());
            let mut block =
                Chunk { output: store.codec.map_or(output, |_| result), inputs: chunk.inputs, len };
            // SAFETY: the block lies inside `chunk`, which the caller guarantees is valid. Each
            // buffer has `len` values of at most the lanes' size written before they are read.
            unsafe {
                for (operand_index, format) in plan.inputs.iter().enumerate() {
                    let (input, buffer) =
                        (&mut block.inputs[operand_index], buffers[operand_index]);
                    let decoders = &self.decoders[operand_index..=operand_index];
                    if !decoders[0].is_splat {
                        *input = input.add(start * format.element_size());
                    }
                    let Conversion { codec: Some(codec), resize } = loads[operand_index] else {
                        continue;
                    };
                    let codec_chunk =
                        make_codec_chunk(format, *input, resize.map_or(buffer, |_| narrowed));
                    codec.run(cpu, &codec_chunk, decoders, &Encoder::IDENTITY);
                    if let Some(resize) = resize {
                        resize.run(cpu, &make_chunk(narrowed, buffer), PLAIN, &Encoder::IDENTITY);
                    }
                    *input = buffer;
                }
                let mut values = block.inputs[0];
                if !skips_formula {
                    self.evaluate_block(&block, &lane_decoders);
                    values = block.output;
                }
                if let Some(limits) = limits {
                    let dtype = if plan.is_predicate() { DType::Bool } else { plan.compute };
                    clamp_in_place(dtype, block.output, len, limits, plan.output.dtype.is_float());
                }
                if let Some(resize) = store.resize {
                    resize.run(cpu, &make_chunk(values, narrowed), PLAIN, &Encoder::IDENTITY);
                    values = narrowed;
                }
                if let Some(codec) = store.codec {
                    let codec_chunk = make_codec_chunk(&plan.output, values, output);
                    codec.run(cpu, &codec_chunk, PLAIN, &plan.encoder);
                }
            }
        }
    }

    /// Evaluates the formula alone.
    ///
    /// # Safety
    /// Same contract as [`run`](Self::run), for elements of the lane type, and bool results of a predicate.
    #[inline(always)]
    unsafe fn evaluate_block(&self, block: &Chunk, decoders: &[Decoder; MAX_ARITY]) {
        let compute = self.plan.compute;
        // SAFETY: the caller guarantees that `block` is valid, and an expression computes in a float.
        unsafe {
            match &self.plan.operation {
                CompiledOperation::Mode(Mode(mode)) => {
                    mode.get_loop(compute).run(self.cpu, block, decoders, &Encoder::IDENTITY)
                }
                CompiledOperation::Expression(expression) => {
                    interpret_block(expression, self.cpu, compute, decoders, block)
                }
            }
        }
    }
}
