//! The memory layouts of an [`ElementBlock`].
//!
//! # Safety
//! Each type may be constructed only with pointers that are readable for all of its elements.

#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "the module documentation states the invariant"
)]

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::combine::Combine;
use super::reduce_op::{ElementBlock, Mask, NOT_FOUND};
use crate::parallel::sizes::PREFETCH_DISTANCE_BYTES;
use crate::simd::{
    CACHE_LINE_BYTES, Isa, Lanes, Primitive, Vector, prefetch_l2, prevent_unrolling,
};

/// The independent vector accumulators of a long row, which hide the latency of each operation.
pub const ACCUMULATOR_COUNT: usize = 4;

/// Loads `count` values, where `count` is at most the vector length.
#[inline(always)]
unsafe fn load_partial<C: Primitive, S: Isa>(
    simd: S,
    source: *const C,
    count: usize,
) -> Vector<C, S> {
    // Only AVX-512 has masked loads of 8- and 16-bit lanes, and per-lane loads take a lot of code.
    if const { size_of::<C>() >= 4 || size_of::<Vector<C, S>>() == CACHE_LINE_BYTES } {
        return unsafe { Vector::load(simd, source, Some(count)) };
    }
    let mut padded = Vector::splat(simd, C::zero());
    unsafe { source.copy_to_nonoverlapping(padded.0.as_mut_slice().as_mut_ptr(), count) };
    padded
}

#[inline(always)]
fn combine<R: Combine<C>, C: Primitive, S: Isa, const N: usize>(
    mut accumulators: [Vector<C, S>; N],
    next: [Vector<C, S>; N],
) -> [Vector<C, S>; N] {
    for part in 0..N {
        accumulators[part] = R::combine_vectors(accumulators[part], next[part]);
    }
    accumulators
}

/// Halves two vectors into one, by combining each pair of adjacent lanes.
#[inline(always)]
fn combine_pairs<R: Combine<C>, C: Primitive, S: Isa, const N: usize>(
    mut low: [Vector<C, S>; N],
    high: [Vector<C, S>; N],
) -> [Vector<C, S>; N] {
    for part in 0..N {
        let (even, odd) = low[part].unzip(high[part]);
        low[part] = R::combine_vectors(even, odd);
    }
    low
}

/// Contiguous elements of one output. The reduced value is broadcast to every SIMD lane.
#[derive(Clone, Copy)]
pub struct Row<C, S> {
    pub simd: S,
    pub start: *const C,
    pub len: usize,
    pub prefetches: bool,
}

impl<C: Primitive, S: Isa> Row<C, S> {
    /// The indices `first..first + LEN` as a vector.
    #[inline(always)]
    fn get_indices(self, first: usize) -> Vector<C, S> {
        let lanes = C::Native::<S>::from_fn(
            self.simd,
            #[inline(always)]
            |lane| C::from_count(lane as i32),
        );
        Vector(lanes + C::from_count(first as i32))
    }

    /// Reduces the elements from `offset` on, a vector at a time, without the horizontal reduction.
    #[inline(always)]
    fn map_reduce_from<R: Combine<C>, const N: usize>(
        self,
        mut offset: usize,
        prior: Vector<C, S>,
        map: &impl Fn(Vector<C, S>, Vector<C, S>, Vector<C, S>) -> [Vector<C, S>; N],
    ) -> [Vector<C, S>; N] {
        let Self { simd, start, len, .. } = self;
        let (width, identity) = (Vector::<C, S>::LEN, Vector::splat(simd, R::identity()));
        // The last vector goes first, so that it initializes the accumulators.
        let last = offset + (len - offset).saturating_sub(1) / width * width;
        let mut accumulators = map(
            unsafe { load_partial(simd, start.add(last), len - last) },
            self.get_indices(last),
            prior,
        );
        for part in &mut accumulators {
            *part = Lanes::select(Vector::<C, S>::first(simd, len - last), *part, identity);
        }
        while offset < last {
            prevent_unrolling();
            let values = unsafe { Vector::load(simd, start.add(offset), None) };
            accumulators =
                combine::<R, C, S, N>(accumulators, map(values, self.get_indices(offset), prior));
            offset += width;
        }
        accumulators
    }
}

