//! The codecs of unquantized elements, which convert as [`Element::cast`] does.
//!
//! Lanes are at least as wide as the elements that they load, and integer lanes as those that they store.
//! Each branch is on constants, so one of them is compiled.
//!
//! # Safety of the functions
//! Each pointer must be valid for as many elements as the vector has lanes.
#![expect(clippy::undocumented_unsafe_blocks, reason = "stated above")]

use fearless_simd::prelude::*;

use super::codec::{Codec, Load, Store, clamp, load_through_f32, store_through_f32};
use crate::elementwise::quantization::{Decoder, Encoder};
use crate::simd::{
    Isa, Lanes, Number, Stored, Vector, f64_to_small_integers, small_integers_to_f64,
};
use crate::{DType, Element, bf16, f16};

impl<T: Element> Codec for T {
    const SIZE: usize = size_of::<T>();
}

/// Whether the dtype of the type `$element` matches a pattern of variants, as a constant.
macro_rules! has_dtype {
    ($element:ty, $($dtype:ident)|+) => { const { matches!(<$element>::DTYPE, $(DType::$dtype)|+) } };
}

impl<T: Element, C: Number> Load<C> for T {
    #[inline(always)]
    unsafe fn load<S: Isa>(simd: S, source: *const u8, decoder: Decoder) -> Vector<C, S> {
        let bytes: S::u8s = unsafe {
            if const { T::DTYPE as u8 == C::DTYPE as u8 } {
                return Vector::load(simd, source.cast(), None);
            } else if const { T::DTYPE.is_float() && size_of::<C>() == 8 } {
                load_through_f32::<T, S>(simd, source, decoder).to_bytes()
            } else if has_dtype!(T, F16) {
                <f16 as Stored>::load(simd, source.cast(), None).to_bytes()
            } else if has_dtype!(T, Bf16) {
                <bf16 as Stored>::load(simd, source.cast(), None).to_bytes()
            } else if const { C::DTYPE.is_float() } {
                integers_to_floats::<T, C, S>(load_integers::<T, C, S>(simd, source))
            } else {
                load_integers::<T, C, S>(simd, source)
            }
        };
        Vector::from_bits(bytes)
    }
}

/// Loads integers or bools, and extends them to the size of `C`.
#[inline(always)]
unsafe fn load_integers<T: Element, C: Number, S: Isa>(simd: S, source: *const u8) -> S::u8s {
    let mut bytes = S::u8s::splat(simd, 0);
    let byte_count = Vector::<C, S>::LEN * size_of::<T>().min(size_of::<C>());
    unsafe { source.copy_to_nonoverlapping(bytes.as_mut_slice().as_mut_ptr(), byte_count) };
    macro_rules! widen {
        ($($size:literal $signed:ident $unsigned:ident),*) => {$(
            if const { size_of::<T>() <= $size && $size < size_of::<C>() } {
                bytes = match const { T::DTYPE.is_signed() } {
                    true => bytes.bitcast::<S::$signed>().widen().0.to_bytes(),
                    false => bytes.bitcast::<S::$unsigned>().widen().0.to_bytes(),
                };
            }
        )*};
    }
    widen!(1 i8s u8s, 2 i16s u16s, 4 i32s u32s);
    bytes
}

/// Converts values of `T`, in integer lanes of the size of `F`, to `F`.
#[inline(always)]
fn integers_to_floats<T: Element, F: Element, S: Isa>(lanes: S::u8s) -> S::u8s {
    if const { size_of::<F>() == 4 } {
        match has_dtype!(T, U32) {
            true => lanes.bitcast::<S::u32s>().to_float::<S::f32s>().to_bytes(),
            false => lanes.bitcast::<S::i32s>().to_float::<S::f32s>().to_bytes(),
        }
    } else if has_dtype!(T, U64) {
        lanes.bitcast::<S::u64s>().to_float::<S::f64s>().to_bytes()
    } else if has_dtype!(T, I64) {
        lanes.bitcast::<S::i64s>().to_float::<S::f64s>().to_bytes()
    } else {
        small_integers_to_f64::<S>(lanes.bitcast()).to_bytes()
    }
}

impl<T: Element, C: Number> Store<C> for T {
    const PACKED_COUNT: usize =
        if T::DTYPE.is_float() { 1 } else { size_of::<C>() / size_of::<T>() };

    #[inline(always)]
    unsafe fn store<S: Isa>(simd: S, value: Vector<C, S>, destination: *mut u8, encoder: Encoder) {
        let bytes = value.to_bytes();
        unsafe {
            if const { T::DTYPE as u8 == C::DTYPE as u8 } {
                value.store(destination.cast(), None)
            } else if has_dtype!(T, Bool) {
                store_integers::<T, C, S>(find_nonzero_lanes(value) & 1, destination)
            } else if const { !T::DTYPE.is_float() && size_of::<T>() <= size_of::<C>() } {
                store_integers::<T, C, S>(convert_to_integers::<T, C, S>(value), destination)
            } else if has_dtype!(C, F32) {
                store_f32::<T, S>(simd, bytes.bitcast(), destination, encoder)
            } else if has_dtype!(C, F64) {
                store_f64::<T, S>(simd, bytes.bitcast(), destination, encoder)
            } else if const { size_of::<C>() == size_of::<T>() } {
                store_integers::<T, C, S>(integers_to_floats::<C, T, S>(bytes), destination)
            } else {
                for (index, lane) in value.0.as_slice().iter().enumerate() {
                    destination.cast::<T>().add(index).write_unaligned(lane.cast());
                }
            }
        }
    }

