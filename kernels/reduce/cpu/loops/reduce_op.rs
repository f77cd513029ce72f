//! The reduction traits: how values become accumulators, accumulators merge, and an accumulator
//! becomes a result.

use std::marker::PhantomData;

use super::combine::Combine;
use crate::ops::reducers::Reducer;
use crate::ops::reducers::built_in::Sum;
use crate::simd::{Isa, Lanes, Primitive, Vector};

/// The index in an accumulator that has no values.
pub const NO_INDEX: u64 = u64::MAX;

pub type Mask<C, S> = <Vector<C, S> as Lanes>::Mask;

/// The parameters of the step that turns an accumulator into a mean, variance or standard
/// deviation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue {
    /// Whether a sum is divided by its count.
    pub divides_by_count: bool,
    /// Whether the square root of a variance is taken.
    pub takes_sqrt: bool,
    pub ddof: f64,
}

/// A reduction, defined by its accumulator. Every method must be `#[inline(always)]`.
pub trait ReduceOp: 'static {
    type Value: Copy;
    /// The running state of one output. If it holds an index, that is its first field in memory.
    type Accumulator: Copy + PartialEq;
    type Result: Copy;

    /// Whether the accumulator is already the result, so that `finish` can be skipped.
    const IS_OWN_RESULT: bool = false;

    fn empty() -> Self::Accumulator;
    fn from_value(value: Self::Value, index: u64) -> Self::Accumulator;
    fn merge(earlier: Self::Accumulator, later: Self::Accumulator) -> Self::Accumulator;
    /// `count` is the number of elements reduced into `accumulator`.
    fn finish(accumulator: Self::Accumulator, count: f64, epilogue: Epilogue) -> Self::Result;

    /// The result of a scan at the last value added to `accumulator`.
    #[inline(always)]
    fn finish_prefix(accumulator: Self::Accumulator) -> Self::Result {
        Self::finish(accumulator, 1.0, Epilogue::default())
    }

    /// The accumulator of one skipped value.
    #[inline(always)]
    fn skipped() -> Self::Accumulator {
        Self::empty()
    }

    /// A value that changes no accumulator, and so can replace an absent entry.
    #[inline(always)]
    fn neutral() -> Option<Self::Value> {
        None
    }

    /// Whether `accumulator` is terminal: no further value can change it, so the loop may exit
    /// early.
    #[inline(always)]
    fn is_terminal(_total: &Self::Accumulator) -> bool {
        false
    }

    /// Adds `value`, whose index along the reduced axes is `index`.
    #[inline(always)]
    fn add(accumulator: Self::Accumulator, value: Self::Value, index: u64) -> Self::Accumulator {
        Self::merge(accumulator, Self::from_value(value, index))
    }

    /// The accumulator of `repeat_count` copies of `value`, the first at `index`, in O(log
    /// `repeat_count`) steps.
    #[inline(always)]
    fn repeat(value: Self::Value, repeat_count: u128, index: u64) -> Self::Accumulator {
        let single = Self::from_value(value, index);
        if Self::merge(single, single) == single {
            return single;
        }
        (0..repeat_count.ilog2()).rev().fold(single, |half, bit| {
            let even = Self::merge(half, half);
            if repeat_count >> bit & 1 == 1 { Self::merge(even, single) } else { even }
        })
    }
}

/// A reduction that reduces a small block of elements to `N` vectors, which are then merged into
/// the accumulator.
///
/// No SIMD lane accumulates more than 16 values in a block, which bounds the rounding error.
pub trait BlockReduceOp<const N: usize>: ReduceOp<Value: Primitive> {
    /// Whether blocks may be longer, because nothing rounds and each is read once.
    const IS_EXACT: bool = false;
    /// Whether it always reads a block twice, in which case prefetching only slows it.
    const READS_TWICE: bool = false;

    fn reduce_block<S: Isa>(
        elements: &impl ElementBlock<Self::Value, S>,
    ) -> [Vector<Self::Value, S>; N];

    /// Reduces a block of a single output that starts at `first_index`. May return `None` if a
    /// cheap test shows that the block cannot change the accumulator.
    #[inline(always)]
    fn reduce_block_after<S: Isa>(
        _total: &Self::Accumulator,
        _first_index: u64,
        elements: &impl ElementBlock<Self::Value, S>,
    ) -> Option<[Vector<Self::Value, S>; N]> {
        Some(Self::reduce_block(elements))
    }

    /// Converts one SIMD lane of a block's vectors. The block's element `n` has the index
    /// `first_index + n * index_stride`.
    fn from_block(
        parts: [Self::Value; N],
        first_index: u64,
        index_stride: u64,
    ) -> Self::Accumulator;
}

/// A block of elements for each SIMD lane. It is in L1 after the first pass.
pub trait ElementBlock<C: Primitive, S: Isa> {
    /// Reduces each of the `N` results of `map(value, element_index, prior)` with `R`. `prior` is
    /// the per-lane result of an earlier pass.
    fn map_reduce<R: Combine<C>, const N: usize>(
        &self,
        prior: Vector<C, S>,
        map: impl Fn(Vector<C, S>, Vector<C, S>, Vector<C, S>) -> [Vector<C, S>; N],
    ) -> [Vector<C, S>; N];

    /// The index of the first element for which `matches(value, prior)` holds, or [`NOT_FOUND`].
    #[inline(always)]
    fn find(
        &self,
        prior: Vector<C, S>,
        matches: impl Fn(Vector<C, S>, Vector<C, S>) -> Mask<C, S>,
    ) -> Vector<C, S> {
        self.map_reduce::<MinIndex, 1>(
            prior,
            #[inline(always)]
            |value, element_index, prior| {
                [Lanes::select(
                    matches(value, prior),
                    element_index,
                    element_index.constant(NOT_FOUND),
                )]
            },
        )[0]
    }

