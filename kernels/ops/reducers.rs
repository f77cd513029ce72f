//! Reducers: an associative formula and its identity, defined once in a table.

use std::marker::PhantomData;

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use kernels_spec::{Field, Key, NameError};

use crate::ops::formula::{Blocks, Formula, Operands};
use crate::simd::{Lanes, TracedFormula};

/// An associative and commutative reduction operator. [`reducers!`](crate::reducers!) defines one.
pub trait Reducer: 'static {
    /// The reducer's name in specs.
    const NAME: &'static str;
    /// The identity element. For integers, an infinity means the type's minimum or maximum.
    const IDENTITY: f64;
    /// The absorbing element for integers, at which a reduction can exit early. Infinities are
    /// interpreted as in `IDENTITY`.
    const TERMINAL: Option<f64> = None;
    /// The gradient of one input value as a function of `(g, value, result)`, for custom reducers.
    #[doc(hidden)]
    const DERIVATIVE: Option<&'static Blocks> = None;

    /// Combines `next` with `accumulator`. Must be `#[inline(always)]`.
    fn combine<V: Lanes>(accumulator: V, next: V) -> V;

    /// The formula of `DERIVATIVE`, if there is one.
    #[doc(hidden)]
    #[inline(always)]
    fn differentiate<V: Lanes>(g: V, _value: V, _result: V) -> V {
        g
    }
}

/// [`Reducer::differentiate`] as a formula, from which specializations are monomorphized.
#[doc(hidden)]
pub struct ReducerDerivative<R>(PhantomData<R>);

impl<R: Reducer> Formula for ReducerDerivative<R> {
    const ARITY: usize = 3;

    #[inline(always)]
    fn eval<V: Lanes>(operands: &impl Operands<V>) -> V {
        R::differentiate(operands.get(0), operands.get(1), operands.get(2))
    }
}

/// A reducer that selects one of its inputs, and so has an argmax or argmin.
pub trait Extremum: Reducer {
    /// The lanes where `best` is at least as extreme as `next`. False if either is NaN.
    fn is_at_least_as_extreme<V: Lanes>(best: V, next: V) -> V::Mask;
}

/// A reducer as a run-time value, from which GPU kernels are generated.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Combiner {
    name: &'static str,
    /// [`Reducer::combine`], as a function of the accumulator and the next value.
    pub expression: TracedFormula,
    pub identity: f64,
    pub terminal: Option<f64>,
    pub derivative: Option<&'static Blocks>,
}

inventory::collect!(Combiner);

impl Combiner {
    pub const fn of<R: Reducer>() -> Self {
        Self {
            name: R::NAME,
            expression: TracedFormula::new::<[R; 2]>(2, |[accumulator, next, ..], _| {
                R::combine(accumulator, next)
            }),
            identity: R::IDENTITY,
            terminal: R::TERMINAL,
            derivative: R::DERIVATIVE,
        }
    }

    /// The reducer of a tuple, if [`reducers!`](crate::reducers!) defined it in any linked crate.
    pub fn named(key: Key) -> Option<Self> {
        inventory::iter::<Self>
            .into_iter()
            .copied()
            .find(|combiner| key.has(Field::Reducer, combiner.name))
    }
}

impl PartialEq for Combiner {
    fn eq(&self, other: &Self) -> bool {
        self.expression == other.expression
    }
}

impl Eq for Combiner {}

impl Hash for Combiner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expression.hash(state);
    }
}

/// A family's descriptor `D` of a reducer that a linked crate defined with [`reducers!`](crate::reducers!).
#[doc(hidden)]
pub struct Registration<D> {
    pub name: &'static str,
    pub module: &'static str,
    pub create: fn() -> D,
}

impl<D> Registration<D>
where
    Self: inventory::Collect,
{
    /// Finds the reducer called `name`, in any letter case. If several crates define one, the first
    /// by module path is taken. The error also suggests `built_in_names`.
    pub(crate) fn find(
        name: &str,
        built_in_names: impl IntoIterator<Item = &'static str>,
    ) -> Result<D, NameError> {
        let registrations = || inventory::iter::<Self>.into_iter();
        let matches = registrations().filter(|entry| entry.name.eq_ignore_ascii_case(name));
        matches.min_by_key(|entry| entry.module).map(|entry| (entry.create)()).ok_or_else(|| {
            let custom_names: BTreeSet<_> = registrations().map(|entry| entry.name).collect();
            NameError::unknown("reducer", name, built_in_names.into_iter().chain(custom_names))
        })
    }
}