    #[inline(always)]
    fn pack<S: Isa>(vectors: [Vector<C, S>; 8]) -> Vector<u8, S> {
        if const {
            matches!(T::DTYPE, DType::Bool) && size_of::<C>() >= 4 && cfg!(target_arch = "x86_64")
        } {
            return pack_bools_through_bitmask(vectors);
        }
        if const { matches!((C::DTYPE, T::DTYPE), (DType::F64, DType::I32)) }
            && let [low, high] = [vectors[0].to_bytes(), vectors[1].to_bytes()]
            && let Some(integers) = low.token().try_truncate_to_i32(low.bitcast(), high.bitcast())
        {
            return Vector::from_bits(integers);
        }
        let mut lanes = [vectors[0].to_bytes(); 8];
        for (lanes, &vector) in lanes.iter_mut().zip(&vectors[..<Self as Store<C>>::PACKED_COUNT]) {
            *lanes = convert_to_integers::<T, C, S>(vector);
        }
        macro_rules! narrow_pairs {
            ($size:literal $lanes:ident $narrow:ident) => {
                if const { size_of::<T>() < $size && $size <= size_of::<C>() } {
                    for index in 0..$size / size_of::<T>() / 2 {
                        let low = lanes[2 * index].bitcast::<S::$lanes>();
                        lanes[index] = low.$narrow(lanes[2 * index + 1].bitcast()).to_bytes();
                    }
                }
            };
        }
        narrow_pairs!(8 u64s narrow);
        // AVX2 narrows in one instruction only if the values are in range.
        if const { matches!(T::DTYPE, DType::Bool) || C::DTYPE.is_float() && T::DTYPE.is_signed() }
        {
            narrow_pairs!(4 i32s relaxed_narrow);
            narrow_pairs!(2 i16s relaxed_narrow);
        } else if const { C::DTYPE.is_float() } {
            narrow_pairs!(4 u32s relaxed_narrow);
            narrow_pairs!(2 u16s relaxed_narrow);
        } else {
            narrow_pairs!(4 u32s narrow);
            narrow_pairs!(2 u16s narrow);
        }
        Vector(if has_dtype!(T, Bool) { lanes[0] & 1 } else { lanes[0] })
    }
}

/// [`Store::pack`] for bools from lanes of 32 or 64 bits. On x86 this avoids the shuffles of narrowing.
#[inline(always)]
fn pack_bools_through_bitmask<C: Number, S: Isa>(vectors: [Vector<C, S>; 8]) -> Vector<u8, S> {
    let (simd, mut bits) = (vectors[0].0.token(), 0);
    for (index, &vector) in vectors[..size_of::<C>()].iter().enumerate() {
        let lanes = find_nonzero_lanes(vector);
        let mask = match const { size_of::<C>() } {
            4 => lanes.bitcast::<S::i32s>().simd_lt(0).to_bitmask(),
            _ => lanes.bitcast::<S::i64s>().simd_lt(0).to_bitmask(),
        };
        bits |= mask << (index * Vector::<C, S>::LEN);
    }
    Vector(
        S::mask8s::from_bitmask(simd, bits).select(S::u8s::splat(simd, 1), S::u8s::splat(simd, 0)),
    )
}

/// Converts to integer lanes of the same size, whose low bits are values of `T`. A bool is a mask.
#[inline(always)]
fn convert_to_integers<T: Element, C: Number, S: Isa>(value: Vector<C, S>) -> S::u8s {
    let bytes = value.to_bytes();
    if has_dtype!(T, Bool) {
        find_nonzero_lanes(value)
    } else if const { !C::DTYPE.is_float() } {
        bytes
    } else if has_dtype!(T, I64 | U64) {
        convert_f64_to_64_bits::<T, S>(bytes.bitcast())
    } else if has_dtype!(C, F64) {
        let clamped = clamp_to_range::<T, f64, S>(Vector::from_bits(bytes));
        f64_to_small_integers::<S>(clamped.trunc()).to_bytes()
    } else if has_dtype!(T, U32) {
        bytes.bitcast::<S::f32s>().to_int_precise::<S::u32s>().to_bytes()
    } else if has_dtype!(T, I32) {
        bytes.bitcast::<S::f32s>().to_int_precise::<S::i32s>().to_bytes()
    } else {
        clamp_to_range::<T, f32, S>(Vector::from_bits(bytes)).to_int::<S::i32s>().to_bytes()
    }
}

