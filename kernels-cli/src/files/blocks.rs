//! Reads a tensor of any dtype in blocks of the widest type of a kind: i64, f64 or c128.

use std::ops::Range;

use kernels::{DTypeVisitor, Dyn, Element, Tensor, visit_dtype};

use super::bytes::count_elements;

/// Elements per block, which fit the L1 cache.
const BLOCK_LENGTH: usize = 1 << 10;

/// Passes the elements in `range` to `consume` in order, converted with [`Element::cast`].
pub fn for_each_block<W: Element>(
    tensor: &Tensor<Dyn>,
    range: Range<usize>,
    consume: &mut dyn FnMut(&[W]),
) {
    let mut buffer = [W::default(); BLOCK_LENGTH];
    for start in range.clone().step_by(BLOCK_LENGTH) {
        let block = &mut buffer[..BLOCK_LENGTH.min(range.end - start)];
        visit_dtype(tensor.dtype(), CastBlock { tensor, start, block })
            .expect("a tensor's dtype has an element type");
        consume(block);
    }
}

/// Converts each element with [`Element::cast`].
pub fn cast_to_f64(tensor: &Tensor<Dyn>) -> Vec<f64> {
    let len = count_elements(tensor);
    let mut values = Vec::with_capacity(len);
    for_each_block(tensor, 0..len, &mut |block| values.extend_from_slice(block));
    values
}

/// The elements of `tensor`, for a visitor of its dtype.
pub fn get_elements<T: Element>(tensor: &Tensor<Dyn>) -> &[T] {
    let Ok(elements) = tensor.downcast_slice() else { panic!("`T` must match the tensor's dtype") };
    elements
}

/// Fills `block` with the elements of `tensor` from index `start` on.
struct CastBlock<'a, W> {
    tensor: &'a Tensor<Dyn>,
    start: usize,
    block: &'a mut [W],
}

impl<W: Element> DTypeVisitor for CastBlock<'_, W> {
    type Output = ();

    #[allow(clippy::needless_range_loop, reason = "`zip` would be compiled for each `T` and `W`")]
    fn visit<T: Element>(self) {
        let elements = &get_elements::<T>(self.tensor)[self.start..][..self.block.len()];
        for index in 0..elements.len() {
            self.block[index] = Element::cast(elements[index]);
        }
    }
}
