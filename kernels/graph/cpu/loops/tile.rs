//! Register tiling. A tile is the columns that a loop holds in registers: up to 16 vectors of a
//! row.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::arguments::{Access, DRAM_PREFETCH_DISTANCE, Inputs, LLC_PREFETCH_DISTANCE, RowView};
use crate::ops::formula::{Formula, Loaded, MAX_OPERANDS};
use crate::simd::{CACHE_LINE_BYTES, Isa, Lanes, Number, Stored, Vector, prefetch, prefetch_l2};

/// A vector of the compute dtype of `T`.
pub type ComputeVector<T, S> = Vector<<T as Stored>::Compute, S>;

/// A loop over the edges of a block, for one tile.
pub trait TileLoop<T: Stored> {
    type Formula: Formula;
    const ACCESS: Access;
    /// The maximum tile size in bytes of the compute dtype, and in vectors: a power of two up to
    /// 16.
    const MAX_TILE_SIZE: (usize, usize);
    /// Enables tiles of three and six vectors.
    const IS_HOT_PATH: bool = false;

    unsafe fn run<S: Isa, const N: usize>(&self, tile: &Tile<T, S, N>, inputs: &Inputs);
}

/// SSE2 is rarely run, so it has fewer variants of each loop, which saves build time.
pub const fn is_sse2<S: Isa>() -> bool {
    cfg!(target_arch = "x86_64") && size_of::<S::u8s>() == 16
}

/// The maximum vector count of a tile.
const fn get_max_tile_vectors<T: Stored, S: Isa, L: TileLoop<T>>() -> usize {
    let ((bytes, vectors), vector_bytes) = (L::MAX_TILE_SIZE, size_of::<S::u8s>());
    let registers = match vector_bytes {
        64 => 16,
        _ if is_sse2::<S>() => 2,
        _ => 8,
    };
    let max_vectors = if registers < vectors { registers } else { vectors };
    if bytes / vector_bytes < max_vectors { bytes / vector_bytes } else { max_vectors }
}

/// Covers the columns with the fewest tiles.
#[inline(always)]
pub unsafe fn for_each_tile<T: Stored, S: Isa, L: TileLoop<T>>(simd: S, inputs: &Inputs, body: L) {
    let lane_count = ComputeVector::<T, S>::LEN;
    if const { is_sse2::<S>() && matches!(L::ACCESS, Access::Repeat) && L::Formula::ARITY > 1 } {
        unreachable!("SSE2 has no permutation, so a repeated operand is staged");
    }
    let mut first = 0;
    while first < inputs.width {
        let mut width = (inputs.width - first).min(get_max_tile_vectors::<T, S, L>() * lane_count);
        if const { matches!(L::ACCESS, Access::Repeat) } {
            // The tile's values of the repeated operand must fit in one vector.
            width = width.min(lane_count * inputs.repeat - first % inputs.repeat);
        }
        // Splits a tile whose overlap would be three vectors or more, unless it is memory-bound.
        let half = width.div_ceil(lane_count).next_power_of_two() / 2 * lane_count;
        let covered_width = if L::IS_HOT_PATH && half == 4 * lane_count && width <= 6 * lane_count {
            6 * lane_count
        } else {
            2 * half
        };
        if covered_width.saturating_sub(width) >= 3 * lane_count && !inputs.sources[0].exceeds_llc {
            width = half;
        }
        macro_rules! run_narrowest_tile {
            ($($vectors:literal),*) => {
                $(if const { get_max_tile_vectors::<T, S, L>() == $vectors } || const { usize::is_power_of_two($vectors) || L::IS_HOT_PATH && get_max_tile_vectors::<T, S, L>() > $vectors } && width <= $vectors * lane_count {
                    unsafe { body.run(&Tile::<T, S, $vectors>::new::<L>(simd, inputs, first, width), inputs) }
                } else)* {}
            };
        }
        run_narrowest_tile!(1, 2, 3, 4, 6, 8, 16);
        first += width;
    }
}

/// `N` vectors that cover some columns. A single vector is masked. Of several, those that would
/// pass the end move back and overlap, computing some columns twice, so no width needs a tail.
#[derive(Clone, Copy)]
pub struct Tile<T, S: Isa, const N: usize> {
    pub simd: S,
    first: usize,
    pub width: usize,
    /// Where each vector starts, counted from `first`.
    starts: [usize; N],
    /// The number of lanes in use, or `None` for all.
    pub active_lanes: Option<usize>,
    /// The operands, offset to the tile's first column.
    sources: [RowView; MAX_OPERANDS],
    /// The number of values read from an [`Access::Repeat`] operand, and their lane permutations.
    repeated_value_count: usize,
    repeat_permutations: [S::u8s; N],
    stored: PhantomData<T>,
}

