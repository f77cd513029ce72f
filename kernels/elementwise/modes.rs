//! The built-in modes. Each float operation is rounded separately, in the order written.

#![forbid(unsafe_code)]

use super::mode::{Definition, Mode};
use crate::Lanes;

/// Defines a type for specs and a constant of [`Mode`] for each line. The header gives the
/// [`Definition`] constructor, the vector trait that the formulas need, and the lane types.
macro_rules! define_modes {
    ($constructor:ident: $lanes:ident $numbers:tt; $(
        $(#[doc = $doc:literal])* $name:ident($($operand:ident),+) $($costly:ident)? = $body:expr;
    )*) => { paste::paste! {$(
        crate::modes! { @formula #[doc(hidden)] pub [<$name:lower:camel>]($($operand),+) = $body; $lanes $numbers }

        impl Mode {
            $(#[doc = $doc])*
            #[doc = concat!("\n\n```text\n", crate::modes!(@text ($($operand),+) $body), "\n```")]
            #[allow(non_upper_case_globals, reason = "the names are MegDNN's")]
            pub const $name: Self = {
                static DEFINITION: Definition =
                    Definition::$constructor::<[<$name:lower:camel>]>(stringify!($name), crate::modes!(@flag $($costly)?))
                        .with_text(crate::modes!(@text ($($operand),+) $body), concat!($($doc),*));
                DEFINITION.as_mode()
            };
        }
        inventory::submit!(Mode::$name);
    )*}};
}

define_modes! { new_arithmetic: Arithmetic [f32 f64 i8 i16 i32 i64 u8 u16 u32 u64];
    /// The identity: quantizes, dequantizes, requantizes, or casts.
    CONVERT(x) = x;
    QRELU(x) = relu(x);
    QABS(x) = x.abs();
    QNEGATE(x) = -x;
    QCEIL(x) = x.ceil();
    QFLOOR(x) = x.floor();
    /// Ties round away from zero.
    QROUND(x) = x.round();

    QADD(x, y) = x + y;
    QSUB(x, y) = x - y;
    QMUL(x, y) = x * y;
    /// For floats, the floor of the rounded quotient. An integer divisor of 0 gives 0.
    QFLOOR_DIV(x, y) = x.floor_div(y);
    /// The result has the sign of `x`, so it is not the remainder of `QFLOOR_DIV`. An integer divisor of 0 gives 0.
    QMOD(x, y) = x.remainder(y);
    QMAX(x, y) = x.max(y);
    QMIN(x, y) = x.min(y);
    QLT(x, y) = or_zero(x.lt(y), x.constant(1.0));
    QLEQ(x, y) = or_zero(x.le(y), x.constant(1.0));
    QEQ(x, y) = or_zero(x.eq(y), x.constant(1.0));
    /// An integer power wraps, and is truncated if `y` is negative.
    QPOW(x, y) costly = x.power(y);
    QFUSE_ADD_RELU(x, y) = relu(x + y);
    QABS_GRAD(x, grad) = V::select(x.gt(x.zero()), grad, -grad);
    QSWITCH_GT0(x, grad) = or_zero(x.gt(x.zero()), grad);

    QFUSE_MUL_ADD3(x, y, w) = x * y + w;
    QCOND_LEQ_MOV(x, y, w) = or_zero(x.le(y), w);
    QCOND_LT_MOV(x, y, w) = or_zero(x.lt(y), w);
}

define_modes! { new_real: Reals [f32 f64];
    QH_SIGMOID(x) = relu6(x + 3.0) / 6.0;
    QH_SWISH(x) = hard_swish(x);
    /// Not clamped: the result exceeds 1 for x > 3.
    QFAST_TANH(x) = x * (x * x + 27.0) / (x * 9.0 * x + 27.0);
    QSIGMOID(x) costly = x.sigmoid();
    QTANH(x) costly = x.tanh();
    /// The exact form, with the normal distribution function.
    QGELU(x) costly = x.gelu();
    QSILU(x) costly = x.silu();
    QSQRT(x) = x.sqrt();
    QRSQRT(x) costly = x.constant(1.0) / x.sqrt();
    QSIN(x) costly = x.sin();
    QCOS(x) costly = x.cos();
    QEXP(x) costly = x.exp();
    QEXPM1(x) costly = x.exp_m1();
    QLOG(x) costly = x.ln();
    QLOG1P(x) costly = x.ln_1p();
    QASIN(x) costly = x.asin();
    QACOS(x) costly = x.acos();
    QERF(x) costly = x.erf();
    QERFC(x) costly = x.erfc();
    QERFINV(x) costly = x.erf_inv();
    QERFCINV(x) costly = x.erfc_inv();

    QTRUE_DIV(x, y) = x / y;
    QLEAKY_RELU(x, slope) = x.leaky_relu(slope);
    /// `x` is the ordinate.
    QATAN2(x, y) costly = x.atan2(y);
    QLOG_SUM_EXP(x, y) costly = x.max(y) + or_zero(!x.eq(y), -(x - y).abs()).exp().ln_1p();
    QFUSE_ADD_H_SWISH(x, y) = hard_swish(x + y);
    QFUSE_ADD_SIGMOID(x, y) costly = (x + y).sigmoid();
    QFUSE_ADD_TANH(x, y) costly = (x + y).tanh();
    /// `y` is the sigmoid's result.
    QSIGMOID_GRAD(y, grad) = y * (y.constant(1.0) - y) * grad;
    /// `y` is the hyperbolic tangent's result.
    QTANH_GRAD(y, grad) = (y.constant(1.0) - y * y) * grad;
    QFAST_TANH_GRAD(x, grad) = {
        let (square, divisor) = (x * x, x * x + 3.0);
        (square * -48.0 / divisor + 27.0 + square) / (divisor * 9.0) * grad
    };
    QH_SWISH_GRAD(x, grad) = {
        let inside = (x * 2.0 + 3.0) / 6.0 * grad;
        or_zero(!x.lt(x.constant(-3.0)), V::select(x.gt(x.constant(3.0)), grad, inside))
    };
}

define_modes! { new_mixed: Lanes [f32];
    /// Rounded to i8 with ties to even, saturating. NaN gives -128.
    FUSE_MUL_ADD3_IXxF32xF32xI8(a, b, c) = a * b + c;
    FUSE_MUL_ADD3_INT16xF32xF32xF32(a, b, c) = a * b + c;
    FUSE_MUL_ADD3_UINT8xF32xF32xF32(a, b, c) = a * b + c;
    MUL_INT16xF32xF32(a, b) = a * b;
}

define_modes! { new_classification: Lanes [f32 f64];
    ISNAN(a) = or_zero(a.is_nan(), a.constant(1.0));
    ISINF(a) = or_zero(a.abs().eq(a.constant(f64::INFINITY)), a.constant(1.0));
}

define_modes! { new_fixed_point: Integers [i32];
    /// Overflow wraps.
    FUSE_MUL_ADD3_INT16x32x32x32(a, b, c) = a * b + c;
    ROUND_SHR_SATURATE_IXxI8xI8(a, shift) = a.shift_right_rounded(shift);
    ROUND_SHR_SATURATE_IXxI8xI16(a, shift) = a.shift_right_rounded(shift);
    /// The sum wraps to i16. If `low > high`, the result is `low`.
    FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT16x16x16x8(a, b, m, shift, low, high) = {
        let sum = (a + b).shift_left(a.constant(16.0)).shift_right(a.constant(16.0));
        let product = (sum * m + 16384.0).shift_right(a.constant(15.0)).min(a.constant(32767.0));
        product.shift_right_rounded(shift).min(high).max(low)
    };
    /// The sum wraps to i32. If `low > high`, the result is `low`.
    FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT32x32x32x8(a, b, m, shift, low, high) =
        (a + b).multiply_high(m).shift_right_rounded(shift).min(high).max(low);
}

define_modes! { new_comparison: Lanes [f32 f64 i8 i16 i32 i64 u8 u16 u32 u64];
    LT(a, b) = or_zero(a.lt(b), a.constant(1.0));
    LEQ(a, b) = or_zero(a.le(b), a.constant(1.0));
    EQ(a, b) = or_zero(a.eq(b), a.constant(1.0));
    NEQ(a, b) = or_zero(!a.eq(b), a.constant(1.0));
}

#[inline(always)]
fn or_zero<V: Lanes>(mask: V::Mask, value: V) -> V {
    V::select(mask, value, value.zero())
}

#[inline(always)]
fn relu<V: Lanes>(x: V) -> V {
    or_zero(!x.le(x.zero()), x)
}

#[inline(always)]
fn relu6<V: Lanes>(x: V) -> V {
    let (positive, six) = (relu(x), x.constant(6.0));
    V::select(positive.gt(six), six, positive)
}

#[inline(always)]
fn hard_swish<V: Lanes>(x: V) -> V {
    x * relu6(x + 3.0) * (1.0 / 6.0)
}
