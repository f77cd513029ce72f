//! Operations on float lanes, in addition to those of [`Arithmetic`].

use fearless_simd::prelude::*;

use super::codegen::{Symbol, traced_methods};
use super::{Arithmetic, Isa, Vector};

/// Declares [`Reals`], and implements each method for vectors, symbols and CUDA codegen. In a method's
/// body, `math` is the module of the lanes' precision.
macro_rules! reals {
    ($($(#[$doc:meta])* $name:ident($x:ident $(, $other:ident)*) = $body:expr;)*) => {
        /// Lanes of f32 or f64, the compute types of real-valued elementwise modes.
        ///
        /// Errors are in units in the last place (ULP) of the true result. Zeros, infinities and
        /// NaN are treated as in C's libm.
        pub trait Reals: Arithmetic {
            $($(#[$doc])* fn $name(self $(, $other: Self)*) -> Self;)*
        }

        impl Reals for Symbol {
            traced_methods!($($name($($other),*))*);
        }

        reals!(@precision single f32; $($name($x $(, $other)*) = $body;)*);
        reals!(@precision double f64; $($name($x $(, $other)*) = $body;)*);
    };
    (@precision $precision:ident $float:ident; $($name:ident($x:ident $(, $other:ident)*) = $body:expr;)*) => {
        mod $precision {
            use super::*;
            use crate::simd::math::$precision as math;

            impl<S: Isa> Reals for Vector<$float, S> {$(
                #[inline(always)]
                fn $name(self $(, $other: Self)*) -> Self {
                    let ($x, $($other),*) = (self.0, $($other.0),*);
                    Self($x.token().call_math(#[inline(always)] move || $body))
                }
            )*}

            #[cfg(all(feature = "cuda", feature = "elementwise"))]
            pub fn emit_cuda_function(method: &str) -> Option<String> {
                use crate::simd::codegen::isa::math::$precision as math;
                use crate::simd::codegen::isa::{Cuda as S, emit_float_function as emit};
                Some(match method {
                    $(stringify!($name) => emit::<$float, _>(method, |[$x, $($other),*]| $body),)*
                    "floor" => emit::<$float, _>(method, |[x]| x.floor()),
                    "ceil" => emit::<$float, _>(method, |[x]| x.ceil()),
                    "round" => emit::<$float, _>(method, |[x]| x.round()),
                    "floor_div" => emit::<$float, _>(method, |[x, y]| (x / y).floor()),
                    "remainder" => emit::<$float, _>(method, |[x, y]| math::remainder::<S>(x, y)),
                    "exp" => emit::<$float, _>(method, |[x]| math::exp::<S>(x)),
                    "ln" => emit::<$float, _>(method, |[x]| math::ln::<S>(x)),
                    "pow" | "power" => emit::<$float, _>(method, |[x, y]| math::pow::<S>(x, y)),
                    "tanh" => emit::<$float, _>(method, |[x]| math::tanh::<S>(x)),
                    "erfc" => emit::<$float, _>(method, |[x]| math::erfc::<S>(x)),
                    _ => return None,
                })
            }
        }
    };
}

/// Emits a CUDA C++ function with the same operations as `method` on lanes of `dtype`. Returns `None`
/// if the prelude has that function.
#[cfg(all(feature = "cuda", feature = "elementwise"))]
pub(crate) fn emit_cuda_function(dtype: crate::DType, method: &str) -> Option<String> {
    match dtype {
        crate::DType::F32 => single::emit_cuda_function(method),
        crate::DType::F64 => double::emit_cuda_function(method),
        _ => None,
    }
}

reals! {
    /// Rounds to the nearest integer, ties to even.
    round_ties_even(x) = x.round_ties_even();
    /// The magnitude of `self` with the sign of `sign`.
    copysign(x, sign) = x.copysign(sign);
    /// eˣ − 1, within 2 ULP.
    exp_m1(x) = math::exp_m1::<S>(x);
    /// ln(1 + x), within 2 ULP.
    ln_1p(x) = math::ln_1p::<S>(x);
    /// The sine, within 2 ULP for any argument.
    sin(x) = math::sin_shifted::<S, 0>(x);
    /// The cosine, within 2 ULP for any argument.
    cos(x) = math::sin_shifted::<S, 1>(x);
    /// The inverse sine, within 3 ULP.
    asin(x) = math::asin::<S>(x);
    /// The inverse cosine, within 2 ULP.
    acos(x) = math::acos::<S>(x);
    /// The four-quadrant inverse tangent of `self / abscissa`, within 3 ULP.
    atan2(x, abscissa) = math::atan2::<S>(x, abscissa);
    /// The error function, within 2 ULP.
    erf(x) = math::erf::<S>(x);
    /// The inverse of erf, within 4 ULP.
    erf_inv(x) = math::erf_inv::<S>(x);
    /// The inverse of erfc, within 4 ULP.
    erfc_inv(x) = math::erfc_inv::<S>(x);
}
