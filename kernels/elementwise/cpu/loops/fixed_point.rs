//! 8-bit results in fixed point, which needs no division.
//!
//! The fixed-point approximation differs from the f32 formula by less than a known margin, so both
//! round to the same integer unless a tie is within that margin. The loop stops at such a value,
//! and the caller falls back to the f32 loop, since an exact tie needs a true division.

use fearless_simd::prelude::*;

use crate::elementwise::quantization::{Decoder, Encoder};
use crate::parallel::sizes::PREFETCH_DISTANCE_BYTES;
use crate::shape::Chunk;
use crate::simd::{Cpu, Isa, Stored, Vector, prefetch, with_simd};

/// 1.0 in Q16.16: 16 integer bits and 16 fraction bits.
const ONE: f64 = 65536.0;
/// An upper bound, with 1% of slack, on the relative error of one rounding to f32.
const F32_RELATIVE_ERROR: f64 = 1.01 / (1 << 24) as f64;

/// The operator applied to two dequantized 8-bit values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BinaryOp {
    Add,
    Sub,
    Max,
    Min,
    Mul,
}

/// How `result / output_scale` is approximated. Each `offset` is the sum of the output zero point,
/// 0.5 and the error margin.
#[derive(Clone, Copy, Debug)]
enum Approximation {
    /// Each quantized value times its multiplier, with `extra_bits` more fraction bits until the
    /// two are combined.
    Linear {
        op: BinaryOp,
        zero_points: [i32; 2],
        multipliers: [i32; 2],
        offset: i32,
        extra_bits: i32,
    },
    /// The product of two quantized values, scaled in f32.
    Mul { zero_points: [i32; 2], factor: f32, offset: f32 },
    /// An f32 input times `factor`.
    Quantize { factor: f32, offset: f32 },
}

/// A fixed-point approximation of a mode, whose integer part is clamped to `bounds`.
#[derive(Clone, Copy, Debug)]
pub struct FixedPoint {
    approximation: Approximation,
    has_signed_inputs: [bool; 2],
    /// A fraction at or below this is too close to a rounding tie, and needs the f32 loop.
    tie_threshold: i32,
    /// XORed into the signed results: 0x80 for an unsigned output, and 0 for a signed one.
    sign_flip: u8,
    bounds: [i8; 2],
}

/// Whether `scale` keeps every intermediate value far from f32 overflow and underflow.
fn is_scale_in_range(scale: f32) -> bool {
    (1e-15..1e15).contains(&scale)
}

impl FixedPoint {
    /// Returns `None` if the magnitude of `result / output_scale` could reach 2¹⁵, or a scale is
    /// out of range.
    pub fn for_binary_op(op: BinaryOp, inputs: [Decoder; 2], encoder: Encoder) -> Option<Self> {
        let [x, y] = inputs.map(|input| f64::from(input.scale));
        let (scale, zero_points) = (f64::from(encoder.scale), inputs.map(|input| input.zero_point));
        let is_product = op == BinaryOp::Mul;
        // Bounds the magnitude of the result and of each of its terms, in units of the output
        // scale.
        let max_magnitude = 255.0 * if is_product { 255.0 * x * y } else { x + y } / scale;
        let extra_bits =
            (i16::MAX as u32 / (max_magnitude as u32).saturating_add(131)).checked_ilog2()?;
        if ![inputs[0].scale, inputs[1].scale, encoder.scale].into_iter().all(is_scale_in_range) {
            return None;
        }
        let build = |approximation, tie_threshold| {
            Some(Self::new(
                approximation,
                inputs.map(|input| input.sign_bit != 0),
                tie_threshold,
                encoder,
            ))
        };
        if is_product {
            // 6 roundings: 4 in the f32 formula, and the factor and the product here.
            let (offset, tie_threshold) = compute_offset_and_threshold(encoder, 6.0);
            return build(
                Approximation::Mul { zero_points, factor: (x * y / scale * ONE) as f32, offset },
                tie_threshold,
            );
        }

        // The f32 formula rounds 3 times. Each multiplier has an error of at most 0.5, which is
        // multiplied by at most 255.
        let one = ONE * f64::from(1 << extra_bits);
        let margin = (3.0 * F32_RELATIVE_ERROR * max_magnitude * one) as i32 + 257;
        let slopes = [x, if op == BinaryOp::Sub { -y } else { y }];
        let multipliers = slopes.map(|slope| (slope / scale * one + 0.5f64.copysign(slope)) as i32);
        let offset = (get_rounding_offset(encoder) * one) as i32 + margin;
        let approximation = Approximation::Linear {
            op,
            zero_points,
            multipliers,
            offset,
            extra_bits: extra_bits as i32,
        };
        build(approximation, (2 * margin) >> extra_bits)
    }

