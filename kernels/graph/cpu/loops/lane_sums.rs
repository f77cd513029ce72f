//! Sums groups of adjacent values with transposing reductions, which cost a fraction of a horizontal
//! sum for each group.

use crate::simd::{Cpu, Isa, Number, Vector, with_simd};

/// The most lanes of a vector.
const MAX_LANES: usize = 16;

/// Writes the sum of each `group_size` consecutive `values` to `count` contiguous `sums`.
///
/// `group_size` is a power of two from 2 to the lane count. `values` is overwritten, and must have
/// room for a multiple of the lane count of groups. `sums` may be `values`.
pub unsafe fn sum_lane_groups<C: Number>(
    cpu: Cpu,
    [values, sums]: [*mut u8; 2],
    count: usize,
    group_size: usize,
) {
    with_simd!(cpu, simd => unsafe { sum_with::<C, _>(simd, [values.cast(), sums.cast()], count, group_size) })
}

#[inline(always)]
unsafe fn sum_with<C: Number, S: Isa>(
    simd: S,
    [values, sums]: [*mut C; 2],
    count: usize,
    group_size: usize,
) {
    // Each sum adds `zero`, so that none is -0.
    let (lane_count, zero) = (Vector::<C, S>::LEN, Vector::splat(simd, C::zero()));
    let padded_count = count.next_multiple_of(lane_count);
    // Stale padding could raise the overflow flag, and so trigger the fallback accumulator at
    // random.
    unsafe { values.add(count * group_size).write_bytes(0, (padded_count - count) * group_size) };
    if group_size == lane_count {
        for first in (0..count).step_by(lane_count) {
            let mut vectors = [zero; MAX_LANES];
            for index in 0..lane_count {
                let source = unsafe { values.add((first + index) * lane_count) };
                vectors[index] = unsafe { Vector::load(simd, source, None) };
            }
            let totals = sum_each_vector(vectors) + zero;
            match count - first {
                remaining if remaining < lane_count => unsafe {
                    totals.store(sums.add(first), Some(remaining))
                },
                _ => unsafe { totals.store(sums.add(first), None) },
            }
        }
        return;
    }
    for round in (0..group_size.ilog2()).rev() {
        for first in (0..padded_count << round).step_by(lane_count) {
            unsafe {
                let low = Vector::load(simd, values.add(2 * first), None);
                let high = Vector::load(simd, values.add(2 * first + lane_count), None);
                let (even, odd) = low.unzip(high);
                (even + odd + zero).store(values.add(first), None);
            }
        }
    }
    unsafe { values.copy_to(sums, count) };
}

/// Lane `i` of the result is the sum of the lanes of `vectors[i]`.
#[inline(always)]
fn sum_each_vector<C: Number, S: Isa>(mut vectors: [Vector<C, S>; MAX_LANES]) -> Vector<C, S> {
    macro_rules! halve_vector_count {
        ($($round:literal),*) => {$(
            for pair in 0..const { Vector::<C, S>::LEN / (2 << $round) } {
                let (first, second) = vectors[2 * pair].transpose_pair(vectors[2 * pair + 1], $round);
                vectors[pair] = first + second;
            }
        )*};
    }
    halve_vector_count!(0, 1, 2, 3);
    vectors[0]
}
