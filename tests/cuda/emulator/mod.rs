//! A CUDA device on the host, which runs the generated source with the real launch parameters.
//!
//! It is stricter than a GPU where that is cheap: see [`block`] and [`memory`]. It shows that a
//! kernel's logic is right, and nothing about its speed or the GPU's weaker memory order.

mod block;
pub mod kernel;
pub mod memory;

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use kernels::cuda::{Backend, Grid, Handle, Properties, Source};
use kernels::{Error, Result};

use self::kernel::Kernel;

pub const NAME: &str = "host emulator";

/// A backend whose streams execute synchronously.
pub struct Emulator {
    pub ordinal: usize,
}

// SAFETY: synchronous execution satisfies every stream order. Each unsafe block below relies on its
// `Backend` method's contract that addresses and handles are live and in bounds.
#[expect(clippy::undocumented_unsafe_blocks, reason = "they share the reason above")]
unsafe impl Backend for Emulator {
    fn properties(&self) -> Properties {
        Properties { ordinal: self.ordinal, name: NAME.into(), architecture: 0 }
    }

    fn create_stream(&self) -> Result<Handle> {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        Ok(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    unsafe fn destroy_stream(&self, _: Handle) {}

    unsafe fn synchronize(&self, _: Handle) -> Result<()> {
        record_event(Event::Synchronize);
        Ok(())
    }

    /// An event holds the handle of the stream that last recorded it.
    fn create_event(&self) -> Result<Handle> {
        Ok(Box::into_raw(Box::new(AtomicUsize::new(0))) as Handle)
    }

    unsafe fn destroy_event(&self, event: Handle) {
        drop(unsafe { Box::from_raw(event as *mut AtomicUsize) });
    }

    unsafe fn record_event(&self, stream: Handle, event: Handle) -> Result<()> {
        unsafe { &*(event as *const AtomicUsize) }.store(stream, Ordering::Relaxed);
        Ok(())
    }

    unsafe fn wait_for_event(&self, stream: Handle, event: Handle) -> Result<()> {
        let earlier = unsafe { &*(event as *const AtomicUsize) }.load(Ordering::Relaxed);
        record_event(Event::Follow { stream, earlier });
        Ok(())
    }

    unsafe fn is_event_complete(&self, _: Handle) -> Result<bool> {
        Ok(true)
    }

    unsafe fn synchronize_event(&self, _: Handle) -> Result<()> {
        record_event(Event::Synchronize);
        Ok(())
    }

    unsafe fn time(&self, _: Handle, work: &mut dyn FnMut()) -> Result<Duration> {
        let start_time = Instant::now();
        work();
        record_event(Event::Synchronize);
        Ok(start_time.elapsed())
    }

    unsafe fn allocate(&self, _: Handle, bytes: usize) -> Result<u64> {
        record_event(Event::Allocate { bytes });
        memory::allocate(bytes).ok_or(Error::OutOfMemory { shape: vec![bytes] })
    }

    unsafe fn free(&self, _: Handle, address: u64) {
        unsafe { memory::free(address) }
    }

    unsafe fn fill(&self, _: Handle, to: u64, byte: u8, count: usize) -> Result<()> {
        unsafe { (to as *mut u8).write_bytes(byte, count) };
        Ok(())
    }

    unsafe fn copy(&self, _: Handle, to: u64, from: u64, count: usize) -> Result<()> {
        unsafe { (to as *mut u8).copy_from(from as *const u8, count) };
        Ok(())
    }

    unsafe fn upload(&self, stream: Handle, to: u64, from: *const u8, count: usize) -> Result<()> {
        record_event(Event::Upload { bytes: count });
        unsafe { self.copy(stream, to, from as u64, count) }
    }

    unsafe fn download(&self, stream: Handle, to: *mut u8, from: u64, count: usize) -> Result<()> {
        record_event(Event::Synchronize);
        unsafe { self.copy(stream, to as u64, from, count) }
    }

    fn load(&self, source: &Source) -> Result<Handle> {
        record_event(Event::Load);
        let kernel = Kernel::build(source.name(), &source.to_string()).map_err(Error::Cuda)?;
        Ok(std::ptr::from_ref(kernel) as Handle)
    }

    unsafe fn launch(
        &self,
        _: Handle,
        kernel: Handle,
        grid: Grid,
        arguments: *const [u8],
    ) -> Result<()> {
        record_event(Event::Launch);
        unsafe { (*(kernel as *const Kernel)).launch(grid, arguments) }.map_err(Error::Cuda)
    }
}

/// A device operation that the library requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The host waited for the device.
    Synchronize,
    Follow {
        stream: Handle,
        earlier: Handle,
    },
    Allocate {
        bytes: usize,
    },
    Upload {
        bytes: usize,
    },
    Load,
    Launch,
}

thread_local!(static EVENTS: RefCell<Option<Vec<Event>>> = const { RefCell::new(None) });

fn record_event(event: Event) {
    EVENTS.with_borrow_mut(|events| events.iter_mut().for_each(|events| events.push(event)));
}

/// Returns the operations that `work` requests from emulated devices on this thread.
pub fn record_events(work: impl FnOnce()) -> Vec<Event> {
    EVENTS.set(Some(Vec::new()));
    work();
    EVENTS.take().unwrap_or_default()
}