impl<C: Primitive, S: Isa> ElementBlock<C, S> for Row<C, S> {
    #[inline(always)]
    fn map_reduce<R: Combine<C>, const N: usize>(
        &self,
        prior: Vector<C, S>,
        map: impl Fn(Vector<C, S>, Vector<C, S>, Vector<C, S>) -> [Vector<C, S>; N],
    ) -> [Vector<C, S>; N] {
        let (Self { simd, start, len, .. }, width) = (*self, Vector::<C, S>::LEN);
        let mut unrolled = [[Vector::splat(simd, R::identity()); N]; ACCUMULATOR_COUNT];
        let (mut offset, mut indices) = (0, self.get_indices(0));
        while offset + ACCUMULATOR_COUNT * width <= len {
            prevent_unrolling();
            if self.prefetches {
                // Into L2, because prefetching into L1 is slower here.
                for cache_line in
                    0..ACCUMULATOR_COUNT * size_of::<Vector<C, S>>() / CACHE_LINE_BYTES
                {
                    prefetch_l2(
                        start
                            .wrapping_add(offset)
                            .cast::<u8>()
                            .wrapping_add(PREFETCH_DISTANCE_BYTES + cache_line * CACHE_LINE_BYTES),
                    );
                }
            }
            for accumulators in &mut unrolled {
                let values = unsafe { Vector::load(simd, start.add(offset), None) };
                *accumulators = combine::<R, C, S, N>(*accumulators, map(values, indices, prior));
                (offset, indices) = (offset + width, indices + width as f64);
            }
        }
        let halves = [
            combine::<R, C, S, N>(unrolled[0], unrolled[1]),
            combine::<R, C, S, N>(unrolled[2], unrolled[3]),
        ];
        let mut accumulators = combine::<R, C, S, N>(halves[0], halves[1]);
        if offset < len {
            accumulators = combine::<R, C, S, N>(
                accumulators,
                self.map_reduce_from::<R, N>(offset, prior, &map),
            );
        }
        for _ in 0..width.ilog2() {
            accumulators = combine_pairs::<R, C, S, N>(accumulators, accumulators);
        }
        accumulators
    }

    #[inline(always)]
    fn find(
        &self,
        prior: Vector<C, S>,
        matches: impl Fn(Vector<C, S>, Vector<C, S>) -> Mask<C, S>,
    ) -> Vector<C, S> {
        let (Self { simd, start, len, .. }, width) = (*self, Vector::<C, S>::LEN);
        let (mut offset, mut found) = (0, 0);
        while found == 0 && offset + width <= len {
            prevent_unrolling();
            found =
                matches(unsafe { Vector::load(simd, start.add(offset), None) }, prior).to_bitmask();
            offset += width;
        }
        if found == 0 {
            found = matches(unsafe { load_partial(simd, start.add(offset), len - offset) }, prior)
                .to_bitmask();
            offset += width;
        }
        let element_index = offset - width + found.trailing_zeros() as usize;
        Vector::splat(
            simd,
            C::from_count(if element_index < len {
                element_index as i32
            } else {
                NOT_FOUND as i32
            }),
        )
    }

    #[inline(always)]
    fn simd(&self) -> S {
        self.simd
    }

    #[inline(always)]
    fn count(&self) -> Vector<C, S> {
        Vector::splat(self.simd, C::from_count(self.len as i32))
    }
}

/// One short row per SIMD lane. The rows share one tree of horizontal reductions.
pub struct ShortRows<'a, C, S> {
    pub simd: S,
    pub values: *const C,
    /// `starts` and `lens` have one item per SIMD lane.
    pub starts: &'a [isize],
    pub lens: &'a [u32],
}

