//! The order in which threads process a call's elements, and each array's strides in that order.

use crate::cuda::{Divisor, Indexer};
use crate::elementwise::arrays::{ArrayRef, Storage};
use crate::elementwise::quantization::Packing;
use crate::shape::{Axes, Axis, MAX_INPUTS, get_axis_len};
use crate::{Error, Result};

/// The output, then the inputs.
pub(super) const MAX_ARRAYS: usize = 1 + MAX_INPUTS;

#[derive(Clone, Copy, Default)]
#[repr(i64)]
enum Access {
    #[default]
    Strided,
    Contiguous,
    Broadcast,
    Immediate,
}

/// Mirrors `Array` in `packs.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Array {
    origin: u64,
    access: Access,
    indexer: Indexer,
}

impl Array {
    /// A scalar operand with these bits.
    pub fn immediate(bits: u64) -> Self {
        Self { origin: bits, access: Access::Immediate, indexer: Indexer::default() }
    }
}

/// Strides are in elements, which are nibbles for packed arrays.
pub(super) struct Layout {
    axes: Axes<MAX_ARRAYS>,
    pub padded_row_len: Divisor,
}

impl Layout {
    /// The inputs must broadcast to the output, which comes first and is not empty.
    pub fn new(arrays: &[ArrayRef<'_, u64>]) -> Result<Self> {
        let has_packed_rows =
            |array: &ArrayRef<'_, u64>| matches!(array.storage, Storage::Packed(Packing::Rows));
        let shape = &arrays[0].view.shape;
        // An output with flat packing has no padding, so its rows of odd length cannot be split into pairs.
        let has_odd_flat_rows = matches!(arrays[0].storage, Storage::Packed(Packing::Flat))
            && get_axis_len(shape, 0) % 2 == 1;
        let splits_rows = !has_odd_flat_rows && arrays.iter().any(has_packed_rows);
        let (mut axes, mut padded_row_len) = (Axes::default(), 1);
        for axis_from_end in 0..shape.len().max(1) {
            let len = get_axis_len(shape, axis_from_end);
            // The strides between consecutive elements, and between consecutive pairs of elements.
            let (mut element_strides, mut pair_strides) = ([0; MAX_ARRAYS], [0; MAX_ARRAYS]);
            for (array_index, array) in arrays.iter().enumerate() {
                let axis = array.view.shape.iter().zip(&array.view.strides).nth_back(axis_from_end);
                if let Some((2.., &stride)) = axis {
                    pair_strides[array_index] = stride.wrapping_mul(2);
                    element_strides[array_index] = match (has_packed_rows(array), axis_from_end) {
                        (false, _) => stride,
                        (true, 0) if !splits_rows && stride != 1 => {
                            return Err(Error::Unsupported {
                                operation: "a CUDA call whose output has flat packing and odd rows",
                                feature: "packed rows whose bytes are not adjacent",
                            });
                        }
                        (true, 0) => 1,
                        (true, _) => pair_strides[array_index],
                    };
                }
            }
            if splits_rows && axis_from_end == 0 {
                // A thread writes whole bytes, so a row of odd length is padded by one element.
                axes.push(Axis { len: 2, strides: element_strides });
                axes.push(Axis { len: len.div_ceil(2), strides: pair_strides });
                padded_row_len = if len % 2 == 1 { len + 1 } else { 1 };
            } else {
                axes.push(Axis { len, strides: element_strides });
            }
        }
        if !splits_rows {
            axes.order_by(0);
        }
        Ok(Self { axes, padded_row_len: Divisor::new(padded_row_len) })
    }

    /// The number of elements, including row padding.
    pub fn len(&self) -> usize {
        self.axes.count()
    }

    /// Describes an array of `bit_width`-bit elements to a kernel that accesses `vector_width`
    /// elements at a time.
    pub fn describe_array(
        &self,
        array_index: usize,
        origin: u64,
        bit_width: usize,
        vector_width: usize,
    ) -> Result<Array> {
        let array_axes = self.axes.of_array(array_index);
        let is_aligned = origin.is_multiple_of((bit_width * vector_width / 8) as u64)
            && array_axes.0.iter().skip(1).all(|axis| axis.strides[0] % vector_width as isize == 0);
        let access = match array_axes.get_stride_within_pack(vector_width) {
            Some(0) => Access::Broadcast,
            Some(1) if is_aligned => Access::Contiguous,
            _ => Access::Strided,
        };
        Ok(Array { origin, access, indexer: Indexer::new("operands", &array_axes)? })
    }
}
