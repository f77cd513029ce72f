//! The trait that `modes!` implements and that loops are generic over.

#![forbid(unsafe_code)]

use std::marker::PhantomData;

use crate::ops::formula::Formula;
pub use crate::simd::{Isa, Vector};
use crate::simd::{Number, TracedFormula};

/// The maximum number of operands of a mode or an expression.
pub const MAX_ARITY: usize = 6;

/// A mode's formula on vectors of `C`.
pub trait ModeFormula<C: Number>: 'static {
    /// The number of operands.
    const ARITY: usize;
    /// The formula as an expression, for CUDA codegen.
    const EXPRESSION: TracedFormula;

    /// Evaluates the formula on the first [`ARITY`](Self::ARITY) operands.
    fn eval<S: Isa>(operands: [Vector<C, S>; MAX_ARITY]) -> Vector<C, S>;
}

/// The [`ModeFormula`] of a formula that a spec generated from an expression.
pub(super) struct SpecOp<F>(PhantomData<F>);

impl<F: Formula, C: Number> ModeFormula<C> for SpecOp<F> {
    const ARITY: usize = F::ARITY;
    const EXPRESSION: TracedFormula = TracedFormula::of::<F>();

    #[inline(always)]
    fn eval<S: Isa>(operands: [Vector<C, S>; MAX_ARITY]) -> Vector<C, S> {
        F::eval(&operands)
    }
}
