//! Variances and standard deviations.

use std::marker::PhantomData;

use super::reduce_op::{BlockReduceOp, ElementBlock, Epilogue, ReduceOp};
use super::sums::{Float, count_to_f64};
use crate::ops::accumulators::variance::{Moments, correct_deviations};
use crate::ops::reducers::built_in::Sum;
use crate::simd::{Isa, Lanes, Scalar, Vector};

/// A variance or standard deviation: two passes over each block, and Chan's formula between blocks.
pub struct Variance<C>(PhantomData<C>);

impl<C: Float> ReduceOp for Variance<C> {
    type Value = C;
    type Accumulator = Moments<Scalar<f64>, C::Precise>;
    type Result = C;

    #[inline(always)]
    fn empty() -> Self::Accumulator {
        Moments::default()
    }

    #[inline(always)]
    fn from_value(value: C, _index: u64) -> Self::Accumulator {
        Moments::repeat(value.to_scalar_f64(), Scalar(1.0))
    }

    #[inline(always)]
    fn merge(earlier: Self::Accumulator, later: Self::Accumulator) -> Self::Accumulator {
        earlier.merge(later)
    }

    #[inline(always)]
    fn finish(accumulator: Self::Accumulator, _count: f64, epilogue: Epilogue) -> C {
        let variance = accumulator.get_variance(Scalar(epilogue.ddof)).0;
        C::from_f64(if epilogue.takes_sqrt { variance.sqrt() } else { variance })
    }

    #[inline(always)]
    fn repeat(value: C, repeat_count: u128, _index: u64) -> Self::Accumulator {
        Moments::repeat(value.to_scalar_f64(), Scalar(count_to_f64(repeat_count)))
    }
}

impl<C: Float> BlockReduceOp<4> for Variance<C> {
    const READS_TWICE: bool = true;

    #[inline(always)]
    fn reduce_block<S: Isa>(elements: &impl ElementBlock<C, S>) -> [Vector<C, S>; 4] {
        let count = elements.count();
        let divisor = count.max(count.constant(1.0));
        let center = elements.reduce::<Sum>() / divisor;
        let sums = elements.map_reduce::<Sum, 2>(
            center,
            #[inline(always)]
            |value, _, center| [value - center, (value - center) * (value - center)],
        );
        let [error, squared_deviations] = correct_deviations(sums, divisor);
        [count, center, error, squared_deviations]
    }

    #[inline(always)]
    fn from_block(
        [count, center, error, squares]: [C; 4],
        _first_index: u64,
        _index_stride: u64,
    ) -> Self::Accumulator {
        Moments::from_block([
            count.to_scalar_f64(),
            center.to_scalar_f64(),
            error.to_scalar_f64(),
            squares.to_scalar_f64(),
        ])
    }
}
