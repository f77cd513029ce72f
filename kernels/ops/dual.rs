//! Derivatives of formulas that are written in Rust, by forward-mode dual numbers.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::formula::{Formula, Loaded, MAX_OPERANDS, Operands};
use super::functions::{self, Differentiable};
use crate::simd::Lanes;

/// A loop of at most [`MAX_OPERANDS`] iterations. The compiler does not reliably unroll one on duals,
/// which then stay in memory and take ten times as long.
macro_rules! unroll {
    ($index:ident in 0..$count:expr => $body:block) => {
        unroll!($index, $count, $body, 0 1 2 3 4)
    };
    ($index:ident, $count:expr, $body:block, $($value:literal)*) => {
        $(if const { $value < $count } {
            let $index: usize = const { if $value < $count { $value } else { 0 } };
            $body
        })*
    };
}

const _: () = assert!(MAX_OPERANDS == 5);

/// A gradient times the partial derivative of `F` for its operand `INDEX`. It reads the operands of
/// `F`, and the gradient before them or, with `IS_GRADIENT_LAST`, after them.
pub struct Partial<F, const INDEX: usize, const IS_GRADIENT_LAST: bool = false>(PhantomData<F>);

impl<F: Formula, const INDEX: usize, const IS_GRADIENT_LAST: bool> Formula
    for Partial<F, INDEX, IS_GRADIENT_LAST>
{
    const ARITY: usize = F::ARITY + 1;

    #[inline(always)]
    fn eval<V: Lanes>(operands: &impl Operands<V>) -> V {
        let gradient = operands.get(if IS_GRADIENT_LAST { F::ARITY } else { 0 });
        let parameter = Dual::new_constant(operands.parameter());
        let mut values = [parameter; MAX_OPERANDS];
        unroll!(index in 0..F::ARITY => {
            values[index] = Dual::new_constant(operands.get(index + usize::from(!IS_GRADIENT_LAST)));
        });
        (values[INDEX].tangent, values[INDEX].has_tangent) = (gradient, true);
        F::eval(&Loaded { values, parameter }).tangent
    }
}

#[derive(Clone, Copy)]
struct Dual<V> {
    value: V,
    tangent: V,
    /// If false, `tangent` is an exact 0, which an infinite derivative must not turn into NaN. This
    /// does not depend on the data, so the compiler removes the tests.
    has_tangent: bool,
}

impl<V: Lanes> Dual<V> {
    #[inline(always)]
    fn new_constant(value: V) -> Self {
        Self { value, tangent: value.zero(), has_tangent: false }
    }

    #[inline(always)]
    fn apply<F: Differentiable<N>, const N: usize>(arguments: [Self; N]) -> Self {
        let mut values = [arguments[0].value; N];
        unroll!(position in 0..N => { values[position] = arguments[position].value });
        let mut result = Self::new_constant(F::eval(&values));
        unroll!(position in 0..N => {
            let Self { tangent, has_tangent, .. } = arguments[position];
            if has_tangent && let Some(term) = F::apply_chain_rule(values, result.value, tangent)[position] {
                result.tangent = if result.has_tangent { result.tangent + term } else { term };
                result.has_tangent = true;
            }
        });
        result
    }
}

/// Methods that are functions of the table.
macro_rules! differentiated_methods {
    ($($method:ident($($other:ident),*) = $function:ident),*) => {$(
        #[inline(always)]
        fn $method(self $(, $other: Self)*) -> Self {
            Self::apply::<functions::$function, _>([self $(, $other)*])
        }
    )*};
}

/// Methods whose result is piecewise constant, or an integer.
macro_rules! constant_methods {
    ($($method:ident($($other:ident),*))*) => {$(
        #[inline(always)]
        fn $method(self $(, $other: Self)*) -> Self {
            Self::new_constant(self.value.$method($($other.value),*))
        }
    )*};
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<V: Lanes> $trait for Dual<V> {
            type Output = Self;

            differentiated_methods!($method(other) = $trait);
        }

        impl<V: Lanes> $trait<f64> for Dual<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(self.constant(other))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Lanes> Neg for Dual<V> {
    type Output = Self;

    differentiated_methods!(neg() = Neg);
}

impl<V: Lanes> Lanes for Dual<V> {
    type Mask = V::Mask;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::new_constant(self.value.constant(value))
    }

    #[inline(always)]
    fn select(mask: V::Mask, if_true: Self, if_false: Self) -> Self {
        let mut result = Self::new_constant(V::select(mask, if_true.value, if_false.value));
        if if_true.has_tangent || if_false.has_tangent {
            (result.tangent, result.has_tangent) =
                (V::select(mask, if_true.tangent, if_false.tangent), true);
        }
        result
    }

    #[inline(always)]
    fn eq(self, other: Self) -> V::Mask {
        self.value.eq(other.value)
    }

    #[inline(always)]
    fn lt(self, other: Self) -> V::Mask {
        self.value.lt(other.value)
    }

    #[inline(always)]
    fn le(self, other: Self) -> V::Mask {
        self.value.le(other.value)
    }

    differentiated_methods! {
        min(other) = Min, max(other) = Max, abs() = Abs, sqrt() = Sqrt, exp() = Exp, ln() = Log,
        pow(exponent) = Pow, tanh() = Tanh, erfc() = Erfc, relu() = Relu,
        leaky_relu(negative_slope) = LeakyRelu, sigmoid() = Sigmoid, silu() = Silu, gelu() = Gelu
    }
    constant_methods!(exponent() power_of_two() saturating_mul(other) divide_double_word(high, divisor));
}
