//! What specs expand to: for each kind of tuple, the loops that its edge programs use.
//!
//! A loop is a generic function, so tuples that name the same formula, accumulator and dtype share
//! one instance. Selectors and index types only choose index arrays, and never add a loop.

use std::any::TypeId;
use std::marker::PhantomData;

pub use kernels_spec::Mode;

use super::accumulators::{Factors, IntegerMean, Moments, Plain, WithArgmax};
use super::cpu::loops::{LoopKind, LoopVariants};
use super::formulas::*;
pub use crate::dtype::by_name as dtype;
pub use crate::ops::binary::shared::Identity;
use crate::ops::binary::shared::{Divide, Minus, Multiply, Plus};
use crate::ops::binary::{Masked, Operation, Saturated};
use crate::ops::formula::{Formula, FormulaId};
use crate::ops::functions::Broadcast;
use crate::ops::reducers::built_in::{Max, Min, Prod, Sum};
use crate::ops::reducers::{Extremum, Reducer, ReducerDerivative};
use crate::registry;
use crate::simd::Stored;

pub mod op {
    pub use crate::ops::binary::built_in::{CopyLhs as Scatter, CopyLhs as SegmentReduce, *};
}

pub mod reducer {
    pub use crate::ops::reducers::built_in::{Max as Lor, Min as Land, *};
}

/// The maximum number of loops in one specialization.
const MAX_LOOPS: usize = 20;

/// A specialization: the loops of one tuple's edge programs, monomorphized for their formulas.
pub struct Kernel {
    /// The types of the op and the reducer. Their names alone could collide with another crate's.
    op: Option<TypeId>,
    reducer: Option<TypeId>,
    loops: [Option<&'static LoopVariants>; MAX_LOOPS],
    /// For an op of a spec, the loops of its stages and of their derivatives.
    parts: &'static [Kernel],
}

impl Kernel {
    const fn new() -> Self {
        Self { op: None, reducer: None, loops: [None; MAX_LOOPS], parts: &[] }
    }

    const fn of<O: 'static, R: 'static>() -> Self {
        Self { op: Some(TypeId::of::<O>()), reducer: Some(TypeId::of::<R>()), ..Self::new() }
    }

    const fn with(mut self, mut variants: &[&'static LoopVariants]) -> Self {
        let mut index = 0;
        while let [first, rest @ ..] = variants {
            if self.loops[index].is_none() {
                (self.loops[index], variants) = (Some(*first), rest);
            }
            index += 1;
        }
        self
    }

    pub(super) fn is_built_from(&self, op: TypeId, reducer: TypeId) -> bool {
        self.op == Some(op) && self.reducer == Some(reducer)
    }

    /// The loop of `kind` for `formula`.
    #[inline]
    pub(super) fn find_loop(
        &self,
        kind: LoopKind,
        formula: FormulaId<'_>,
    ) -> Option<&'static LoopVariants> {
        let matches = |loops: &&LoopVariants| loops.kind == kind && loops.formula == formula;
        self.iter().find(matches).or_else(|| self.parts.iter().flat_map(Self::iter).find(matches))
    }

    /// Its loops, without those of its parts.
    fn iter(&self) -> impl Iterator<Item = &'static LoopVariants> {
        self.loops.iter().map_while(|loops| *loops)
    }

    pub const fn with_parts(self, parts: &'static [Kernel]) -> Self {
        Self { parts, ..self }
    }
}

impl registry::Kernel for Kernel {
    fn loops(&self) -> Vec<String> {
        let kernels = std::iter::once(self).chain(self.parts);
        let names: std::collections::BTreeSet<_> =
            kernels.flat_map(Self::iter).flat_map(LoopVariants::names).collect();
        names.into_iter().collect()
    }
}

const fn spmm_sum<F: Formula, T: Stored>() -> &'static LoopVariants {
    LoopVariants::spmm::<F, Plain<Sum>, T>()
}

impl Kernel {
    /// Adds the elementwise and dot-product SDDMM of `F`.
    const fn with_sddmm_loops<F: Formula, T: Stored>(self) -> Self {
        self.with(&[LoopVariants::sddmm::<F, T>(), LoopVariants::sddmm_dot::<F, T>()])
    }