/// Defines the macro `$register`, which submits a reducer's [`Registration`] to the family
/// `$family`, or does nothing if that feature is off.
macro_rules! define_registration_macro {
    ($dollar:tt $register:ident, $family:ident, $feature:literal) => {
        #[doc(hidden)]
        #[macro_export]
        #[cfg(feature = $feature)]
        macro_rules! $register {
            ($dollar name:ident) => {
                $crate::registry::submit! {
                    $crate::extend::Registration {
                        name: <$dollar name as $crate::extend::Reducer>::NAME,
                        module: module_path!(),
                        create: $crate::$family::Reduce::of::<$dollar name>,
                    }
                }
            };
        }

        #[doc(hidden)]
        #[macro_export]
        #[cfg(not(feature = $feature))]
        macro_rules! $register {
            ($dollar name:ident) => {};
        }
    };
}

define_registration_macro!($ register_graph_reducer, graph, "graph");
define_registration_macro!($ register_array_reducer, reduce, "reduce");

/// Defines reducers, each with its identity, its formula and, if it has one, its derivative.
///
/// Each entry defines a type such as `LogSumExp`, whose name in specs and for `parse` is
/// `log_sum_exp`. The derivative computes the gradient of one input value from the gradient of the
/// result, that value, and the result. With a `terminal` after the identity, integer reductions
/// exit early once the accumulator reaches it.
///
/// ```
/// kernels::reducers! {
///     /// The Euclidean norm.
///     pub Norm {
///         identity: 0.0,
///         combine: |x, y| (x * x + y * y).sqrt(),
///         grad: |g, value, result| g * value / result,
///     }
/// }
/// ```
#[macro_export]
macro_rules! reducers {
    ($($(#[$attribute:meta])* $visibility:vis $name:ident { $($definition:tt)* })*) => {$(
        $crate::define_reducers! { $(#[$attribute])* $visibility $name { $($definition)* } }
        $crate::register_graph_reducer!($name);
        $crate::register_array_reducer!($name);
    )*};
}

/// As [`reducers!`], without the registration by which each family's `Reduce` parses the name.
#[doc(hidden)]
#[macro_export]
macro_rules! define_reducers {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis $name:ident {
            identity: $identity:expr,
            $(terminal: $terminal:expr,)?
            combine: |$accumulator:ident, $next:ident| $combine:expr
            $(, grad: |$g:ident, $value:ident, $result:ident| $derivative:expr)? $(,)?
        }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name;

        impl $crate::extend::Reducer for $name {
            const NAME: &'static str = $crate::extend::paste!(stringify!([<$name:snake>]));
            const IDENTITY: f64 = $identity;
            $(const TERMINAL: Option<f64> = Some($terminal);)?
            $(
                const DERIVATIVE: Option<&'static $crate::extend::Blocks> =
                    Some(&$crate::extend::Blocks::floats::<$crate::extend::ReducerDerivative<$name>>());

                #[inline(always)]
                #[allow(unused_variables)]
                fn differentiate<V: $crate::Lanes>($g: V, $value: V, $result: V) -> V {
                    $derivative
                }
            )?

            #[inline(always)]
            fn combine<V: $crate::Lanes>($accumulator: V, $next: V) -> V {
                $combine
            }
        }

        $crate::registry::submit!($crate::extend::Combiner::of::<$name>());
        $crate::registry::submit! {
            $crate::registry::CustomName {
                field: $crate::registry::Field::Reducer,
                name: <$name as $crate::extend::Reducer>::NAME,
            }
        }
    )*};
}

/// The built-in reducers.
pub mod built_in {
    use super::{Extremum, Lanes};

    crate::define_reducers! {
        /// The sum.
        pub Sum { identity: 0.0, combine: |x, y| x + y }
        /// The product.
        pub Prod { identity: 1.0, terminal: 0.0, combine: |x, y| x * y }
        /// The largest value, or NaN if there is one.
        pub Max { identity: f64::NEG_INFINITY, terminal: f64::INFINITY, combine: |x, y| x.max(y) }
        /// The smallest value, or NaN if there is one.
        pub Min { identity: f64::INFINITY, terminal: f64::NEG_INFINITY, combine: |x, y| x.min(y) }
    }

    impl Extremum for Max {
        #[inline(always)]
        fn is_at_least_as_extreme<V: Lanes>(best: V, next: V) -> V::Mask {
            next.le(best)
        }
    }

    impl Extremum for Min {
        #[inline(always)]
        fn is_at_least_as_extreme<V: Lanes>(best: V, next: V) -> V::Mask {
            next.ge(best)
        }
    }
}
