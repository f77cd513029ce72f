//! The functions of expressions as formulas, from the table in `kernels-spec`.

use kernels_spec::Function;

use super::formula::{Blocks, Formula};
use crate::simd::Lanes;

/// A function of `N` arguments, with its partial derivatives.
pub trait Differentiable<const N: usize>: Formula {
    /// `g` times each partial derivative, or `None` where that is 0 everywhere. `y` is the value at
    /// `arguments`.
    fn apply_chain_rule<V: Lanes>(arguments: [V; N], y: V, g: V) -> [Option<V>; N];
}

macro_rules! define_formulas {
    ($y:ident, $g:ident; $($variant:ident $name:literal ($($argument:ident),+) = $value:expr => $derivatives:expr;)*) => {
        crate::formulas! { $(#[doc = $name] pub $variant($($argument),+) = $value;)* }

        $(impl Differentiable<{ $variant::ARITY }> for $variant {
            #[inline(always)]
            #[allow(unused_variables, reason = "most rules read only some of their arguments")]
            fn apply_chain_rule<V: Lanes>([$($argument),+]: [V; Self::ARITY], $y: V, $g: V) -> [Option<V>; Self::ARITY] {
                $derivatives
            }
        })*

        /// The block functions of `function`, for floats.
        pub(crate) fn get_blocks(function: Function) -> &'static Blocks {
            match function {
                $(Function::$variant => &const { Blocks::floats::<$variant>() },)*
                _ => unreachable!("the table has every function"),
            }
        }
    };
}

kernels_spec::with_function_table!(define_formulas);
