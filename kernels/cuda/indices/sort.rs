//! A stable radix sort over only the bits that the indices' bound needs.

use super::{BLOCK_SIZE, CheckedIndices};
use crate::Result;
use crate::cuda::{Buffer, Grid, Source, Stream, Variant};

const MAX_DIGIT_BITS: u32 = 8;
const KEYS_PER_THREAD: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
enum SortKernel {
    CountDigits,
    ScatterKeys,
}

impl Variant for SortKernel {
    fn source(&self) -> Source {
        let (name, template) = match self {
            Self::CountDigits => ("indices_count_digits", include_str!("count_digits.cu")),
            Self::ScatterKeys => ("indices_scatter_keys", include_str!("scatter_keys.cu")),
        };
        Source::new(name)
            .constant("BLOCK_SIZE", BLOCK_SIZE)
            .constant("KEYS_PER_THREAD", KEYS_PER_THREAD)
            .text(include_str!("sort.cuh"))
            .text(template)
    }
}

/// The addresses of an array of keys, and of their positions in the input.
type Pairs = [u64; 2];

/// Mirrors `Args` in `sort.cuh`.
#[repr(C)]
struct Args {
    input: Pairs,
    output: Pairs,
    digit_counts: u64,
    is_unsorted: u64,
    result: Pairs,
    len: usize,
    keys_per_block: usize,
    first_bit: u32,
    bit_count: u32,
}

impl CheckedIndices {
    /// Writes the position of each sorted index to `positions`. Returns a buffer that starts with
    /// the sorted indices. If they are sorted already, the kernels only copy them.
    ///
    /// # Safety
    /// `positions` must be the address of `self.len()` values of `u32` that `stream` may write.
    pub unsafe fn sort(&self, stream: &Stream, positions: u64) -> Result<Buffer> {
        // SAFETY: the caller guarantees `positions`, and the flag is a `u32` that is ready.
        unsafe { self.sort_if(stream, self.is_unsorted.get_device_address(stream)?, positions) }
    }

    /// As [`sort`](Self::sort), but only copies the indices if the flag at `is_unsorted` is 0.
    ///
    /// # Safety
    /// As for `sort`, and `is_unsorted` must be the address of a `u32` that `stream` may read.
    pub unsafe fn sort_if(
        &self,
        stream: &Stream,
        is_unsorted: u64,
        positions: u64,
    ) -> Result<Buffer> {
        let len = self.len();
        let key_bits = self.bound.max(2).next_power_of_two().ilog2();
        let pass_count = key_bits.div_ceil(MAX_DIGIT_BITS);
        let bit_count = key_bits.div_ceil(pass_count);
        // Each block reads the counts of all blocks. This many read about as much as the keys take.
        let keys_per_block = len
            .div_ceil((len / 64).isqrt().max(1))
            .max(1)
            .next_multiple_of(BLOCK_SIZE * KEYS_PER_THREAD);
        let grid = Grid::new(len.div_ceil(keys_per_block), BLOCK_SIZE as u32);

        let array_count = if pass_count == 1 { 1 } else { 3 };
        let count_len = grid.blocks << MAX_DIGIT_BITS;
        let scratch = stream.allocate((array_count * len + count_len) * size_of::<u32>())?;
        let get_array = |index: usize| scratch.address() + (index * len * size_of::<u32>()) as u64;
        let result = [get_array(0), positions];
        let mut input = [self.values.get_device_address(stream)?, 0];
        for pass in 0..pass_count {
            // The passes alternate between two pairs of arrays, and the last one writes `result`.
            let is_to_result = (pass_count - pass) % 2 == 1;
            let output = if is_to_result { result } else { [get_array(1), get_array(2)] };
            let args = Args {
                input,
                output,
                digit_counts: get_array(array_count),
                is_unsorted,
                result,
                len,
                keys_per_block,
                first_bit: pass * bit_count,
                bit_count,
            };
            // SAFETY: each array has `len` values, and the caller guarantees `positions`. The first
            // kernel counts the keys that the second moves, so each output index is below `len`.
            unsafe {
                stream.launch(&SortKernel::CountDigits, grid, &args)?;
                stream.launch(&SortKernel::ScatterKeys, grid, &args)?;
            }
            input = output;
        }
        Ok(scratch)
    }
}