/// All bits of each lane that is not zero. It compares integers, so that the compiler reduces a predicate's
/// selection of 0 or 1 to its mask.
#[inline(always)]
fn find_nonzero_lanes<C: Number, S: Isa>(value: Vector<C, S>) -> S::u8s {
    macro_rules! compare_as {
        ($lanes:ident) => {{
            let bits = value.to_bytes().bitcast::<S::$lanes>();
            let magnitude = if const { C::DTYPE.is_float() } { bits << 1 } else { bits };
            let zero = S::$lanes::splat(bits.token(), 0);
            magnitude.simd_eq(zero).select(zero, !zero).to_bytes()
        }};
    }
    match const { size_of::<C>() } {
        1 => compare_as!(u8s),
        2 => compare_as!(u16s),
        4 => compare_as!(u32s),
        _ => compare_as!(u64s),
    }
}

/// Stores the low bits of integer lanes of the size of `C`.
#[inline(always)]
unsafe fn store_integers<T: Element, C: Number, S: Isa>(mut bytes: S::u8s, destination: *mut u8) {
    macro_rules! narrow {
        ($($size:literal $lanes:ident),*) => {$(
            if const { size_of::<T>() < $size && $size <= size_of::<C>() } {
                let lanes = bytes.bitcast::<S::$lanes>();
                bytes = lanes.narrow(lanes).to_bytes();
            }
        )*};
    }
    narrow!(8 u64s, 4 u32s, 2 u16s);
    let byte_count = Vector::<C, S>::LEN * size_of::<T>().min(size_of::<C>());
    unsafe { destination.copy_from_nonoverlapping(bytes.as_slice().as_ptr(), byte_count) }
}

/// Clamps `value` to the range of the integer `T`, which the lanes must hold exactly. NaN becomes 0.
#[inline(always)]
fn clamp_to_range<T: Element, C: Number, S: Isa>(value: Vector<C, S>) -> C::Native<S> {
    let [low, high] =
        [f64::NEG_INFINITY, f64::INFINITY].map(|limit| Element::cast::<T>(limit).cast::<C>());
    let (simd, zero) = (value.0.token(), value.zero());
    let bounded_below = match const { T::DTYPE.is_signed() } {
        true => Vector::select(value.is_nan(), zero, value).0.max(Vector::splat(simd, low).0),
        // x86's max returns its second operand for NaN.
        false if cfg!(target_arch = "x86_64") => value.0.max(zero.0),
        false => Vector::select(value.gt(zero), value, zero).0,
    };
    bounded_below.min(Vector::splat(simd, high).0)
}

/// Stores as a float, or as a 64-bit integer.
#[inline(always)]
unsafe fn store_f32<T: Element, S: Isa>(
    simd: S,
    value: S::f32s,
    destination: *mut u8,
    encoder: Encoder,
) {
    let vector = Vector::<f32, S>(value);
    unsafe {
        if has_dtype!(T, F16) {
            <f16 as Stored>::store(clamp(simd, vector, encoder), destination.cast(), None)
        } else if has_dtype!(T, Bf16) {
            <bf16 as Stored>::store(clamp(simd, vector, encoder), destination.cast(), None)
        } else {
            let (low, high) = value.widen();
            store_integers::<T, f64, S>(convert_f64_to_64_bits::<T, S>(low), destination);
            let destination = destination.add(S::f64s::LEN * size_of::<T>());
            store_integers::<T, f64, S>(convert_f64_to_64_bits::<T, S>(high), destination);
        }
    }
}

/// Stores as a narrower float.
#[inline(always)]
unsafe fn store_f64<T: Element, S: Isa>(
    simd: S,
    value: S::f64s,
    destination: *mut u8,
    encoder: Encoder,
) {
    if has_dtype!(T, F32) {
        return unsafe { store_through_f32::<f32, S>(simd, value, destination, encoder) };
    }
    // Rounds to odd at 13 bits, which f32 holds exactly, so that only the last rounding counts.
    const DROPPED: u64 = (1 << 40) - 1;
    let bits = value.to_bits();
    let odd = (((bits & DROPPED) + DROPPED) | bits) & !DROPPED;
    unsafe { store_through_f32::<T, S>(simd, odd.bitcast(), destination, encoder) }
}

/// Converts to i64 or u64. AVX2 has no instruction for it, so the general conversion is one lane at a time.
#[inline(always)]
fn convert_f64_to_64_bits<T: Element, S: Isa>(value: S::f64s) -> S::u8s {
    const LIMIT: f64 = (1u64 << 51) as f64;
    let is_small =
        value.simd_lt(LIMIT) & value.simd_gt(if has_dtype!(T, U64) { -1.0 } else { -LIMIT });
    match is_small.all_true() {
        true => f64_to_small_integers::<S>(value.trunc()).to_bytes(),
        false if has_dtype!(T, U64) => value.to_int_precise::<S::u64s>().to_bytes(),
        false => value.to_int_precise::<S::i64s>().to_bytes(),
    }
}