    /// Adds the SDDMM loops of `F`, and the SpMM that sums it into nodes.
    const fn with_gradient_loops<F: Formula, T: Stored>(self) -> Self {
        self.with_sddmm_loops::<F, T>().with(&[spmm_sum::<F, T>()])
    }

    /// Adds the loops that materialize the messages of `O`.
    const fn with_message_loops<O: Operation, T: Stored>(self) -> Self {
        if O::CONTRACTS {
            self.with_sddmm_loops::<O::Value, T>()
        } else {
            self.with(&[LoopVariants::sddmm::<O::Value, T>()])
        }
    }

    /// Adds the loops that reduce the messages of `O`. A dot product cannot be fused into the SpMM.
    const fn with_reduction_loops<O: Operation, T: Stored>(
        self,
        fused: &'static LoopVariants,
    ) -> Self {
        if O::CONTRACTS { self.with_message_loops::<O, T>() } else { self.with(&[fused]) }
    }

    /// Adds the SpMM loops of a max or min of `F`, without and with argmax.
    const fn with_extremum_loops<F: Formula, R: Extremum, T: Stored>(self) -> Self {
        self.with(&[
            LoopVariants::spmm::<F, Plain<R>, T>(),
            LoopVariants::spmm::<F, WithArgmax<R>, T>(),
        ])
    }

    /// The loops of each step in `MessagePassing::compute_saturated_message`, and the max or min of the last.
    const fn with_saturated_extremum_loops<O: Operation, R: Extremum, T: Stored>(mut self) -> Self {
        if O::CONTRACTS || T::IS_NARROW {
            self = self.with(&[LoopVariants::sddmm::<Saturated<O::Value>, T>()]);
        }
        if O::CONTRACTS {
            self = self
                .with_sddmm_loops::<CoarseTerm, T>()
                .with_sddmm_loops::<Identity, T>()
                .with_sddmm_loops::<SaturatedSum, T>();
        }
        match (T::IS_NARROW, O::CONTRACTS) {
            (true, _) => self.with_extremum_loops::<Clamped, R, T>(),
            (false, true) => self.with_extremum_loops::<SaturatedSum, R, T>(),
            (false, false) => self.with_extremum_loops::<Saturated<O::Value>, R, T>(),
        }
    }

    const fn with_operand_gradient_loops<O: Operation, T: Stored>(self, mode: Mode) -> Self {
        match mode {
            Mode::Forward => self,
            Mode::GradLhs => self.with_gradient_loops::<O::GradLhs, T>(),
            Mode::GradRhs => self.with_gradient_loops::<O::GradRhs, T>(),
            Mode::GradBoth => {
                self.with_gradient_loops::<O::GradLhs, T>().with_gradient_loops::<O::GradRhs, T>()
            }
        }
    }

    /// If `F` reads only `grad_out`, 0 * inf cannot occur, so no mask is needed.
    const fn with_masked_gradient_loops<F: Formula, T: Stored>(self) -> Self {
        if F::ARITY == 1 {
            self.with_gradient_loops::<F, T>()
        } else {
            self.with_gradient_loops::<Masked<F>, T>()
        }
    }

    const fn with_softmax_loops<Exp: Formula, T: Stored>(self) -> Self {
        self.with(&[
            LoopVariants::spmm::<Identity, Plain<Max>, T>(),
            LoopVariants::sddmm::<Exp, T>(),
            spmm_sum::<Identity, T>(),
        ])
    }

    const fn with_attention_loops<T: Stored>(self, mode: Mode) -> Self {
        let weights = self
            .with(&[LoopVariants::sddmm::<Plus, T>(), LoopVariants::sddmm::<DivideOrZero, T>()])
            .with_gradient_loops::<Multiply, T>();
        // A backward call without the saved normalizers recomputes them.
        let forward = weights.with_softmax_loops::<MaskedExp, T>();
        match mode {
            Mode::Forward => forward,
            _ => forward.with(&[LoopVariants::sddmm::<SoftmaxGradient, T>()]),
        }
    }
}

