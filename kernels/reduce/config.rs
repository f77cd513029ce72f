//! The parameters of a call that do not depend on the shape of its input.

#![forbid(unsafe_code)]

use kernels_spec::{Absent, Nan, Reduction};

use super::reduction::Reduce;
use crate::dtype::get_element_layout;
use crate::float_env::RangeErrors;
use crate::{DType, Error, Result};

/// The parameters as the caller set them.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub reduce: Reduce,
    pub compute: Option<DType>,
    pub out: DType,
    pub nan: Nan,
    pub absent: Absent,
    pub ddof: f64,
}

/// Validated [`Settings`] for an input of `dtype`.
#[derive(Clone, Copy)]
pub(super) struct Config {
    pub reduce: Reduce,
    pub dtype: DType,
    pub compute: DType,
    pub out: DType,
    /// `Propagate` if the dtypes cannot produce a NaN.
    pub nan: Nan,
    pub absent: Absent,
    pub ddof: f64,
}

impl Settings {
    #[inline]
    pub fn new(reduce: Reduce, out: DType) -> Self {
        let is_extremum = matches!(reduce.reduction(), Some(Reduction::Min | Reduction::Max));
        let nan = if reduce.is_monoid && is_extremum { Nan::Skip } else { Nan::Propagate };
        let absent = if reduce.is_monoid { Absent::Skip } else { Absent::Zero };
        Self { reduce, compute: None, out, nan, absent, ddof: 0.0 }
    }

    #[inline]
    pub fn validate(&self, dtype: DType) -> Result<Config> {
        let Self { reduce, out, absent, ddof, .. } = *self;
        if !(ddof >= 0.0 && ddof.is_finite()) {
            return Err(Error::invalid("ddof", "a finite number from 0 up", ddof));
        }
        if get_element_layout(out).is_err() {
            let expected = "bool or a number that is not quantized";
            return Err(Error::Dtype { argument: "out", expected, found: out });
        }
        let compute = self.resolve_compute(dtype)?;
        let can_skip_nan =
            reduce.reduction().unwrap_or(Reduction::Min).can_skip_nan(dtype, compute);
        let nan = if can_skip_nan { self.nan } else { Nan::Propagate };
        Ok(Config { reduce, dtype, compute, out, nan, absent, ddof })
    }

    /// The dtype that values are cast to and accumulated in.
    #[inline]
    fn resolve_compute(&self, dtype: DType) -> Result<DType> {
        use Reduction::*;
        let Self { reduce, out, .. } = *self;
        let dtype_error =
            |argument, expected, found| Err(Error::Dtype { argument, expected, found });
        let default = match reduce.reduction() {
            Some(Mean | Stddev | Var) if dtype.is_complex() => {
                return dtype_error("input", "a real type", dtype);
            }
            Some(Mean | Stddev | Var) if !out.is_float() => {
                return dtype_error("out", "f16, bf16, f32 or f64", out);
            }
            Some(Mean | Stddev | Var) if out == DType::F64 => out,
            Some(Idxmin | Idxmax) if !out.is_signed() && !out.is_unsigned() => {
                return dtype_error("out", "an integer type", out);
            }
            Some(reduction)
                if reduce.is_monoid || !reduce.is_pure_binary() && reduction != Minmax =>
            {
                reduction.default_compute(dtype)
            }
            _ => out,
        };
        let compute = self.compute.unwrap_or(default);
        match reduce.find_expected_dtypes(compute) {
            Some(expected) => {
                dtype_error(if compute == dtype { "input" } else { "compute" }, expected, compute)
            }
            None => Ok(compute),
        }
    }
}

impl Config {
    #[inline]
    pub fn tracks_indices(&self) -> bool {
        matches!(self.reduce.reduction(), Some(Reduction::Idxmin | Reduction::Idxmax))
    }

    /// 2 for `minmax`, and otherwise 1.
    #[inline]
    pub fn values_per_output(&self) -> usize {
        1 + usize::from(self.reduce.reduction() == Some(Reduction::Minmax))
    }

    /// Rejects `minmax`, because a sparse vector holds one value per output.
    pub fn check_single_result(&self) -> Result<()> {
        match self.values_per_output() {
            1 => Ok(()),
            _ => Err(Error::invalid("reducer", "one with a single result", self.reduce.name())),
        }
    }

    /// Fails if a reduction of `reduction_len` elements has no result, or if its argmin or argmax
    /// could overflow the output dtype.
    #[inline]
    pub fn check_reduction_len(&self, reduction_len: u128, shape: &[usize]) -> Result<()> {
        use Reduction::*;
        let needs_element =
            matches!(self.reduce.reduction(), Some(Min | Max | Minmax | Idxmin | Idxmax));
        if reduction_len == 0 && needs_element && self.absent == Absent::Zero {
            let expected = format!("at least one element to take the {} of", self.reduce.name());
            return Err(Error::shape("input", expected, shape));
        }
        let bits = 8 * self.out.size() - usize::from(self.out.is_signed());
        if self.tracks_indices() && reduction_len >= 1 << bits.min(64) {
            let expected = format!("reduced axes whose indices fit `{}`", self.out);
            return Err(Error::shape("input", expected, shape));
        }
        Ok(())
    }
}

/// The floating-point exceptions that can corrupt a representable result, when values of `dtype`
/// are cast to `compute` and accumulated in `loop_dtype`.
#[inline]
pub(super) fn get_fallback_triggers(
    reduction: Reduction,
    [dtype, compute, loop_dtype]: [DType; 3],
) -> RangeErrors {
    use DType::*;
    use Reduction::*;
    // Sums and squares of a dtype with a narrower range cannot leave the range of `loop_dtype`.
    let spans_range = |dtype| match dtype {
        F64 | C128 => true,
        F32 | Bf16 | C64 | I64 | U64 => loop_dtype == F32,
        _ => false,
    };
    match reduction {
        _ if !compute.is_float() && !compute.is_complex() => RangeErrors::NONE,
        Prod | Times => RangeErrors::ANY,
        _ if !spans_range(dtype) || !spans_range(compute) => RangeErrors::NONE,
        Sum | Plus | Mean => RangeErrors::OVERFLOW,
        Var | Stddev => RangeErrors::ANY,
        _ => RangeErrors::NONE,
    }
}
