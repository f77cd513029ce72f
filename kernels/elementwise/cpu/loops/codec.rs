//! Conversion between elements in memory and the SIMD lanes that formulas compute in.
//!
//! # Safety of the methods
//! Each pointer must be valid for as many elements as the vector has lanes.
#![expect(clippy::undocumented_unsafe_blocks, reason = "stated above")]

use fearless_simd::prelude::*;

use crate::Element;
use crate::elementwise::quantization::{Decoder, Encoder};
use crate::simd::{Base, CACHE_LINE_BYTES, Isa, Number, Stored, Vector, base, if_greater, if_less};

/// In `2²³..2²⁴`, consecutive f32 values differ by 1, so the significand holds an integer.
pub(super) const TWO_POW_23: f32 = (1 << 23) as f32;
/// Adding this rounds ties to even, and leaves the integer in the low 22 bits of the sum.
const ROUNDING_MAGIC: f32 = 1.5 * TWO_POW_23;

impl Encoder {
    /// `bounds`, rounded as results are. Valid for quantized dtypes of up to 16 bits.
    #[inline(always)]
    pub(super) fn get_rounded_bounds(self) -> [i32; 2] {
        let splat = |bound| <Base as Simd>::f32s::splat(base(), bound);
        self.bounds.map(|bound| {
            round::<Base>(splat(bound), self.rounding_bit)[0] - ROUNDING_MAGIC.to_bits() as i32
        })
    }
}

/// A memory representation of elements.
pub trait Codec: 'static {
    /// The size of an element in bytes.
    const SIZE: usize;
}

/// Elements that can be read into lanes of `C`.
pub trait Load<C: Number>: Codec {
    unsafe fn load<S: Isa>(simd: S, source: *const u8, decoder: Decoder) -> Vector<C, S>;
}

/// Elements that can be written from lanes of `C`.
pub trait Store<C: Number>: Codec {
    /// If it is above 1, the number of vectors that [`pack`](Self::pack) narrows to one, which is faster
    /// than storing each.
    const PACKED_COUNT: usize = 1;

    unsafe fn store<S: Isa>(simd: S, value: Vector<C, S>, destination: *mut u8, encoder: Encoder);

    /// Converts the first [`PACKED_COUNT`](Self::PACKED_COUNT) of `vectors` to one vector of elements.
    #[inline(always)]
    fn pack<S: Isa>(_vectors: [Vector<C, S>; 8]) -> Vector<u8, S> {
        unreachable!("`PACKED_COUNT` is 1")
    }
}

/// Clamps `value` to `low..=high`. NaN becomes `low`.
#[inline(always)]
pub(super) fn saturate<S: Isa>(
    value: Vector<f32, S>,
    [low, high]: [Vector<f32, S>; 2],
) -> Vector<f32, S> {
    Vector(if_less::<S>(if_greater::<S>(value.0, low.0), high.0))
}

/// Rounds `scaled`, whose magnitude must be below 2²², to the nearest integer. Only the low 22 bits
/// of the result are valid.
///
/// A tie has an even significand, so setting the last bit moves it away from zero, and moves no
/// other value onto or across a tie.
#[inline(always)]
pub(super) fn round<S: Isa>(scaled: S::f32s, rounding_bit: u32) -> S::i32s {
    ((scaled.to_bits() | rounding_bit).bitcast::<S::f32s>() + ROUNDING_MAGIC).bitcast()
}

/// `value / scale`, clamped to the encoder's bounds and not yet rounded.
#[inline(always)]
fn scale_and_saturate<S: Isa>(simd: S, value: Vector<f32, S>, encoder: Encoder) -> S::f32s {
    let scaled = value / Vector::splat(simd, encoder.scale);
    saturate(scaled, splat_bounds(simd, encoder.bounds)).0
}

#[inline(always)]
pub(super) fn splat_bounds<C: Number, S: Isa>(simd: S, [low, high]: [C; 2]) -> [Vector<C, S>; 2] {
    [Vector::splat(simd, low), Vector::splat(simd, high)]
}

