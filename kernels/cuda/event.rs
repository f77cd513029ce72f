//! CUDA events, which order streams and outlive them.

use super::backend::Handle;
use super::device::Device;
use super::stream::Stream;
use crate::Result;

/// The work that was enqueued on a stream when this was last recorded.
pub(super) struct Event {
    device: Device,
    handle: Handle,
}

// Each unsafe block passes the handles of an `Event` and a `Stream`, which are live while those are.
#[expect(clippy::undocumented_unsafe_blocks, reason = "they share the reason above")]
impl Event {
    /// An event for the work already enqueued on `stream`.
    pub fn new(stream: &Stream) -> Result<Self> {
        let event =
            Self { device: stream.device().clone(), handle: stream.backend().create_event()? };
        event.record(stream).map(|()| event)
    }

    pub fn record(&self, stream: &Stream) -> Result<()> {
        unsafe { self.device.backend().record_event(stream.handle(), self.handle) }
    }

    /// Makes future work on `stream` wait for this event, without blocking the host.
    pub fn enqueue_wait(&self, stream: &Stream) -> Result<()> {
        unsafe { self.device.backend().wait_for_event(stream.handle(), self.handle) }
    }

    pub fn is_complete(&self) -> Result<bool> {
        unsafe { self.device.backend().is_event_complete(self.handle) }
    }

    /// Blocks until the work completes.
    pub fn synchronize(&self) -> Result<()> {
        unsafe { self.device.backend().synchronize_event(self.handle) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event. The driver defers destroying a pending event.
        unsafe { self.device.backend().destroy_event(self.handle) }
    }
}
