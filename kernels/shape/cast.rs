//! Casts of contiguous slices.

use half::{bf16, f16};

use crate::simd::{Cpu, Isa, Stored, Vector, with_simd};
use crate::{DType, Element};

/// A type-erased instance of [`cast_slice`].
pub(crate) type CastFn = unsafe fn(Cpu, *const u8, *mut u8, usize);

/// Applies [`Element::cast`] to `len` elements.
///
/// # Safety
/// `source` must be valid for `len` values of `T` and `destination` for `len` of `U`, without
/// overlap.
pub(crate) unsafe fn cast_slice<T: Element, U: Element>(
    cpu: Cpu,
    source: *const u8,
    destination: *mut u8,
    len: usize,
) {
    // The `const` conditions keep unused loops from being compiled.
    // SAFETY: the caller guarantees `len` elements at both pointers, without overlap, and each
    // branch casts them to the types that `T::DTYPE` and `U::DTYPE` name.
    unsafe {
        if const { matches!((T::DTYPE, U::DTYPE), (DType::F16, DType::F32)) } {
            with_simd!(cpu, simd => cast_via_f32::<f16, f32, _>(simd, source.cast(), destination.cast(), len));
        } else if const { matches!((T::DTYPE, U::DTYPE), (DType::Bf16, DType::F32)) } {
            with_simd!(cpu, simd => cast_via_f32::<bf16, f32, _>(simd, source.cast(), destination.cast(), len));
        } else if const { matches!((T::DTYPE, U::DTYPE), (DType::F32, DType::F16)) } {
            with_simd!(cpu, simd => cast_via_f32::<f32, f16, _>(simd, source.cast(), destination.cast(), len));
        } else if const { matches!((T::DTYPE, U::DTYPE), (DType::F32, DType::Bf16)) } {
            with_simd!(cpu, simd => cast_via_f32::<f32, bf16, _>(simd, source.cast(), destination.cast(), len));
        } else if const { is_vectorizable(T::DTYPE, U::DTYPE) } {
            with_simd!(cpu, _simd => cast_scalar::<T, U>(source.cast(), destination.cast(), len));
        } else {
            cast_scalar::<T, U>(source.cast(), destination.cast(), len);
        }
    }
}

/// Whether the compiler auto-vectorizes the cast, so that it gains from a wider instruction set.
const fn is_vectorizable(source: DType, destination: DType) -> bool {
    let saturates = (source.is_float() || source.is_complex())
        && (destination.is_signed() || destination.is_unsigned());
    let has_half = matches!(source, DType::F16 | DType::Bf16)
        || matches!(destination, DType::F16 | DType::Bf16);
    let is_same_domain = source.is_complex() == destination.is_complex();
    is_same_domain && !saturates && !has_half
}

#[inline(always)]
unsafe fn cast_scalar<T: Element, U: Element>(source: *const T, destination: *mut U, len: usize) {
    #[inline(always)]
    fn cast_noalias<T: Element, U: Element>(
        source: &[T],
        destination: &mut [std::mem::MaybeUninit<U>],
    ) {
        for index in 0..source.len().min(destination.len()) {
            destination[index].write(source[index].cast());
        }
    }
    // SAFETY: `cast_slice` requires `len` valid elements at both pointers, without overlap.
    unsafe {
        cast_noalias::<T, U>(
            std::slice::from_raw_parts(source, len),
            std::slice::from_raw_parts_mut(destination.cast(), len),
        );
    }
}

#[inline(always)]
unsafe fn cast_via_f32<T: Stored<Compute = f32>, U: Stored<Compute = f32>, S: Isa>(
    simd: S,
    source: *const T,
    destination: *mut U,
    len: usize,
) {
    let lane_count = Vector::<f32, S>::LEN;
    let tail_start = len - len % lane_count;
    // SAFETY: every access is below `len`, for which `cast_slice` requires both pointers to be
    // valid.
    unsafe {
        for index in (0..tail_start).step_by(lane_count) {
            U::store(T::load(simd, source.add(index), None), destination.add(index), None);
        }
        if tail_start < len {
            let tail_len = Some(len - tail_start);
            U::store(
                T::load(simd, source.add(tail_start), tail_len),
                destination.add(tail_start),
                tail_len,
            );
        }
    }
}
