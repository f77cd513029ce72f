//! Tables of function pointers to the monomorphized loops.

use std::any::{TypeId, type_name};
use std::hash::{Hash, Hasher};

use kernels_spec::DType;

use super::arguments::{ACCESSES, Access, Inputs, Outputs};
use super::lane_sums::sum_lane_groups;
use super::scatter::ScatterLoops;
use super::sddmm::sddmm;
use super::sddmm_dot::sddmm_dot;
use super::spmm::{is_hot_path, merge, spmm};
use super::spmv::spmv;
use crate::float_env::RangeErrors;
use crate::graph::accumulators::{Accumulated, Accumulator, CompensatedSum, Plain};
use crate::ops::binary::shared::Identity;
use crate::ops::formula::{Blocks, Compute, Formula, FormulaId};
use crate::ops::reducers::Reducer;
use crate::ops::reducers::built_in::{Prod, Sum};
use crate::simd::{Cpu, Number, Primitive, Stored};
use crate::{Element, bf16, f16};

/// # Safety
/// The pointers must be valid as [`arguments`](super::arguments) describes, for the loop's dtype
/// and access.
pub type LoopFn = unsafe fn(Cpu, &Inputs, &Outputs);

const FULL: usize = Access::Full as usize;
const REPEAT: usize = Access::Repeat as usize;
const SPLAT: usize = Access::Splat as usize;
const ARGMAX: usize = Access::Argmax as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopKind {
    Sddmm,
    SddmmDot,
    /// With the accumulator of this type.
    Spmm(TypeId),
}

/// One loop, monomorphized for a formula, in a variant for each [`Access`] of its last operand.
pub struct LoopVariants {
    pub kind: LoopKind,
    pub formula: FormulaId<'static>,
    by_access: [Option<LoopFn>; 4],
    /// Whether it is as fast on one column as the generic SpMV loop.
    pub has_fast_spmv: bool,
    /// Of the formula, the accumulator and the dtype.
    type_names: fn() -> &'static str,
}

impl LoopVariants {
    pub const fn sddmm<F: Formula, T: Stored>() -> &'static Self {
        &const {
            let repeat = if F::ARITY > 1 { Some(sddmm::<F, T, REPEAT> as LoopFn) } else { None };
            Self::new::<F, (F, T)>(LoopKind::Sddmm, [Some(sddmm::<F, T, FULL>), repeat, None, None])
        }
    }

    pub const fn sddmm_dot<F: Formula, T: Stored>() -> &'static Self {
        &const { Self::new::<F, (F, T)>(LoopKind::SddmmDot, [Some(sddmm_dot::<F, T>), None, None, None]) }
    }

    pub const fn spmm<F: Formula, A: Accumulator, T: Stored>() -> &'static Self {
        &const {
            let mut loops = [Some(spmm::<F, A, T, FULL, true> as LoopFn), None, None, None];
            if F::ARITY > 1 {
                loops[REPEAT] = Some(spmm::<F, A, T, REPEAT, true>);
            }
            // Weighted sums are common enough to justify a variant without the lane permutation.
            if F::COMMUTES && F::ARITY == 2 && A::IS_SUM {
                loops[SPLAT] = Some(spmm::<F, A, T, SPLAT, true>);
            }
            let is_narrow_integer = T::IS_NARROW && !T::DTYPE.is_float();
            let has_fast_spmv =
                (is_hot_path::<F, A>(Access::Full) || loops[SPLAT].is_some()) && !is_narrow_integer;
            Self {
                has_fast_spmv,
                ..Self::new::<F, (F, A, T)>(LoopKind::Spmm(TypeId::of::<A>()), loops)
            }
        }
    }

    /// The SDDMM and the summing SpMM of a formula whose last operand is an argmax.
    pub const fn masked_by_argmax<F: Formula, T: Stored>() -> [&'static Self; 2] {
        [
            &const {
                Self::new::<F, (F, T)>(
                    LoopKind::Sddmm,
                    [None, None, None, Some(sddmm::<F, T, ARGMAX>)],
                )
            },
            &const {
                let loops =
                    [None, None, None, Some(spmm::<F, Plain<Sum>, T, ARGMAX, true> as LoopFn)];
                Self::new::<F, (F, Plain<Sum>, T)>(
                    LoopKind::Spmm(TypeId::of::<Plain<Sum>>()),
                    loops,
                )
            },
        ]
    }

    const fn new<F: Formula, Types>(kind: LoopKind, by_access: [Option<LoopFn>; 4]) -> Self {
        Self {
            kind,
            formula: FormulaId::of::<F>(),
            by_access,
            has_fast_spmv: false,
            type_names: type_name::<Types>,
        }
    }

    pub fn get(&self, access: Access) -> Option<LoopFn> {
        self.by_access[access as usize]
    }

    /// Such as `spmm(Multiply, Plain<Sum>, f32)/Repeat`.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let kind = match self.kind {
            LoopKind::Sddmm => "sddmm",
            LoopKind::SddmmDot => "sddmm_dot",
            LoopKind::Spmm(_) => "spmm",
        };
        let paths = (self.type_names)().split_inclusive(['(', '<', ' ']);
        let types: String = paths.filter_map(|path| path.rsplit("::").next()).collect();
        let built = ACCESSES.into_iter().filter(|&access| self.get(access).is_some());
        built.map(move |access| format!("{kind}{types}/{access:?}"))
    }
}

