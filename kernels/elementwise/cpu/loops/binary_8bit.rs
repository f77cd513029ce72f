//! A binary formula on 8-bit quantized operands, a full vector of bytes at a time.
//!
//! It performs the same operations as the fused loop, but the four bytes of each 32-bit lane stay
//! in that lane, which saves a quarter of the instructions. The formula is inlined four times, so
//! only a few modes use it.

use fearless_simd::prelude::*;

use super::codec::{TWO_POW_23, round};
use super::fused::Loop;
use crate::elementwise::formula::{MAX_ARITY, ModeFormula};
use crate::elementwise::quantization::{Decoder, Encoder};
use crate::parallel::sizes::PREFETCH_DISTANCE_BYTES;
use crate::shape::Chunk;
use crate::simd::{Cpu, Isa, Vector, prefetch, with_simd};

impl Loop {
    /// `M` with two 8-bit quantized operands and an 8-bit quantized output. It requires `result /
    /// scale` to have a magnitude below 2¹⁵, since it clamps in 16-bit lanes.
    pub const fn binary_8bit<M: ModeFormula<f32>>() -> Self {
        Self {
            function: binary_8bit::<M>,
            lane_size: 1,
            input_sizes: [1, 1, 0, 0, 0, 0],
            output_size: 1,
        }
    }
}

/// # Safety
/// Same contract as [`Loop::run`].
unsafe fn binary_8bit<M: ModeFormula<f32>>(
    cpu: Cpu,
    chunk: &Chunk,
    decoders: &[Decoder],
    encoder: &Encoder,
) {
    // SAFETY: the caller guarantees `chunk.len` bytes in both inputs and the output.
    with_simd!(cpu, simd => unsafe { binary_8bit_simd::<M, _>(simd, *chunk, [decoders[0], decoders[1]], *encoder) })
}

#[inline(always)]
unsafe fn binary_8bit_simd<M: ModeFormula<f32>, S: Isa>(
    simd: S,
    chunk: Chunk,
    decoders: [Decoder; 2],
    encoder: Encoder,
) {
    let (bounds, mut index) = (encoder.get_rounded_bounds().map(|bound| bound as i16), 0);
    while index + S::u8s::LEN <= chunk.len {
        let [x, y, ..] = chunk.inputs.map(|input| input.wrapping_add(index));
        prefetch(x.wrapping_add(PREFETCH_DISTANCE_BYTES));
        prefetch(y.wrapping_add(PREFETCH_DISTANCE_BYTES));
        // SAFETY: the loop condition keeps the vector inside `chunk`, which the caller guarantees
        // is valid.
        unsafe {
            let (x, y) = (Vector::load(simd, x, None), Vector::load(simd, y, None));
            compute_vector::<M, S>([x, y], decoders, encoder, bounds)
                .store(chunk.output.add(index), None);
        }
        index += S::u8s::LEN;
    }
}

#[inline(always)]
fn compute_vector<M: ModeFormula<f32>, S: Isa>(
    [x, y]: [Vector<u8, S>; 2],
    decoders: [Decoder; 2],
    encoder: Encoder,
    [low, high]: [i16; 2],
) -> Vector<u8, S> {
    macro_rules! compute_byte {
        ($byte_index:literal) => {{
            let mut operands = [decode::<S, $byte_index>(x, decoders[0]); MAX_ARITY];
            operands[1] = decode::<S, $byte_index>(y, decoders[1]);
            round::<S>(M::eval(operands).0 / encoder.scale, encoder.rounding_bit)
        }};
    }
    let even: S::i16s = ((compute_byte!(0) & 0xffff) | (compute_byte!(2) << 16)).bitcast();
    let odd: S::i16s = ((compute_byte!(1) & 0xffff) | (compute_byte!(3) << 16)).bitcast();
    let (even, odd) = (even.max(low).min(high), odd.max(low).min(high));
    let bytes: S::u8s = ((even & 0xff) | (odd << 8)).bitcast();
    Vector(bytes + encoder.zero_point as u8)
}

/// Dequantizes byte `BYTE` of each 32-bit lane. As in `Quantized`, the byte is inserted into the
/// significand of a float: 2²³ for an even byte, and 2¹⁵ for an odd byte, which saves a shift.
#[inline(always)]
fn decode<S: Isa, const BYTE: u32>(quantized: Vector<u8, S>, decoder: Decoder) -> Vector<f32, S> {
    let lanes: S::u32s = quantized.0.bitcast();
    let (half, shift) = (if BYTE < 2 { lanes } else { lanes >> 16 }, BYTE % 2 * 8);
    let base = TWO_POW_23 / (1 << shift) as f32;
    let biased = (half & (0xff << shift)) ^ (base.to_bits() | decoder.sign_bit << shift);
    let biased_zero_point = base + (decoder.zero_point + decoder.sign_bit as i32) as f32;
    Vector((biased.bitcast::<S::f32s>() - biased_zero_point) * decoder.scale)
}
