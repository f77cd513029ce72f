//! Fast compute kernels, specialized from spec files.
//!
//! | Module | What it computes |
//! |---|---|
//! | `graph` | Message passing, softmax and attention on graphs, with gradients |
//! | `reduce` | Reductions and scans of dense arrays and sparse matrices |
//! | `elementwise` | Quantized, fixed-point and mixed-type elementwise modes |
//! | [`shape`] | Strided copies, broadcasting and coordinate iteration |
//! | `cuda` | Streams and arrays on a GPU, for the `cuda` module of each family |
//!
//! Each family is a cargo feature. Its functions describe a call on borrowed [`View`]s, and the
//! call's methods run it: `run` into a new [`Tensor`], or `run_into` the caller's buffer. A call
//! takes the specialization that a spec lists for its tuple, or else the generic path; `explain`
//! tells which, and the [`registry`] holds them all. Another crate adds its own with [`specs!`].
//!
//! Every [`Call`] runs on any [`Processor`], and takes arrays of [`Dyn`] where the dtype is known only
//! at run time.

// Expanded specs use `::kernels::` paths.
extern crate self as kernels;

#[doc(inline)]
pub use kernels_core::*;
use kernels_prebuilt as _;

include!(concat!(env!("OUT_DIR"), "/specs.rs"));

/// The examples in the manual run as tests.
#[cfg(all(doctest, feature = "all-families", feature = "cuda"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/calls.md")]
    struct Calls;
    #[doc = include_str!("../docs/graph.md")]
    struct Graph;
    #[doc = include_str!("../docs/expressions.md")]
    struct Expressions;
    #[doc = include_str!("../docs/reduce.md")]
    struct Reduce;
    #[doc = include_str!("../docs/elementwise.md")]
    struct Elementwise;
    #[doc = include_str!("../docs/cuda.md")]
    struct Cuda;
}
