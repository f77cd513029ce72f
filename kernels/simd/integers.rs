//! Operations on i32 lanes, in addition to those of [`Lanes`].

use fearless_simd::prelude::*;

use super::{Isa, Lanes, Vector};

/// Lanes of i32, the compute type of fixed-point modes. Shift counts are from 0 to 31.
pub trait Integers: Lanes {
    /// `self · 2^shift`, wrapping.
    fn shift_left(self, shift: Self) -> Self;
    /// `⌊self / 2^shift⌋`.
    fn shift_right(self, shift: Self) -> Self;
    /// `self / 2^shift` rounded to nearest, ties away from zero.
    fn shift_right_rounded(self, shift: Self) -> Self;
    /// `self · other / 2³¹` rounded to nearest, ties toward +∞, saturating.
    fn multiply_high(self, other: Self) -> Self;
}

impl<S: Isa> Integers for Vector<i32, S> {
    #[inline(always)]
    fn shift_left(self, shift: Self) -> Self {
        Self(self.0 << shift.0)
    }

    #[inline(always)]
    fn shift_right(self, shift: Self) -> Self {
        Self(self.0 >> shift.0)
    }

    #[inline(always)]
    fn shift_right_rounded(self, shift: Self) -> Self {
        let half = (self.constant(1.0).0 << shift.0).cast_unsigned() >> 1;
        let magnitude =
            Self(((self.0.unsigned_abs() + half) >> shift.0.cast_unsigned()).cast_signed());
        Self::select(self.lt(self.zero()), -magnitude, magnitude)
    }

    #[inline(always)]
    fn multiply_high(self, other: Self) -> Self {
        // Even and odd lanes are multiplied separately, as the low and high halves of 64-bit lanes.
        let (x, y) = (self.0.bitcast::<S::i64s>(), other.0.bitcast::<S::i64s>());
        let even = ((x << 32) >> 32) * ((y << 32) >> 32) + (1 << 30);
        let odd = (x >> 32) * (y >> 32) + (1 << 30);
        let low = (even.cast_unsigned() >> 31) & 0xffff_ffff;
        let product = Self::from_bits(low | ((odd.cast_unsigned() << 1) & !0xffff_ffff));
        // Only `i32::MIN * i32::MIN` overflows, and no other product gives `i32::MIN`.
        let has_wrapped = product.eq(self.constant(f64::NEG_INFINITY));
        Self::select(has_wrapped, self.constant(f64::INFINITY), product)
    }
}
