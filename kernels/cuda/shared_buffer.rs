//! Device memory that is written once and then read on any stream, such as a graph's indices.

#![allow(missing_docs, reason = "only families and their tests use it")]

use std::sync::{Arc, Mutex, PoisonError};

use super::backend::{Capture, Handle};
use super::deferred::{defer_drop, drop_completed};
use super::device::Device;
use super::event::Event;
use super::stream::{Allocation, Stream};
use crate::{Error, Result};

/// An immutable device buffer. It refers to streams only through events, so it may outlive them,
/// and each CUDA graph that reads it keeps it alive.
#[derive(Clone)]
pub struct SharedBuffer {
    memory: Arc<SharedMemory>,
    /// 0 if `byte_count` is.
    address: u64,
    byte_count: usize,
}

struct SharedMemory {
    /// `None` if it is empty.
    allocation: Option<Box<dyn Allocation>>,
    device: Device,
    /// The stream that allocated and wrote it. The handle is only compared.
    owner_stream: Handle,
    /// The id of the capture that wrote it, if any. Only a replay gives it its contents.
    owner_capture: Option<u64>,
    written: Event,
    readers: Mutex<Readers>,
}

#[derive(Default)]
struct Readers {
    /// For each other stream that has read the buffer, the event after its latest launch.
    last_launches: Vec<Arc<Event>>,
    /// The id of the latest capture whose graph keeps the buffer alive.
    capture: Option<u64>,
}

impl SharedBuffer {
    /// `stream` must have made `allocation`, and be ordered after every access to it.
    pub(super) fn new(
        stream: &Stream,
        allocation: Option<Box<dyn Allocation>>,
        byte_count: usize,
    ) -> Result<Self> {
        drop_completed();
        let address = allocation.as_ref().map_or(0, |allocation| allocation.address());
        let memory = Arc::new(SharedMemory {
            allocation,
            device: stream.device().clone(),
            owner_stream: stream.handle(),
            owner_capture: stream.get_capture()?.map(|capture| capture.id),
            written: Event::new(stream)?,
            readers: Mutex::default(),
        });
        Ok(Self { memory, address, byte_count })
    }

    /// Consecutive parts of these sizes, which share the allocation.
    pub fn split<const N: usize>(self, byte_counts: [usize; N]) -> [Self; N] {
        assert!(
            byte_counts.iter().sum::<usize>() <= self.byte_count,
            "the parts exceed the buffer"
        );
        let mut end = self.address;
        byte_counts.map(|byte_count| {
            end += byte_count as u64;
            let address = if byte_count == 0 { 0 } else { end - byte_count as u64 };
            Self { memory: self.memory.clone(), address, byte_count }
        })
    }

    pub fn bytes(&self) -> usize {
        self.byte_count
    }

    pub fn device(&self) -> &Device {
        &self.memory.device
    }

    /// Whether a CUDA graph writes it, so that only captured work may read it.
    pub fn is_captured(&self) -> bool {
        self.memory.owner_capture.is_some()
    }

    /// Orders `stream` after the write, and returns the device address for launches on `stream`.
    pub fn get_device_address(&self, stream: &Stream) -> Result<u64> {
        let memory = &*self.memory;
        stream.device().check_same_device("buffer", &memory.device)?;
        let capture = stream.get_capture()?;
        if (stream.handle(), capture.map(|capture| capture.id))
            == (memory.owner_stream, memory.owner_capture)
        {
            return Ok(self.address);
        }
        let mut readers = memory.readers.lock().unwrap_or_else(PoisonError::into_inner);
        match capture {
            Some(capture) => self.add_captured_reader(&mut readers, stream, capture)?,
            None => {
                self.check_not_captured()?;
                let last_launch = stream.track_launches()?;
                if !readers.last_launches.iter().any(|event| Arc::ptr_eq(event, last_launch)) {
                    memory.written.enqueue_wait(stream)?;
                    readers.last_launches.push(last_launch.clone());
                }
            }
        }
        Ok(self.address)
    }

    /// Blocks and copies the contents to the host.
    pub fn download(&self) -> Result<crate::Tensor<u32>> {
        let len = self.byte_count / size_of::<u32>();
        self.check_not_captured()?;
        let (mut values, stream) =
            (crate::Tensor::<u32>::zeros(&[len])?, self.device().get_side_stream()?);
        if len > 0 {
            self.memory.written.synchronize()?;
            let (destination, byte_count) = (values.as_mut_ptr(), len * size_of::<u32>());
            // SAFETY: both ranges have `byte_count` bytes, and the write has completed.
            unsafe {
                let destination = destination.cast();
                stream.backend().download(stream.handle(), destination, self.address, byte_count)
            }?;
        }
        Ok(values)
    }

    fn add_captured_reader(
        &self,
        readers: &mut Readers,
        stream: &Stream,
        capture: Capture,
    ) -> Result<()> {
        let is_retained = readers.capture == Some(capture.id);
        match self.memory.owner_capture {
            Some(id) if id == capture.id => self.memory.written.enqueue_wait(stream)?,
            // A capture cannot depend on work outside it, so the host waits for that instead.
            None if !is_retained => self.memory.written.synchronize()?,
            _ => {}
        }
        if !is_retained {
            // SAFETY: `capture` is in progress on `stream`, so its graph is live.
            unsafe { stream.backend().retain_in_graph(capture, Box::new(self.clone())) }?;
            readers.capture = Some(capture.id);
        }
        Ok(())
    }

    fn check_not_captured(&self) -> Result<()> {
        let message = "indices that were built during CUDA graph capture are valid only in \
                       captured calls; build them again outside the capture";
        if self.is_captured() { Err(Error::Cuda(message.to_owned())) } else { Ok(()) }
    }
}

impl Drop for SharedMemory {
    /// The allocator orders reuse only after `owner_stream`, so other readers must complete first.
    fn drop(&mut self) {
        let readers = self.readers.get_mut().unwrap_or_else(PoisonError::into_inner);
        let Some(allocation) = self.allocation.take_if(|_| !readers.last_launches.is_empty())
        else {
            return;
        };
        // Later launches record those events again, so the side stream joins their current state.
        let last_use = self.device.get_side_stream().and_then(|stream| {
            readers.last_launches.iter().try_for_each(|event| event.enqueue_wait(stream))?;
            Event::new(stream)
        });
        match last_use {
            Ok(event) => defer_drop(Box::new(allocation), Some(event)),
            Err(_) => std::mem::forget(allocation),
        }
    }
}
