//! Loads and stores that convert between the storage type and the compute type.

use fearless_simd::prelude::*;
use half::{bf16, f16};

use super::{Isa, Number, Vector};
use crate::Element;

/// A number that is widened on loading, if it is narrow, and rounded or wrapped once on storing.
///
/// # Safety of the methods
/// As for [`Vector::load`], counting in lanes of the compute type.
pub trait Stored: Element {
    /// The compute type of sums and formulas: at least 32 bits wide.
    type Compute: Number + Stored<Compute = Self::Compute>;

    /// Whether the storage type is narrower than the compute type.
    const IS_NARROW: bool = size_of::<Self>() < size_of::<Self::Compute>();

    #[doc(hidden)]
    unsafe fn load<S: Isa>(
        simd: S,
        source: *const Self,
        count: Option<usize>,
    ) -> Vector<Self::Compute, S>;
    #[doc(hidden)]
    unsafe fn store<S: Isa>(
        vector: Vector<Self::Compute, S>,
        destination: *mut Self,
        count: Option<usize>,
    );

    /// `self` in every lane.
    #[doc(hidden)]
    fn splat<S: Isa>(self, simd: S) -> Vector<Self::Compute, S>;
}

macro_rules! impl_full_width {
    ($($number:ty),*) => {$(
        impl Stored for $number {
            type Compute = Self;

            #[inline(always)]
            unsafe fn load<S: Isa>(simd: S, source: *const Self, count: Option<usize>) -> Vector<Self, S> {
                // SAFETY: the caller guarantees `count` readable values, or a whole vector.
                unsafe { Vector::load(simd, source, count) }
            }

            #[inline(always)]
            unsafe fn store<S: Isa>(vector: Vector<Self, S>, destination: *mut Self, count: Option<usize>) {
                // SAFETY: the caller guarantees `count` writable values, or a whole vector.
                unsafe { vector.store(destination, count) }
            }

            #[inline(always)]
            fn splat<S: Isa>(self, simd: S) -> Vector<Self, S> {
                Vector::splat(simd, self)
            }
        }
    )*};
}

impl_full_width!(f32, f64, i32, i64);

/// Each row converts between a whole vector of the compute type and the low lanes of a vector of
/// the stored bits.
macro_rules! impl_narrow {
    ($($narrow:ty as $bits:ty => $compute:ty, |$simd:ident, $x:ident| $widen:expr, $convert_back:expr;)*) => {$(
        impl Stored for $narrow {
            type Compute = $compute;

            #[inline(always)]
            unsafe fn load<S: Isa>($simd: S, source: *const Self, count: Option<usize>) -> Vector<$compute, S> {
                // SAFETY: the caller guarantees `count` readable values, or one per compute lane,
                // and `$bits` has the layout of `Self`.
                let $x = unsafe { load_low::<$bits, S>($simd, source.cast(), count, Vector::<$compute, S>::LEN) };
                Vector::from_bits($widen)
            }

            #[inline(always)]
            unsafe fn store<S: Isa>(vector: Vector<$compute, S>, destination: *mut Self, count: Option<usize>) {
                #[allow(unused_variables, reason = "only some conversions need the token")]
                let ($simd, $x) = (vector.0.token(), vector.0);
                // SAFETY: the caller guarantees `count` writable values, or one per compute lane,
                // and `$bits` has the layout of `Self`.
                unsafe { store_low::<$bits, S>($convert_back.bitcast(), destination.cast(), count, Vector::<$compute, S>::LEN) }
            }

            #[inline(always)]
            fn splat<S: Isa>(self, $simd: S) -> Vector<$compute, S> {
                // SAFETY: `$bits` is an integer of the same size as `Self`.
                let bits: $bits = unsafe { std::mem::transmute_copy(&self) };
                let $x = Vector::splat($simd, bits).0;
                Vector::from_bits($widen)
            }
        }
    )*};
}

impl_narrow! {
    f16 as u16 => f32, |simd, x| simd.widen_f16(x), simd.narrow_f16(x);
    bf16 as u16 => f32, |simd, x| x.widen().0 << 16, round_to_bf16::<S>(x);
    i16 as i16 => i32, |simd, x| x.widen().0, x.narrow(x);
    u16 as u16 => i32, |simd, x| x.widen().0, x.narrow(x);
    i8 as i8 => i32, |simd, x| x.widen().0.widen().0, x.narrow(x).narrow(x.narrow(x));
    u8 as u8 => i32, |simd, x| x.widen().0.widen().0, x.narrow(x).narrow(x.narrow(x));
    u32 as u32 => i64, |simd, x| x.widen().0, x.narrow(x);
}

/// Rounds to nearest, ties to even. A NaN is preserved instead of being rounded to infinity.
#[inline(always)]
fn round_to_bf16<S: Isa>(x: S::f32s) -> S::u16s {
    let bits: S::u32s = x.bitcast();
    let rounded = bits + 0x7fff + ((bits >> 16) & 1);
    let high = x.is_nan().select(bits | 0x40_0000, rounded) >> 16;
    high.narrow(high)
}

/// Loads `count` values, or `lane_count` for `None`, into the low lanes of a vector.
#[inline(always)]
unsafe fn load_low<B: Number, S: Isa>(
    simd: S,
    source: *const B,
    count: Option<usize>,
    lane_count: usize,
) -> B::Native<S> {
    // SAFETY: the caller guarantees that `source` is valid for the values read. `lane_count` is
    // below the vector's length, since `B` is narrower than the compute type.
    unsafe {
        if let Some(count) = count.filter(|&count| count < lane_count) {
            return simd.load_partial(source, count.min(lane_count - 1));
        }
        let mut low = Vector::splat(simd, B::zero()).0;
        source.copy_to_nonoverlapping(low.as_mut_slice().as_mut_ptr(), lane_count);
        low
    }
}

#[inline(always)]
unsafe fn store_low<B: Number, S: Isa>(
    low: B::Native<S>,
    destination: *mut B,
    count: Option<usize>,
    lane_count: usize,
) {
    // SAFETY: the caller guarantees that `destination` is valid for `count` values, or `lane_count`
    // for `None`, which is below the vector's length.
    unsafe {
        // The `min` lets the compiler drop the upper lanes from a per-lane store.
        match count.filter(|&count| count < lane_count) {
            Some(count) => low.token().store_partial(destination, count.min(lane_count - 1), low),
            None => destination.copy_from_nonoverlapping(low.as_slice().as_ptr(), lane_count),
        }
    }
}
