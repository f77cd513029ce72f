//! A GPU, with the kernels that are loaded on it.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, Weak};

use super::backend::{Backend, Handle, Properties};
use super::driver::Driver;
use super::event::Event;
use super::source::Variant;
use super::stream::Stream;
use crate::{Error, Result};

/// A GPU. Once opened, it stays open until the process exits.
#[derive(Clone)]
pub struct Device(&'static DeviceState);

struct DeviceState {
    backend: Box<dyn Backend>,
    properties: Properties,
    /// For each type of variant `V`, a `HashMap<V, Handle>`.
    kernels: RwLock<HashMap<TypeId, Box<dyn Any + Send + Sync>>>,
    side_stream: OnceLock<Stream>,
    /// By stream handle, since each borrow of an external stream is a new `Stream`.
    launch_events: Mutex<HashMap<Handle, Weak<Event>>>,
}

impl Device {
    /// Opens the GPU with index `ordinal` among `CUDA_VISIBLE_DEVICES`. If the driver or the GPU
    /// is missing, the error says which.
    pub fn new(ordinal: usize) -> Result<Self> {
        static OPEN_DEVICES: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let mut open_devices = OPEN_DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = open_devices.iter().find(|device| device.ordinal() == ordinal) {
            return Ok(device.clone());
        }
        let device = Self::with_backend(Box::new(Driver::open(ordinal)?));
        open_devices.push(device.clone());
        Ok(device)
    }

    #[doc(hidden)]
    pub fn with_backend(backend: Box<dyn Backend>) -> Self {
        let properties = backend.properties();
        let (kernels, side_stream, launch_events) = Default::default();
        let state = DeviceState { backend, properties, kernels, side_stream, launch_events };
        Self(Box::leak(Box::new(state)))
    }

    /// The device index.
    pub fn ordinal(&self) -> usize {
        self.0.properties.ordinal
    }

    /// The GPU's model name.
    pub fn name(&self) -> &str {
        &self.0.properties.name
    }

    /// Its compute capability, which is 90 for 9.0.
    pub fn architecture(&self) -> u32 {
        self.0.properties.architecture
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    /// Returns an error that names `argument` if its device, `found`, is not this device.
    pub(super) fn check_same_device(&self, argument: &'static str, found: &Self) -> Result<()> {
        if self == found {
            return Ok(());
        }
        Err(Error::invalid(argument, format!("an array on {self}"), format!("one on {found}")))
    }

    /// A stream of the library's own, for work that must stay outside a caller's capture, and for memory
    /// that outlives a caller's stream.
    pub(crate) fn get_side_stream(&self) -> Result<&Stream> {
        if let Some(stream) = self.0.side_stream.get() {
            return Ok(stream);
        }
        let stream = Stream::on(self)?;
        Ok(self.0.side_stream.get_or_init(|| stream))
    }

    /// Returns the event that follows the launches of `stream`, which must not be capturing.
    pub(super) fn get_launch_event(&self, stream: &Stream) -> Result<Arc<Event>> {
        let mut events = self.0.launch_events.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(event) = events.get(&stream.handle()).and_then(Weak::upgrade) {
            return Ok(event);
        }
        let event = Arc::new(Event::new(stream)?);
        events.retain(|_, event| event.strong_count() > 0);
        events.insert(stream.handle(), Arc::downgrade(&event));
        Ok(event)
    }

    /// Returns the kernel of `variant`, if it is loaded.
    pub(super) fn get_kernel<V: Variant>(&self, variant: &V) -> Option<Handle> {
        let kernels = self.0.kernels.read().unwrap_or_else(PoisonError::into_inner);
        kernels.get(&TypeId::of::<V>())?.downcast_ref::<HashMap<V, Handle>>()?.get(variant).copied()
    }

    /// Compiles and loads the kernel of `variant`. Other threads can launch during the compilation.
    pub(super) fn load_kernel<V: Variant>(&self, variant: &V) -> Result<Handle> {
        let kernel = self.backend().load(&variant.source())?;

        let mut kernels = self.0.kernels.write().unwrap_or_else(PoisonError::into_inner);
        let empty = || Box::new(HashMap::<V, Handle>::new()) as _;
        let loaded = kernels.entry(TypeId::of::<V>()).or_insert_with(empty);
        let loaded = loaded.downcast_mut::<HashMap<V, Handle>>().expect("keyed by `TypeId`");
        Ok(*loaded.entry(variant.clone()).or_insert(kernel))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{}", self.ordinal())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({})", self.name())
    }
}

/// A per-device cache, such as for the uploaded index arrays of a graph or a matrix.
pub struct PerDevice<T>(Mutex<Vec<(Device, Arc<T>)>>);

impl<T> PerDevice<T> {
    /// The value for `device`, created by `init` on first use.
    pub fn get_or_try_init(
        &self,
        device: &Device,
        init: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, value)) = entries.iter().find(|(key, _)| key == device) {
            return Ok(value.clone());
        }
        let value = Arc::new(init()?);
        entries.push((device.clone(), value.clone()));
        Ok(value)
    }
}

impl<T> Default for PerDevice<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Clone for PerDevice<T> {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()))
    }
}

impl<T> fmt::Debug for PerDevice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerDevice").finish_non_exhaustive()
    }
}
