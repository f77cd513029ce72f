//! Extensions to fearless_simd: partial loads and stores, f16 conversion, non-temporal stores and
//! prefetching.

use fearless_simd::prelude::*;
use half::f16;
use half::slice::HalfFloatSliceExt;

/// An instruction set. The defaults are portable; x86 replaces them with single instructions.
///
/// # Safety of the methods
/// A pointer must be valid for the `count` elements, or the whole vector, that the method moves,
/// and `count` is at most a vector's length.
#[allow(clippy::missing_safety_doc, reason = "stated once, above")]
pub trait Isa: Simd {
    /// The size in bytes of the units that [`permute`](Self::permute) moves and counts in.
    const PERMUTE_UNIT: usize = 1;

    /// Calls `function`, a transcendental function on vectors of this instruction set.
    #[inline(always)]
    fn call_math<V>(self, function: impl FnOnce() -> V) -> V {
        function()
    }

    /// Loads the first `count` lanes, and zeroes the rest.
    #[inline(always)]
    unsafe fn load_partial<V>(self, source: *const V::Element, count: usize) -> V
    where
        V: SimdBase<Self, ByteVector = Self::u8s>,
    {
        // SAFETY: the caller guarantees that `source` is valid for `count` elements.
        unsafe { load_per_lane(self, source, count) }
    }

    /// Stores the first `count` lanes.
    #[inline(always)]
    unsafe fn store_partial<V>(self, destination: *mut V::Element, count: usize, vector: V)
    where
        V: SimdBase<Self, ByteVector = Self::u8s>,
    {
        // SAFETY: only the first `count` elements are written, for which `destination` is valid.
        unsafe {
            if count == V::LEN {
                return destination.cast::<V>().write_unaligned(vector);
            }
            for lane in 0..V::LEN {
                if lane < count {
                    // Volatile, so that the compiler does not merge them into a masked store or
                    // `memcpy`.
                    destination.add(lane).write_volatile(vector[lane]);
                }
            }
        }
    }

    /// A non-temporal store. `destination` must be aligned to the vector size, and `fence_non_temporal`
    /// must follow.
    #[inline(always)]
    unsafe fn stream(self, destination: *mut u8, bytes: Self::u8s) {
        // SAFETY: the caller guarantees that `destination` is aligned and valid for one vector.
        unsafe { destination.cast::<Self::u8s>().write(bytes) }
    }

    /// Shuffles `bytes` by `indices`, in units of [`PERMUTE_UNIT`](Self::PERMUTE_UNIT) bytes.
    #[inline(always)]
    fn permute(self, bytes: Self::u8s, indices: Self::u8s) -> Self::u8s {
        bytes.swizzle_dyn(indices)
    }

    /// A round of a transposing reduction: the caller combines the two results lane by lane. From
    /// `round` 0 on, each round does so for adjacent vectors, which halves their count. Lane `i` of
    /// the last vector is then the reduction of vector `i`. Lanes have at least 32 bits.
    #[inline(always)]
    fn transpose_pair<V>(self, first: V, second: V, _round: u32) -> (V, V)
    where
        V: SimdBase<Self, ByteVector = Self::u8s>,
    {
        (first.unzip_low(second), first.unzip_high(second))
    }

    /// Truncates the lanes of `low` and then `high`. Returns `None` if one may be NaN or out of range, or if
    /// the instruction set has no such conversion.
    #[inline(always)]
    fn try_truncate_to_i32(self, _low: Self::f64s, _high: Self::f64s) -> Option<Self::i32s> {
        None
    }

    /// Converts the f16 values in the low half of a vector.
    #[inline(always)]
    fn widen_f16(self, halves: Self::u16s) -> Self::f32s {
        let mut floats = Self::f32s::splat(self, 0.0);
        let halves = half::slice::HalfBitsSliceExt::reinterpret_cast::<f16>(halves.as_slice());
        halves[..Self::f32s::LEN].convert_to_f32_slice(floats.as_mut_slice());
        floats
    }

    /// Rounds to f16, into the low half of a vector.
    #[inline(always)]
    fn narrow_f16(self, floats: Self::f32s) -> Self::u16s {
        let mut bits = Self::u16s::splat(self, 0);
        let halves =
            half::slice::HalfBitsSliceExt::reinterpret_cast_mut::<f16>(bits.as_mut_slice());
        halves[..Self::f32s::LEN].convert_from_f32_slice(floats.as_slice());
        bits
    }
}

