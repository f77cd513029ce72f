//! How a call reduces its messages.

use std::any::TypeId;
use std::str::FromStr;

use kernels_spec::Name;

use super::accumulators::{Factors, IntegerMean, ScaledProduct, ScaledSum, WithArgmax};
pub(super) use super::cpu::loops::{AccumulatorVTable, MAX_PARTS, NO_ARGMAX};
use crate::float_env::RangeErrors;
use crate::ops::formula::Blocks;
use crate::ops::named::impl_named_traits;
use crate::ops::reducers::built_in::{Max, Min, Prod, Sum};
use crate::ops::reducers::{Reducer, Registration};
use crate::{Error, Result};

pub(super) static SUM: AccumulatorVTable = AccumulatorVTable::sum()
    .with_fallback(&AccumulatorVTable::floats::<ScaledSum>(), RangeErrors::OVERFLOW);
pub(super) static MAX: AccumulatorVTable = AccumulatorVTable::plain::<Max>();
static MIN: AccumulatorVTable = AccumulatorVTable::plain::<Min>();
static PROD: AccumulatorVTable = AccumulatorVTable::plain::<Prod>()
    .with_fallback(&AccumulatorVTable::floats::<ScaledProduct>(), RangeErrors::ANY);
pub(super) static INTEGER_MEAN: AccumulatorVTable = AccumulatorVTable::integers::<IntegerMean>();
pub(super) static MAX_WITH_ARGMAX: AccumulatorVTable = AccumulatorVTable::new::<WithArgmax<Max>>();
pub(super) static MIN_WITH_ARGMIN: AccumulatorVTable = AccumulatorVTable::new::<WithArgmax<Min>>();
pub(super) static FACTORS: AccumulatorVTable = AccumulatorVTable::floats::<Factors>();

/// The reduction of the messages that reach a node. It parses from its name in specs, and so does
/// every reducer that a linked crate defines.
///
/// A node that receives nothing gets 0, or 1 under `PROD` and `LAND`.
#[derive(Clone, Copy)]
pub struct Reduce(pub(super) &'static Reduction);

pub(super) struct Reduction {
    pub name: Name,
    pub reducer: TypeId,
    /// `None` keeps a result for each edge.
    pub vtable: Option<&'static AccumulatorVTable>,
    pub identity: f64,
    /// The default result of a row with no messages.
    pub empty_value: f64,
    pub gradient_rule: GradientRule,
}

/// How the gradient of a row's result propagates to each of its messages.
#[derive(Clone, Copy)]
pub(super) enum GradientRule {
    Sum,
    Mean,
    Argmax(&'static AccumulatorVTable),
    Product,
    /// By a formula of the gradient, the message and the result, if the reducer has one.
    Custom(Option<&'static Blocks>),
}

impl Reduction {
    const fn new<R: Reducer>(
        vtable: &'static AccumulatorVTable,
        gradient_rule: GradientRule,
    ) -> Self {
        Self {
            name: Name::new(R::NAME),
            reducer: TypeId::of::<R>(),
            vtable: Some(vtable),
            identity: R::IDENTITY,
            empty_value: 0.0,
            gradient_rule,
        }
    }
}

impl Reduce {
    /// The sum.
    pub const SUM: Self = Self(&Reduction::new::<Sum>(&SUM, GradientRule::Sum));
    /// The sum divided by the number of messages. On integers the sum is exact, and the division
    /// truncates.
    pub const MEAN: Self = Self(&Reduction {
        name: Name::new("mean"),
        ..Reduction::new::<Sum>(&SUM, GradientRule::Mean)
    });
    /// The largest message, or NaN if there is one. Ties go to the lowest edge id. Integer
    /// messages saturate at the limits of their type.
    pub const MAX: Self =
        Self(&Reduction::new::<Max>(&MAX, GradientRule::Argmax(&MAX_WITH_ARGMAX)));
    /// The smallest message, likewise.
    pub const MIN: Self =
        Self(&Reduction::new::<Min>(&MIN, GradientRule::Argmax(&MIN_WITH_ARGMIN)));
    /// The product.
    pub const PROD: Self = Self(&Reduction {
        empty_value: 1.0,
        ..Reduction::new::<Prod>(&PROD, GradientRule::Product)
    });
    /// The logical or of bools.
    pub const LOR: Self = Self(&Reduction {
        name: Name::new("lor"),
        ..Reduction::new::<Max>(&MAX, GradientRule::Custom(None))
    });
    /// The logical and of bools.
    pub const LAND: Self = Self(&Reduction {
        name: Name::new("land"),
        empty_value: 1.0,
        ..Reduction::new::<Min>(&MIN, GradientRule::Custom(None))
    });
    /// No reduction: the result has a row for each edge.
    pub const NONE: Self = Self(&Reduction {
        name: Name::new("none"),
        vtable: None,
        ..Reduction::new::<Sum>(&SUM, GradientRule::Sum)
    });

    const BUILT_IN: [Self; 8] = [
        Self::SUM,
        Self::MEAN,
        Self::MAX,
        Self::MIN,
        Self::PROD,
        Self::LOR,
        Self::LAND,
        Self::NONE,
    ];

    /// A reducer from [`reducers!`](crate::reducers!).
    pub fn of<R: Reducer>() -> Self {
        let built_in =
            Self::BUILT_IN.into_iter().find(|reduce| reduce.0.reducer == TypeId::of::<R>());
        built_in.unwrap_or(Self(
            &const {
                Reduction::new::<R>(
                    &const { AccumulatorVTable::plain::<R>() },
                    GradientRule::Custom(R::DERIVATIVE),
                )
            },
        ))
    }

    /// Its name in specs.
    pub fn name(self) -> &'static str {
        self.0.name.text
    }
}

impl PartialEq for Reduce {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name && self.0.reducer == other.0.reducer
    }
}

impl_named_traits!(Reduce, Reduce::name);

inventory::collect!(Registration<Reduce>);

impl FromStr for Reduce {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match Self::BUILT_IN.into_iter().find(|reduce| reduce.name().eq_ignore_ascii_case(name)) {
            Some(built_in) => Ok(built_in),
            None => Ok(Registration::find(name, Self::BUILT_IN.map(Self::name))?),
        }
    }
}
