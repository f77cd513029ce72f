//! Borrowed index arrays with their integer type erased.

use std::ops::Range;

use kernels_spec::IndexType;
use num_traits::PrimInt;

use crate::simd::{Cpu, with_simd};
use crate::{DType, Dyn, Error, Result, View};

/// An integer type of index arrays: `i32`, `i64`, `u32`, `u64` or `usize`.
pub trait Index: PrimInt + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! index_types {
    ($($int:ty),*) => {$(
        impl sealed::Sealed for $int {}
        impl Index for $int {}
    )*};
}

index_types!(i32, i64, u32, u64, usize);

/// An index array read as unsigned integers, so that loops are compiled once per width.
#[derive(Clone, Copy, Debug)]
pub enum IndexBits<'a> {
    U32(&'a [u32]),
    U64(&'a [u64]),
}

impl IndexBits<'_> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::U32(bits) => bits.len(),
            Self::U64(bits) => bits.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, position: usize) -> usize {
        match self {
            Self::U32(bits) => bits[position] as usize,
            Self::U64(bits) => bits[position] as usize,
        }
    }
}

/// An array of any [`Index`] type. Its values are not bounds-checked.
#[derive(Clone, Copy, Debug)]
pub struct IndexSlice<'a> {
    pub bits: IndexBits<'a>,
    pub is_signed: bool,
}

/// `dispatch_width!(slice, |bits, widen| body)` compiles `body` for both index widths. `widen`
/// converts an element of `bits` to `i64` without a branch.
macro_rules! dispatch_width {
    ($slice:expr, |$bits:ident, $widen:ident| $body:expr) => {
        match $slice.bits {
            IndexBits::U32($bits) => {
                let mask = if $slice.is_signed { -1 } else { i64::from(u32::MAX) };
                let $widen = |bits: u32| i64::from(bits.cast_signed()) & mask;
                $body
            }
            IndexBits::U64($bits) => {
                let $widen = u64::cast_signed;
                $body
            }
        }
    };
}

impl<'a> IndexSlice<'a> {
    pub fn new<I: Index>(indices: &'a [I]) -> Self {
        let (start, len) = (indices.as_ptr(), indices.len());
        // SAFETY: `Index` is sealed to integers of 4 or 8 bytes, which have the layout of `u32` or
        // `u64`.
        let bits = unsafe {
            match size_of::<I>() {
                4 => IndexBits::U32(std::slice::from_raw_parts(start.cast(), len)),
                _ => IndexBits::U64(std::slice::from_raw_parts(start.cast(), len)),
            }
        };
        Self { bits, is_signed: I::min_value() < I::zero() }
    }

    /// Fails unless `view` has one axis, a stride of 1 and the dtype of an [`Index`].
    pub fn from_view(argument: &'static str, view: &View<'a, Dyn>) -> Result<Self> {
        match view.dtype() {
            DType::I32 => view.to_slice::<i32>(argument).map(Self::new),
            DType::I64 => view.to_slice::<i64>(argument).map(Self::new),
            DType::U32 => view.to_slice::<u32>(argument).map(Self::new),
            DType::U64 => view.to_slice::<u64>(argument).map(Self::new),
            found => Err(Error::Dtype { argument, expected: "i32, i64, u32 or u64", found }),
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.bits.len()
    }

    pub fn index_type(self) -> IndexType {
        if let IndexBits::U32(_) = self.bits { IndexType::I32 } else { IndexType::I64 }
    }

    /// The index at `position`. An unsigned one above `i64::MAX` wraps.
    #[inline]
    pub fn get(self, position: usize) -> i64 {
        dispatch_width!(self, |bits, widen| widen(bits[position]))
    }

    /// As [`get`](Self::get), but never wraps.
    #[inline]
    pub fn get_exact(self, position: usize) -> i128 {
        let index = self.get(position);
        if self.is_signed { index.into() } else { index.cast_unsigned().into() }
    }

    /// The index at `position`. Unspecified if that is negative.
    #[inline]
    pub fn at(self, position: usize) -> usize {
        self.bits.get(position)
    }

    /// Visits the indices at `positions` in order.
    #[inline]
    pub fn for_each(self, positions: Range<usize>, mut visit: impl FnMut(i64)) {
        dispatch_width!(self, |bits, widen| {
            bits[positions].iter().for_each(|&index| visit(widen(index)))
        });
    }

    /// Fills `out` with `map` of the differences between consecutive indices, from `first` on. The
    /// indices must be non-negative and non-decreasing.
    #[inline]
    pub fn read_differences<T>(self, first: usize, out: &mut [T], map: impl Fn(usize) -> T) {
        dispatch_width!(self, |bits, _widen| {
            for (out, pair) in out.iter_mut().zip(bits[first..].windows(2)) {
                *out = map((pair[1] - pair[0]) as usize);
            }
        });
    }

    /// Fills `out` with `map` of the indices from `first` on.
    #[inline]
    pub fn read<T>(self, cpu: Cpu, first: usize, out: &mut [T], map: impl Fn(i64) -> T) {
        with_simd!(cpu, _simd => dispatch_width!(self, |bits, widen| {
            let bits = &bits[first..][..out.len()];
            for position in 0..out.len() {
                out[position] = map(widen(bits[position]));
            }
        }));
    }
}
