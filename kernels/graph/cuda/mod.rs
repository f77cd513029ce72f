//! The CUDA backend for edge programs: fused SpMM and SDDMM kernels, generated at run time.
//!
//! Each pass of an edge program is lowered to a `DeviceProgram`, which is split into launches wherever a
//! reduction's result is read or shapes are incompatible. Each launch runs `edge_loop.cu` with the
//! program's formulas emitted into it, and then `merge_chunks.cu` if the graph has split rows.
//! Lengths and strides are kernel arguments, so one kernel serves all feature widths that have the
//! same lane layout.

mod accumulator;
mod arrays;
mod backend;
mod codegen;
mod copies;
mod device_order;
mod launch;
mod launch_config;
mod lower;
mod program;
mod row_schedule;
mod run;
mod upload;

pub(super) use backend::accumulate_on_stream;
pub(super) use copies::widen_argmax;