    /// The number of elements for each SIMD lane.
    fn count(&self) -> Vector<C, S>;

    fn simd(&self) -> S;

    /// A zero vector, the `prior` of a first pass.
    #[inline(always)]
    fn zeros(&self) -> Vector<C, S> {
        Vector::splat(self.simd(), C::zero())
    }

    /// Reduces the values with `R`.
    #[inline(always)]
    fn reduce<R: Combine<C>>(&self) -> Vector<C, S> {
        self.map_reduce::<R, 1>(
            self.zeros(),
            #[inline(always)]
            |value, _, _| [value],
        )[0]
    }
}

/// Greater than any element index in a block.
pub const NOT_FOUND: f64 = 1e6;

/// The minimum of element indices, which are never NaN.
struct MinIndex;

impl Reducer for MinIndex {
    const NAME: &'static str = "lowest";
    const IDENTITY: f64 = NOT_FOUND;

    #[inline(always)]
    fn combine<V: Lanes>(accumulator: V, next: V) -> V {
        V::select(next.lt(accumulator), next, accumulator)
    }
}

/// Applies `F` to the values that are not NaN.
pub struct SkipNan<F>(PhantomData<F>);

#[expect(clippy::eq_op, reason = "only NaN differs from itself")]
#[inline(always)]
fn is_nan<C: Primitive>(value: C) -> bool {
    value != value
}

impl<F: ReduceOp<Value: Primitive>> ReduceOp for SkipNan<F> {
    type Value = F::Value;
    type Accumulator = F::Accumulator;
    type Result = F::Result;

    const IS_OWN_RESULT: bool = F::IS_OWN_RESULT;

    #[inline(always)]
    fn empty() -> F::Accumulator {
        F::empty()
    }

    #[inline(always)]
    fn from_value(value: F::Value, index: u64) -> F::Accumulator {
        if is_nan(value) { F::skipped() } else { F::from_value(value, index) }
    }

    #[inline(always)]
    fn merge(earlier: F::Accumulator, later: F::Accumulator) -> F::Accumulator {
        F::merge(earlier, later)
    }

    #[inline(always)]
    fn finish(accumulator: F::Accumulator, count: f64, epilogue: Epilogue) -> F::Result {
        F::finish(accumulator, count, epilogue)
    }

    #[inline(always)]
    fn finish_prefix(accumulator: F::Accumulator) -> F::Result {
        F::finish_prefix(accumulator)
    }

    #[inline(always)]
    fn neutral() -> Option<F::Value> {
        Some(crate::Element::cast(f64::NAN))
    }

    #[inline(always)]
    fn repeat(value: F::Value, repeat_count: u128, index: u64) -> F::Accumulator {
        if is_nan(value) { F::skipped() } else { F::repeat(value, repeat_count, index) }
    }
}

impl<F: BlockReduceOp<N>, const N: usize> BlockReduceOp<N> for SkipNan<F> {
    const READS_TWICE: bool = F::READS_TWICE;

    #[inline(always)]
    fn reduce_block<S: Isa>(elements: &impl ElementBlock<F::Value, S>) -> [Vector<F::Value, S>; N] {
        F::reduce_block(&NonNan(elements))
    }

    #[inline(always)]
    fn reduce_block_after<S: Isa>(
        accumulator: &F::Accumulator,
        first_index: u64,
        elements: &impl ElementBlock<F::Value, S>,
    ) -> Option<[Vector<F::Value, S>; N]> {
        F::reduce_block_after(accumulator, first_index, &NonNan(elements))
    }

    #[inline(always)]
    fn from_block(parts: [F::Value; N], first_index: u64, index_stride: u64) -> F::Accumulator {
        F::from_block(parts, first_index, index_stride)
    }
}

/// The elements of a block that are not NaN.
struct NonNan<'a, B>(&'a B);

impl<C: Primitive, S: Isa, B: ElementBlock<C, S>> ElementBlock<C, S> for NonNan<'_, B> {
    #[inline(always)]
    fn map_reduce<R: Combine<C>, const N: usize>(
        &self,
        prior: Vector<C, S>,
        map: impl Fn(Vector<C, S>, Vector<C, S>, Vector<C, S>) -> [Vector<C, S>; N],
    ) -> [Vector<C, S>; N] {
        self.0.map_reduce::<R, N>(
            prior,
            #[inline(always)]
            |value, element_index, prior| {
                let mut parts = map(value, element_index, prior);
                for part in &mut parts {
                    *part = Lanes::select(value.eq(value), *part, value.constant(R::IDENTITY));
                }
                parts
            },
        )
    }

    #[inline(always)]
    fn find(
        &self,
        prior: Vector<C, S>,
        matches: impl Fn(Vector<C, S>, Vector<C, S>) -> Mask<C, S>,
    ) -> Vector<C, S> {
        self.0.find(
            prior,
            #[inline(always)]
            |value, prior| matches(value, prior) & value.eq(value),
        )
    }

    #[inline(always)]
    fn count(&self) -> Vector<C, S> {
        self.map_reduce::<Sum, 1>(
            self.zeros(),
            #[inline(always)]
            |value, _, _| [value.constant(1.0)],
        )[0]
    }

    #[inline(always)]
    fn simd(&self) -> S {
        self.0.simd()
    }
}
