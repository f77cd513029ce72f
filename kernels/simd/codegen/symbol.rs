//! The symbolic value: a variable of the CUDA C++ function that is being traced.

use std::fmt::{self, Display, Write};
use std::marker::PhantomData;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use super::{FUNCTION, format_f64, format_list};
use crate::simd::{Integers, Lanes};

/// A type of the generated code.
pub trait CudaType: Copy {
    const NAME: &'static str;
    /// The C++ operator for [`Not`].
    const NOT: char = '~';
}

/// The type `V` that a generic formula is instantiated with.
#[derive(Clone, Copy)]
pub struct Generic;

impl CudaType for Generic {
    const NAME: &'static str = "V";
}

impl CudaType for bool {
    const NAME: &'static str = "bool";
    const NOT: char = '!';
}

/// A C++ variable of type `T`. `Display` writes its name.
#[derive(Clone, Copy)]
pub struct Symbol<T = Generic>(usize, PhantomData<T>);

impl<T> Display for Symbol<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "x{}", self.0)
    }
}

impl<T: CudaType> Symbol<T> {
    /// Emits a variable that is initialized with the C++ `expression`.
    #[inline(never)]
    pub(crate) fn new(expression: impl AsRef<str>) -> Self {
        FUNCTION.with_borrow_mut(|function| {
            let symbol = Self(function.variable_count, PhantomData);
            function.variable_count += 1;
            _ = writeln!(
                function.source,
                "    const {} {symbol} = {};",
                T::NAME,
                expression.as_ref()
            );
            symbol
        })
    }

    /// Emits a call. Arithmetic calls the prelude too, which defines overflow for each type.
    #[inline(never)]
    pub(in crate::simd) fn call(callee: &'static str, arguments: &[Self]) -> Self {
        FUNCTION.with_borrow_mut(|function| function.callees.insert(callee));
        Self::new(format!("{callee}({})", format_list(arguments)))
    }

    /// Emits a binary C++ operator whose result has the type `R`.
    #[inline(never)]
    pub(super) fn apply_operator<R: CudaType>(self, operator: &str, other: Self) -> Symbol<R> {
        Symbol::new(format!("{self} {operator} {other}"))
    }
}

impl Symbol<bool> {
    pub(in crate::simd) fn select<T: CudaType>(
        self,
        if_true: Symbol<T>,
        if_false: Symbol<T>,
    ) -> Symbol<T> {
        Symbol::new(format!("{self} ? {if_true} : {if_false}"))
    }
}

impl From<f64> for Symbol {
    fn from(value: f64) -> Self {
        Self::new(format!("constant<V>({})", format_f64(value)))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*; $($bit_trait:ident $bit_method:ident $operator:literal),*) => {
        $(operators!($trait $method |x, y| Self::call(stringify!($method), &[x, y]));)*
        $(operators!($bit_trait $bit_method |x, y| x.apply_operator($operator, y));)*
    };
    ($trait:ident $method:ident |$x:ident, $y:ident| $body:expr) => {
        impl<T: CudaType, Other: Into<Self>> $trait<Other> for Symbol<T> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                let ($x, $y) = (self, other.into());
                $body
            }
        }
    };
}

operators!(Add add, Sub sub, Mul mul, Div div; BitAnd bitand "&", BitOr bitor "|", BitXor bitxor "^");

/// Defines methods that each call the C++ function of the same name.
macro_rules! traced_methods {
    ($($method:ident($($other:ident),*))*) => {$(
        fn $method(self $(, $other: Self)*) -> Self {
            Self::call(stringify!($method), &[self $(, $other)*])
        }
    )*};
}
pub(in crate::simd) use traced_methods;

impl<T: CudaType> Neg for Symbol<T> {
    type Output = Self;

    traced_methods!(neg());
}

impl<T: CudaType> Not for Symbol<T> {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(format!("{}{self}", T::NOT))
    }
}

impl Lanes for Symbol {
    type Mask = Symbol<bool>;

    fn constant(self, value: f64) -> Self {
        value.into()
    }

    fn select(mask: Symbol<bool>, if_true: Self, if_false: Self) -> Self {
        mask.select(if_true, if_false)
    }

    fn eq(self, other: Self) -> Symbol<bool> {
        self.apply_operator("==", other)
    }

    fn lt(self, other: Self) -> Symbol<bool> {
        self.apply_operator("<", other)
    }

    fn le(self, other: Self) -> Symbol<bool> {
        self.apply_operator("<=", other)
    }

    traced_methods!(abs() sqrt() exp() ln() pow(exponent) tanh() erfc());
    traced_methods!(exponent() power_of_two() saturating_mul(other) divide_double_word(high, divisor));
}

impl Integers for Symbol {
    traced_methods!(shift_left(shift) shift_right(shift) shift_right_rounded(shift) multiply_high(other));
}