pub const fn per_edge<O: Operation, T: Stored>(mode: Mode) -> Kernel {
    match mode {
        Mode::Forward => Kernel::of::<O, Sum>().with_message_loops::<O, T>(),
        _ => Kernel::of::<O, Sum>().with_operand_gradient_loops::<O, T>(mode),
    }
}

pub const fn sum<O: Operation, T: Stored>(mode: Mode) -> Kernel {
    match mode {
        Mode::Forward => custom::<O, Sum, T>(mode),
        _ => per_edge::<O, T>(mode),
    }
}

pub const fn mean<O: Operation, T: Stored>(mode: Mode) -> Kernel {
    match mode {
        Mode::Forward if T::DTYPE.is_float() => sum::<O, T>(mode),
        Mode::Forward => Kernel::of::<O, Sum>().with_reduction_loops::<O, T>(LoopVariants::spmm::<
            O::Value,
            IntegerMean,
            T,
        >()),
        _ => sum::<O, T>(mode).with_gradient_loops::<Multiply, T>(),
    }
}

pub const fn prod<O: Operation, T: Stored>(mode: Mode) -> Kernel {
    match mode {
        Mode::Forward => custom::<O, Prod, T>(mode),
        _ => Kernel::of::<O, Prod>()
            .with_reduction_loops::<O, T>(LoopVariants::spmm::<O::Value, Factors, T>())
            .with_message_loops::<O, T>()
            .with(&[LoopVariants::sddmm::<ProductGradient, T>()])
            .with_operand_gradient_loops::<O, T>(mode),
    }
}

pub const fn extremum<O: Operation, R: Extremum, T: Stored>(mode: Mode) -> Kernel {
    let argmax_loop = LoopVariants::spmm::<O::Value, WithArgmax<R>, T>();
    let backward = Kernel::of::<O, R>()
        .with_reduction_loops::<O, T>(argmax_loop)
        .with(&LoopVariants::masked_by_argmax::<MaskByArgmax, T>());
    match mode {
        Mode::Forward if T::DTYPE.is_float() => {
            custom::<O, R, T>(mode).with_reduction_loops::<O, T>(argmax_loop)
        }
        // A copy needs no saturation, and cannot be told from other unary ops in a `const fn`.
        Mode::Forward if O::Value::ARITY == 1 => Kernel::of::<O, R>()
            .with_extremum_loops::<Identity, R, T>()
            .with_saturated_extremum_loops::<O, R, T>(),
        Mode::Forward => Kernel::of::<O, R>().with_saturated_extremum_loops::<O, R, T>(),
        Mode::GradLhs => backward.with_masked_gradient_loops::<O::GradLhs, T>(),
        Mode::GradRhs => backward.with_masked_gradient_loops::<O::GradRhs, T>(),
        Mode::GradBoth => backward
            .with_masked_gradient_loops::<O::GradLhs, T>()
            .with_masked_gradient_loops::<O::GradRhs, T>(),
    }
}

/// Bools use the loops of u8.
pub const fn logical<O: Operation, R: Extremum>(_: Mode) -> Kernel {
    custom::<O, R, u8>(Mode::Forward)
}

pub const fn logical_extremum<O: Operation, R: Extremum>(_: Mode) -> Kernel {
    Kernel::of::<O, R>().with_extremum_loops::<O::Value, R, u8>()
}

pub const fn logical_per_edge<O: Operation>(mode: Mode) -> Kernel {
    per_edge::<O, u8>(mode)
}

pub const fn custom<O: Operation, R: Reducer, T: Stored>(mode: Mode) -> Kernel {
    let forward = Kernel::of::<O, R>().with_reduction_loops::<O, T>(LoopVariants::spmm::<
        O::Value,
        Plain<R>,
        T,
    >());
    match mode {
        Mode::Forward => forward,
        _ => forward
            .with_message_loops::<O, T>()
            .with_gradient_loops::<ReducerDerivative<R>, T>()
            .with_operand_gradient_loops::<O, T>(mode),
    }
}

