//! Elementwise modes and expressions on float, integer and quantized arrays, with broadcasting.
//!
//! ```
//! use kernels::elementwise::{Encoding, Mode, apply, quantized};
//!
//! let x = quantized(&[10i8, 20], Encoding::qint8(1.0));
//! let y = quantized(&[4i8], Encoding::qint8(0.5));
//! let sum = apply(Mode::QADD, [x, y]).output(Encoding::qint8(1.0)).run::<i8>()?;
//! assert_eq!(*sum, [12, 22]);
//! # Ok::<(), kernels::Error>(())
//! ```
//!
//! A quantized mode dequantizes its operands to f32, evaluates its formula, divides by the output
//! scale, rounds and saturates. Results do not depend on the path, the SIMD level or the thread
//! count.

mod arrays;
mod call;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod dtypes;
mod expression;
#[doc(hidden)]
pub mod formula;
#[doc(hidden)]
pub mod kernel;
mod mode;
mod modes;
mod operand;
mod operation;
mod plan;
mod quantization;
mod scalar;
mod shifts;

pub use call::{
    Call, Inferred, On, Prepared, Request, apply, dequantize, on, quantize, requantize,
};
#[doc(hidden)]
pub use cpu::flat::FlatOperand;
pub use cpu::tabulate::{Tabulated, tabulate};
pub use kernels_spec::{Domain, Signature};
#[doc(hidden)]
pub use mode::Definition;
pub use mode::Mode;
pub use operand::{Operand, in_place, packed, packed_flat, plain, quantized, scalar};
pub use operation::Operation;
pub use quantization::{Encoding, Packing, Rounding};
