//! The formula that combines a row's result with what the output holds.

use std::marker::PhantomData;

use crate::ops::formula::{Formula, Operands};
use crate::ops::reducers::Reducer;
use crate::simd::Lanes;

/// `R::combine(beta * old, alpha * result)`, of the operands `[old, result, alpha, beta]`.
///
/// A scale of 0 discards its operand, even a NaN. A `result` that equals the identity, as that of
/// an empty row does, is skipped.
pub struct Accumulated<R>(PhantomData<R>);

#[inline(always)]
fn apply_scale<V: Lanes>(value: V, scale: V) -> V {
    V::select(scale.eq(scale.zero()), scale.zero(), value * scale)
}

impl<R: Reducer> Formula for Accumulated<R> {
    const ARITY: usize = 4;

    #[inline(always)]
    fn eval<V: Lanes>(operands: &impl Operands<V>) -> V {
        let old = apply_scale(operands.get(0), operands.get(3));
        let result = apply_scale(operands.get(1), operands.get(2));
        V::select(result.eq(result.constant(R::IDENTITY)), old, R::combine(old, result))
    }
}
