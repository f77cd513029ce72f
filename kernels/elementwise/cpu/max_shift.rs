//! The maximum of a shift operand on the host.

use crate::elementwise::shifts::get_non_broadcast_axes;
use crate::shape::Axis;
use crate::tensor::strided::RawView;

/// # Safety
/// `shifts` must be valid for reads of bytes, and not empty.
pub(super) unsafe fn find_max_shift(shifts: &RawView) -> u8 {
    let (mut axes, mut max_shift) = (get_non_broadcast_axes(shifts), 0);
    let Axis { len, strides: [stride] } = axes.take_inner();
    axes.for_each(0..axes.count(), |_, [offset]| {
        // SAFETY: the caller guarantees a valid view, and the offsets come from its own axes.
        max_shift = unsafe {
            let row = shifts.origin.offset(offset);
            match stride {
                1 => std::slice::from_raw_parts(row, len).iter().copied().fold(max_shift, u8::max),
                _ => (0..len as isize)
                    .map(|index| *row.offset(index * stride))
                    .fold(max_shift, u8::max),
            }
        };
    });
    max_shift
}
