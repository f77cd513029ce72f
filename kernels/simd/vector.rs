//! Lanes in a SIMD register.

use std::ops::{Add, Div, Mul, Neg, Sub};

use fearless_simd::prelude::*;

use super::{Isa, Lanes, Number};

/// A register of `C` values in the instruction set `S`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector<C: Number, S: Isa>(pub(crate) C::Native<S>);

impl<C: Number, S: Isa> Vector<C, S> {
    /// The number of lanes.
    pub const LEN: usize = <C::Native<S>>::LEN;

    /// `value` in every lane.
    #[inline(always)]
    pub fn splat(simd: S, value: C) -> Self {
        Self(SimdBase::splat(simd, value))
    }

    /// Reads `count` values, or a whole vector for `None`. The other lanes are zero.
    ///
    /// # Safety
    /// The pointer must be valid for that many values, and `count` at most [`LEN`](Self::LEN).
    #[inline(always)]
    pub unsafe fn load(simd: S, source: *const C, count: Option<usize>) -> Self {
        // SAFETY: the caller guarantees that `source` is valid for `count` values, or `LEN` for
        // `None`.
        Self(unsafe {
            match count {
                None => source.cast::<C::Native<S>>().read_unaligned(),
                Some(count) => simd.load_partial(source, count),
            }
        })
    }

    /// Writes the first `count` lanes, or all for `None`.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    #[inline(always)]
    pub unsafe fn store(self, destination: *mut C, count: Option<usize>) {
        // SAFETY: the caller guarantees that `destination` is valid for `count` values, or `LEN`
        // for `None`.
        unsafe {
            match count {
                None => destination.cast::<C::Native<S>>().write_unaligned(self.0),
                Some(count) => self.0.token().store_partial(destination, count, self.0),
            }
        }
    }

    /// A mask of the first `count` lanes.
    #[inline(always)]
    pub fn first(simd: S, count: usize) -> <Self as Lanes>::Mask {
        let lane_indices = <C::Native<S>>::from_fn(
            simd,
            #[inline(always)]
            |lane| C::from_count(lane as i32),
        );
        lane_indices.simd_lt(C::from_count(count as i32))
    }

    /// `self * factor + term`, fused if the instruction set has FMA.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(C::mul_add::<S>(self.0, factor.0, term.0))
    }

    /// The even and the odd lanes of `self` followed by `next`.
    #[inline(always)]
    pub fn unzip(self, next: Self) -> (Self, Self) {
        (Self(self.0.unzip_low(next.0)), Self(self.0.unzip_high(next.0)))
    }

    /// See [`Isa::transpose_pair`].
    #[cfg(feature = "graph")]
    #[inline(always)]
    pub(crate) fn transpose_pair(self, next: Self, round: u32) -> (Self, Self) {
        let (first, second) = self.0.token().transpose_pair(self.0, next.0, round);
        (Self(first), Self(second))
    }

    /// Swaps lanes whose indices differ by `distance`, which must be a constant power of two.
    #[cfg(feature = "graph")]
    #[inline(always)]
    pub(crate) fn swap_lanes(self, distance: usize) -> Self {
        Self(SimdBase::from_fn(
            self.0.token(),
            #[inline(always)]
            |lane| self.0[(lane ^ distance) % Self::LEN],
        ))
    }

    /// Reinterprets the register as bytes.
    #[inline(always)]
    pub fn to_bytes(self) -> S::u8s {
        self.0.to_bytes()
    }

    /// Reinterprets `register` as lanes of `C`.
    #[inline(always)]
    pub fn from_bits(register: impl Bytes<Bytes = S::u8s>) -> Self {
        Self(Bytes::from_bytes(register.to_bytes()))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$x:ident, $y:ident| $body:expr;)*) => {$(
        impl<C: Number, S: Isa> $trait for Vector<C, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($x, $y) = (self.0, other.0);
                Self($body)
            }
        }

        impl<C: Number, S: Isa> $trait<f64> for Vector<C, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(self.constant(other))
            }
        }
    )*};
}

operators! {
    Add add |x, y| x + y;
    Sub sub |x, y| x - y;
    Mul mul |x, y| x * y;
    Div div |x, y| C::divide::<S>(x, y);
}

impl<C: Number, S: Isa> Neg for Vector<C, S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(C::negate::<S>(self.0))
    }
}

impl<C: Number, S: Isa> Lanes for Vector<C, S> {
    type Mask = <C::Native<S> as SimdBase<S>>::Mask;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::splat(self.0.token(), C::from_f64(value))
    }

    #[inline(always)]
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        Self(mask.select(if_true.0, if_false.0))
    }

    #[inline(always)]
    fn eq(self, other: Self) -> Self::Mask {
        self.0.simd_eq(other.0)
    }

    #[inline(always)]
    fn lt(self, other: Self) -> Self::Mask {
        self.0.simd_lt(other.0)
    }

    #[inline(always)]
    fn le(self, other: Self) -> Self::Mask {
        self.0.simd_le(other.0)
    }

    // x86's max and min return their second operand on a tie or a NaN. With a compare and select
    // instead, the dependency chain of a running maximum would have three times the latency.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::select(other.is_nan(), other, Self(other.0.max(self.0)))
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::select(other.is_nan(), other, Self(other.0.min(self.0)))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.abs())
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(C::sqrt::<S>(self.0))
    }

    #[inline(always)]
    fn exp(self) -> Self {
        Self(C::exp::<S>(self.0))
    }

    #[inline(always)]
    fn ln(self) -> Self {
        Self(C::ln::<S>(self.0))
    }

    #[inline(always)]
    fn pow(self, exponent: Self) -> Self {
        Self(C::pow::<S>(self.0, exponent.0))
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        Self(C::tanh::<S>(self.0))
    }

    #[inline(always)]
    fn erfc(self) -> Self {
        Self(C::erfc::<S>(self.0))
    }

    #[inline(always)]
    fn exponent(self) -> Self {
        Self(C::exponent::<S>(self.0))
    }

    #[inline(always)]
    fn power_of_two(self) -> Self {
        Self(C::power_of_two::<S>(self.0))
    }

    #[inline(always)]
    fn saturating_mul(self, other: Self) -> Self {
        Self(C::saturating_mul::<S>(self.0, other.0))
    }

    #[inline(always)]
    fn divide_double_word(self, high: Self, divisor: Self) -> Self {
        Self(C::divide_double_word::<S>([self.0, high.0, divisor.0]))
    }
}
