//! Selects the vtable for each reducer and dtype.
//!
//! The `const` functions run at compile time only, so just the loops that they return are built.

use kernels_spec::DType::{self, *};
use kernels_spec::{Nan, Reduction};
use num_complex::Complex64;

use super::combine::{And, IgnoreNan, LogicalOr, LogicalXnor, Or, Xnor, Xor};
use super::extrema::{ArgExtremum, MinMax};
use super::monoids::{ComplexProd, First, ScalarMonoid, SimdMonoid};
use super::reduce_op::SkipNan;
use super::scaled::{Scaled, ScaledProduct};
use super::scan::ScanLoops;
use super::sums::{ComplexSum, CountedMean, Float, FloatSum};
use super::variance::Variance;
use super::vtable::ReduceLoops;
use crate::ops::reducers::built_in::{Max, Min, Prod, Sum};
use crate::ops::reducers::{Extremum, Reducer};
use crate::simd::Primitive;

/// The type-erased loops of one accumulator type, and the dtype that they read.
#[derive(Clone, Copy)]
pub struct AccumulatorVTable {
    pub loops: &'static ReduceLoops,
    pub scans: Option<&'static ScanLoops>,
    pub dtype: DType,
}

/// `by_type!(dtype, C: [U8 => u8, ...] => body)` is `body` with `C` as the listed type.
macro_rules! by_type {
    ($dtype:expr, $c:ident: [$($pattern:pat => $rust:ty),*] => $body:expr) => {
        match $dtype {
            $($pattern => {
                type $c = $rust;
                $body
            })*
            _ => panic!("specs are checked for types that their reducer takes"),
        }
    };
    // Signed integers add and multiply as unsigned ones do.
    ($dtype:expr, $c:ident: wrapping => $body:expr) => {
        by_type!($dtype, $c: [I8 | U8 => u8, I16 | U16 => u16, I32 | U32 => u32, I64 | U64 => u64] => $body)
    };
    ($dtype:expr, $c:ident: integer => $body:expr) => {
        by_type!($dtype, $c: [
            I8 => i8, I16 => i16, I32 => i32, I64 => i64, U8 => u8, U16 => u16, U32 => u32, U64 => u64
        ] => $body)
    };
}

/// The vtable that reduces values of `compute`.
#[inline]
pub const fn select_vtable(reduction: Reduction, compute: DType, nan: Nan) -> AccumulatorVTable {
    use Reduction as R;
    let dtype = match (reduction, compute) {
        (R::Any, _) => compute,
        (_, F16 | Bf16) => F32,
        (_, C64) => C128,
        // Indices within a block are counted in SIMD lanes of the values' dtype.
        (R::Idxmin | R::Idxmax, Bool | I8 | I16 | U8 | U16) => I32,
        (R::Idxmin | R::Idxmax, U32) => I64,
        (_, Bool) => U8,
        _ => compute,
    };
    let loops = match (reduction, dtype) {
        (R::Any, _) => by_type!(dtype, C: [
            Bool | I8 | U8 => u8, F16 | Bf16 | I16 | U16 => u16, F32 | I32 | U32 => u32,
            C64 => [u32; 2], F64 | I64 | U64 => u64, C128 => [u64; 2]
        ] => ReduceLoops::scalar::<First<C>>()),
        (_, F32) => select_float_loops::<f32>(reduction, nan),
        (_, F64) => select_float_loops::<f64>(reduction, nan),
        (R::Sum | R::Plus, C128) => ReduceLoops::scalar::<ComplexSum>(),
        (R::Prod | R::Times, C128) => ReduceLoops::scalar::<ScalarMonoid<ComplexProd>>(),
        (R::Sum | R::Plus | R::Max | R::Lor, _) if matches!(compute, Bool) => {
            ReduceLoops::blocked::<SimdMonoid<LogicalOr, u8>, 1>()
        }
        (R::Prod | R::Times | R::Min | R::Land, _) if matches!(compute, Bool) => {
            ReduceLoops::blocked::<SimdMonoid<And, u8>, 1>()
        }
        _ => select_integer_loops(reduction, dtype),
    };
    AccumulatorVTable { loops, scans: None, dtype }
}