/// Quantized values, signed or unsigned, stored in the low bits of the unsigned `T`.
///
/// The sign bit is a run-time parameter, so one loop handles all 4-bit and 8-bit dtypes.
pub struct Quantized<T>(std::marker::PhantomData<T>);

/// qint32 values with a zero point of 0.
pub struct Quantized32;

/// f32 clamped to the encoder's bounds. It is a separate codec because clamping would slow calls
/// without bounds by a tenth.
pub struct ClampedF32;

impl<T: Stored<Compute = i32>> Quantized<T> {
    #[inline(always)]
    pub(super) unsafe fn load_minus_zero_point<S: Isa>(
        simd: S,
        source: *const u8,
        zero_point: S::i32s,
        sign_bit: u32,
    ) -> S::f32s {
        // The XOR biases a signed value by `sign_bit` and puts it in the significand of 2²³, so
        // both terms become floats without a conversion instruction.
        let bias = (TWO_POW_23.to_bits() | sign_bit) as i32;
        let quantized = unsafe { T::load(simd, source.cast(), None) }.0;
        (quantized ^ bias).bitcast::<S::f32s>() - (zero_point + bias).bitcast::<S::f32s>()
    }

    #[inline(always)]
    pub(super) unsafe fn round_and_store<S: Isa>(
        scaled: S::f32s,
        destination: *mut u8,
        zero_point: S::i32s,
        rounding_bit: u32,
    ) {
        let quantized = Vector::<i32, S>(round::<S>(scaled, rounding_bit) + zero_point);
        unsafe { T::store(quantized, destination.cast(), None) }
    }
}

impl<T: Stored> Codec for Quantized<T> {
    const SIZE: usize = size_of::<T>();
}

impl<T: Stored<Compute = i32>> Load<f32> for Quantized<T> {
    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, source: *const u8, decoder: Decoder) -> Vector<f32, S> {
        let zero_point = S::i32s::splat(simd, decoder.zero_point);
        let scaled =
            unsafe { Self::load_minus_zero_point(simd, source, zero_point, decoder.sign_bit) };
        Vector(scaled * decoder.scale)
    }
}

impl<T: Stored<Compute = i32>> Store<f32> for Quantized<T> {
    #[inline(always)]
    unsafe fn store<S: Isa>(
        simd: S,
        value: Vector<f32, S>,
        destination: *mut u8,
        encoder: Encoder,
    ) {
        let scaled = scale_and_saturate(simd, value, encoder);
        let zero_point = S::i32s::splat(simd, encoder.zero_point);
        unsafe { Self::round_and_store::<S>(scaled, destination, zero_point, encoder.rounding_bit) }
    }
}

impl Quantized32 {
    #[inline(always)]
    pub(super) fn round<S: Isa>(scaled: S::f32s, rounding_bit: u32) -> S::f32s {
        let is_even = S::u32s::splat(scaled.token(), rounding_bit).simd_eq(0);
        is_even.select(scaled.round_ties_even(), scaled.round())
    }
}

impl Codec for Quantized32 {
    const SIZE: usize = 4;
}

impl Load<f32> for Quantized32 {
    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, source: *const u8, decoder: Decoder) -> Vector<f32, S> {
        let scaled = unsafe { <i32 as Load<f32>>::load(simd, source, decoder) };
        scaled * Vector::splat(simd, decoder.scale)
    }
}

impl Store<f32> for Quantized32 {
    #[inline(always)]
    unsafe fn store<S: Isa>(
        simd: S,
        value: Vector<f32, S>,
        destination: *mut u8,
        encoder: Encoder,
    ) {
        let scaled = scale_and_saturate(simd, value, encoder);
        let quantized = Self::round::<S>(scaled, encoder.rounding_bit).to_int::<S::i32s>();
        unsafe { Vector::<i32, S>(quantized).store(destination.cast(), None) }
    }
}

impl Codec for ClampedF32 {
    const SIZE: usize = 4;
}

