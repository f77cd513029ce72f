//! The arithmetic of accumulators, for graph and array reductions. CPU loops call these functions,
//! and CUDA codegen traces them.

pub(crate) mod argmax;
pub(crate) mod sum;
pub(crate) mod variance;

use crate::simd::Lanes;

/// The larger of `value` and `minimum`, or `minimum` if `value` is NaN.
#[inline(always)]
fn clamp_min<V: Lanes>(value: V, minimum: f64) -> V {
    let minimum = value.constant(minimum);
    V::select(value.gt(minimum), value, minimum)
}