pub const fn softmax<T: Stored>(mode: Mode) -> Kernel {
    // A backward call without the saved result recomputes it.
    let forward = Kernel::new()
        .with_softmax_loops::<ShiftedExp, T>()
        .with(&[LoopVariants::sddmm::<Divide, T>()]);
    match mode {
        Mode::Forward => forward,
        _ => {
            forward.with(&[spmm_sum::<Multiply, T>(), LoopVariants::sddmm::<SoftmaxGradient, T>()])
        }
    }
}

pub const fn gat<T: Stored>(mode: Mode) -> Kernel {
    let scores =
        Kernel::new().with_attention_loops::<T>(mode).with(&[LoopVariants::sddmm::<LeakySum, T>()]);
    match mode {
        Mode::Forward => scores,
        _ => scores.with(&[spmm_sum::<LeakySumGradient, T>()]),
    }
}

pub const fn gatv2<T: Stored>(mode: Mode) -> Kernel {
    let scores =
        Kernel::new().with_attention_loops::<T>(mode).with_sddmm_loops::<WeightedLeakySum, T>();
    match mode {
        Mode::Forward => scores,
        _ => scores
            .with(&[spmm_sum::<WeightedLeakySumGradient, T>(), spmm_sum::<WeightedLeakySum, T>()]),
    }
}

pub const fn dot_attention<T: Stored>(mode: Mode) -> Kernel {
    Kernel::new().with_attention_loops::<T>(mode).with(&[LoopVariants::sddmm::<Scaled, T>()])
}

pub const fn aggregate<T: Stored>(mode: Mode) -> Kernel {
    match mode {
        Mode::Forward => Kernel::new().with(&[LoopVariants::spmm::<Identity, Moments<false>, T>()]),
        _ => Kernel::new()
            .with(&[
                LoopVariants::spmm::<Identity, Moments<true>, T>(),
                LoopVariants::spmm::<Identity, WithArgmax<Min>, T>(),
                LoopVariants::spmm::<Identity, WithArgmax<Max>, T>(),
            ])
            .with(&[
                LoopVariants::masked_by_argmax::<MaskByArgmax, T>()[0],
                LoopVariants::sddmm::<ScaledAffine, T>(),
                spmm_sum::<Identity, T>(),
            ])
            .with(&[
                LoopVariants::sddmm::<Plus, T>(),
                LoopVariants::sddmm::<Multiply, T>(),
                LoopVariants::sddmm::<Minus, T>(),
            ])
            .with(&[LoopVariants::sddmm::<DeviationSlope, T>()]),
    }
}

/// The last stage of an expression, as the op that the constructors of reducers take. The
/// expression's own derivatives are [parts](Kernel::with_parts).
pub struct LastStage<F, const IS_SUMMED: bool>(PhantomData<F>);

impl<F: Formula, const IS_SUMMED: bool> Operation for LastStage<F, IS_SUMMED> {
    type Value = F;
    type GradLhs = Identity;
    type GradRhs = Identity;
    const CONTRACTS: bool = IS_SUMMED;
}

/// The softmax and the weighted sum of attention over expressions. All their stages are parts.
pub const fn attention<T: Stored>(mode: Mode) -> Kernel {
    Kernel::new().with_attention_loops::<T>(mode)
}

/// A part: a stage whose result other steps read.
pub const fn stage<F: Formula, const IS_SUMMED: bool, T: Stored>() -> Kernel {
    Kernel::new().with_message_loops::<LastStage<F, IS_SUMMED>, T>()
}

/// A part: a derivative of a stage.
pub const fn derivative<F: Formula, T: Stored>() -> Kernel {
    Kernel::new().with_gradient_loops::<F, T>()
}

/// A part: the steps that broadcast and add gradients, which one stage without a sum never needs.
pub const fn gradient_sums<T: Stored>() -> Kernel {
    Kernel::new().with(&[LoopVariants::sddmm::<Plus, T>(), LoopVariants::sddmm::<Broadcast, T>()])
}
