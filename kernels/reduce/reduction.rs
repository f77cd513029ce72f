//! The reducers of this family, and their algebraic properties.

#![forbid(unsafe_code)]

use std::any::TypeId;
use std::str::FromStr;

use kernels_spec::{Absent, Name, Nan, Reduction};

use super::cpu::loops::{AccumulatorVTable, select_custom_vtable};
use crate::ops::named::impl_named_traits;
use crate::ops::reducers::built_in::{Max, Min, Prod, Sum};
use crate::ops::reducers::{Reducer, Registration};
use crate::{DType, Element, Error, Result};

/// An aggregate or a monoid. It parses from its name in specs, and so does every reducer that a
/// linked crate defines.
///
/// An aggregate counts an absent entry as zero, propagates NaN, and accumulates in the output
/// dtype. A monoid skips absent entries, and accumulates in its own dtype, which defaults to the
/// input's.
#[derive(Clone, Copy)]
pub struct Reduce {
    pub(super) name: Name,
    pub(super) kind: Kind,
    pub(super) is_monoid: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    BuiltIn(Reduction),
    Custom(&'static Custom),
}

pub(super) struct Custom {
    pub reducer: TypeId,
    #[cfg(feature = "cuda")]
    pub combiner: crate::ops::reducers::Combiner,
    identity: f64,
    terminal: Option<f64>,
    /// For signed integers, unsigned ones, floats, and floats without NaN.
    pub generic: [AccumulatorVTable; 4],
}

macro_rules! constants {
    ($($(#[$attribute:meta])* $name:ident = $reduction:ident;)*) => {$(
        $(#[$attribute])*
        pub const $name: Self = Self::built_in(Reduction::$reduction);
    )*};
}

impl Reduce {
    constants! {
        /// The sum.
        SUM = Sum;
        /// The product.
        PROD = Prod;
        /// The smallest value, or NaN if there is one.
        MIN = Min;
        /// The largest value, or NaN if there is one.
        MAX = Max;
        /// The argmin: the index of the first NaN, or else of the first smallest value.
        IDXMIN = Idxmin;
        /// The argmax: the index of the first NaN, or else of the first largest value.
        IDXMAX = Idxmax;
        /// The mean.
        MEAN = Mean;
        /// The standard deviation.
        STDDEV = Stddev;
        /// The variance.
        VAR = Var;
        /// The smallest and the largest value from one pass, along a last axis of length 2.
        MINMAX = Minmax;
        /// The monoid of addition. On bools it is [`LOR`](Self::LOR).
        PLUS = Plus;
        /// The monoid of multiplication. On bools it is [`LAND`](Self::LAND).
        TIMES = Times;
        /// The monoid that may return any entry. It returns the first that is stored.
        ANY = Any;
        /// The monoid of logical or.
        LOR = Lor;
        /// The monoid of logical and.
        LAND = Land;
        /// The monoid of logical exclusive or.
        LXOR = Lxor;
        /// The monoid of logical equality.
        LXNOR = Lxnor;
        /// The monoid of bitwise or.
        BOR = Bor;
        /// The monoid of bitwise and.
        BAND = Band;
        /// The monoid of bitwise exclusive or.
        BXOR = Bxor;
        /// The monoid of bitwise equality.
        BXNOR = Bxnor;
    }

    /// The monoid of the minimum, which is NaN only if every entry is.
    pub const MIN_MONOID: Self = Self { is_monoid: true, ..Self::MIN };
    /// The monoid of the maximum, which is NaN only if every entry is.
    pub const MAX_MONOID: Self = Self { is_monoid: true, ..Self::MAX };

    const fn built_in(reduction: Reduction) -> Self {
        let (name, is_monoid) = (Name::new(reduction.name()), reduction.is_monoid());
        Self { name, kind: Kind::BuiltIn(reduction), is_monoid }
    }

    /// A reducer from [`reducers!`](crate::reducers!), as an aggregate.
    pub fn of<R: Reducer>() -> Self {
        let built_ins = [
            (TypeId::of::<Sum>(), Self::SUM),
            (TypeId::of::<Prod>(), Self::PROD),
            (TypeId::of::<Min>(), Self::MIN),
            (TypeId::of::<Max>(), Self::MAX),
        ];
        let custom_reduce = &const {
            Custom {
                reducer: TypeId::of::<R>(),
                #[cfg(feature = "cuda")]
                combiner: crate::ops::reducers::Combiner::of::<R>(),
                identity: R::IDENTITY,
                terminal: R::TERMINAL,
                generic: [
                    select_custom_vtable::<R>(DType::I64, Nan::Propagate),
                    select_custom_vtable::<R>(DType::U64, Nan::Propagate),
                    select_custom_vtable::<R>(DType::F64, Nan::Propagate),
                    select_custom_vtable::<R>(DType::F64, Nan::Skip),
                ],
            }
        };
        let custom_reduce = Self {
            name: const { Name::new(R::NAME) },
            kind: Kind::Custom(custom_reduce),
            is_monoid: false,
        };
        built_ins
            .into_iter()
            .find(|entry| entry.0 == TypeId::of::<R>())
            .map_or(custom_reduce, |entry| entry.1)
    }

    /// Its name in specs.
    pub fn name(self) -> &'static str {
        self.name.text
    }

    /// As [`name`](Self::name), but tells the monoids of min and max from the aggregates.
    fn get_unambiguous_name(self) -> &'static str {
        match self.reduction() {
            Some(Reduction::Min) if self.is_monoid => "min_monoid",
            Some(Reduction::Max) if self.is_monoid => "max_monoid",
            _ => self.name(),
        }
    }

    /// Whether it follows the rules of a monoid rather than those of an aggregate.
    pub fn is_monoid(self) -> bool {
        self.is_monoid
    }

    /// Whether it only combines values with a binary op, with no other state or epilogue.
    #[inline]
    pub fn is_pure_binary(self) -> bool {
        use Reduction::*;
        !matches!(self.kind, Kind::BuiltIn(Idxmin | Idxmax | Mean | Stddev | Var | Minmax))
    }

    /// Whether zeros never change its result, so that absent entries cost nothing.
    #[inline]
    pub fn is_sparse_safe(self) -> bool {
        use Reduction::*;
        matches!(self.kind, Kind::BuiltIn(Sum | Plus | Lor | Lxor | Bor | Bxor))
    }

    /// Whether its result is linear in the values, so that duplicate entries need not be added
    /// first. `None` stands for the reducer's default rule.
    pub fn is_linear(self, absent: Option<Absent>, nan: Option<Nan>) -> bool {
        let is_mean = self == Self::MEAN && absent != Some(Absent::Skip);
        (is_mean || self == Self::SUM || self == Self::PLUS) && nan != Some(Nan::Skip)
    }

    /// The identity element in `T`, if it is a pure binary reduction that supports `T`.
    pub fn neutral<T: Element>(self) -> Option<T> {
        let [identity, _] = self.identity(T::DTYPE).filter(|_| self.is_binary_op_on(T::DTYPE))?;
        Some(Element::cast(identity))
    }

    /// The terminal value in `T`, if there is one: an absorbing element, which no further value
    /// changes. A reduction exits early when it reaches it.
    pub fn terminal<T: Element>(self) -> Option<T> {
        use Reduction::*;
        let terminal = match (self.kind, T::DTYPE) {
            (_, dtype)
                if dtype.is_float() || dtype.is_complex() || !self.is_binary_op_on(dtype) =>
            {
                None
            }
            (Kind::BuiltIn(Sum | Plus | Max | Lor), DType::Bool) => Some(1.0),
            (Kind::BuiltIn(Min | Land), DType::Bool) => Some(0.0),
            (Kind::BuiltIn(Prod | Times | Band), _) => Some(0.0),
            (Kind::BuiltIn(Min), _) => Some(f64::NEG_INFINITY),
            (Kind::BuiltIn(Max | Bor), _) => Some(f64::INFINITY),
            (Kind::Custom(custom), _) => custom.terminal,
            _ => None,
        };
        terminal.map(Element::cast)
    }

    /// The default output dtype for input of `dtype`.
    #[inline]
    pub fn result_dtype(self, dtype: DType) -> DType {
        use Reduction::*;
        match self.kind {
            Kind::BuiltIn(Idxmin | Idxmax) => DType::U64,
            Kind::BuiltIn(Mean | Stddev | Var) if dtype.is_float() => dtype,
            Kind::BuiltIn(reduction) => reduction.default_compute(dtype),
            Kind::Custom(_) => dtype,
        }
    }

    pub(super) fn is_binary_op_on(self, dtype: DType) -> bool {
        self.is_pure_binary() && self.find_expected_dtypes(dtype).is_none()
    }

    /// Describes the supported compute dtypes, if `compute` is not one of them.
    #[inline]
    pub(super) fn find_expected_dtypes(self, compute: DType) -> Option<&'static str> {
        match self.kind {
            Kind::BuiltIn(reduction) => reduction.refuses(compute),
            Kind::Custom(_) => Reduction::custom_refuses(compute),
        }
    }

