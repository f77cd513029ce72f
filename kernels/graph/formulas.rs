//! The formulas of gradients, softmax, attention and saturation, and their block functions.

use super::accumulators::multiply_by_other_factors;
use crate::ops::binary::shared::{Divide, Identity, Minus, Multiply, Plus};
use crate::ops::dual::Partial;
use crate::ops::formula::Blocks;

/// Defines formulas for `floats` or `integers`, each with a static of its blocks: `Name` has `NAME`.
macro_rules! define_formulas {
    ($types:ident: $($(#[$attribute:meta])* $name:ident $operands:tt = $body:expr;)*) => {
        crate::formulas! { $($(#[$attribute])* pub $name $operands = $body;)* }
        paste::paste! { $(pub static [<$name:snake:upper>]: Blocks = Blocks::$types::<$name>();)* }
    };
}

pub static IDENTITY: Blocks = Blocks::new::<Identity>();
pub static PLUS: Blocks = Blocks::new::<Plus>();
pub static MINUS: Blocks = Blocks::new::<Minus>();
pub static MULTIPLY: Blocks = Blocks::floats::<Multiply>();
pub static DIVIDE: Blocks = Blocks::floats::<Divide>();

define_formulas! { floats:
    /// The gradient of a message under max or min.
    MaskByArgmax(g, is_argmax) = V::select(is_argmax.eq(is_argmax.zero()), is_argmax.zero(), g);
    /// A factor's gradient, from the results of [`Factors`](super::accumulators::Factors).
    ProductGradient(g, factor, mantissa, exponent, special_counts) =
        multiply_by_other_factors(g, factor, [mantissa, exponent, special_counts]);

    ShiftedExp(x, max) = (x - max).exp();
    /// The gradient of a softmax's logit.
    SoftmaxGradient(y, g, mean) = y * (g - mean);

    Scaled(x; scale) = x * scale;
    LeakySum(a, b; slope) = (a + b).leaky_relu(slope);
    WeightedLeakySum(a, b, weight; slope) = (a + b).leaky_relu(slope) * weight;
    /// As [`ShiftedExp`], but a masked score gives 0 even in a row where all are masked.
    MaskedExp(x, max) = V::select(x.eq(x.constant(f64::NEG_INFINITY)), x.zero(), (x - max).exp());
    /// The exponent of [`MaskedExp`].
    MaskedShift(x, max) = V::select(x.eq(x.constant(f64::NEG_INFINITY)), x, x - max);
    /// `x / total`, or 0 if `total` is 0.
    DivideOrZero(x, total) = V::select(total.eq(total.zero()), total, x / total);

    /// `offset + slope * (x - mean) * scale`, where `scale` is a power of two.
    ScaledAffine(x, mean, scale, slope, offset) = {
        // `x - mean` can overflow only if `scale` is small, so scaling first then avoids that.
        let (pre_scale, post_scale) = (scale.min(scale.constant(1.0)), scale.max(scale.constant(1.0)));
        offset + slope * ((x * pre_scale - mean * pre_scale) * post_scale)
    };
    /// The `slope` of [`ScaledAffine`], from the gradients of a row's variance and deviation.
    DeviationSlope(g_var, g_std, inverse_std, scale, inverse_degree) =
        (g_var + g_var) * (inverse_degree / scale) + g_std * inverse_std * inverse_degree;
}

pub type LeakySumGradient = Partial<LeakySum, 0, true>;
pub type WeightedLeakySumGradient = Partial<WeightedLeakySum, 0, true>;
pub static LEAKY_SUM_GRADIENT: Blocks = Blocks::floats::<LeakySumGradient>();
pub static WEIGHTED_LEAKY_SUM_GRADIENT: Blocks = Blocks::floats::<WeightedLeakySumGradient>();

/// The divisor in [`CoarseTerm`].
const COARSE_UNIT: f64 = 65536.0;

/// The most terms in a sum for which [`SaturatedSum`] tells a wrap from truncation error.
pub const MAX_SATURATED_TERMS: usize = COARSE_UNIT as usize / 2 - 1;

define_formulas! { integers:
    /// Clamps to a narrow dtype. `limit` is its minimum if it is signed, and else its maximum.
    Clamped(x; limit) = {
        let is_signed = limit.lt(limit.zero());
        x.max(limit.min(limit.zero())).min(V::select(is_signed, -(limit + 1.0), limit))
    };
    /// A term small enough that the sum of [`MAX_SATURATED_TERMS`] of them cannot wrap.
    CoarseTerm(x) = x / COARSE_UNIT;
    /// A saturated sum, from the wrapping sum of its terms and the sum of their [`CoarseTerm`]s.
    SaturatedSum(wrapped, coarse) = {
        // A wrap moves `excess` by at least `COARSE_UNIT`, and truncation by at most 1 for each term.
        let excess = coarse - wrapped / COARSE_UNIT;
        let limit = V::select(excess.lt(excess.zero()), excess.constant(f64::NEG_INFINITY), excess.constant(f64::INFINITY));
        V::select(excess.abs().lt(excess.constant(COARSE_UNIT / 2.0)), wrapped, limit)
    };
}