impl<C: Primitive, S: Isa> ElementBlock<C, S> for ShortRows<'_, C, S> {
    #[inline(always)]
    fn map_reduce<R: Combine<C>, const N: usize>(
        &self,
        prior: Vector<C, S>,
        map: impl Fn(Vector<C, S>, Vector<C, S>, Vector<C, S>) -> [Vector<C, S>; N],
    ) -> [Vector<C, S>; N] {
        let (simd, width) = (self.simd, Vector::<C, S>::LEN);
        let mut tree = [MaybeUninit::<[Vector<C, S>; N]>::uninit(); 2 * CACHE_LINE_BYTES];
        for (lane, leaf) in tree.iter_mut().enumerate().take(width) {
            prevent_unrolling();
            let (start, len) =
                (self.values.wrapping_offset(self.starts[lane]), self.lens[lane] as usize);
            leaf.write(Row { simd, start, len, prefetches: false }.map_reduce_from::<R, N>(
                0,
                Vector::splat(simd, prior.0[lane]),
                &map,
            ));
        }
        for node in 0..width - 1 {
            prevent_unrolling();
            let (low, high) =
                unsafe { (tree[2 * node].assume_init(), tree[2 * node + 1].assume_init()) };
            tree[width + node].write(combine_pairs::<R, C, S, N>(low, high));
        }
        unsafe { tree[2 * width - 2].assume_init() }
    }

    #[inline(always)]
    fn simd(&self) -> S {
        self.simd
    }

    #[inline(always)]
    fn count(&self) -> Vector<C, S> {
        Vector(SimdBase::from_fn(
            self.simd,
            #[inline(always)]
            |lane| C::from_count(self.lens[lane] as i32),
        ))
    }
}

/// `row_count` rows of adjacent outputs, one output per SIMD lane. Columns past the vector length
/// are ignored.
pub struct Columns<C, S> {
    pub simd: S,
    pub start: *const C,
    pub stride: isize,
    pub row_count: usize,
    pub column_count: usize,
}

impl<C: Primitive, S: Isa> Columns<C, S> {
    #[inline(always)]
    unsafe fn load(&self, row: *const C) -> Vector<C, S> {
        match self.column_count < Vector::<C, S>::LEN {
            true => unsafe { load_partial(self.simd, row, self.column_count) },
            false => unsafe { Vector::load(self.simd, row, None) },
        }
    }
}

impl<C: Primitive, S: Isa> ElementBlock<C, S> for Columns<C, S> {
    #[inline(always)]
    fn map_reduce<R: Combine<C>, const N: usize>(
        &self,
        prior: Vector<C, S>,
        map: impl Fn(Vector<C, S>, Vector<C, S>, Vector<C, S>) -> [Vector<C, S>; N],
    ) -> [Vector<C, S>; N] {
        let (mut row, mut element_index) = (self.start, self.zeros());
        let mut accumulators = [Vector::splat(self.simd, R::identity()); N];
        let mut remaining = self.row_count;
        // With one part, the loop's own instructions and its dependency chain would set the speed.
        if const { N == 1 } && self.column_count >= Vector::<C, S>::LEN {
            while remaining >= 4 {
                prevent_unrolling();
                let mut terms = [accumulators; 4];
                for term in &mut terms {
                    *term =
                        map(unsafe { Vector::load(self.simd, row, None) }, element_index, prior);
                    (row, element_index) = (row.wrapping_offset(self.stride), element_index + 1.0);
                }
                let earlier = combine::<R, C, S, N>(terms[0], terms[1]);
                let later = combine::<R, C, S, N>(terms[2], terms[3]);
                accumulators =
                    combine::<R, C, S, N>(accumulators, combine::<R, C, S, N>(earlier, later));
                remaining -= 4;
            }
        }
        for _ in 0..remaining {
            prevent_unrolling();
            accumulators = combine::<R, C, S, N>(
                accumulators,
                map(unsafe { self.load(row) }, element_index, prior),
            );
            (row, element_index) = (row.wrapping_offset(self.stride), element_index + 1.0);
        }
        accumulators
    }

    /// Iterates backwards, so that the first match is written last and the most recently cached
    /// rows are read first.
    #[inline(always)]
    fn find(
        &self,
        prior: Vector<C, S>,
        matches: impl Fn(Vector<C, S>, Vector<C, S>) -> Mask<C, S>,
    ) -> Vector<C, S> {
        let mut row = self.start.wrapping_offset(self.row_count as isize * self.stride);
        let (mut element_index, mut found) = (self.count(), prior.constant(NOT_FOUND));
        for _ in 0..self.row_count {
            prevent_unrolling();
            (row, element_index) = (row.wrapping_offset(-self.stride), element_index - 1.0);
            found = Lanes::select(matches(unsafe { self.load(row) }, prior), element_index, found);
        }
        found
    }

    #[inline(always)]
    fn simd(&self) -> S {
        self.simd
    }

    #[inline(always)]
    fn count(&self) -> Vector<C, S> {
        Vector::splat(self.simd, C::from_count(self.row_count as i32))
    }
}