    /// The result of an empty reduction; only `minmax` uses the second value. Infinities saturate
    /// to an integer dtype's minimum and maximum.
    #[inline]
    pub(super) fn identity(self, compute: DType) -> Option<[f64; 2]> {
        use Reduction::*;
        let lowest = if compute == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
        let identity = match self.kind {
            Kind::BuiltIn(Sum | Plus | Any | Lor | Lxor | Bor | Bxor) => 0.0,
            Kind::BuiltIn(Prod | Times | Land | Lxnor) => 1.0,
            Kind::BuiltIn(Min | Minmax | Band | Bxnor) => f64::INFINITY,
            Kind::BuiltIn(Max) => lowest,
            Kind::BuiltIn(Idxmin | Idxmax | Mean | Stddev | Var) => return None,
            Kind::Custom(custom) => custom.identity,
        };
        Some([identity, lowest])
    }

    #[inline]
    pub(super) fn reduction(self) -> Option<Reduction> {
        if let Kind::BuiltIn(reduction) = self.kind { Some(reduction) } else { None }
    }

    /// The `TypeId` of a custom reducer.
    #[inline]
    pub(super) fn reducer(self) -> Option<TypeId> {
        if let Kind::Custom(custom) = self.kind { Some(custom.reducer) } else { None }
    }
}

impl PartialEq for Reduce {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.is_monoid, self.reducer())
            == (other.name, other.is_monoid, other.reducer())
    }
}

impl_named_traits!(Reduce, Reduce::get_unambiguous_name);

inventory::collect!(Registration<Reduce>);

impl FromStr for Reduce {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let built_in = Reduction::ALL.iter().copied().map(Self::built_in);
        let mut candidates = built_in.chain([Self::MIN_MONOID, Self::MAX_MONOID]);
        match candidates.find(|reduce| reduce.get_unambiguous_name().eq_ignore_ascii_case(name)) {
            Some(reduce) => Ok(reduce),
            None => Ok(Registration::find(name, Reduction::NAMES.iter().copied())?),
        }
    }
}