impl<T: Stored, S: Isa, const N: usize> Tile<T, S, N> {
    #[inline(always)]
    fn new<L: TileLoop<T>>(simd: S, inputs: &Inputs, first: usize, width: usize) -> Self {
        let (lane_count, last) = (ComputeVector::<T, S>::LEN, L::Formula::ARITY - 1);
        let mut tile = Self {
            simd,
            first,
            width,
            starts: [0; N],
            active_lanes: if N == 1 { Some(width) } else { None },
            sources: inputs.sources,
            repeated_value_count: 0,
            repeat_permutations: [SimdBase::splat(simd, 0); N],
            stored: PhantomData,
        };
        for vector in 1..N {
            // The first half always fits, so its offsets are constants.
            let start = vector * lane_count;
            tile.starts[vector] =
                if vector < N / 2 { start } else { start.min(width - lane_count) };
        }
        for operand in 0..last {
            tile.sources[operand] = inputs.sources[operand].skip_columns(first);
        }
        tile.sources[last] = inputs.sources[last].skip_columns(match const { L::ACCESS } {
            Access::Full | Access::Argmax => first,
            Access::Splat => 0,
            Access::Repeat => first / inputs.repeat,
        });
        for source in &mut tile.sources[..=last] {
            // Sequential rows have no ids past the block.
            source.exceeds_l2 &= !source.is_sequential();
        }
        if const { matches!(L::ACCESS, Access::Repeat) } {
            let phase = first % inputs.repeat;
            tile.repeated_value_count = (phase + width).div_ceil(inputs.repeat);
            for vector in 0..N {
                let indices = compute_repeat_permutation(
                    phase + tile.starts[vector],
                    inputs.repeat,
                    size_of::<T::Compute>(),
                    S::PERMUTE_UNIT,
                );
                tile.repeat_permutations[vector] =
                    SimdBase::from_slice(simd, &indices[..S::u8s::LEN]);
            }
        }
        tile
    }

    /// Evaluates the formula for the edge at `position`.
    #[inline(always)]
    pub unsafe fn evaluate<L: TileLoop<T>>(
        &self,
        inputs: &Inputs,
        position: usize,
    ) -> [ComputeVector<T, S>; N] {
        unsafe {
            self.map_operands::<L>(
                inputs,
                position,
                #[inline(always)]
                |_, operands| L::Formula::eval(operands),
            )
        }
    }

    /// Calls `compute` with the index and operands of each vector, for the edge at `position`.
    #[inline(always)]
    pub unsafe fn map_operands<L: TileLoop<T>>(
        &self,
        inputs: &Inputs,
        position: usize,
        compute: impl Fn(usize, &Loaded<ComputeVector<T, S>>) -> ComputeVector<T, S>,
    ) -> [ComputeVector<T, S>; N] {
        let (simd, last) = (self.simd, L::Formula::ARITY - 1);
        let zero = Vector::splat(simd, num_traits::zero());
        let mut values =
            Loaded { values: [zero; MAX_OPERANDS], parameter: zero.constant(inputs.parameter) };
        let mut rows = [std::ptr::null_mut(); MAX_OPERANDS];
        let mut results = [zero; N];
        unsafe {
            for operand in 0..const { Self::count_gathered_operands::<L>() } {
                rows[operand] = self.sources[operand].row(position);
            }
            let last_size = self.sources[last].element_size;
            let last_operand = match const { L::ACCESS } {
                Access::Full => zero,
                Access::Repeat => {
                    load::<T, S>(simd, rows[last], last_size, 0, Some(self.repeated_value_count))
                }
                Access::Splat => Vector::splat(
                    simd,
                    self.sources[last].base.cast::<T::Compute>().add(position).read(),
                ),
                Access::Argmax => splat_edge_id(simd, inputs, position),
            };
            for (vector, result) in results.iter_mut().enumerate() {
                let start = self.starts[vector];
                for operand in 0..last {
                    values.values[operand] = load::<T, S>(
                        simd,
                        rows[operand],
                        self.sources[operand].element_size,
                        start,
                        self.active_lanes,
                    );
                }
                values.values[last] = match const { L::ACCESS } {
                    Access::Full => {
                        load::<T, S>(simd, rows[last], last_size, start, self.active_lanes)
                    }
                    Access::Repeat => Vector::from_bits(
                        simd.permute(last_operand.to_bytes(), self.repeat_permutations[vector]),
                    ),
                    Access::Splat => last_operand,
                    Access::Argmax => compare_ids(
                        load_ids(simd, rows[last].cast::<u32>().add(start), self.active_lanes),
                        last_operand,
                    ),
                };
                *result = compute(vector, &values);
            }
        }
        results
    }