/// An accumulator selected at run time. Its loops read materialized messages.
#[derive(Debug)]
pub struct AccumulatorVTable {
    pub accumulator: TypeId,
    pub part_count: usize,
    pub has_argmax: bool,
    /// Only a [`Plain`] reducer has these two: its identity, and its [`Accumulated`] formula.
    pub identity: Option<f64>,
    pub accumulated: Option<Blocks>,
    #[cfg(feature = "cuda")]
    pub record_method: crate::graph::accumulators::MethodRecorder,
    /// An extended-range accumulator with the same results, and the errors that trigger it.
    fallback: Option<(&'static Self, RangeErrors)>,
    by_compute: [Option<AccumulatorLoops>; 4],
}

impl PartialEq for AccumulatorVTable {
    fn eq(&self, other: &Self) -> bool {
        self.accumulator == other.accumulator
    }
}

impl Eq for AccumulatorVTable {}

impl Hash for AccumulatorVTable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.accumulator.hash(state);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct AccumulatorLoops {
    pub spmm: LoopFn,
    pub spmv: Option<LoopFn>,
    pub merge: LoopFn,
    pub scatter: Option<&'static ScatterLoops>,
}

impl AccumulatorLoops {
    const fn new<A: Accumulator, C: Number + Stored>() -> Option<Self> {
        Some(Self {
            spmm: spmm::<Identity, A, C, FULL, false>,
            spmv: None,
            merge: merge::<A, C>,
            scatter: None,
        })
    }

    const fn with_scatter<A: Accumulator, C: Primitive + Stored>() -> Option<Self> {
        Some(Self {
            scatter: Some(&const { ScatterLoops::new::<A, C, C, false>() }),
            ..Self::new::<A, C>().unwrap()
        })
    }

    const fn plain<R: Reducer, C: Primitive + Stored>() -> Option<Self> {
        Some(Self {
            spmv: Some(spmv::<Identity, Plain<R>, C>),
            ..Self::with_scatter::<Plain<R>, C>().unwrap()
        })
    }
}

impl AccumulatorVTable {
    pub const fn plain<R: Reducer>() -> Self {
        use AccumulatorLoops as L;
        Self {
            identity: Some(R::IDENTITY),
            accumulated: Some(Blocks::new::<Accumulated<R>>()),
            ..Self::with::<Plain<R>>([
                L::plain::<R, f32>(),
                L::plain::<R, f64>(),
                L::plain::<R, i32>(),
                L::plain::<R, i64>(),
            ])
        }
    }

