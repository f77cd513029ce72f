//! The device interface, implemented by the CUDA driver, the launch recorder and the test emulator.

#![allow(missing_docs, clippy::missing_safety_doc, reason = "the trait states the contract")]

use std::time::Duration;

use super::source::Source;
use crate::{Error, Result};

/// A backend's opaque handle of a stream, an event, a CUDA graph or a loaded kernel.
pub type Handle = usize;

/// The dimensions of a 1-D launch: blocks per grid and threads per block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub blocks: usize,
    pub threads: u32,
}

impl Grid {
    pub const fn new(block_count: usize, threads_per_block: u32) -> Self {
        Self { blocks: block_count, threads: threads_per_block }
    }

    /// Returns an error if a dimension exceeds the limit of any supported GPU.
    pub(super) fn check_limits(self) -> Result<()> {
        let limits = [
            ("blocks per grid", i32::MAX as usize, self.blocks),
            ("threads per block", 1024, self.threads as usize),
        ];
        match limits.into_iter().find(|(_, limit, found)| found > limit) {
            Some((argument, limit, found)) => Err(Error::Limit { argument, limit, found }),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Properties {
    pub ordinal: usize,
    pub name: String,
    pub architecture: u32,
}

/// A stream capture in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capture {
    /// Unique within the process.
    pub id: u64,
    /// The CUDA graph that receives the work.
    pub graph: Handle,
}

/// Each method that takes a `stream` enqueues its work there, and blocks only where documented.
///
/// # Safety
/// An implementation must have the semantics of the CUDA driver. Callers must pass live handles of
/// this backend, and addresses that are valid for `byte_count` bytes. `byte_count` must not be 0.
pub unsafe trait Backend: Send + Sync {
    fn properties(&self) -> Properties;

    fn create_stream(&self) -> Result<Handle>;
    unsafe fn destroy_stream(&self, stream: Handle);
    /// Blocks until `stream` is idle.
    unsafe fn synchronize(&self, stream: Handle) -> Result<()>;
    /// Blocks until the work that `work` enqueues completes, and returns its device time.
    unsafe fn time(&self, stream: Handle, work: &mut dyn FnMut()) -> Result<Duration>;

    fn create_event(&self) -> Result<Handle>;
    unsafe fn destroy_event(&self, event: Handle);
    /// Makes `event` stand for the work already enqueued on `stream`.
    unsafe fn record_event(&self, stream: Handle, event: Handle) -> Result<()>;
    /// Makes future work on `stream` wait for the work that `event` stands for now.
    unsafe fn wait_for_event(&self, stream: Handle, event: Handle) -> Result<()>;
    unsafe fn is_event_complete(&self, event: Handle) -> Result<bool>;
    /// Blocks until the work of `event` completes.
    unsafe fn synchronize_event(&self, event: Handle) -> Result<()>;

    /// `None` if `stream` is not capturing, as is always so for a backend without CUDA graphs.
    unsafe fn get_capture(&self, _stream: Handle) -> Result<Option<Capture>> {
        Ok(None)
    }
    /// Keeps `value` until the graph of `capture` is destroyed and its launches have completed.
    unsafe fn retain_in_graph(&self, _capture: Capture, _value: Box<dyn Send>) -> Result<()> {
        unreachable!("`get_capture` returned no capture")
    }

    /// Returns a device address that is aligned to at least 16 bytes.
    unsafe fn allocate(&self, stream: Handle, bytes: usize) -> Result<u64>;
    unsafe fn free(&self, stream: Handle, address: u64);
    unsafe fn fill(
        &self,
        stream: Handle,
        destination: u64,
        byte: u8,
        byte_count: usize,
    ) -> Result<()>;
    unsafe fn copy(
        &self,
        stream: Handle,
        destination: u64,
        source: u64,
        byte_count: usize,
    ) -> Result<()>;
    /// `source` may be reused as soon as this returns.
    unsafe fn upload(
        &self,
        stream: Handle,
        destination: u64,
        source: *const u8,
        byte_count: usize,
    ) -> Result<()>;
    /// Blocks until the copy completes.
    unsafe fn download(
        &self,
        stream: Handle,
        destination: *mut u8,
        source: u64,
        byte_count: usize,
    ) -> Result<()>;

    /// Compiles and loads a kernel. It is never unloaded.
    fn load(&self, source: &Source) -> Result<Handle>;
    /// Copies `arguments` before it returns.
    unsafe fn launch(
        &self,
        stream: Handle,
        kernel: Handle,
        grid: Grid,
        arguments: *const [u8],
    ) -> Result<()>;
}
