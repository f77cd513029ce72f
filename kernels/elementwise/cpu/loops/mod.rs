//! The SIMD loops. Each processes a chunk of contiguous elements, and is independent of shapes.

mod binary_8bit;
pub mod codec;
mod division;
mod fixed_point;
mod fused;
pub(super) mod lookup;
pub(super) mod nibbles;
mod per_channel;
mod plain;

pub(super) use division::Divisor;
pub(super) use fixed_point::{BinaryOp, FixedPoint};
pub(crate) use fused::{Loop, MAX_VECTOR_BYTES};
