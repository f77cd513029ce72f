//! The `op` argument and the keyword arguments that reductions and scans share.

use kernels::DType;
use kernels::reduce::{Absent, Nan, Reduce};
use kernels_spec::{Family, Field, NameError};
use pyo3::prelude::*;

use crate::array::parse_dtype;
use crate::error::{Error, Result, parse_choice};
use crate::names::{Defaults, find_reducer_alias, list_python_names, rename_identifiers};

/// The `op` argument.
#[derive(Clone, Copy)]
pub struct Op<'a> {
    /// As the caller wrote it.
    name: &'a str,
    pub reducer: Reduce,
    /// The absent-entry policy, if it overrides the reducer's.
    absent: Option<Absent>,
}

impl<'a> Op<'a> {
    pub fn parse(name: &'a str) -> Result<Self> {
        // The library parses the names of the monoids of min and max.
        let alias = find_reducer_alias(name).filter(|alias| alias.defaults != Defaults::Monoid);
        let reducer = alias.map_or(name, |alias| alias.reduction.name()).parse().map_err(|_| {
            let known = list_python_names(Some(Family::Reduce), Field::Reducer);
            NameError::unknown("reducer", name, known)
        })?;
        let is_aggregate = alias.is_some_and(|alias| alias.defaults == Defaults::Aggregate);
        Ok(Self { name, reducer, absent: is_aggregate.then_some(Absent::Zero) })
    }

    pub fn is_index(self) -> bool {
        self.reducer == Reduce::IDXMIN || self.reducer == Reduce::IDXMAX
    }

    /// Converts `error`, with the op and the arguments named as in the Python call.
    #[cold]
    pub fn convert_error(self, mut error: kernels::Error) -> Error {
        use kernels::Error::{Dtype, Invalid, Shape};
        if let Invalid { argument: "reducer", found: text, .. } | Shape { expected: text, .. } =
            &mut error
        {
            let spec_name = self.reducer.name();
            *text =
                rename_identifiers(text, |name| if name == spec_name { self.name } else { name });
        }
        if let Dtype { argument, .. } | Invalid { argument, .. } | Shape { argument, .. } =
            &mut error
        {
            *argument = match *argument {
                "input" => "x",
                "reducer" => "op",
                "axes" => "axis",
                "out" => "dtype",
                other => other,
            };
        }
        error.into()
    }
}

pub struct Keywords<'a> {
    pub op: Op<'a>,
    pub dtype: Option<DType>,
    pub compute: Option<DType>,
    pub absent: Option<Absent>,
    pub nan: Option<Nan>,
}

impl<'a> Keywords<'a> {
    #[inline]
    pub fn parse(
        op: &'a str,
        [absent, nan]: [Option<&str>; 2],
        [dtype, compute]: [Option<&Bound<'_, PyAny>>; 2],
    ) -> Result<Self> {
        let op = Op::parse(op)?;
        let absent_choices = [("zero", Absent::Zero), ("skip", Absent::Skip)];
        let nan_choices = [("propagate", Nan::Propagate), ("skip", Nan::Skip)];
        let absent =
            absent.map(|name| parse_choice("absent", name, &absent_choices)).transpose()?;
        Ok(Self {
            op,
            dtype: dtype.map(|dtype| parse_dtype("dtype", dtype)).transpose()?,
            compute: compute.map(|dtype| parse_dtype("compute", dtype)).transpose()?,
            absent: absent.or(op.absent),
            nan: nan.map(|name| parse_choice("nan", name, &nan_choices)).transpose()?,
        })
    }

    /// Rejects `nan="skip"` for NumPy's `any` of values of `dtype`.
    #[inline]
    pub fn check_nan_rule(&self, dtype: DType) -> Result<()> {
        let is_any = || (self.op.reducer, self.op.absent) == (Reduce::LOR, Some(Absent::Zero));
        if self.nan == Some(Nan::Skip) && (dtype.is_float() || dtype.is_complex()) && is_any() {
            return Err(Error::value_error(
                "nan",
                "\"propagate\", as NaN is true to any",
                "\"skip\"",
            ));
        }
        Ok(())
    }

    /// Whether the result is linear in values of `dtype`, the casts included.
    pub fn is_linear(&self, dtype: DType) -> bool {
        let reducer = self.op.reducer;
        let is_linear_cast = |target: DType| {
            let is_widening = target == DType::F64 || target == reducer.result_dtype(dtype);
            dtype != DType::Bool && (target == dtype || is_widening)
        };
        reducer.is_linear(self.absent, self.nan)
            && self.dtype.into_iter().chain(self.compute).all(is_linear_cast)
    }

    /// Whether each result is one of the values, in their dtype.
    pub fn selects_value(&self) -> bool {
        let is_selection = matches!(self.op.reducer.name(), "min" | "max" | "minmax" | "any");
        is_selection && self.dtype.is_none() && self.compute.is_none()
    }

    /// Whether bools would be compared or combined as bools, with an early exit.
    #[inline]
    pub fn reduces_bools_to_bools(&self) -> bool {
        let reducers = [Reduce::LOR, Reduce::LAND, Reduce::MIN, Reduce::MAX];
        let keeps_dtype = || self.dtype.is_none() && reducers.contains(&self.op.reducer);
        self.compute.is_none() && (self.op.is_index() || keeps_dtype())
    }
}
