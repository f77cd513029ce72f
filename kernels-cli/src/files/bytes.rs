//! Builds tensors of any dtype from bytes, with code that is compiled once.

use kernels::{DType, Dyn, Tensor, View};

pub fn count_elements(tensor: &Tensor<Dyn>) -> usize {
    tensor.shape().iter().product()
}

/// Creates a tensor whose bytes `fill` writes in place. Any nonzero byte of a bool becomes true.
pub(super) fn create_from_bytes<E: From<kernels::Error>>(
    dtype: DType,
    shape: &[usize],
    fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
) -> Result<Tensor<Dyn>, E> {
    let mut tensor = allocate_zeros(dtype, shape)?;
    let byte_count = tensor.as_bytes().len();
    // SAFETY: `tensor` owns `byte_count` initialized bytes, and is not read while `bytes` is live.
    // Only bool has invalid bit patterns, and those are replaced before `tensor` is returned.
    let bytes = unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr(), byte_count) };
    fill(bytes)?;
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(tensor)
}

/// Unlike `Tensor::zeroed`, a broadcasting copy faults in the new pages on all threads.
fn allocate_zeros(dtype: DType, shape: &[usize]) -> kernels::Result<Tensor<Dyn>> {
    let (zero, strides) = (Tensor::zeroed(dtype, &[])?, vec![0; shape.len()]);
    Tensor::from_view(View::from_strided_bytes(dtype, zero.as_bytes(), shape, &strides, 0)?)
}

/// A tensor of `row_count` rows, whose row `i` is row `get_index(i)` of `source`.
pub fn gather_rows(
    source: &Tensor<Dyn>,
    row_count: usize,
    get_index: &(dyn Fn(usize) -> usize + Sync),
) -> kernels::Result<Tensor<Dyn>> {
    const ROWS_PER_TASK: usize = 1 << 12;
    let row_shape = source.shape().get(1..).unwrap_or_default();
    let row_bytes = source.dtype().size() * row_shape.iter().product::<usize>();
    let source_bytes = source.as_bytes();
    create_from_bytes(source.dtype(), &[&[row_count], row_shape].concat(), |bytes| {
        // If `row_bytes` is 0, `bytes` is empty.
        let mut chunks = Vec::from_iter(bytes.chunks_mut(ROWS_PER_TASK * row_bytes.max(1)));
        crate::parallel::for_each(&mut chunks, &|task, chunk| {
            let mut indices = [0; ROWS_PER_TASK];
            let indices = &mut indices[..chunk.len() / row_bytes];
            for (index, row) in indices.iter_mut().zip(task * ROWS_PER_TASK..) {
                *index = get_index(row);
            }
            // A constant size needs no call of `memcpy`, so many cache misses overlap.
            match row_bytes {
                4 => copy_rows(source_bytes, indices, chunk, 4),
                8 => copy_rows(source_bytes, indices, chunk, 8),
                _ => copy_rows(source_bytes, indices, chunk, row_bytes),
            }
        });
        Ok(())
    })
}

#[inline(always)]
fn copy_rows(source: &[u8], indices: &[usize], destination: &mut [u8], row_bytes: usize) {
    for (row, index) in destination.chunks_exact_mut(row_bytes).zip(indices) {
        row.copy_from_slice(&source[index * row_bytes..][..row_bytes]);
    }
}

/// Writes each of `elements` to its position in `tensor`, which has the same dtype.
pub fn replace_elements(tensor: &mut Tensor<Dyn>, positions: &[i64], elements: &Tensor<Dyn>) {
    assert_eq!(tensor.dtype(), elements.dtype());
    let (size, byte_count) = (tensor.dtype().size(), tensor.as_bytes().len());
    // SAFETY: `tensor` owns `byte_count` initialized bytes, and is borrowed exclusively. Only whole
    // elements of its dtype are written.
    let bytes = unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr(), byte_count) };
    for (&position, element) in positions.iter().zip(elements.as_bytes().chunks_exact(size)) {
        bytes[position as usize * size..][..size].copy_from_slice(element);
    }
}
