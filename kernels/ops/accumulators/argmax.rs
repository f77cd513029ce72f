//! The selection rule of argmax and argmin: the first NaN, or else the first extremum.

use crate::ops::reducers::Extremum;
use crate::simd::Lanes;

/// Whether `next` replaces `best`, which has a lower index. A NaN replaces any number, and is never
/// replaced.
#[inline(always)]
pub fn replaces_earlier<R: Extremum, V: Lanes>(next: V, best: V) -> V::Mask {
    !R::is_at_least_as_extreme(best, next) & best.eq(best)
}

/// Whether `next` replaces `best`, in either order: `has_lower_index` breaks a tie.
#[inline(always)]
pub fn replaces<R: Extremum, V: Lanes>(next: V, best: V, has_lower_index: V::Mask) -> V::Mask {
    replaces_earlier::<R, V>(next, best) | !replaces_earlier::<R, V>(best, next) & has_lower_index
}
