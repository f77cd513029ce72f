//! The CUDA kernels, on the host emulator and, as ignored tests, through NVRTC and on a GPU.
//!
//! `.ci/cuda` runs what needs no GPU, and `.ci/gpu` the rest.

#![cfg(target_os = "linux")]

#[macro_use]
mod harness;
#[cfg(feature = "elementwise")]
mod elementwise;
mod emulator;
#[cfg(feature = "graph")]
mod graph;
#[path = "../support/ill_conditioned.rs"]
#[allow(dead_code, reason = "a build without some family leaves some unused")]
mod ill_conditioned;
#[cfg(feature = "reduce")]
mod reduce;
mod runtime;
#[path = "../conformance/vectors.rs"]
#[allow(unused, reason = "the CPU's tests use the rest")]
mod vectors;
