//! The elementwise family against an oracle that shares no code with it.

#![cfg(feature = "elementwise")]

mod array;
#[cfg(unix)]
mod bounds;
mod cases;
mod cast_case;
mod casts;
mod check;
mod custom;
mod erased;
mod errors;
mod expression_oracle;
mod expressions;
mod fixed_point;
mod fuzz;
#[cfg(unix)]
#[path = "../support/guarded.rs"]
mod guarded;
mod large_offsets;
mod layouts;
mod math;
mod oracle;
mod random_expression;
mod spec_ops;
mod tables;
mod threads;
mod tuples;
mod views;