    /// The approximation that quantizes f32, or `None` if the output scale is out of range.
    pub fn for_quantize(encoder: Encoder) -> Option<Self> {
        // 3 roundings: the quotient in the f32 formula, and the factor and the product here.
        let (offset, tie_threshold) = compute_offset_and_threshold(encoder, 3.0);
        let approximation = Approximation::Quantize { factor: ONE as f32 / encoder.scale, offset };
        is_scale_in_range(encoder.scale)
            .then(|| Self::new(approximation, [false; 2], tie_threshold, encoder))
    }

    fn new(
        approximation: Approximation,
        has_signed_inputs: [bool; 2],
        tie_threshold: i32,
        encoder: Encoder,
    ) -> Self {
        let bounds = encoder
            .get_rounded_bounds()
            .map(|bound| (bound + encoder.zero_point - get_sign_flip(encoder)) as i8);
        Self {
            approximation,
            has_signed_inputs,
            tie_threshold,
            sign_flip: get_sign_flip(encoder) as u8,
            bounds,
        }
    }

    /// Writes full vectors from element `start` on, and returns the index of the first element that
    /// it did not write.
    ///
    /// # Safety
    /// `chunk` must be valid for the input dtypes that `self` was built for, and for a 1-byte
    /// output.
    pub unsafe fn run(&self, cpu: Cpu, chunk: &Chunk, start: usize) -> usize {
        // SAFETY: the caller guarantees that `chunk` has the dtypes that each arm reads and writes.
        with_simd!(cpu, simd => unsafe {
            match self.approximation {
                Approximation::Quantize { factor, offset } => self.quantize(simd, [factor, offset], *chunk, start),
                _ => match self.has_signed_inputs {
                    [true, true] => self.run_binary::<i8, i8, _>(simd, *chunk, start),
                    [true, false] => self.run_binary::<i8, u8, _>(simd, *chunk, start),
                    [false, true] => self.run_binary::<u8, i8, _>(simd, *chunk, start),
                    [false, false] => self.run_binary::<u8, u8, _>(simd, *chunk, start),
                },
            }
        })
    }

    /// NaN and values that overflow 32 bits either saturate or get a fraction of 0, which falls
    /// back.
    #[inline(always)]
    unsafe fn quantize<S: Isa>(
        self,
        simd: S,
        [factor, offset]: [f32; 2],
        chunk: Chunk,
        start: usize,
    ) -> usize {
        // SAFETY: the caller guarantees that `chunk` is valid, and `write_vectors` passes only
        // indices of vectors inside it.
        unsafe {
            self.write_vectors::<S>(
                simd,
                chunk,
                start,
                #[inline(always)]
                |index, _| {
                    let source = chunk.inputs[0].cast::<f32>().add(index);
                    prefetch(source.cast::<u8>().wrapping_add(PREFETCH_DISTANCE_BYTES));
                    Vector::<f32, S>::load(simd, source, None).0.mul_add(factor, offset).to_int()
                },
            )
        }
    }

