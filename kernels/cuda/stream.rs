//! CUDA streams and their device memory allocators.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::backend::{Backend, Grid, Handle};
use super::buffer::Buffer;
use super::deferred::drop_completed;
use super::device::Device;
use super::event::Event;
use super::source::Variant;
use crate::{DType, Result};

/// A device memory allocator for results and scratch buffers, replacing the library's memory pool.
///
/// # Safety
/// The memory must be on the stream's device, be at least `bytes` long and 16-byte aligned, and be
/// usable by all work enqueued on the stream afterwards. After its [`Allocation`] is dropped, it
/// may be reused only by work ordered after everything enqueued on the stream before the drop.
pub unsafe trait Allocator: Send + Sync {
    /// `bytes` is never 0.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>>;

    /// Allocates the `bytes` of a row-major result, so that a library can create its own array
    /// type at once.
    fn allocate_tensor(
        &self,
        bytes: usize,
        _dtype: DType,
        _shape: &[usize],
    ) -> Result<Box<dyn Allocation>> {
        self.allocate(bytes)
    }
}

/// Device memory that goes back to its [`Allocator`] when this is dropped.
pub trait Allocation: Any + Send + Sync {
    /// The device address of the first byte.
    fn address(&self) -> u64;
}

/// A CUDA stream: an ordered queue of work on a GPU. Clones refer to the same stream.
///
/// A [`Tensor`](super::Tensor) may be used on any stream of its device: the library orders
/// conflicting accesses with events, without blocking the host.
#[derive(Clone)]
pub struct Stream {
    state: Arc<StreamState>,
    allocator: Option<Arc<dyn Allocator>>,
}

struct StreamState {
    device: Device,
    handle: Handle,
    is_owned: bool,
    /// Recorded after each launch, once the stream has read another stream's `SharedBuffer`.
    last_launch: OnceLock<Arc<Event>>,
    /// The addresses of pool allocations that were dropped during a capture.
    pending_frees: Mutex<Vec<u64>>,
}

impl StreamState {
    /// Frees `address` and any pending allocations, unless a capture would record that.
    fn free(&self, address: Option<u64>) {
        let (backend, handle) = (self.device.backend(), self.handle);
        let mut addresses = self.pending_frees.lock().unwrap_or_else(PoisonError::into_inner);
        addresses.extend(address);
        // SAFETY: `handle` is valid while `self` exists. Each address is an unused pool allocation,
        // and `Buffer::release` ordered the stream after every access to it.
        unsafe {
            if !addresses.is_empty() && backend.get_capture(handle) == Ok(None) {
                addresses.drain(..).for_each(|address| backend.free(handle, address));
            }
        }
    }
}

impl Drop for StreamState {
    fn drop(&mut self) {
        self.free(None);
        if self.is_owned {
            // SAFETY: `self` owns the handle. Work that is already enqueued still completes.
            unsafe { self.device.backend().destroy_stream(self.handle) }
        }
    }
}

impl Stream {
    /// Creates a stream on the GPU with index `ordinal`.
    pub fn new(ordinal: usize) -> Result<Self> {
        Self::on(&Device::new(ordinal)?)
    }

    /// Creates a stream on `device`.
    pub fn on(device: &Device) -> Result<Self> {
        let handle = device.backend().create_stream()?;
        Ok(Self::from_handle(device.clone(), handle, true))
    }

    /// Wraps an external `CUstream` or `cudaStream_t`. Null is the legacy default stream.
    ///
    /// # Safety
    /// `raw` must be a stream of the primary context of GPU `ordinal`, other than the per-thread
    /// default, and outlive the result, its clones and every tensor that is used on it. Unless it
    /// has an [`Allocator`], it must also outlive every graph and matrix that is used on it.
    pub unsafe fn borrowed(ordinal: usize, raw: *mut c_void) -> Result<Self> {
        Ok(Self::from_handle(Device::new(ordinal)?, raw as Handle, false))
    }

    fn from_handle(device: Device, handle: Handle, is_owned: bool) -> Self {
        let (last_launch, pending_frees) = Default::default();
        let state = StreamState { device, handle, is_owned, last_launch, pending_frees };
        Self { state: Arc::new(state), allocator: None }
    }

    /// Returns the same stream, allocating from `allocator`.
    #[must_use]
    pub fn with_allocator(self, allocator: Arc<dyn Allocator>) -> Self {
        Self { allocator: Some(allocator), ..self }
    }

    /// The device that the stream runs on.
    pub fn device(&self) -> &Device {
        &self.state.device
    }

    /// Its `CUstream`, for other libraries to queue work on.
    pub fn as_raw(&self) -> *mut c_void {
        self.handle() as *mut c_void
    }

