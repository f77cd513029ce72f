//! The SIMD abstraction: the traits that formulas are generic over, and their implementations.

mod arithmetic;
mod codegen;
mod fallback;
mod integers;
mod isa;
mod lanes;
mod level;
mod math;
mod number;
mod reals;
mod saturating;
#[cfg(any(feature = "graph", feature = "reduce"))]
mod scalar;
mod scaling;
mod stored;
mod vector;

pub use arithmetic::Arithmetic;
#[cfg(feature = "elementwise")]
pub(crate) use arithmetic::{f64_to_small_integers, small_integers_to_f64};
#[cfg(all(feature = "cuda", feature = "elementwise"))]
pub(crate) use codegen::{Function as CudaFunction, emit_formula};
pub use codegen::{Symbol, TracedFormula};
#[cfg(feature = "cuda")]
pub(crate) use codegen::{emit_function, format_f64, format_list};
use fallback::{LibmFunction, apply_fallback};
use fearless_simd::prelude;
pub use integers::Integers;
pub use isa::{
    Isa, fence_non_temporal, fence_non_temporal_on_drop, prefetch, prefetch_l2, prevent_unrolling,
};
pub use lanes::Lanes;
pub use level::SimdLevel;
pub(crate) use level::{Base, Cpu, base, with_simd};
pub(crate) use math::single::{if_greater, if_less};
pub use number::Number;
pub use reals::Reals;
#[cfg(all(feature = "cuda", feature = "elementwise"))]
pub(crate) use reals::emit_cuda_function;
pub(crate) use saturating::Saturating;
#[cfg(any(feature = "graph", feature = "reduce"))]
pub(crate) use scalar::{Primitive, Scalar};
pub(crate) use scaling::{scale_by_exponent, split_exponent};
pub use stored::Stored;
pub use vector::Vector;

/// The size of a cache line, and of the widest vector.
pub(crate) const CACHE_LINE_BYTES: usize = 64;

/// The maximum number of cache lines to prefetch per row. The hardware prefetcher covers the rest.
pub(crate) const PREFETCH_LINES: usize = 16;
