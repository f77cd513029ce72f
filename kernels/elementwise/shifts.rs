//! Range check of a mode's shift operand. Shifts are read as `u8`, so negative ones exceed the
//! limit.

#![forbid(unsafe_code)]

use crate::shape::{Axes, Axis};
use crate::tensor::strided::Strided;
use crate::{Error, Result};

/// The axes of `shifts` with a nonzero stride, smallest stride first.
pub(super) fn get_non_broadcast_axes<Origin>(shifts: &Strided<Origin>) -> Axes<1> {
    let mut axes = Axes::default();
    for (&len, &stride) in
        shifts.shape.iter().zip(&shifts.strides).rev().filter(|axis| *axis.1 != 0)
    {
        axes.push(Axis { len, strides: [stride] });
    }
    axes.order_by(0);
    axes
}

/// The largest shift for values of `bit_width` bits.
pub(super) fn get_limit(bit_width: usize) -> usize {
    (bit_width - 1).min(30)
}

/// Checks that `max_shift` is in range for values of `bit_width` bits.
pub(super) fn check_range(max_shift: u8, bit_width: usize) -> Result<()> {
    let limit = get_limit(bit_width);
    if usize::from(max_shift) <= limit {
        return Ok(());
    }
    Err(Error::invalid("shift", format!("0..={limit} for {bit_width}-bit values"), max_shift as i8))
}