    /// Blocks until all enqueued work completes.
    pub fn synchronize(&self) -> Result<()> {
        self.check_not_capturing("synchronize a stream")?;
        // SAFETY: the stream handle is valid while `self` exists.
        unsafe { self.backend().synchronize(self.handle()) }?;
        drop_completed();
        Ok(())
    }

    /// Blocks until the work that `work` enqueues on this stream completes; times it with events.
    pub fn time(&self, mut work: impl FnMut()) -> Result<Duration> {
        self.check_not_capturing("time a stream")?;
        // SAFETY: the stream handle is valid while `self` exists.
        unsafe { self.backend().time(self.handle(), &mut work) }
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        self.device().backend()
    }

    pub(super) fn handle(&self) -> Handle {
        self.state.handle
    }

    /// Makes future work wait for the work already enqueued on `earlier`, on the same device.
    ///
    /// Returns false if only this stream is capturing. CUDA forbids that dependency, and leaves it
    /// to whoever launches the graph.
    pub(super) fn wait_for_stream(&self, earlier: &Self) -> Result<bool> {
        if self == earlier {
            return Ok(true);
        }
        match (self.get_capture()?, earlier.get_capture()?) {
            (Some(_), None) => return Ok(false),
            (capture, earlier_capture) if capture == earlier_capture => {}
            _ => earlier.check_not_capturing("use a stream's tensor on an uncaptured stream")?,
        }
        Event::new(earlier)?.enqueue_wait(self).map(|()| true)
    }

    /// Returns an event that each later launch outside a capture records.
    pub(super) fn track_launches(&self) -> Result<&Arc<Event>> {
        if let Some(event) = self.state.last_launch.get() {
            return Ok(event);
        }
        let event = self.device().get_launch_event(self)?;
        Ok(self.state.last_launch.get_or_init(|| event))
    }

    /// `bytes` must not be 0.
    pub(super) fn allocate_raw(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        if let Some(allocator) = &self.allocator {
            return allocator.allocate(bytes);
        }
        if self.get_capture()?.is_some() {
            let buffer = self.device().get_side_stream()?.allocate(bytes)?;
            return self.adopt_for_capture(buffer.into_shared()?);
        }
        // SAFETY: the stream handle is valid while `self` exists.
        let address = unsafe { self.backend().allocate(self.handle(), bytes) }?;
        Ok(Box::new(PoolAllocation { address, stream: self.clone() }))
    }

    /// Allocates the `bytes` of an uninitialized array.
    pub(super) fn allocate_tensor(
        &self,
        bytes: usize,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Buffer> {
        let Some(allocator) = self.allocator.as_ref().filter(|_| bytes > 0) else {
            return self.allocate(bytes);
        };
        Ok(self.wrap_allocation(Some(allocator.allocate_tensor(bytes, dtype, shape)?), bytes))
    }
}

#[doc(hidden)]
impl Stream {
    /// Enqueues the kernel of `variant`, compiling and loading it on first use on the device.
    ///
    /// # Safety
    /// `A` must have the layout of the kernel's `Args`, and the kernel must support `grid`.
    /// Device addresses in `arguments` must stay valid until the kernel completes.
    pub unsafe fn launch<A>(
        &self,
        variant: &impl Variant,
        grid: Grid,
        arguments: &A,
    ) -> Result<()> {
        const { assert!(size_of::<A>() <= 4096, "a kernel takes at most 4 KB of arguments") };
        if grid.blocks == 0 {
            return Ok(());
        }
        grid.check_limits()?;
        let kernel = match self.device().get_kernel(variant) {
            Some(kernel) => kernel,
            None => {
                self.check_warmed_up("load a kernel")?;
                self.device().load_kernel(variant)?
            }
        };
        let bytes = std::ptr::slice_from_raw_parts((&raw const *arguments).cast(), size_of::<A>());
        // SAFETY: `kernel` is loaded on this stream's device. The caller guarantees the layout of
        // `arguments`, the validity of its addresses, and that the kernel supports `grid`.
        unsafe { self.backend().launch(self.handle(), kernel, grid, bytes) }?;
        match self.state.last_launch.get() {
            Some(event) if self.get_capture()?.is_none() => event.record(self),
            _ => Ok(()),
        }
    }
}

/// An allocation from the library's memory pool on the device.
struct PoolAllocation {
    address: u64,
    stream: Stream,
}

impl Allocation for PoolAllocation {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for PoolAllocation {
    fn drop(&mut self) {
        self.stream.state.free(Some(self.address));
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.handle() == other.handle() && self.device() == other.device()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:#x} on {:?})", self.handle(), self.device())
    }
}
