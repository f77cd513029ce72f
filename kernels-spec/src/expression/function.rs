//! The scalar functions of expressions, each with its value and its derivatives.

/// Calls `$callback!` with the table of functions. A row has a function's value and, given its result
/// `y` and an incoming gradient or tangent `g`, the product of `g` with each partial derivative.
///
/// `V` is a `Lanes` type of the library, or a node of an expression. At kinks and ties the
/// derivatives are those of PyTorch.
#[doc(hidden)]
#[macro_export]
macro_rules! with_function_table {
    ($callback:ident) => { $callback! {
        y, g;
        Neg "neg" (x) = -x => [Some(-g)];
        Add "add" (a, b) = a + b => [Some(g), Some(g)];
        Sub "sub" (a, b) = a - b => [Some(g), Some(-g)];
        Mul "mul" (a, b) = a * b => [Some(g * b), Some(g * a)];
        // The square of the divisor would overflow long before the derivative does.
        Div "div" (a, b) = a / b => [Some(g / b), Some(-(g * y) / b)];
        Lt "lt" (a, b) = V::select(a.lt(b), a.constant(1.0), a.zero()) => [None, None];
        Le "le" (a, b) = V::select(a.le(b), a.constant(1.0), a.zero()) => [None, None];
        Gt "gt" (a, b) = V::select(b.lt(a), a.constant(1.0), a.zero()) => [None, None];
        Ge "ge" (a, b) = V::select(b.le(a), a.constant(1.0), a.zero()) => [None, None];
        Eq "eq" (a, b) = V::select(a.eq(b), a.constant(1.0), a.zero()) => [None, None];
        Ne "ne" (a, b) = V::select(a.eq(b), a.zero(), a.constant(1.0)) => [None, None];
        Where "where" (condition, a, b) = V::select(condition.eq(a.zero()), b, a) => [
            None,
            Some(V::select(condition.eq(g.zero()), g.zero(), g)),
            Some(V::select(condition.eq(g.zero()), g, g.zero()))
        ];
        Min "min" (a, b) = a.min(b) => [
            Some(V::select(a.eq(b), g * 0.5, V::select(b.lt(a), g.zero(), g))),
            Some(V::select(a.eq(b), g * 0.5, V::select(a.lt(b), g.zero(), g)))
        ];
        Max "max" (a, b) = a.max(b) => [
            Some(V::select(a.eq(b), g * 0.5, V::select(a.lt(b), g.zero(), g))),
            Some(V::select(a.eq(b), g * 0.5, V::select(b.lt(a), g.zero(), g)))
        ];
        Abs "abs" (x) = x.abs() => [
            Some(V::select(x.zero().lt(x), g, V::select(x.lt(x.zero()), -g, g.zero())))
        ];
        Sqrt "sqrt" (x) = x.sqrt() => [Some(g / (y + y))];
        Exp "exp" (x) = x.exp() => [Some(g * y)];
        Log "log" (x) = x.ln() => [Some(g / x)];
        Pow "pow" (x, exponent) = x.pow(exponent) => [
            Some(V::select(exponent.eq(g.zero()), g.zero(), g * (exponent * x.pow(exponent - 1.0)))),
            Some(g * (y * V::select(x.eq(x.zero()), x.constant(1.0), x).ln()))
        ];
        Relu "relu" (x) = x.relu() => [Some(V::select(x.le(x.zero()), g.zero(), g))];
        LeakyRelu "leaky_relu" (x, slope) = x.leaky_relu(slope) => [
            Some(V::select(x.zero().lt(x), g, g * slope)),
            Some(V::select(x.zero().lt(x), g.zero(), g * x))
        ];
        Sigmoid "sigmoid" (x) = x.sigmoid() => [Some(g * (y * (y.constant(1.0) - y)))];
        Tanh "tanh" (x) = x.tanh() => [Some(g * (y.constant(1.0) - y * y))];
        Silu "silu" (x) = x.silu() => [
            Some({ let s = x.sigmoid(); g * (s * (x * (s.constant(1.0) - s) + 1.0)) })
        ];
        Erfc "erfc" (x) = x.erfc() => [
            Some(g * ((-(x * x)).exp() * -::core::f64::consts::FRAC_2_SQRT_PI))
        ];
        Gelu "gelu" (x) = x.gelu() => [Some({
            use ::core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
            let density = (x * x * -0.5).exp() * (FRAC_1_SQRT_2 * FRAC_2_SQRT_PI / 2.0);
            g * ((x * -FRAC_1_SQRT_2).erfc() * 0.5 + x * density)
        })];
        Broadcast "broadcast" (x, _like) = x => [Some(g), None];
    }};
}

macro_rules! define_enum {
    ($y:ident, $g:ident; $($variant:ident $name:literal ($($argument:ident),+) = $value:expr => $derivatives:expr;)*) => {
        /// A scalar function in an [`Expression`](super::Expression).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Function {
            $(#[doc = concat!("`", $name, stringify!(($($argument),+)), "`")] $variant),*
        }

        impl Function {
            /// Every function.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in formulas.
            pub const fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// The names of its arguments.
            pub const fn argument_names(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &[$(stringify!($argument)),+]),*
                }
            }
        }
    };
}

crate::with_function_table!(define_enum);

impl Function {
    /// The most arguments of a function.
    pub const MAX_ARITY: usize = 3;

    /// The number of its arguments.
    pub const fn arity(self) -> usize {
        self.argument_names().len()
    }

    /// Whether it takes several times as long as an addition.
    pub const fn is_costly(self) -> bool {
        use Function::*;
        matches!(self, Div | Sqrt | Exp | Log | Pow | Sigmoid | Tanh | Silu | Erfc | Gelu)
    }

    pub(super) const fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Eq | Self::Ne)
    }
}
