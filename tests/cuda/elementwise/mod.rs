//! The elementwise family on CUDA: golden vectors, and bitwise comparison with the CPU.

// The CPU's tests use the rest of these.
#[path = "../../elementwise/array.rs"]
mod array;
#[path = "../../conformance/elementwise_case.rs"]
mod case;
#[path = "../../elementwise/cast_case.rs"]
#[expect(dead_code)]
mod cast_case;
#[path = "../../elementwise/check.rs"]
#[expect(dead_code)]
mod check;
#[path = "../../elementwise/expression_oracle.rs"]
mod expression_oracle;
#[path = "../../elementwise/layouts.rs"]
mod layouts;
#[path = "../../elementwise/oracle.rs"]
#[allow(dead_code)]
mod oracle;
#[path = "../../elementwise/random_expression.rs"]
mod random_expression;

mod calls;
mod casts;
mod device;
mod expressions;
mod modes;
mod processors;
