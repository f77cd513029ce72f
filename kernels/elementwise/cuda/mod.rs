//! GPU operands, for calls made [`on`](super::on) a stream. Results are bit-identical to the CPU's.
//!
//! ```no_run
//! use kernels::cuda::{Stream, Tensor};
//! use kernels::elementwise::cuda::quantized;
//! use kernels::elementwise::{self, Encoding, Mode};
//!
//! let stream = Stream::new(0)?;
//! let (x, y) = (Tensor::upload(&stream, &[10i8, 20])?, Tensor::upload(&stream, &[4i8])?);
//! let operands = [quantized(&x, Encoding::qint8(1.0)), quantized(&y, Encoding::qint8(0.5))];
//! let sum = elementwise::on(&stream).apply(Mode::QADD, operands).run::<i8>()?;
//! assert_eq!(*sum.download()?, [12, 22]);
//! # Ok::<(), kernels::Error>(())
//! ```
//!
//! No call synchronizes the stream. An array with a shift that is out of range fails a device-side assertion.

mod backend;
mod channel_cache;
mod codegen;
mod formula;
mod launch;
mod layout;
mod operand;

pub use operand::{in_place, packed, packed_flat, plain, quantized, scalar};
