//! Casts between types that are known at run time.
//!
//! Some dtype pairs have a direct loop. The others go through a wider dtype that changes no value.

use kernels_spec::DType;
use smallvec::SmallVec;

use super::buffers::AlignedBuffer;
use crate::dtype::by_name;
use crate::reduce::kernel::is_same_bits;
use crate::shape::{CastFn, cast_slice};
use crate::simd::Cpu;

/// The number of values that each step of a multi-step cast converts at a time.
const CHUNK_LEN: usize = 512;

fn find_direct_cast(from: DType, to: DType) -> Option<CastFn> {
    let from = if from == DType::Bool { DType::U8 } else { from };
    macro_rules! pairs {
        ($($from:ident => $($to:ident $(| $same_bits:ident)?),*;)*) => {
            match (from, to) {
                $($((DType::$from, DType::$to $(| DType::$same_bits)?) => {
                    Some(cast_slice::<by_name::$from, by_name::$to>)
                })*)*
                _ => None,
            }
        };
    }
    pairs! {
        I8 => I32, I64 | U64, F64;
        U8 => Bool, I32, I64 | U64, F64;
        I16 => I32, I64 | U64, F64;
        U16 => I32, I64 | U64, F64;
        I32 => I64 | U64, F64;
        U32 => I64 | U64, F64;
        I64 => Bool, I8 | U8, I16 | U16, I32 | U32, F32, F64;
        U64 => F32, F64;
        F16 => F32;
        Bf16 => F32;
        F32 => F16, Bf16, F64, C64;
        F64 => Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, Bf16, F32, C128;
        C64 => C128;
        C128 => Bool, F64, C64;
    }
}

/// The next intermediate dtype, for a pair without a direct loop.
fn get_intermediate_dtype(from: DType, to: DType) -> DType {
    use DType::*;
    match (from, to) {
        (F16 | Bf16, _) | (I64 | U64 | F64, C64) => F32,
        (C64, _) => C128,
        (F32 | C128, _) | (I64 | U64, F16 | Bf16 | C128) => F64,
        _ => I64,
    }
}

/// A sequence of casts.
#[derive(Clone)]
pub(super) struct CastChain {
    steps: SmallVec<CastFn, 2>,
    from: DType,
    to: DType,
}

impl CastChain {
    /// The empty chain, on values of `dtype`.
    #[inline]
    pub fn identity(dtype: DType) -> Self {
        Self { steps: SmallVec::new(), from: dtype, to: dtype }
    }

    /// Appends a cast to `dtype` by the loop `cast`, which is `None` if no bit changes.
    #[inline]
    pub fn push_with(&mut self, cast: Option<CastFn>, dtype: DType) {
        if let Some(cast) = cast {
            self.steps.push(cast);
        }
        self.to = dtype;
    }

    /// Appends the casts to `dtype`.
    #[inline]
    pub fn push(&mut self, dtype: DType) {
        if self.to != dtype {
            self.push_path(dtype);
        }
    }

    fn push_path(&mut self, dtype: DType) {
        match find_direct_cast(self.to, dtype) {
            _ if is_same_bits(self.to, dtype) => self.push_with(None, dtype),
            Some(cast) => self.push_with(Some(cast), dtype),
            None => {
                self.push_path(get_intermediate_dtype(self.to, dtype));
                self.push_path(dtype);
            }
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// # Safety
    /// `from` and `to` must be valid for `len` values of the first and the last dtype, and not
    /// overlap.
    pub unsafe fn apply(&self, cpu: Cpu, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller guarantees `from` and `to` for `len` values of the chain's end dtypes.
        unsafe {
            match self.steps[..] {
                [] => from.copy_to_nonoverlapping(to, len * self.to.size()),
                [only] => only(cpu, from, to, len),
                _ => self.apply_in_chunks(cpu, from, to, len),
            }
        }
    }

    #[inline(never)]
    unsafe fn apply_in_chunks(&self, cpu: Cpu, from: *const u8, to: *mut u8, len: usize) {
        let mut buffers = [AlignedBuffer::<{ 16 * CHUNK_LEN }>::new(), AlignedBuffer::new()];
        let buffers = buffers.each_mut().map(AlignedBuffer::start);
        for offset in (0..len).step_by(CHUNK_LEN) {
            let mut values = from.wrapping_add(offset * self.from.size());
            for (step_index, step) in self.steps.iter().enumerate() {
                let is_last = step_index + 1 == self.steps.len();
                let next = if is_last {
                    to.wrapping_add(offset * self.to.size())
                } else {
                    buffers[step_index % 2]
                };
                // SAFETY: the chunk is within the `len` values that `apply` requires, and each
                // buffer holds `CHUNK_LEN` values of the widest dtype.
                unsafe { step(cpu, values, next, CHUNK_LEN.min(len - offset)) };
                values = next;
            }
        }
    }
}
