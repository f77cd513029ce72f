//! Stream capture, which records work into a CUDA graph instead of running it.
//!
//! Launches, fills and device copies are captured. Uploads and allocations from the library's pool
//! run at once on the device's side stream, and the graph keeps their memory alive. Anything that
//! waits for the capturing stream is refused before it reaches the driver, so the capture stays
//! valid.

use super::backend::Capture;
use super::shared_buffer::SharedBuffer;
use super::stream::{Allocation, Stream};
use crate::{Error, Result};

impl Stream {
    pub(super) fn get_capture(&self) -> Result<Option<Capture>> {
        // SAFETY: the stream handle is valid while `self` exists.
        unsafe { self.backend().get_capture(self.handle()) }
    }

    /// Returns an error that names `action` if the stream is capturing.
    pub(crate) fn check_not_capturing(&self, action: &str) -> Result<()> {
        match self.get_capture()? {
            None => Ok(()),
            Some(_) => Err(Error::Cuda(format!("cannot {action} during CUDA graph capture"))),
        }
    }

    /// As [`check_not_capturing`](Self::check_not_capturing), for what only a first call does.
    pub(crate) fn check_warmed_up(&self, action: &str) -> Result<()> {
        self.check_not_capturing(action).map_err(|error| match error {
            Error::Cuda(message) => {
                Error::Cuda(format!("{message}; run the same call once before the capture"))
            }
            other => other,
        })
    }

    /// Makes `buffer`, which is from the side stream, an allocation of this capturing stream.
    pub(super) fn adopt_for_capture(&self, buffer: SharedBuffer) -> Result<Box<dyn Allocation>> {
        let address = buffer.get_device_address(self)?;
        Ok(Box::new(CapturedAllocation { buffer: Some(buffer), address, stream: self.clone() }))
    }
}

/// Memory that is freed once both this and the CUDA graph are gone.
struct CapturedAllocation {
    buffer: Option<SharedBuffer>,
    address: u64,
    stream: Stream,
}

impl Allocation for CapturedAllocation {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for CapturedAllocation {
    /// The side stream frees the memory, so it must follow any use after the capture.
    fn drop(&mut self) {
        let order_side_stream = || match self.stream.get_capture()? {
            Some(_) => Ok(true),
            None => self.stream.device().get_side_stream()?.wait_for_stream(&self.stream),
        };
        if order_side_stream().is_err() {
            std::mem::forget(self.buffer.take());
        }
    }
}
