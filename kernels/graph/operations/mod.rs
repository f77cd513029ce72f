//! The shape checks and edge programs of each [`Operation`](super::Operation), forward and backward.

#![forbid(unsafe_code)]

pub(super) mod aggregate;
pub(super) mod attention;
mod builder;
pub(super) mod expression;
mod gradient;
pub(super) mod message;
mod normalizers;
mod row_reduction;
pub(super) mod softmax;

pub(super) use builder::ProgramBuilder;
