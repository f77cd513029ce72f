//! How a call combines its result with what its output holds.

#![forbid(unsafe_code)]

use kernels_spec::{Field, SymbolTable};

use super::plan::Plan;
use super::reduction::Reduce;
use crate::device::AnyViewMut;
use crate::ops::formula::{Blocks, Compute};
use crate::plan::Plan as _;
use crate::{Error, Result};

/// It is an argument of a run, and not a part of the plan, so new scales need no new program.
#[derive(Clone, Copy, Debug)]
pub(super) struct Accumulation {
    /// The reducer's [`Accumulated`](super::accumulators::Accumulated).
    pub formula: &'static Blocks,
    /// The result of an empty row, which `formula` skips.
    pub identity: f64,
    /// Scales the result.
    pub alpha: f64,
    /// Scales the output's old value.
    pub beta: f64,
}

impl Accumulation {
    /// Checks that `plan` can accumulate into `out` with these scales. Its program then has one
    /// pass, whose last step is its only reduction.
    #[inline]
    pub fn new(plan: &Plan<'_>, [alpha, beta]: [f64; 2], out: &AnyViewMut<'_>) -> Result<Self> {
        let Some(reduce) = plan.reducer else {
            let operation = SymbolTable::linked().get_name(plan.key(), Field::Op);
            let operation = operation.unwrap_or_default();
            return Err(Error::Unsupported { operation, feature: "`accumulate_into`" });
        };
        let Some(formula) = reduce.0.vtable.and_then(|vtable| vtable.accumulated.as_ref()) else {
            return Err(Error::invalid("reducer", "one that reduces, to accumulate", reduce));
        };
        check_scale("alpha", alpha, reduce, plan.program.compute)?;
        check_scale("beta", beta, reduce, plan.program.compute)?;
        Error::check_dtype("out", plan.output_dtype(0), out.dtype())?;
        plan.check_output_shape(0, &[], out.shape())?;
        Ok(Self { formula, identity: reduce.0.identity, alpha, beta })
    }
}

#[inline]
fn check_scale(argument: &'static str, scale: f64, reduce: Reduce, compute: Compute) -> Result<()> {
    let is_integer_below = |limit: f64| scale.fract() == 0.0 && (-limit..limit).contains(&scale);
    let expected = match compute {
        _ if scale == 1.0 => return Ok(()),
        _ if reduce != Reduce::SUM && reduce != Reduce::MEAN => {
            "1 unless the reducer is sum or mean"
        }
        Compute::F32 if !(scale as f32).is_finite() => "a number that is finite in f32",
        Compute::F64 if !scale.is_finite() => "a finite number",
        Compute::I32 if !is_integer_below(-f64::from(i32::MIN)) => "an integer in the range of i32",
        Compute::I64 if !is_integer_below(-(i64::MIN as f64)) => "an integer in the range of i64",
        _ => return Ok(()),
    };
    Err(Error::invalid(argument, expected, format_args!("{scale:?}")))
}