    /// The number of operands that are gathered by id.
    const fn count_gathered_operands<L: TileLoop<T>>() -> usize {
        L::Formula::ARITY - matches!(L::ACCESS, Access::Splat) as usize
    }

    /// Whether any operand is prefetched from DRAM.
    #[inline(always)]
    pub fn has_dram_input<L: TileLoop<T>>(&self) -> bool {
        self.sources[..L::Formula::ARITY].iter().any(|source| source.exceeds_llc)
    }

    /// Prefetches the operands of a later edge.
    #[inline(always)]
    pub unsafe fn prefetch_ahead<L: TileLoop<T>>(&self, position: usize) {
        for operand in 0..const { Self::count_gathered_operands::<L>() } {
            let source = self.sources[operand];
            let is_repeated =
                operand + 1 == L::Formula::ARITY && matches!(L::ACCESS, Access::Repeat);
            if source.exceeds_llc {
                let ahead = unsafe { source.row(position + DRAM_PREFETCH_DISTANCE) };
                match is_repeated {
                    true => prefetch_l2(ahead),
                    false => self.prefetch(ahead, source.element_size.into(), prefetch_l2),
                }
            } else if const { N > 2 } && !is_repeated && source.exceeds_l2 {
                // Out-of-order execution already overlaps the loads of narrower rows.
                let ahead = unsafe { source.row(position + LLC_PREFETCH_DISTANCE) };
                self.prefetch(ahead, source.element_size.into(), prefetch);
            }
        }
    }

    /// Prefetches each cache line of the tile's columns in `row`.
    #[inline(always)]
    fn prefetch(&self, row: *const u8, element_size: usize, fetch: impl Fn(*const u8)) {
        let lane_count = ComputeVector::<T, S>::LEN;
        let (element_size, last) =
            (if T::IS_NARROW { element_size } else { size_of::<T>() }, self.width - 1);
        for vector in (0..N).step_by(CACHE_LINE_BYTES / (lane_count * size_of::<T>())) {
            fetch(row.wrapping_add(self.starts[vector] * element_size));
        }
        // An unaligned row spans one more cache line.
        fetch(row.wrapping_add(last * element_size));
    }

    /// Offsets `output` to the tile's first column. Non-temporal stores need whole cache lines.
    #[inline(always)]
    pub fn offset_output(&self, output: RowView) -> RowView {
        let output = output.skip_columns(self.first);
        let alignment_bits =
            output.base.addr() | output.stride.unsigned_abs() | (self.width * size_of::<T>());
        RowView {
            exceeds_llc: output.exceeds_llc && alignment_bits.is_multiple_of(CACHE_LINE_BYTES),
            ..output
        }
    }

    /// Writes the tile's columns of one row. `row` is the address of its first.
    #[inline(always)]
    pub unsafe fn store(&self, output: RowView, row: *mut u8, values: [ComputeVector<T, S>; N]) {
        unsafe {
            if is_narrow::<T>(output.element_size) {
                for vector in 0..N {
                    T::store(
                        values[vector],
                        row.cast::<T>().add(self.starts[vector]),
                        self.active_lanes,
                    );
                }
            } else if const { !T::IS_NARROW } && output.exceeds_llc {
                for vector in 0..N {
                    // A second non-temporal store to a cache line would write it to DRAM again.
                    if vector <= N / 2 || vector * ComputeVector::<T, S>::LEN < self.width {
                        let destination = row.cast::<T>().add(self.starts[vector]);
                        self.simd.stream(destination.cast(), values[vector].to_bytes());
                    }
                }
            } else {
                for vector in 0..N {
                    values[vector].store(
                        row.cast::<T::Compute>().add(self.starts[vector]),
                        self.active_lanes,
                    );
                }
            }
        }
    }