    #[inline(always)]
    unsafe fn run_binary<X: Stored<Compute = i32>, Y: Stored<Compute = i32>, S: Isa>(
        self,
        simd: S,
        chunk: Chunk,
        start: usize,
    ) -> usize {
        macro_rules! write_binary {
            (|$x:ident, $y:ident| $approximation:expr) => {
                // SAFETY: the caller guarantees that `chunk` is valid, and `write_vectors` passes
                // only indices of vectors inside it.
                unsafe {
                    self.write_vectors::<S>(
                        simd,
                        chunk,
                        start,
                        #[inline(always)]
                        |index, is_first| {
                            let (x, y) = (chunk.inputs[0].add(index), chunk.inputs[1].add(index));
                            if is_first {
                                prefetch(x.wrapping_add(PREFETCH_DISTANCE_BYTES));
                                prefetch(y.wrapping_add(PREFETCH_DISTANCE_BYTES));
                            }
                            let ($x, $y) =
                                (X::load(simd, x.cast(), None).0, Y::load(simd, y.cast(), None).0);
                            $approximation
                        },
                    )
                }
            };
        }
        match self.approximation {
            Approximation::Linear {
                op,
                zero_points,
                multipliers: [x_multiplier, y_multiplier],
                offset,
                extra_bits,
            } => {
                let [x_zero, y_zero] =
                    [zero_points[0] * x_multiplier, zero_points[1] * y_multiplier];
                let (x_bias, y_bias) = (offset.wrapping_sub(x_zero), offset.wrapping_sub(y_zero));
                let (bias, extra_bits) =
                    (x_bias.wrapping_sub(y_zero), S::i32s::splat(simd, extra_bits));
                match op {
                    BinaryOp::Max => {
                        write_binary!(|x, y| (x * x_multiplier + x_bias)
                            .max(y * y_multiplier + y_bias)
                            >> extra_bits)
                    }
                    BinaryOp::Min => {
                        write_binary!(|x, y| (x * x_multiplier + x_bias)
                            .min(y * y_multiplier + y_bias)
                            >> extra_bits)
                    }
                    _ => write_binary!(
                        |x, y| (x * x_multiplier + bias + y * y_multiplier) >> extra_bits
                    ),
                }
            }
            Approximation::Mul { zero_points: [x_zero, y_zero], factor, offset } => {
                write_binary!(|x, y| {
                    let product = ((x - x_zero) * (y - y_zero)).to_float::<S::f32s>();
                    product.mul_add(factor, offset).to_int()
                })
            }
            Approximation::Quantize { .. } => start,
        }
    }

    /// `approximate(index, is_first)` returns the Q16.16 values from `index` on. `is_first` is true
    /// for the first of the four i32 vectors that form one output vector.
    #[inline(always)]
    unsafe fn write_vectors<S: Isa>(
        self,
        simd: S,
        chunk: Chunk,
        mut index: usize,
        approximate: impl Fn(usize, bool) -> S::i32s,
    ) -> usize {
        while index + S::u8s::LEN <= chunk.len {
            // Each 32-bit lane is a 16-bit fraction followed by a 16-bit integer.
            let mut values = [S::u16s::splat(simd, 0); 4];
            for (quarter, lanes) in values.iter_mut().enumerate() {
                *lanes = approximate(index + quarter * S::i32s::LEN, quarter == 0).bitcast();
            }
            let [a, b, c, d] = values;
            let min_fraction = a.min(b).min(c.min(d)).bitcast::<S::i32s>() & 0xffff;
            if min_fraction.simd_le(self.tie_threshold).any_true() {
                break;
            }
            let (low, high) = (extract_integer_parts::<S>(a, b), extract_integer_parts::<S>(c, d));
            let quantized = low.saturating_narrow(high).max(self.bounds[0]).min(self.bounds[1]);
            // SAFETY: the loop condition keeps the vector inside `chunk`, which the caller
            // guarantees is valid.
            unsafe {
                Vector::<u8, S>(quantized.cast_unsigned() ^ self.sign_flip)
                    .store(chunk.output.add(index), None)
            };
            index += S::u8s::LEN;
        }
        index
    }
}

/// The high 16 bits of each 32-bit lane of two vectors. Only AVX2 lacks a single shuffle for this.
#[inline(always)]
fn extract_integer_parts<S: Isa>(first: S::u16s, second: S::u16s) -> S::i16s {
    if S::u8s::LEN == 32 {
        return (first.bitcast::<S::i32s>() >> 16)
            .saturating_narrow(second.bitcast::<S::i32s>() >> 16);
    }
    first.unzip_high(second).cast_signed()
}

fn get_sign_flip(encoder: Encoder) -> i32 {
    if encoder.integer_range[0] < 0 { 0 } else { 0x80 }
}

/// The offset that converts a scaled result to a signed quantized value when the sum is floored.
fn get_rounding_offset(encoder: Encoder) -> f64 {
    f64::from(encoder.zero_point - get_sign_flip(encoder)) + 0.5
}

/// The offset and tie threshold for a value with `rounding_count` f32 rounding errors, which matter
/// only within the bounds. Adding the offset contributes 0.5 more units of error, and truncation 1.
fn compute_offset_and_threshold(encoder: Encoder, rounding_count: f64) -> (f32, i32) {
    let max_magnitude = f64::from(encoder.bounds[0].abs().max(encoder.bounds[1].abs())) + 1.0;
    let margin = (rounding_count * F32_RELATIVE_ERROR * max_magnitude * ONE + 2.5) as i32;
    ((get_rounding_offset(encoder) * ONE) as f32 + margin as f32, 2 * margin)
}
