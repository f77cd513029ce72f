//! The trait that every accumulator implements.

use std::ops::IndexMut;

use crate::simd::Lanes;

/// A state of one or more parts. Each part is written to a separate output array.
pub trait Accumulator: 'static {
    /// `[V; PART_COUNT]`
    type State<V: Lanes>: Copy + IndexMut<usize, Output = V>;
    const PART_COUNT: usize;
    /// Whether the last part is an argmax edge id.
    const HAS_ARGMAX: bool = false;
    /// Whether the first part is a plain sum, which `average` divides.
    const IS_SUM: bool = false;
    /// The maximum number of vectors in a tile for which the states fit in registers.
    const MAX_TILE_VECTORS: usize;

    /// The state before a row's first edge, whose id is `edge`.
    fn start<V: Lanes>(edge: V) -> Self::State<V>;

    /// Accumulates `message`. `weight` is `1 / n` for the row's `n`th message.
    fn add<V: Lanes>(state: Self::State<V>, message: V, edge: V, weight: V) -> Self::State<V>;

    /// Merges the states of two adjacent edge ranges, which have `counts` edges.
    fn merge<V: Lanes>(
        left: Self::State<V>,
        right: Self::State<V>,
        counts: [V; 2],
    ) -> Self::State<V>;

    /// Converts a sum to a mean, before `finish`.
    #[inline(always)]
    fn average<V: Lanes>(mut state: Self::State<V>, count: V) -> Self::State<V> {
        if const { Self::IS_SUM } {
            state[0] = state[0] / count;
        }
        state
    }

    /// Converts the state of a complete row to its results.
    #[inline(always)]
    fn finish<V: Lanes>(state: Self::State<V>, _count: V, _parameter: V) -> Self::State<V> {
        state
    }
}
