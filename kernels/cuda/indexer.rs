//! Maps row-major linear indices to offsets in a strided array. Mirrors `indexer.cuh`.

use crate::shape::{Axes, Axis};
use crate::{Error, Result};

const MAX_INNER_AXES: usize = 7;

/// A divisor with a precomputed reciprocal, so that a kernel divides by multiplying and shifting.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Divisor {
    value: u64,
    /// ceil(2^(63 + `shift`) / `value`).
    reciprocal: u64,
    shift: u64,
}

impl Divisor {
    /// Treats a `value` of 0 as 1, since an empty axis is never indexed.
    pub fn new(value: usize) -> Self {
        let value = value.max(1) as u64;
        let shift = value.next_power_of_two().ilog2();
        let reciprocal = (1u128 << (63 + shift)).div_ceil(value.into()) as u64;
        Self { value, reciprocal, shift: shift.into() }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct InnerAxis {
    len: Divisor,
    stride: i64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Indexer {
    inner: [InnerAxis; MAX_INNER_AXES],
    inner_count: i64,
    outer_step: i64,
}

impl Indexer {
    /// The C++ definitions of `Indexer` and [`Divisor`].
    pub const HEADER: &str = include_str!("indexer.cuh");

    pub fn linear(stride: isize) -> Self {
        Self { outer_step: stride as i64, ..Self::default() }
    }

    pub fn new(argument: &'static str, axes: &Axes<1>) -> Result<Self> {
        let Some((outer, inner)) = axes.0.split_last() else { return Ok(Self::default()) };
        if inner.len() > MAX_INNER_AXES {
            let expected = format!("at most {} axes after coalescing, on CUDA", MAX_INNER_AXES + 1);
            return Err(Error::invalid(argument, expected, axes.0.len()));
        }
        let (inner_count, outer_step) = (inner.len() as i64, outer.strides[0] as i64);
        let mut indexer = Self { inner_count, outer_step, ..Self::default() };
        for (inner_axis, axis) in indexer.inner.iter_mut().zip(inner) {
            *inner_axis = InnerAxis { len: Divisor::new(axis.len), stride: axis.strides[0] as i64 };
        }
        Ok(indexer)
    }
}

impl<const N: usize> Axes<N> {
    /// The axes of operand `array`, coalesced as far as its own strides allow.
    pub fn of_array(&self, array: usize) -> Axes<1> {
        self.0.iter().map(|axis| Axis { len: axis.len, strides: [axis.strides[array]] }).collect()
    }
}

impl Axes<1> {
    /// The stride within each aligned group of `width` indices. `None` if a group can span rows.
    pub fn get_stride_within_pack(&self, width: usize) -> Option<isize> {
        match &self.0[..] {
            [] => Some(0),
            [inner, outer @ ..] => {
                (outer.is_empty() || inner.len.is_multiple_of(width)).then_some(inner.strides[0])
            }
        }
    }
}
