//! Quantize and dequantize loops in which each element has its own scale and zero point.
//!
//! `chunk.inputs[0]` holds the values. `chunk.inputs[1]` holds a [`QuantParams`] per value, or only
//! a scale if all share one zero point.

use fearless_simd::prelude::*;

use super::codec::{Codec, Quantized, Quantized32, saturate, splat_bounds};
use super::fused::Loop;
use crate::elementwise::quantization::{Decoder, Encoder, QuantParams};
use crate::shape::Chunk;
use crate::simd::{Cpu, Isa, Stored, Vector, with_simd};

/// A quantized codec whose zero point may differ between SIMD lanes.
///
/// # Safety of the methods
/// Each pointer must be valid for as many quantized values as the vector has lanes.
pub trait PerChannelCodec: Codec {
    /// Loads `quantized - zero_point`, rounded once to f32.
    unsafe fn load_centered<S: Isa>(
        simd: S,
        source: *const u8,
        zero_point: S::i32s,
        sign_bit: u32,
    ) -> S::f32s;
    /// Rounds `scaled`, adds `zero_point`, saturates and stores.
    unsafe fn store_centered<S: Isa>(
        scaled: S::f32s,
        destination: *mut u8,
        zero_point: S::i32s,
        encoder: Encoder,
    );
}

impl<T: Stored<Compute = i32>> PerChannelCodec for Quantized<T> {
    #[inline(always)]
    unsafe fn load_centered<S: Isa>(
        simd: S,
        source: *const u8,
        zero_point: S::i32s,
        sign_bit: u32,
    ) -> S::f32s {
        // SAFETY: the caller guarantees that `source` is valid for one vector of `T`.
        unsafe { Self::load_minus_zero_point(simd, source, zero_point, sign_bit) }
    }

    #[inline(always)]
    unsafe fn store_centered<S: Isa>(
        scaled: S::f32s,
        destination: *mut u8,
        zero_point: S::i32s,
        encoder: Encoder,
    ) {
        let [low, high] = encoder.integer_range;
        let bounds =
            [Vector((-zero_point + low).to_float()), Vector((-zero_point + high).to_float())];
        let scaled = saturate(Vector::<f32, S>(scaled), bounds).0;
        // SAFETY: the caller guarantees that `destination` is valid for one vector of `T`.
        unsafe { Self::round_and_store::<S>(scaled, destination, zero_point, encoder.rounding_bit) }
    }
}

/// The difference of two i32 needs 33 bits, so it is represented as a magnitude and a sign.
impl PerChannelCodec for Quantized32 {
    #[inline(always)]
    unsafe fn load_centered<S: Isa>(
        simd: S,
        source: *const u8,
        zero_point: S::i32s,
        _: u32,
    ) -> S::f32s {
        // SAFETY: the caller guarantees that `source` is valid for one vector of i32.
        let quantized = unsafe { Vector::<i32, S>::load(simd, source.cast(), None) }.0;
        let magnitude = (quantized.max(zero_point) - quantized.min(zero_point)).cast_unsigned();
        let magnitude = magnitude.to_float::<S::f32s>();
        quantized.simd_lt(zero_point).select(-magnitude, magnitude)
    }

    #[inline(always)]
    unsafe fn store_centered<S: Isa>(
        scaled: S::f32s,
        destination: *mut u8,
        zero_point: S::i32s,
        encoder: Encoder,
    ) {
        let magnitude =
            Self::round::<S>(scaled, encoder.rounding_bit).abs().to_int_precise::<S::u32s>();
        let [low, high] = encoder.integer_range;
        let above = magnitude.min((-zero_point + high).cast_unsigned()).cast_signed();
        let below = magnitude.min((zero_point - low).cast_unsigned()).cast_signed();
        let quantized = scaled.simd_gt(0.0).select(zero_point + above, zero_point - below);
        // SAFETY: the caller guarantees that `destination` is valid for one vector of i32.
        unsafe { Vector::<i32, S>(quantized).store(destination.cast(), None) }
    }
}

impl Loop {
    /// Dequantizes `Q` to f32. `Params` is [`QuantParams`], or f32 for a scale only.
    pub const fn dequantize<Q: PerChannelCodec, Params>() -> Self {
        Self::new_per_channel::<Q, Params, f32>(dequantize::<Q, Params>)
    }

