//! Bounds-checked copies of device index arrays.

use super::BLOCK_SIZE;
use crate::cuda::{Buffer, Grid, SharedBuffer, Source, Stream, Variant, View};
use crate::{DType, Dyn, Error, Result};

/// Each warp ends with one atomic operation, so threads loop over large arrays.
const MAX_BLOCK_COUNT: usize = 2048;

/// The two flags of `check.cu`.
const FLAG_BYTES: usize = 2 * size_of::<u32>();

/// Indices or CSR offsets in device memory, as `u32`. Every value is below `bound`.
#[derive(Clone)]
pub(crate) struct CheckedIndices {
    pub values: SharedBuffer,
    /// A `u32` that is 0 if `values` is non-decreasing.
    pub(super) is_unsorted: SharedBuffer,
    pub bound: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct CheckKernel {
    argument: &'static str,
    dtype: DType,
    is_offsets: bool,
}

impl Variant for CheckKernel {
    fn source(&self) -> Source {
        Source::new("indices_check")
            .dtype("Index", self.dtype)
            .text(format!("#define ARGUMENT {:?}", self.argument))
            .constant("IS_OFFSETS", self.is_offsets)
            .constant("BLOCK_SIZE", BLOCK_SIZE)
            .text(include_str!("check.cu"))
    }
}

/// Mirrors `Args` in `check.cu`.
#[repr(C)]
struct Args {
    source: u64,
    stride: isize,
    len: usize,
    bound: usize,
    indices: u64,
    is_unsorted: u64,
    has_failed: u64,
}

fn check_limit(argument: &'static str, found: usize) -> Result<usize> {
    let limit = u32::MAX as usize;
    if found <= limit { Ok(found) } else { Err(Error::Limit { argument, limit, found }) }
}

/// Returns the length of `view`, which must have one axis and an index dtype.
pub(crate) fn count_indices(argument: &'static str, view: &View<'_, Dyn>) -> Result<usize> {
    match (view.dtype(), view.shape()) {
        (DType::I32 | DType::I64 | DType::U32 | DType::U64, &[len]) => check_limit(argument, len),
        (found, [_]) => Err(Error::Dtype { argument, expected: "i32, i64, u32 or u64", found }),
        (_, shape) => Err(Error::shape(argument, "one axis", shape)),
    }
}

impl CheckedIndices {
    /// Copies `view`, and asserts on the device that each index is below `bound`.
    pub fn from_ids(
        stream: &Stream,
        argument: &'static str,
        view: &View<'_, Dyn>,
        bound: usize,
    ) -> Result<Self> {
        let len = count_indices(argument, view)?;
        if check_limit(argument, bound)? == 0 && len > 0 {
            return Err(Error::invalid(argument, "no index, as the range 0..0 is empty", len));
        }
        let kernel = CheckKernel { argument, dtype: view.dtype(), is_offsets: false };
        Self::launch(stream, &kernel, view, bound)
    }

    /// Copies `view`, and asserts on the device that it ascends from 0 to `last_offset`.
    pub fn from_offsets(
        stream: &Stream,
        argument: &'static str,
        view: &View<'_, Dyn>,
        last_offset: usize,
    ) -> Result<Self> {
        match (count_indices(argument, view)?, check_limit(argument, last_offset)?) {
            (0, _) => Err(Error::Missing { argument, expected: "the leading offset 0".into() }),
            (1, 1..) => {
                let expected = format!("offsets that ascend from 0 to {last_offset}");
                Err(Error::invalid(argument, expected, "only one"))
            }
            _ => {
                let kernel = CheckKernel { argument, dtype: view.dtype(), is_offsets: true };
                Self::launch(stream, &kernel, view, last_offset + 1)
            }
        }
    }

    /// Allocates a result that is cached with these indices. One that a capture computes is valid
    /// only in replays, which suits only indices that are valid only there too.
    pub fn allocate_result(&self, stream: &Stream, byte_count: usize) -> Result<Buffer> {
        if !self.values.is_captured() {
            stream.check_warmed_up("sort indices that were given earlier")?;
        }
        stream.allocate(byte_count)
    }

    pub fn len(&self) -> usize {
        self.values.bytes() / size_of::<u32>()
    }

    /// `view` must have passed [`count_indices`], and have the dtype of `kernel`.
    fn launch(
        stream: &Stream,
        kernel: &CheckKernel,
        view: &View<'_, Dyn>,
        bound: usize,
    ) -> Result<Self> {
        let (source, len) = (stream.read(kernel.argument, view)?, view.shape()[0]);
        let value_bytes = len * size_of::<u32>();
        let buffer = stream.allocate(value_bytes + FLAG_BYTES)?;
        let flags = buffer.address() + value_bytes as u64;
        let args = Args {
            source: source.origin,
            stride: source.strides[0],
            len,
            bound,
            indices: buffer.address(),
            is_unsorted: flags,
            has_failed: flags + size_of::<u32>() as u64,
        };
        let grid = Grid::new(len.div_ceil(BLOCK_SIZE).min(MAX_BLOCK_COUNT), BLOCK_SIZE as u32);
        // SAFETY: `source` is ready on `stream` with `len` indices, and `buffer` has as many `u32`
        // followed by the flags. `Args` mirrors the kernel's.
        unsafe {
            stream.backend().fill(stream.handle(), flags, 0, FLAG_BYTES)?;
            stream.launch(kernel, grid, &args)?;
        }
        let [values, is_unsorted] = buffer.into_shared()?.split([value_bytes, FLAG_BYTES]);
        Ok(Self { values, is_unsorted, bound })
    }
}
