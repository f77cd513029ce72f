//! The epilogue: converts accumulators to results and stores them.

use kernels_spec::DType;

use super::buffers::AlignedBuffer;
use super::casts::CastChain;
use super::engine::{Engine, OutputConversion};
use crate::shape::{Grid, copy_tile};

/// The number of outputs that are finished together.
pub(super) const BATCH_SIZE: usize = 256;

/// A strided range of output indices.
#[derive(Clone, Copy)]
pub(super) struct OutputRange {
    pub first: usize,
    pub stride: usize,
    pub len: usize,
}

impl OutputRange {
    pub fn contiguous(first: usize, len: usize) -> Self {
        Self { first, stride: 1, len }
    }
}

/// The number of elements reduced into each output of a range.
#[derive(Clone, Copy)]
pub(super) enum Counts<'a> {
    Uniform(f64),
    PerOutput(&'a [f64]),
}

impl Engine {
    /// Writes the results of the `range.len` initialized `accumulators` to `range` in `out`.
    #[inline]
    pub unsafe fn emit(
        &self,
        accumulators: *const u8,
        range: OutputRange,
        counts: Counts<'_>,
        out: *mut u8,
    ) {
        let mut offset = 0;
        while offset < range.len {
            let len = BATCH_SIZE.min(range.len - offset);
            let counts = match counts {
                Counts::PerOutput(per_output) => {
                    Counts::PerOutput(&per_output[offset..offset + len])
                }
                uniform => uniform,
            };
            let accumulators = accumulators.wrapping_add(offset * self.loops.accumulator_size);
            let out_ptr = out.wrapping_add((range.first + offset * range.stride) * self.out_size);
            // SAFETY: this batch lies in `range`, for which the caller guarantees `accumulators`
            // and `out`.
            unsafe {
                match range.stride == 1 || len == 1 {
                    true => self.write(accumulators, len, counts, out_ptr),
                    false => self.write_strided(accumulators, len, counts, out_ptr, range.stride),
                }
            }
            offset += len;
        }
    }

    #[inline(never)]
    unsafe fn write_strided(
        &self,
        accumulators: *const u8,
        len: usize,
        counts: Counts<'_>,
        out_ptr: *mut u8,
        stride: usize,
    ) {
        let (mut buffer, size) = (AlignedBuffer::<{ 32 * BATCH_SIZE }>::new(), self.out_size);
        let out_ptr =
            Grid { start: out_ptr, row_stride: 0, column_stride: (stride * size) as isize };
        // SAFETY: `emit` passes `len <= BATCH_SIZE` accumulators and a destination for each. Only
        // built-in reducers have strided outputs, and their results fit `buffer`.
        unsafe {
            self.write(accumulators, len, counts, buffer.start());
            copy_tile(self.cpu, size, Grid::contiguous(buffer.start(), len, size), out_ptr, 1, len);
        }
    }

    unsafe fn write(
        &self,
        accumulators: *const u8,
        len: usize,
        counts: Counts<'_>,
        out_ptr: *mut u8,
    ) {
        // SAFETY: the caller passes `len <= BATCH_SIZE` accumulators and space for `len` results.
        // Only built-in reducers have a `conversion`, and their results fit `buffer`.
        unsafe {
            let Some(conversion) = &self.conversion else {
                return accumulators.copy_to_nonoverlapping(out_ptr, len * self.out_size);
            };
            let (mut uniform, mut buffer) = (
                AlignedBuffer::<{ 8 * BATCH_SIZE }>::new(),
                AlignedBuffer::<{ 16 * BATCH_SIZE }>::new(),
            );
            let mut results = accumulators;
            if let Some(finish) = self.loops.finish {
                let per_output = match counts {
                    Counts::PerOutput(per_output) => per_output.as_ptr(),
                    // Only a mean reads the counts.
                    Counts::Uniform(_) if !conversion.epilogue.divides_by_count => {
                        const { &[0.0; BATCH_SIZE] }.as_ptr()
                    }
                    Counts::Uniform(count) => {
                        let uniform = uniform.start().cast::<f64>();
                        (0..len).for_each(|output_index| uniform.add(output_index).write(count));
                        uniform
                    }
                };
                let finished = if conversion.store.is_empty() { out_ptr } else { buffer.start() };
                finish(self.cpu, accumulators, per_output, finished, len, conversion.epilogue);
                results = finished;
            }
            if results != out_ptr {
                conversion.store.apply(self.cpu, results, out_ptr, len * conversion.width);
            }
            match counts {
                Counts::Uniform(0.0) => self.write_identities(conversion, out_ptr, 0..len),
                Counts::PerOutput(per_output) => {
                    self.write_identities(
                        conversion,
                        out_ptr,
                        (0..len).filter(|&output_index| per_output[output_index] == 0.0),
                    );
                }
                Counts::Uniform(_) => {}
            }
        }
    }

    /// Overwrites empty outputs with the reducer's identity. An accumulator of a wider dtype, or
    /// one that skips NaN, starts from a different value.
    #[inline(never)]
    unsafe fn write_identities(
        &self,
        conversion: &OutputConversion,
        out_ptr: *mut u8,
        output_indices: impl Iterator<Item = usize>,
    ) {
        let Some(identity) = conversion.identity else { return };
        let (mut casts, mut buffer) = (CastChain::identity(DType::F64), AlignedBuffer::<32>::new());
        casts.push(conversion.compute);
        casts.push(conversion.dtype);
        // SAFETY: `write` passes only indices of results at `out_ptr`, and `buffer` holds any one
        // result.
        unsafe {
            casts.apply(self.cpu, identity.as_ptr().cast(), buffer.start(), conversion.width);
            for output_index in output_indices {
                buffer.start().copy_to_nonoverlapping(
                    out_ptr.add(output_index * self.out_size),
                    self.out_size,
                );
            }
        }
    }
}
