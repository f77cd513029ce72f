//! The scalar libm fallback for arguments outside the range of the vector functions in `math`.

use fearless_simd::prelude::*;

use super::Isa;
use crate::Element;

/// A function of the platform's libm, in f64.
#[derive(Clone, Copy)]
pub enum LibmFunction {
    Remainder,
    Sin,
    Cos,
}

/// Replaces the lanes of `result` where `mask` is set with `function(x, y)`.
#[inline(always)]
pub fn apply_fallback<S: Isa, V: SimdFloat<S, Element: Element>>(
    result: V,
    mask: V::Mask,
    [x, y]: [V; 2],
    function: LibmFunction,
) -> V {
    if !mask.any_true() {
        return result;
    }
    let (mut fallback, y) = (x, y);
    apply_per_lane(fallback.as_mut_slice(), y.as_slice(), function);
    mask.select(fallback, result)
}

#[cold]
#[inline(never)]
fn apply_per_lane<F: Element>(x: &mut [F], y: &[F], function: LibmFunction) {
    for (lane, y) in x.iter_mut().zip(y) {
        let (x, y): (f64, f64) = (lane.cast(), y.cast());
        *lane = Element::cast(match function {
            LibmFunction::Remainder => x % y,
            LibmFunction::Sin => x.sin(),
            LibmFunction::Cos => x.cos(),
        });
    }
}