    /// Quantizes f32 to `Q`. The encoder's bounds apply to the real value, before scaling.
    pub const fn quantize<Q: PerChannelCodec, Params>() -> Self {
        Self::new_per_channel::<f32, Params, Q>(quantize::<Q, Params>)
    }

    const fn new_per_channel<In: Codec, Params, Out: Codec>(
        function: unsafe fn(Cpu, &Chunk, &[Decoder], &Encoder),
    ) -> Self {
        Self {
            function,
            lane_size: size_of::<f32>(),
            input_sizes: [In::SIZE as u8, size_of::<Params>() as u8, 0, 0, 0, 0],
            output_size: Out::SIZE as u8,
        }
    }
}

/// Calls `process_vector` with the start index, scales and zero points of each full vector.
#[inline(always)]
unsafe fn for_each_vector<Params, S: Isa>(
    simd: S,
    chunk: Chunk,
    zero_point: i32,
    process_vector: impl Fn(usize, S::f32s, S::i32s),
) {
    let lane_count = S::f32s::LEN;
    for index in (0..chunk.len / lane_count).map(|vector_index| vector_index * lane_count) {
        let words = chunk.inputs[1].cast::<Params>().wrapping_add(index).cast::<f32>();
        // SAFETY: the caller guarantees `chunk.len` parameters, and the vector lies inside them. A
        // `QuantParams` is two 32-bit words, so `lane_count` of them fill two vectors.
        let (scales, zero_points) = unsafe {
            let first = Vector::load(simd, words, None);
            match size_of::<Params>() == size_of::<QuantParams>() {
                true => first.unzip(Vector::load(simd, words.add(lane_count), None)),
                false => (first, Vector::from_bits(S::i32s::splat(simd, zero_point))),
            }
        };
        process_vector(index, scales.0, zero_points.0.bitcast());
    }
}

unsafe fn dequantize<Q: PerChannelCodec, Params>(
    cpu: Cpu,
    chunk: &Chunk,
    decoders: &[Decoder],
    _: &Encoder,
) {
    // SAFETY: the caller of `Loop::run` guarantees that `chunk` is valid for `Q`, `Params` and f32.
    with_simd!(cpu, simd => unsafe { dequantize_simd::<Q, Params, _>(simd, *chunk, decoders[0]) })
}

#[inline(always)]
unsafe fn dequantize_simd<Q: PerChannelCodec, Params, S: Isa>(
    simd: S,
    chunk: Chunk,
    decoder: Decoder,
) {
    // SAFETY: the caller guarantees that `chunk` is valid, and each vector lies inside it.
    unsafe {
        for_each_vector::<Params, S>(
            simd,
            chunk,
            decoder.zero_point,
            #[inline(always)]
            |index, scale, zero_point| {
                let scaled = Q::load_centered(
                    simd,
                    chunk.inputs[0].add(index * Q::SIZE),
                    zero_point,
                    decoder.sign_bit,
                );
                Vector::<f32, S>(scaled * scale).store(chunk.output.cast::<f32>().add(index), None);
            },
        )
    }
}

unsafe fn quantize<Q: PerChannelCodec, Params>(
    cpu: Cpu,
    chunk: &Chunk,
    _: &[Decoder],
    encoder: &Encoder,
) {
    // SAFETY: the caller of `Loop::run` guarantees that `chunk` is valid for f32, `Params` and `Q`.
    with_simd!(cpu, simd => unsafe { quantize_simd::<Q, Params, _>(simd, *chunk, *encoder) })
}

#[inline(always)]
unsafe fn quantize_simd<Q: PerChannelCodec, Params, S: Isa>(
    simd: S,
    chunk: Chunk,
    encoder: Encoder,
) {
    // SAFETY: the caller guarantees that `chunk` is valid, and each vector lies inside it.
    unsafe {
        for_each_vector::<Params, S>(
            simd,
            chunk,
            encoder.zero_point,
            #[inline(always)]
            |index, scale, zero_point| {
                let value = Vector::load(simd, chunk.inputs[0].cast::<f32>().add(index), None);
                let scaled = saturate(value, splat_bounds(simd, encoder.bounds)).0 / scale;
                Q::store_centered::<S>(
                    scaled,
                    chunk.output.add(index * Q::SIZE),
                    zero_point,
                    encoder,
                );
            },
        )
    }
}
