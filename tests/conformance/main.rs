//! The golden vectors of each family, on both paths and at each SIMD level the CPU has.
//!
//! `KERNELS_VECTORS` overrides the vector directory, for example with vectors from other seeds.

#[cfg(feature = "elementwise")]
mod elementwise;
#[cfg(feature = "graph")]
mod graph;
#[cfg(feature = "reduce")]
mod reduce;
#[cfg_attr(not(feature = "all-families"), allow(unused))]
mod vectors;