/// A partial load, unrolled per lane because a loop over `count` would compile to a `memcpy` call.
#[inline(always)]
unsafe fn load_per_lane<S: Simd, V: SimdBase<S>>(
    simd: S,
    source: *const V::Element,
    count: usize,
) -> V {
    // SAFETY: only the first `count` elements are read, for which the caller guarantees `source`.
    unsafe {
        if count == V::LEN {
            return source.cast::<V>().read_unaligned();
        }
        V::from_fn(
            simd,
            #[inline(always)]
            |lane| if lane < count { *source.add(lane) } else { false.into() },
        )
    }
}

/// Prefetches the cache line at `address` into L1. `address` need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch accesses no memory and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Prefetches the cache line at `address` from DRAM into L2. L2 supports many more outstanding
/// misses than L1, and that number limits the throughput of gathers.
#[inline(always)]
pub fn prefetch_l2(address: *const u8) {
    // SAFETY: a prefetch accesses no memory and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Prevents unrolling of the enclosing loop. Emits no instruction.
#[inline(always)]
pub fn prevent_unrolling() {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly block is empty.
    unsafe {
        std::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}

/// Orders this thread's non-temporal stores before its later stores.
#[inline]
pub fn fence_non_temporal() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Returns a guard that calls [`fence_non_temporal`] on drop, so also when a user's formula panics.
#[inline]
pub fn fence_non_temporal_on_drop() -> impl Sized {
    std::mem::DropGuard::new((), |()| fence_non_temporal())
}

#[cfg(target_arch = "aarch64")]
impl Isa for fearless_simd::Neon {}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
impl Isa for fearless_simd::Fallback {}

#[cfg(target_arch = "x86_64")]
#[expect(
    clippy::undocumented_unsafe_blocks,
    reason = "`self` proves CPU support, and the `Isa` contract makes the pointers valid"
)]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::prelude::*;
    use fearless_simd::{Avx2, Avx512, Sse2, u8x32, u8x64};

    use super::{Isa, load_per_lane};

    const ROUND_TO_NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;

    impl Isa for Sse2 {
        /// Each FMA is emulated with dozens of instructions, so all loops share one copy of a function.
        #[inline(never)]
        fn call_math<V>(self, function: impl FnOnce() -> V) -> V {
            function()
        }
    }

    impl Isa for Avx2 {
        const PERMUTE_UNIT: usize = 4;

        #[inline(always)]
        unsafe fn load_partial<V>(self, source: *const V::Element, count: usize) -> V
        where
            V: SimdBase<Self, ByteVector = Self::u8s>,
        {
            unsafe {
                let element_size = size_of::<V::Element>();
                if element_size < 4 {
                    return load_per_lane(self, source, count);
                }
                let mask = _mm256_cmpgt_epi32(
                    _mm256_set1_epi32((count * element_size / 4) as i32),
                    _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
                );
                V::from_bytes(u8x32::simd_from(self, _mm256_maskload_epi32(source.cast(), mask)))
            }
        }

        // `store_partial` keeps the default: AMD's masked stores are slower than per-lane stores.

        #[inline(always)]
        unsafe fn stream(self, destination: *mut u8, bytes: Self::u8s) {
            unsafe { _mm256_stream_si256(destination.cast(), bytes.into()) }
        }

        #[inline(always)]
        fn permute(self, bytes: Self::u8s, indices: Self::u8s) -> Self::u8s {
            unsafe { _mm256_permutevar8x32_epi32(bytes.into(), indices.into()).simd_into(self) }
        }

        /// Only the last round crosses 128-bit lanes, which takes AVX2 several times as long.
        #[inline(always)]
        fn transpose_pair<V>(self, first: V, second: V, round: u32) -> (V, V)
        where
            V: SimdBase<Self, ByteVector = Self::u8s>,
        {
            let (a, b) = (first.to_bytes().into(), second.to_bytes().into());
            let (low, high) = unsafe {
                match size_of::<V::Element>() << round {
                    4 => (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)),
                    8 => (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)),
                    _ => (
                        _mm256_permute2x128_si256::<0x20>(a, b),
                        _mm256_permute2x128_si256::<0x31>(a, b),
                    ),
                }
            };
            (
                V::from_bytes(u8x32::simd_from(self, low)),
                V::from_bytes(u8x32::simd_from(self, high)),
            )
        }

        #[inline(always)]
        fn try_truncate_to_i32(self, low: Self::f64s, high: Self::f64s) -> Option<Self::i32s> {
            let integers: Self::i32s = unsafe {
                _mm256_set_m128i(_mm256_cvttpd_epi32(high.into()), _mm256_cvttpd_epi32(low.into()))
                    .simd_into(self)
            };
            // An invalid conversion gives the minimum.
            if integers.simd_eq(i32::MIN).any_true() { None } else { Some(integers) }
        }

        #[inline(always)]
        fn widen_f16(self, halves: Self::u16s) -> Self::f32s {
            unsafe { _mm256_cvtph_ps(_mm256_castsi256_si128(halves.into())).simd_into(self) }
        }

        #[inline(always)]
        fn narrow_f16(self, floats: Self::f32s) -> Self::u16s {
            unsafe {
                _mm256_zextsi128_si256(_mm256_cvtps_ph::<ROUND_TO_NEAREST>(floats.into()))
                    .simd_into(self)
            }
        }
    }

    impl Isa for Avx512 {
        const PERMUTE_UNIT: usize = 4;

        #[inline(always)]
        unsafe fn load_partial<V>(self, source: *const V::Element, count: usize) -> V
        where
            V: SimdBase<Self, ByteVector = Self::u8s>,
        {
            unsafe {
                let mask = _bzhi_u64(!0, count as u32);
                let bytes = match const { size_of::<V::Element>() } {
                    // A load that spans two cache lines is slower even if one of them is masked off.
                    2 if count <= 16 => {
                        _mm512_zextsi256_si512(_mm256_maskz_loadu_epi16(mask as u16, source.cast()))
                    }
                    4 if count <= 8 => {
                        _mm512_zextsi256_si512(_mm256_maskz_loadu_epi32(mask as u8, source.cast()))
                    }
                    1 => _mm512_maskz_loadu_epi8(mask, source.cast()),
                    2 => _mm512_maskz_loadu_epi16(mask as u32, source.cast()),
                    4 => _mm512_maskz_loadu_epi32(mask as u16, source.cast()),
                    _ => _mm512_maskz_loadu_epi64(mask as u8, source.cast()),
                };
                V::from_bytes(u8x64::simd_from(self, bytes))
            }
        }

        #[inline(always)]
        unsafe fn store_partial<V>(self, destination: *mut V::Element, count: usize, vector: V)
        where
            V: SimdBase<Self, ByteVector = Self::u8s>,
        {
            unsafe {
                let (mut mask, bytes) = (_bzhi_u64(!0, count as u32), vector.to_bytes().into());
                // Makes `mask` opaque: Rust 1.95 can miscompile a store of one constant lane as
                // two.
                std::arch::asm!("/* {} */", inout(reg) mask, options(pure, nomem, nostack, preserves_flags));
                match const { size_of::<V::Element>() } {
                    2 if count <= 16 => _mm256_mask_storeu_epi16(
                        destination.cast(),
                        mask as u16,
                        _mm512_castsi512_si256(bytes),
                    ),
                    4 if count <= 8 => _mm256_mask_storeu_epi32(
                        destination.cast(),
                        mask as u8,
                        _mm512_castsi512_si256(bytes),
                    ),
                    1 => _mm512_mask_storeu_epi8(destination.cast(), mask, bytes),
                    2 => _mm512_mask_storeu_epi16(destination.cast(), mask as u32, bytes),
                    4 => _mm512_mask_storeu_epi32(destination.cast(), mask as u16, bytes),
                    _ => _mm512_mask_storeu_epi64(destination.cast(), mask as u8, bytes),
                }
            }
        }

        #[inline(always)]
        unsafe fn stream(self, destination: *mut u8, bytes: Self::u8s) {
            unsafe { _mm512_stream_si512(destination.cast(), bytes.into()) }
        }

        #[inline(always)]
        fn permute(self, bytes: Self::u8s, indices: Self::u8s) -> Self::u8s {
            unsafe { _mm512_permutexvar_epi32(indices.into(), bytes.into()).simd_into(self) }
        }

        #[inline(always)]
        fn widen_f16(self, halves: Self::u16s) -> Self::f32s {
            unsafe { _mm512_cvtph_ps(_mm512_castsi512_si256(halves.into())).simd_into(self) }
        }

        #[inline(always)]
        fn narrow_f16(self, floats: Self::f32s) -> Self::u16s {
            unsafe {
                _mm512_zextsi256_si512(_mm512_cvtps_ph::<ROUND_TO_NEAREST>(floats.into()))
                    .simd_into(self)
            }
        }
    }
}
