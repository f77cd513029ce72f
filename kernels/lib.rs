//! The calls, loops and registry of `kernels`, which re-exports this crate and adds the
//! specializations.

#![warn(missing_docs)]
// Items that only the families use are dead code when some family is disabled.
#![cfg_attr(
    not(all(feature = "graph", feature = "reduce", feature = "elementwise")),
    allow(unused)
)]

mod backend;
mod call;
#[cfg(feature = "cuda")]
pub mod cuda;
mod device;
mod dtype;
#[cfg(feature = "elementwise")]
pub mod elementwise;
mod error;
mod expression_keys;
mod float_env;
#[cfg(feature = "graph")]
pub mod graph;
mod ops;
mod parallel;
mod plan;
#[cfg(feature = "reduce")]
pub mod reduce;
pub mod registry;
pub mod shape;
mod simd;
mod tensor;

pub use backend::Request;
pub use call::{Call, Prepared};
pub use device::{Host, Processor};
pub use dtype::{DTypeVisitor, DataType, Dyn, Element, visit_dtype};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use kernels_macros::specs;
pub use kernels_spec::{DType, Expression, ExpressionError};
pub use num_complex::{Complex32, Complex64};
pub use ops::binary::Op;
pub use parallel::{Pool, forget_workers, set_pool};
pub use registry::{Explanation, Options, Path};
pub use simd::{Arithmetic, Integers, Lanes, Reals, SimdLevel, Stored};
pub use tensor::owned::Tensor;
pub use tensor::view::{View, ViewMut};

/// The traits behind [`formulas!`], [`ops!`] and [`reducers!`], and the built-in ops and reducers.
pub mod extend {
    #[doc(hidden)]
    pub use paste::paste;

    pub use crate::ops::binary::Operation;
    pub use crate::ops::binary::built_in::*;
    #[doc(hidden)]
    pub use crate::ops::binary::{Definition, Role};
    pub use crate::ops::formula::{Formula, MAX_OPERANDS, Operands};
    pub use crate::ops::reducers::Reducer;
    pub use crate::ops::reducers::built_in::*;
    #[doc(hidden)]
    pub use crate::ops::reducers::{Combiner, ReducerDerivative, Registration};
    #[doc(hidden)]
    pub use crate::ops::{dual::Partial, formula::Blocks, functions};
    #[doc(hidden)]
    pub use crate::simd::TracedFormula;
}
