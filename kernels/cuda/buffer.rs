//! Owned device memory, with synchronization between the streams that access it.

#![allow(missing_docs, reason = "only families and their tests use it")]

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::device::Device;
use super::shared_buffer::SharedBuffer;
use super::stream::{Allocation, Stream};
use crate::Result;

/// A 16-byte aligned device buffer. Dropping it frees the memory after all enqueued accesses.
pub struct Buffer {
    /// `None` if `bytes` is 0.
    allocation: Option<Box<dyn Allocation>>,
    address: u64,
    bytes: usize,
    /// The stream that it was allocated on, and is freed on.
    owner_stream: Stream,
    accesses: Mutex<StreamAccesses>,
}

/// The streams that may have pending accesses to a buffer.
struct StreamAccesses {
    writer: Stream,
    /// The other streams that have read it since the last write. Each is ordered after `writer`.
    readers: Vec<Stream>,
}

#[doc(hidden)]
impl Stream {
    /// Allocates an uninitialized buffer.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let allocation = (bytes > 0).then(|| self.allocate_raw(bytes)).transpose()?;
        Ok(self.wrap_allocation(allocation, bytes))
    }

    /// `allocation` must have been made on this stream, with `bytes` bytes.
    pub(super) fn wrap_allocation(
        &self,
        allocation: Option<Box<dyn Allocation>>,
        bytes: usize,
    ) -> Buffer {
        let address = allocation.as_ref().map_or(0, |allocation| allocation.address());
        let accesses = Mutex::new(StreamAccesses { writer: self.clone(), readers: Vec::new() });
        Buffer { allocation, address, bytes, owner_stream: self.clone(), accesses }
    }

    pub fn zeroed(&self, bytes: usize) -> Result<Buffer> {
        let buffer = self.allocate(bytes)?;
        if bytes > 0 {
            // SAFETY: `buffer` was just allocated on this stream with `bytes` bytes.
            unsafe { self.backend().fill(self.handle(), buffer.address, 0, bytes) }?;
        }
        Ok(buffer)
    }

    /// Under capture the copy runs at once, into memory that the CUDA graph keeps alive.
    pub fn upload<T: Copy>(&self, values: &[T]) -> Result<Buffer> {
        if size_of_val(values) > 0 && self.get_capture()?.is_some() {
            let allocation = self.adopt_for_capture(self.upload_shared(values)?)?;
            return Ok(self.wrap_allocation(Some(allocation), size_of_val(values)));
        }
        let buffer = self.allocate(size_of_val(values))?;
        if buffer.bytes > 0 {
            let source = values.as_ptr().cast();
            // SAFETY: `buffer` was just allocated on this stream with the size of `values`.
            unsafe { self.backend().upload(self.handle(), buffer.address, source, buffer.bytes) }?;
        }
        Ok(buffer)
    }

    /// Uploads `values` for a cache. They are valid inside and outside any capture.
    pub fn upload_shared<T: Copy>(&self, values: &[T]) -> Result<SharedBuffer> {
        let is_capturing = self.get_capture()?.is_some();
        let stream = if is_capturing { self.device().get_side_stream()? } else { self };
        stream.upload(values)?.into_shared()
    }
}

impl Buffer {
    /// Makes the buffer immutable. Every write to it must already be enqueued.
    pub fn into_shared(mut self) -> Result<SharedBuffer> {
        let allocation = self.release()?;
        SharedBuffer::new(&self.owner_stream, allocation, self.bytes)
    }

    /// The device address, for use on the allocating stream.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Orders `stream` after the last write, and returns the device address for reading on it.
    pub fn get_device_address(&self, stream: &Stream) -> Result<u64> {
        stream.device().check_same_device("buffer", self.device())?;
        let mut accesses = self.lock_accesses();
        if accesses.writer != *stream
            && !accesses.readers.contains(stream)
            && stream.wait_for_stream(&accesses.writer)?
        {
            accesses.readers.push(stream.clone());
        }
        Ok(self.address)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn stream(&self) -> &Stream {
        &self.owner_stream
    }

    pub fn device(&self) -> &Device {
        self.owner_stream.device()
    }

    /// # Safety
    /// `destination` and this buffer must each have at least `byte_count` bytes.
    pub(super) unsafe fn download_to(&self, destination: *mut u8, byte_count: usize) -> Result<()> {
        if byte_count == 0 {
            return Ok(());
        }
        let stream = self.lock_accesses().writer.clone();
        stream.check_not_capturing("copy to the host")?;
        // SAFETY: `stream` is live, and the caller guarantees `byte_count` bytes in both ranges.
        unsafe { stream.backend().download(stream.handle(), destination, self.address, byte_count) }
    }

    /// Orders `stream`, which must be on the buffer's device, after all pending accesses, and
    /// records it as the writer.
    pub(super) fn acquire_for_write(&self, stream: &Stream) -> Result<()> {
        let mut accesses = self.lock_accesses();
        accesses
            .readers
            .iter()
            .chain([&accesses.writer])
            .try_for_each(|other| stream.wait_for_stream(other).map(drop))?;
        *accesses = StreamAccesses { writer: stream.clone(), readers: Vec::new() };
        Ok(())
    }

    /// Takes the allocation, after ordering `owner_stream` after all pending accesses.
    pub(super) fn release(&mut self) -> Result<Option<Box<dyn Allocation>>> {
        self.acquire_for_write(&self.owner_stream).map(|()| self.allocation.take())
    }

    fn lock_accesses(&self) -> MutexGuard<'_, StreamAccesses> {
        self.accesses.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.release().is_err() {
            // Leak the memory, since another stream may still access it.
            std::mem::forget(self.allocation.take());
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes on {})", self.bytes, self.device())
    }
}