    #[inline(always)]
    pub unsafe fn store_ids(&self, row: *mut u8, ids: [ComputeVector<T, S>; N]) {
        for vector in 0..N {
            unsafe {
                store_ids(
                    ids[vector],
                    row.cast::<u32>().add(self.starts[vector]),
                    self.active_lanes,
                )
            };
        }
    }
}

/// Whether an array holds the call's narrow dtype, rather than the compute dtype as temporaries do.
#[inline(always)]
fn is_narrow<T: Stored>(element_size: u8) -> bool {
    T::IS_NARROW && usize::from(element_size) == size_of::<T>()
}

#[inline(always)]
pub unsafe fn load<T: Stored, S: Isa>(
    simd: S,
    row: *const u8,
    element_size: u8,
    column: usize,
    count: Option<usize>,
) -> ComputeVector<T, S> {
    unsafe {
        if const { T::IS_NARROW } && is_narrow::<T>(element_size) {
            T::load(simd, row.cast::<T>().add(column), count)
        } else {
            Vector::load(simd, row.cast::<T::Compute>().add(column), count)
        }
    }
}

/// The permutation that gives lane `i` the value `(first + i) / repeat`, in units of `unit` bytes.
#[inline(never)]
fn compute_repeat_permutation(
    first: usize,
    repeat: usize,
    element_size: usize,
    unit: usize,
) -> [u8; CACHE_LINE_BYTES] {
    let mut indices = [0; CACHE_LINE_BYTES];
    let (mut value, mut phase) = (first / repeat, first % repeat);
    for lane in 0..CACHE_LINE_BYTES / element_size {
        for part in 0..element_size / unit {
            indices[lane * element_size + part * unit] =
                (value * (element_size / unit) + part) as u8;
        }
        phase += 1;
        if phase == repeat {
            (value, phase) = (value + 1, 0);
        }
    }
    indices
}

// Edge ids are bit-cast into lanes of the compute dtype, where only selects operate on them.

#[inline(always)]
pub fn splat_id<C: Number, S: Isa>(simd: S, id: u32) -> Vector<C, S> {
    match const { size_of::<C>() } {
        4 => Vector::from_bits(S::u32s::splat(simd, id)),
        _ => Vector::from_bits(S::u64s::splat(simd, id.into())),
    }
}

#[inline(always)]
pub unsafe fn splat_edge_id<C: Number, S: Isa>(
    simd: S,
    inputs: &Inputs,
    position: usize,
) -> Vector<C, S> {
    splat_id(simd, inputs.edge_base + unsafe { inputs.edge_ids.add(position).read() })
}

#[inline(always)]
pub unsafe fn load_ids<C: Number, S: Isa>(
    simd: S,
    source: *const u32,
    count: Option<usize>,
) -> Vector<C, S> {
    unsafe {
        match const { size_of::<C>() } {
            4 => Vector::load(simd, source.cast(), count),
            _ => Vector::from_bits(u32::load(simd, source, count).to_bytes()),
        }
    }
}

#[inline(always)]
pub unsafe fn store_ids<C: Number, S: Isa>(
    ids: Vector<C, S>,
    destination: *mut u32,
    count: Option<usize>,
) {
    unsafe {
        match const { size_of::<C>() } {
            4 => ids.store(destination.cast(), count),
            _ => <u32 as Stored>::store::<S>(Vector::from_bits(ids.to_bytes()), destination, count),
        }
    }
}

/// 1 where the ids are equal, and 0 elsewhere.
#[inline(always)]
fn compare_ids<C: Number, S: Isa>(left: Vector<C, S>, right: Vector<C, S>) -> Vector<C, S> {
    #[inline(always)]
    fn as_integers<B: Number, S: Isa>([left, right, one]: [S::u8s; 3]) -> S::u8s {
        let [left, right, one] =
            [Vector::<B, S>::from_bits(left), Vector::from_bits(right), Vector::from_bits(one)];
        Lanes::select(left.eq(right), one, one.zero()).to_bytes()
    }
    let bytes = [left.to_bytes(), right.to_bytes(), left.constant(1.0).to_bytes()];
    Vector::from_bits(match const { size_of::<C>() } {
        4 => as_integers::<u32, S>(bytes),
        _ => as_integers::<u64, S>(bytes),
    })
}