    /// A scatter has no blocks to bound the error of a float sum, so its states have twice the
    /// precision.
    pub const fn sum() -> Self {
        let mut vtable = Self::plain::<Sum>();
        vtable.by_compute[Compute::F32 as usize].as_mut().unwrap().scatter =
            Some(&const { ScatterLoops::new::<Plain<Sum>, f32, f64, true>() });
        vtable.by_compute[Compute::F64 as usize].as_mut().unwrap().scatter =
            Some(&const { ScatterLoops::new::<CompensatedSum, f64, f64, false>() });
        vtable
    }

    pub const fn new<A: Accumulator>() -> Self {
        use AccumulatorLoops as L;
        Self::with::<A>([
            L::with_scatter::<A, f32>(),
            L::with_scatter::<A, f64>(),
            L::with_scatter::<A, i32>(),
            L::with_scatter::<A, i64>(),
        ])
    }

    pub const fn floats<A: Accumulator>() -> Self {
        Self::with::<A>([
            AccumulatorLoops::new::<A, f32>(),
            AccumulatorLoops::new::<A, f64>(),
            None,
            None,
        ])
    }

    pub const fn integers<A: Accumulator>() -> Self {
        Self::with::<A>([
            None,
            None,
            AccumulatorLoops::with_scatter::<A, i32>(),
            AccumulatorLoops::with_scatter::<A, i64>(),
        ])
    }

    pub const fn with_fallback(self, fallback: &'static Self, triggers: RangeErrors) -> Self {
        Self { fallback: Some((fallback, triggers)), ..self }
    }

    /// The accumulator of extended range and its triggers, if features of `dtype` can need it.
    #[inline]
    pub fn get_fallback(&self, dtype: DType) -> Option<(&'static Self, RangeErrors)> {
        // Sums and squares of f16 stay far inside the range of f32, but its products do not.
        let is_product = self.accumulator == TypeId::of::<Plain<Prod>>();
        self.fallback.filter(|_| dtype.is_float() && (dtype != DType::F16 || is_product))
    }

    const fn with<A: Accumulator>(by_compute: [Option<AccumulatorLoops>; 4]) -> Self {
        Self {
            accumulator: TypeId::of::<A>(),
            part_count: A::PART_COUNT,
            has_argmax: A::HAS_ARGMAX,
            identity: None,
            accumulated: None,
            #[cfg(feature = "cuda")]
            record_method: crate::graph::accumulators::record_method::<A>,
            fallback: None,
            by_compute,
        }
    }

    pub fn get_loops(&self, compute: Compute) -> &AccumulatorLoops {
        self.by_compute[compute as usize].as_ref().expect("calls check for floats first")
    }
}

/// A dtype selected at run time: the loops that convert it to and from the compute dtype.
pub struct DtypeVTable {
    pub dtype: DType,
    pub compute: Compute,
    pub copy: LoopFn,
    pub copy_repeated: LoopFn,
    /// Converts argmax edge ids to a mask of ones and zeros.
    pub argmax_to_mask: LoopFn,
    /// Sums groups of materialized terms.
    pub sddmm_dot: LoopFn,
    pub sum_lane_groups: unsafe fn(Cpu, [*mut u8; 2], usize, usize),
}

impl DtypeVTable {
    const fn new<T: Stored>() -> Self {
        Self {
            dtype: T::DTYPE,
            compute: Compute::of::<T::Compute>(),
            copy: sddmm::<Identity, T, FULL>,
            copy_repeated: sddmm::<Identity, T, REPEAT>,
            argmax_to_mask: sddmm::<Identity, T::Compute, ARGMAX>,
            sddmm_dot: sddmm_dot::<Identity, T::Compute>,
            sum_lane_groups: sum_lane_groups::<T::Compute>,
        }
    }

    /// `None` if graph features cannot have `dtype`.
    pub fn of(dtype: DType) -> Option<&'static Self> {
        macro_rules! formats {
            ($($stored:ty),*) => {
                match dtype {
                    $(<$stored>::DTYPE => Some(&const { Self::new::<$stored>() }),)*
                    DType::Bool => Some(&const { Self { dtype: DType::Bool, ..Self::new::<u8>() } }),
                    _ => None,
                }
            };
        }
        formats!(f32, f64, f16, bf16, i8, i16, i32, i64, u8, u16, u32)
    }
}