#[inline]
const fn select_integer_loops(reduction: Reduction, dtype: DType) -> &'static ReduceLoops {
    use Reduction as R;
    match reduction {
        R::Sum | R::Plus => {
            by_type!(dtype, C: wrapping => ReduceLoops::blocked::<SimdMonoid<Sum, C>, 1>())
        }
        R::Prod | R::Times => {
            by_type!(dtype, C: wrapping => ReduceLoops::blocked::<SimdMonoid<Prod, C>, 1>())
        }
        R::Min => by_type!(dtype, C: integer => ReduceLoops::blocked::<SimdMonoid<Min, C>, 1>()),
        R::Max => by_type!(dtype, C: integer => ReduceLoops::blocked::<SimdMonoid<Max, C>, 1>()),
        R::Minmax => {
            by_type!(dtype, C: integer => ReduceLoops::blocked::<MinMax<Min, Max, C>, 2>())
        }
        R::Idxmin => select_arg_extremum_loops::<Min>(dtype),
        R::Idxmax => select_arg_extremum_loops::<Max>(dtype),
        R::Bor => by_type!(dtype, C: wrapping => ReduceLoops::blocked::<SimdMonoid<Or, C>, 1>()),
        R::Band => by_type!(dtype, C: wrapping => ReduceLoops::blocked::<SimdMonoid<And, C>, 1>()),
        R::Bxor | R::Lxor => {
            by_type!(dtype, C: wrapping => ReduceLoops::blocked::<SimdMonoid<Xor, C>, 1>())
        }
        R::Lxnor => ReduceLoops::blocked::<SimdMonoid<LogicalXnor, u8>, 1>(),
        R::Bxnor => {
            by_type!(dtype, C: wrapping => ReduceLoops::blocked::<SimdMonoid<Xnor, C>, 1>())
        }
        _ => panic!("this reducer takes no integers"),
    }
}

#[inline]
const fn select_arg_extremum_loops<R: Extremum>(dtype: DType) -> &'static ReduceLoops {
    match dtype {
        I32 => ReduceLoops::blocked::<ArgExtremum<R, i32, i64>, 2>(),
        I64 => ReduceLoops::blocked::<ArgExtremum<R, i64, i64>, 2>(),
        _ => ReduceLoops::blocked::<ArgExtremum<R, u64, u64>, 2>(),
    }
}

#[inline]
const fn select_float_loops<C: Float>(reduction: Reduction, nan: Nan) -> &'static ReduceLoops {
    use Reduction as R;
    macro_rules! by_nan_rule {
        ($propagating:ty, $skipping:ty) => {
            match nan {
                Nan::Propagate => ReduceLoops::blocked::<$propagating, _>(),
                Nan::Skip => ReduceLoops::blocked::<$skipping, _>(),
            }
        };
        ($op:ty) => {
            by_nan_rule!($op, SkipNan<$op>)
        };
    }
    match reduction {
        R::Sum | R::Plus | R::Mean if matches!(nan, Nan::Propagate) => {
            ReduceLoops::with_short_axis::<FloatSum<C>, SimdMonoid<Sum, C>>()
        }
        R::Sum | R::Plus => ReduceLoops::blocked::<SkipNan<FloatSum<C>>, _>(),
        R::Mean => ReduceLoops::blocked::<SkipNan<CountedMean<C>>, _>(),
        R::Var | R::Stddev => by_nan_rule!(Variance<C>),
        R::Prod | R::Times => by_nan_rule!(SimdMonoid<Prod, C>),
        R::Min => by_nan_rule!(SimdMonoid<Min, C>, SimdMonoid<IgnoreNan<Min>, C>),
        R::Max => by_nan_rule!(SimdMonoid<Max, C>, SimdMonoid<IgnoreNan<Max>, C>),
        R::Minmax => by_nan_rule!(MinMax<Min, Max, C>, MinMax<IgnoreNan<Min>, IgnoreNan<Max>, C>),
        R::Idxmin => by_nan_rule!(ArgExtremum<Min, C, f64>),
        R::Idxmax => by_nan_rule!(ArgExtremum<Max, C, f64>),
        _ => panic!("this reducer takes no floats"),
    }
}

/// As [`select_vtable`], with the scan loops too.
#[inline]
pub const fn select_scan_vtable(
    reduction: Reduction,
    compute: DType,
    nan: Nan,
) -> AccumulatorVTable {
    use Reduction as R;
    let vtable = select_vtable(reduction, compute, nan);
    let scans = match (reduction, vtable.dtype) {
        (_, F32) => select_float_scans::<f32>(reduction, nan),
        (_, F64) => select_float_scans::<f64>(reduction, nan),
        (R::Sum, C128) => ScanLoops::of::<ComplexSum>(),
        (R::Prod, C128) => ScanLoops::of::<ScalarMonoid<ComplexProd>>(),
        (R::Sum | R::Max, _) if matches!(compute, Bool) => {
            ScanLoops::of::<SimdMonoid<LogicalOr, u8>>()
        }
        (R::Prod | R::Min, _) if matches!(compute, Bool) => ScanLoops::of::<SimdMonoid<And, u8>>(),
        (R::Sum, dtype) => by_type!(dtype, C: wrapping => ScanLoops::of::<SimdMonoid<Sum, C>>()),
        (R::Prod, dtype) => by_type!(dtype, C: wrapping => ScanLoops::of::<SimdMonoid<Prod, C>>()),
        (R::Min, dtype) => by_type!(dtype, C: integer => ScanLoops::of::<SimdMonoid<Min, C>>()),
        (_, dtype) => by_type!(dtype, C: integer => ScanLoops::of::<SimdMonoid<Max, C>>()),
    };
    AccumulatorVTable { scans: Some(scans), ..vtable }
}