impl Store<f32> for ClampedF32 {
    #[inline(always)]
    unsafe fn store<S: Isa>(
        simd: S,
        value: Vector<f32, S>,
        destination: *mut u8,
        encoder: Encoder,
    ) {
        unsafe { clamp(simd, value, encoder).store(destination.cast(), None) }
    }
}

/// The output of a fixed-point or mixed mode. An integer is rounded, ties to even, and saturates to the
/// encoder's range.
pub struct Saturating<T>(std::marker::PhantomData<T>);

impl<T: Element> Codec for Saturating<T> {
    const SIZE: usize = size_of::<T>();
}

impl<T: Element> Store<f32> for Saturating<T> {
    #[inline(always)]
    unsafe fn store<S: Isa>(
        simd: S,
        value: Vector<f32, S>,
        destination: *mut u8,
        encoder: Encoder,
    ) {
        if const { T::DTYPE.is_float() } {
            return unsafe { <T as Store<f32>>::store(simd, value, destination, encoder) };
        }
        let rounded = saturate(value, splat_bounds(simd, encoder.bounds)).0 + ROUNDING_MAGIC;
        unsafe { <T as Store<i32>>::store(simd, Vector::from_bits(rounded), destination, encoder) }
    }
}

impl<T: Element> Store<i32> for Saturating<T> {
    #[inline(always)]
    unsafe fn store<S: Isa>(
        simd: S,
        value: Vector<i32, S>,
        destination: *mut u8,
        encoder: Encoder,
    ) {
        let [low, high] = encoder.integer_range;
        let clamped = Vector(value.0.max(low).min(high));
        unsafe { <T as Store<i32>>::store(simd, clamped, destination, encoder) }
    }
}

/// Loads as many elements as a vector of f64 has lanes, with the f32 codec `Q`.
#[inline(always)]
pub(super) unsafe fn load_through_f32<Q: Load<f32>, S: Isa>(
    simd: S,
    source: *const u8,
    decoder: Decoder,
) -> Vector<f64, S> {
    let mut padded = [0u32; CACHE_LINE_BYTES / 4];
    let padded = padded.as_mut_ptr().cast::<u8>();
    unsafe {
        source.copy_to_nonoverlapping(padded, S::f64s::LEN * Q::SIZE);
        Vector(Q::load(simd, padded, decoder).0.widen().0)
    }
}

/// Rounds `value` to f32, and stores it with the codec `Q`.
#[inline(always)]
pub(super) unsafe fn store_through_f32<Q: Store<f32>, S: Isa>(
    simd: S,
    value: S::f64s,
    destination: *mut u8,
    encoder: Encoder,
) {
    let mut padded = [0u32; CACHE_LINE_BYTES / 4];
    let padded = padded.as_mut_ptr().cast::<u8>();
    unsafe {
        Q::store(simd, Vector(value.narrow(value)), padded, encoder);
        destination.copy_from_nonoverlapping(padded, S::f64s::LEN * Q::SIZE);
    }
}

/// Quantized values are always decoded and encoded in f32.
macro_rules! impl_through_f32 {
    ($($codec:ty),*) => {$(
        impl Load<f64> for $codec {
            #[inline(always)]
            unsafe fn load<S: Isa>(simd: S, source: *const u8, decoder: Decoder) -> Vector<f64, S> {
                unsafe { load_through_f32::<Self, S>(simd, source, decoder) }
            }
        }

        impl Store<f64> for $codec {
            #[inline(always)]
            unsafe fn store<S: Isa>(simd: S, value: Vector<f64, S>, destination: *mut u8, encoder: Encoder) {
                unsafe { store_through_f32::<Self, S>(simd, value.0, destination, encoder) }
            }
        }
    )*};
}

impl_through_f32!(Quantized<u8>, Quantized<u16>, Quantized32);

/// Clamps `value` to the encoder's bounds. This operand order propagates NaN.
#[inline(always)]
pub(super) fn clamp<S: Isa>(simd: S, value: Vector<f32, S>, encoder: Encoder) -> Vector<f32, S> {
    let [low, high] = splat_bounds(simd, encoder.bounds);
    Vector(if_less::<S>(high.0, if_greater::<S>(low.0, value.0)))
}
