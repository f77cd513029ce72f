//! A backend that records kernel launches without executing them.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use super::backend::{Backend, Grid, Handle, Properties};
use super::{Device, Source, Stream};
use crate::{Error, Result};

/// Indexed by kernel handle.
static LOADED_SOURCES: Mutex<Vec<Source>> = Mutex::new(Vec::new());

thread_local! {
    static LAUNCHED_KERNELS: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// Returns the distinct kernels that `work` launches. Its stream allocates no real memory.
pub fn record(work: impl FnOnce(&Stream) -> Result<()>) -> Result<Vec<Source>> {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| Device::with_backend(Box::new(Recorder)));
    let result = work(&Stream::on(&DEVICE)?);
    let (launched, loaded) =
        (LAUNCHED_KERNELS.take(), LOADED_SOURCES.lock().unwrap_or_else(PoisonError::into_inner));
    result.map(|()| launched.into_iter().map(|kernel| loaded[kernel].clone()).collect())
}

struct Recorder;

// SAFETY: `download` always fails, so the skipped writes are not observable.
unsafe impl Backend for Recorder {
    fn properties(&self) -> Properties {
        Properties { ordinal: 0, name: "recorder".to_owned(), architecture: 0 }
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(0)
    }

    unsafe fn destroy_stream(&self, _: Handle) {}

    unsafe fn synchronize(&self, _: Handle) -> Result<()> {
        Ok(())
    }

    fn create_event(&self) -> Result<Handle> {
        Ok(0)
    }

    unsafe fn destroy_event(&self, _: Handle) {}

    unsafe fn record_event(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn wait_for_event(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn is_event_complete(&self, _: Handle) -> Result<bool> {
        Ok(true)
    }

    unsafe fn synchronize_event(&self, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn time(&self, _: Handle, work: &mut dyn FnMut()) -> Result<Duration> {
        work();
        Ok(Duration::ZERO)
    }

    /// Addresses are distinct and aligned, since calls use them to detect aliasing and vectorize.
    unsafe fn allocate(&self, _: Handle, bytes: usize) -> Result<u64> {
        static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(256);
        Ok(NEXT_ADDRESS.fetch_add(bytes.next_multiple_of(256) as u64, Ordering::Relaxed))
    }

    unsafe fn free(&self, _: Handle, _: u64) {}

    unsafe fn fill(&self, _: Handle, _: u64, _: u8, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn copy(&self, _: Handle, _: u64, _: u64, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn upload(&self, _: Handle, _: u64, _: *const u8, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn download(&self, _: Handle, _: *mut u8, _: u64, _: usize) -> Result<()> {
        Err(Error::Cuda("cannot download from a recording stream".to_owned()))
    }

    fn load(&self, source: &Source) -> Result<Handle> {
        let mut loaded = LOADED_SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.push(source.clone());
        Ok(loaded.len() - 1)
    }

    unsafe fn launch(&self, _: Handle, kernel: Handle, _: Grid, _: *const [u8]) -> Result<()> {
        LAUNCHED_KERNELS.with_borrow_mut(|launched| {
            launched.extend((!launched.contains(&kernel)).then_some(kernel))
        });
        Ok(())
    }
}