#[inline]
const fn select_float_scans<C: Float>(reduction: Reduction, nan: Nan) -> &'static ScanLoops {
    match (reduction, nan) {
        (Reduction::Sum, Nan::Propagate) => ScanLoops::of::<FloatSum<C>>(),
        (Reduction::Sum, Nan::Skip) => ScanLoops::of::<SkipNan<FloatSum<C>>>(),
        (Reduction::Prod, Nan::Propagate) => ScanLoops::of::<SimdMonoid<Prod, C>>(),
        (Reduction::Prod, Nan::Skip) => ScanLoops::of::<SkipNan<SimdMonoid<Prod, C>>>(),
        (Reduction::Min, Nan::Propagate) => ScanLoops::of::<SimdMonoid<Min, C>>(),
        (Reduction::Min, Nan::Skip) => ScanLoops::of::<SimdMonoid<IgnoreNan<Min>, C>>(),
        (_, Nan::Propagate) => ScanLoops::of::<SimdMonoid<Max, C>>(),
        (_, Nan::Skip) => ScanLoops::of::<SimdMonoid<IgnoreNan<Max>, C>>(),
    }
}

/// The extended-range vtable for values of `compute`, if `reduction` can overflow or underflow.
pub fn get_scaled_vtable(
    reduction: Reduction,
    compute: DType,
    nan: Nan,
) -> Option<AccumulatorVTable> {
    use Nan::{Propagate, Skip};
    use Reduction as R;
    type ScaledSum = Scaled<FloatSum<f64>>;
    type ScaledVariance = Scaled<Variance<f64>>;
    macro_rules! with_scans {
        ($constructor:ident, $op:ty $(, $parts:literal)?) => {
            (ReduceLoops::$constructor::<$op $(, $parts)?>(), Some(ScanLoops::of::<$op>()))
        };
    }
    let dtype = if compute.is_complex() { C128 } else { F64 };
    let (loops, scans) = match (reduction, dtype, nan) {
        _ if !compute.is_float() && !compute.is_complex() => return None,
        (R::Sum | R::Plus, C128, _) => with_scans!(scalar, Scaled<ComplexSum>),
        (R::Prod | R::Times, C128, _) => with_scans!(scalar, ScaledProduct<Complex64>),
        (R::Sum | R::Plus | R::Mean, _, Propagate) => with_scans!(scalar, ScaledSum),
        (R::Sum | R::Plus, _, Skip) => with_scans!(scalar, SkipNan<ScaledSum>),
        (R::Prod | R::Times, _, Propagate) => with_scans!(blocked, ScaledProduct<f64>, 2),
        (R::Prod | R::Times, _, Skip) => with_scans!(blocked, SkipNan<ScaledProduct<f64>>, 2),
        (R::Mean, _, Skip) => (ReduceLoops::scalar::<SkipNan<Scaled<CountedMean<f64>>>>(), None),
        (R::Var | R::Stddev, _, Propagate) => (ReduceLoops::scalar::<ScaledVariance>(), None),
        (R::Var | R::Stddev, _, Skip) => (ReduceLoops::scalar::<SkipNan<ScaledVariance>>(), None),
        _ => return None,
    };
    Some(AccumulatorVTable { loops, scans, dtype })
}

/// The vtable of a custom reducer. On integers it computes in 64 bits, on either path.
#[inline]
pub const fn select_custom_vtable<R: Reducer>(compute: DType, nan: Nan) -> AccumulatorVTable {
    const fn by_nan_rule<R: Reducer, C: Primitive>(nan: Nan) -> AccumulatorVTable {
        let loops = match nan {
            Nan::Propagate => ReduceLoops::blocked::<SimdMonoid<R, C>, 1>(),
            Nan::Skip => ReduceLoops::blocked::<SkipNan<SimdMonoid<R, C>>, 1>(),
        };
        AccumulatorVTable { loops, scans: None, dtype: C::DTYPE }
    }
    match compute {
        F16 | Bf16 | F32 => by_nan_rule::<R, f32>(nan),
        F64 => by_nan_rule::<R, f64>(nan),
        _ if compute.is_signed() => by_nan_rule::<R, i64>(Nan::Propagate),
        _ => by_nan_rule::<R, u64>(Nan::Propagate),
    }
}
