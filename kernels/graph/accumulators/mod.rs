//! The state that an SpMM keeps for each column of a row, written once for the CPU and CUDA.

mod accumulated;
mod accumulator;
mod basic;
#[cfg(feature = "cuda")]
mod methods;
mod moments;
mod products;

pub(super) use accumulated::Accumulated;
pub(super) use accumulator::Accumulator;
pub(super) use basic::{CompensatedSum, IntegerMean, Plain, ScaledSum, WithArgmax};
#[cfg(feature = "cuda")]
pub(super) use methods::{AccumulatorMethod, MethodRecorder, record_method};
pub(super) use moments::{Moments, ScaledMoments};
pub(super) use products::{Factors, ScaledProduct, multiply_by_other_factors};
