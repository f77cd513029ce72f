//! The CUDA runtime that all kernel families share: streams, device arrays and the JIT compiler.
//!
//! Calls are asynchronous: they enqueue work on a [`Stream`] and return. Results stay in device
//! memory until [`Tensor::download`] synchronizes and copies them to the host.
//!
//! ```no_run
//! use kernels::cuda::{Stream, Tensor};
//!
//! let stream = Stream::new(0)?;
//! let on_device = Tensor::upload(&stream, &[1.0f32, 2.0, 3.0])?;
//! assert_eq!(*on_device.download()?, [1.0, 2.0, 3.0]);
//! # Ok::<(), kernels::Error>(())
//! ```

mod backend;
mod buffer;
mod cache;
mod capture;
mod compiler;
mod deferred;
mod device;
mod driver;
mod event;
#[cfg(any(feature = "elementwise", feature = "reduce"))]
mod indexer;
#[cfg(any(feature = "graph", feature = "reduce"))]
pub(crate) mod indices;
mod nvrtc;
mod recorder;
mod shared_buffer;
mod source;
mod stream;
mod tensor;
mod tuples;
mod view;

#[doc(hidden)]
pub use backend::{Backend, Capture, Grid, Handle, Properties};
#[doc(hidden)]
pub use buffer::Buffer;
pub use compiler::{Compiled, Compiler};
pub use device::Device;
#[doc(hidden)]
pub use device::PerDevice;
#[cfg(any(feature = "elementwise", feature = "reduce"))]
pub(crate) use indexer::{Divisor, Indexer};
#[doc(hidden)]
pub use recorder::record;
#[doc(hidden)]
pub use shared_buffer::SharedBuffer;
pub use source::Source;
#[doc(hidden)]
pub use source::Variant;
pub use stream::{Allocation, Allocator, Stream};
pub use tensor::Tensor;
pub(crate) use tuples::dispatch;
pub use tuples::sources;
#[doc(hidden)]
pub use tuples::{Kernel, Templates};
pub(crate) use view::RawDeviceView;
pub use view::{View, ViewMut};
