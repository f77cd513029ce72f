//! The specializations of the spec files that `kernels` ships. Use them through `kernels`.

// Expanded specs use `::kernels::` paths.
extern crate kernels_core as kernels;

include!(concat!(env!("OUT_DIR"), "/specs.rs"));
