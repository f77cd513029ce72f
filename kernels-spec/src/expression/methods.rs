//! The operators and methods that build expressions, for every type that stands for one.

/// Gives `$type` the operators and a method for each function. They convert their arguments into
/// `$output`, and call its `apply`.
#[doc(hidden)]
#[macro_export]
macro_rules! impl_expression_methods {
    ([$($generics:tt)*] $type:ty => $output:ty) => {
        impl<$($generics)*> $type {
            $crate::impl_expression_methods! { @methods $output:
                /// The absolute value.
                abs() = Abs;
                /// The square root.
                sqrt() = Sqrt;
                /// The exponential.
                exp() = Exp;
                /// The natural logarithm.
                log() = Log;
                /// `self` to the power of `exponent`.
                pow(exponent) = Pow;
                /// The smaller value, or NaN if either is.
                min(other) = Min;
                /// The larger value, or NaN if either is.
                max(other) = Max;
                /// `max(self, 0)`
                relu() = Relu;
                /// `self` where it is positive, and `self * negative_slope` elsewhere.
                leaky_relu(negative_slope) = LeakyRelu;
                /// `1 / (1 + exp(-self))`
                sigmoid() = Sigmoid;
                /// The hyperbolic tangent.
                tanh() = Tanh;
                /// `self * sigmoid(self)`
                silu() = Silu;
                /// `self` times the normal distribution function of `self`.
                gelu() = Gelu;
                /// The complementary error function.
                erfc() = Erfc;
                /// 1 where `self < other`, and 0 elsewhere.
                lt(other) = Lt;
                /// 1 where `self <= other`, and 0 elsewhere.
                le(other) = Le;
                /// 1 where `self > other`, and 0 elsewhere.
                gt(other) = Gt;
                /// 1 where `self >= other`, and 0 elsewhere.
                ge(other) = Ge;
                /// 1 where `self == other`, and 0 elsewhere.
                eq(other) = Eq;
                /// 1 where `self != other`, and 0 elsewhere.
                ne(other) = Ne;
                /// `if_true` where `self` is not 0, and `if_false` elsewhere. Formulas call it `where`.
                select(if_true, if_false) = Where;
            }
        }

        impl<$($generics)*> ::core::ops::Neg for $type {
            type Output = $output;

            fn neg(self) -> $output {
                <$output>::apply($crate::Function::Neg, [self.into()])
            }
        }

        $crate::impl_expression_methods!(@operator [$($generics)*] $type => $output: Add add);
        $crate::impl_expression_methods!(@operator [$($generics)*] $type => $output: Sub sub);
        $crate::impl_expression_methods!(@operator [$($generics)*] $type => $output: Mul mul);
        $crate::impl_expression_methods!(@operator [$($generics)*] $type => $output: Div div);
    };
    (@methods $output:ty: $($(#[$doc:meta])* $method:ident($($argument:ident),*) = $function:ident;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $method(self $(, $argument: impl Into<$output>)*) -> $output {
            <$output>::apply($crate::Function::$function, [self.into() $(, $argument.into())*])
        }
    )*};
    (@operator [$($generics:tt)*] $type:ty => $output:ty: $trait:ident $method:ident) => {
        impl<$($generics)* Rhs: Into<$output>> ::core::ops::$trait<Rhs> for $type {
            type Output = $output;

            #[inline]
            fn $method(self, rhs: Rhs) -> $output {
                <$output>::apply($crate::Function::$trait, [self.into(), rhs.into()])
            }
        }

        impl<$($generics)*> ::core::ops::$trait<$type> for f64 {
            type Output = $output;

            fn $method(self, rhs: $type) -> $output {
                <$output>::apply($crate::Function::$trait, [self.into(), rhs.into()])
            }
        }
    };
}
