//! The [`Backend`] that calls the CUDA driver API.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::Duration;

use cudarc::driver::DriverError;
use cudarc::driver::result::{self as cu, device, event, stream};
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUevent_flags, CUresult};
use cudarc::driver::sys::{CUstreamCaptureMode, CUstreamCaptureStatus};

use super::backend::{Backend, Capture, Grid, Handle, Properties};
use super::compiler::Compiler;
use super::deferred::defer_drop;
use super::source::Source;
use crate::{Error, Result};

const MIN_DRIVER_VERSION: i32 = 12_000;

type Status<T = ()> = std::result::Result<T, DriverError>;

/// A GPU's primary context, which PyTorch and the CUDA runtime use too. It is never released.
pub(super) struct Driver {
    properties: Properties,
    context: Handle,
    /// The memory pool, if the GPU supports stream-ordered allocation.
    pool: Option<Handle>,
    compiler: OnceLock<Compiler>,
}

/// Loads the driver and returns its CUDA version, which is 12040 for 12.4. Must precede every other
/// driver call, since cudarc panics if libcuda is missing.
pub(super) fn get_driver_version() -> Result<i32> {
    // SAFETY: loading the driver runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        let message = "the NVIDIA driver (libcuda) was not found, so no GPU can be used";
        return Err(Error::Cuda(message.to_owned()));
    }
    let mut version = 0;
    // SAFETY: libcuda is present, and `version` is valid for writes.
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .map_err(make_error_mapper("querying the driver version"))?;
    Ok(version)
}

/// Returns the device count.
fn initialize_driver() -> Result<usize> {
    let version = get_driver_version()?;
    if version < MIN_DRIVER_VERSION {
        let (found, required) = (version / 1000, MIN_DRIVER_VERSION / 1000);
        let message = format!("the driver supports CUDA {found}; {required} or later is required");
        return Err(Error::Cuda(message));
    }
    let count = cu::init()
        .and_then(|()| device::get_count())
        .map_err(make_error_mapper("finding a GPU"))?;
    Ok(count as usize)
}

fn make_error_mapper(action: &str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let cause = error.error_string().map(CStr::to_string_lossy).unwrap_or_default();
        Error::Cuda(format!("{action} failed: {cause} ({:?})", error.0))
    }
}

impl Driver {
    pub fn open(ordinal: usize) -> Result<Self> {
        let count = initialize_driver()?;
        if ordinal >= count {
            return Err(Error::Cuda(format!("there is no GPU {ordinal}; the driver has {count}")));
        }
        Self::retain_primary_context(ordinal).map_err(make_error_mapper("opening the GPU"))
    }

    fn retain_primary_context(ordinal: usize) -> Status<Self> {
        let gpu = device::get(ordinal as i32)?;
        // SAFETY: `gpu` is a valid handle, returned by `device::get`.
        let attribute = |name| unsafe { device::get_attribute(gpu, name) }.map(i32::unsigned_abs);
        let properties = Properties {
            ordinal,
            name: device::get_name(gpu)?,
            architecture: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        };
        // SAFETY: `gpu` is a valid handle, returned by `device::get`.
        let context = unsafe { cu::primary_ctx::retain(gpu) }? as Handle;
        let mut driver = Self { properties, context, pool: None, compiler: OnceLock::new() };
        if attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0 {
            driver.pool = Some(driver.with_context(|| relax_capture(|| create_pool(ordinal)))?);
        }
        Ok(driver)
    }

    /// Runs `work` with this context current. Restores the thread's previous context, which
    /// determines the caller's current device.
    fn with_context<T>(&self, work: impl FnOnce() -> Status<T>) -> Status<T> {
        let context = self.context as sys::CUcontext;
        if cu::ctx::get_current()? == Some(context) {
            return work();
        }
        // SAFETY: the primary context is retained and never released.
        unsafe { sys::cuCtxPushCurrent_v2(context) }.result()?;
        let result = work();
        // SAFETY: this pops the context pushed above, and the output pointer is valid for writes.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) }.result()?;
        result
    }

    fn call_driver<T>(&self, action: &str, work: impl FnOnce() -> Status<T>) -> Result<T> {
        self.with_context(work).map_err(make_error_mapper(action))
    }

    /// As [`call_driver`](Self::call_driver), for `work` that uses no capturing stream.
    fn call_uncaptured<T>(&self, action: &str, work: impl FnOnce() -> Status<T>) -> Result<T> {
        self.call_driver(action, || relax_capture(work))
    }

    fn get_or_init_compiler(&self) -> Result<&Compiler> {
        if let Some(compiler) = self.compiler.get() {
            return Ok(compiler);
        }
        let compiler = Compiler::new(self.properties.architecture)?;
        Ok(self.compiler.get_or_init(|| compiler))
    }
}

/// Runs `work` in the relaxed capture mode. By default, allocating or waiting on any stream
/// invalidates a capture that is in progress on another.
fn relax_capture<T>(work: impl FnOnce() -> Status<T>) -> Status<T> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: `mode` is valid for reads and writes.
    let mut exchange_mode =
        || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result();
    exchange_mode()?;
    let result = work();
    exchange_mode().and(result)
}

/// Looks up a function of CUDA 12.0 for which cudarc binds only a later version.
///
/// # Safety
/// The driver must be loaded, and `F` must be the signature of `name`.
unsafe fn get_function<F: Copy>(name: &str) -> Status<F> {
    // SAFETY: the caller guarantees the signature, and the driver is never unloaded.
    let function = unsafe { sys::culib().get::<F>(name.as_bytes()) };
    function.map(|function| *function).map_err(|_| DriverError(CUresult::CUDA_ERROR_NOT_FOUND))
}

/// `cuStreamGetCaptureInfo_v2`.
type GetCaptureInfo = unsafe extern "C" fn(
    sys::CUstream,
    *mut CUstreamCaptureStatus,
    *mut u64,
    *mut sys::CUgraph,
    *mut *const sys::CUgraphNode,
    *mut usize,
) -> CUresult;

/// The destructor of a CUDA user object. It runs on a driver thread, which must not call CUDA.
unsafe extern "C" fn release_retained_value(value: *mut c_void) {
    // SAFETY: `retain_in_graph` leaked this box, and the driver calls the destructor once.
    defer_drop(*unsafe { Box::from_raw(value.cast::<Box<dyn Send>>()) }, None);
}

/// Creates a memory pool that retains freed memory. The default pool releases it at each
/// synchronization, which slows the next call, and other libraries share its settings.
fn create_pool(ordinal: usize) -> Status<Handle> {
    let mut settings = std::mem::MaybeUninit::<sys::CUmemPoolProps>::zeroed();
    let (mut pool, mut release_threshold) = (null_mut(), u64::MAX);
    // SAFETY: zero is the default of every other setting, and the threshold is a u64.
    unsafe {
        let fields = settings.assume_init_mut();
        fields.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        fields.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        fields.location.id = ordinal as i32;
        sys::cuMemPoolCreate(&mut pool, fields).result()?;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut release_threshold).cast())
            .result()?;
    }
    Ok(pool as Handle)
}

/// An owned CUDA event that records a time.
struct Timestamp(sys::CUevent);

impl Timestamp {
    unsafe fn record(stream: Handle) -> Status<Self> {
        let recorded = Self(event::create(CUevent_flags::CU_EVENT_DEFAULT)?);
        // SAFETY: the event was just created, and the caller guarantees that `stream` is live.
        unsafe { event::record(recorded.0, stream as _) }?;
        Ok(recorded)
    }

    /// Blocks until this event completes, and returns the device time since `start`.
    fn elapsed_since(&self, start: Self) -> Status<Duration> {
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;
        let mut milliseconds = 0.0;
        // SAFETY: both events are recorded, and `Elapsed` is the signature of the symbol.
        unsafe {
            event::synchronize(self.0)?;
            let elapsed = get_function::<Elapsed>("cuEventElapsedTime")?;
            elapsed(&mut milliseconds, start.0, self.0).result()?;
        }
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Timestamp {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event. The driver defers destroying a pending event.
        let _ = unsafe { event::destroy(self.0) };
    }
}

/// Whether `host` is in pinned (page-locked) memory, which the driver reads asynchronously.
fn is_pinned(host: *const u8) -> bool {
    let (mut kind, name) = (0u32, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    // SAFETY: the attribute is a u32. The call fails for memory that the driver does not know.
    unsafe {
        sys::cuPointerGetAttributes(1, &mut { name }, &mut (&raw mut kind).cast(), host as u64)
    };
    kind != 0
}

// SAFETY: each method forwards to the CUDA driver. Its unsafe blocks need live handles and valid
// addresses, which `Backend` requires of the caller.
#[expect(clippy::undocumented_unsafe_blocks, reason = "they share the reason above")]
unsafe impl Backend for Driver {
    fn properties(&self) -> Properties {
        self.properties.clone()
    }

    fn create_stream(&self) -> Result<Handle> {
        let create = || stream::create(stream::StreamKind::NonBlocking);
        Ok(self.call_uncaptured("creating a stream", create)? as Handle)
    }

    unsafe fn destroy_stream(&self, stream: Handle) {
        let _ = self.with_context(|| unsafe { stream::destroy(stream as _) });
    }

    unsafe fn synchronize(&self, stream: Handle) -> Result<()> {
        self.call_uncaptured("synchronizing a stream", || unsafe {
            stream::synchronize(stream as _)
        })
    }

    fn create_event(&self) -> Result<Handle> {
        let create = || event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING);
        Ok(self.call_driver("creating an event", create)? as Handle)
    }

    unsafe fn destroy_event(&self, event: Handle) {
        let _ = self.with_context(|| unsafe { event::destroy(event as _) });
    }

    unsafe fn record_event(&self, stream: Handle, event: Handle) -> Result<()> {
        self.call_driver("recording an event", || unsafe { event::record(event as _, stream as _) })
    }

    unsafe fn wait_for_event(&self, stream: Handle, event: Handle) -> Result<()> {
        self.call_driver("ordering two streams", || unsafe {
            sys::cuStreamWaitEvent(stream as _, event as _, 0).result()
        })
    }

    unsafe fn is_event_complete(&self, event: Handle) -> Result<bool> {
        self.call_uncaptured("querying an event", || {
            match unsafe { sys::cuEventQuery(event as _) } {
                CUresult::CUDA_ERROR_NOT_READY => Ok(false),
                status => status.result().map(|()| true),
            }
        })
    }

    unsafe fn synchronize_event(&self, event: Handle) -> Result<()> {
        self.call_uncaptured("waiting for an event", || unsafe { event::synchronize(event as _) })
    }

    unsafe fn get_capture(&self, stream: Handle) -> Result<Option<Capture>> {
        static FUNCTION: OnceLock<Status<GetCaptureInfo>> = OnceLock::new();
        // The legacy default stream, whose handles are 0 and 1, cannot capture.
        if stream <= 1 {
            return Ok(None);
        }
        self.call_driver("querying a stream capture", || unsafe {
            let get_info = (*FUNCTION.get_or_init(|| get_function("cuStreamGetCaptureInfo_v2")))?;
            let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
            let (mut id, mut graph) = (0, null_mut());
            get_info(stream as _, &mut status, &mut id, &mut graph, null_mut(), null_mut())
                .result()?;
            match status {
                CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Ok(None),
                CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE => {
                    Ok(Some(Capture { id, graph: graph as Handle }))
                }
                _ => Err(DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)),
            }
        })
    }

    unsafe fn retain_in_graph(&self, capture: Capture, value: Box<dyn Send>) -> Result<()> {
        let no_sync = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        let move_reference = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // If a call fails, `value` leaks.
        let (mut object, value) = (null_mut(), Box::into_raw(Box::new(value)).cast());
        self.call_driver("attaching memory to a CUDA graph", || unsafe {
            sys::cuUserObjectCreate(&mut object, value, Some(release_retained_value), 1, no_sync)
                .result()?;
            sys::cuGraphRetainUserObject(capture.graph as _, object, 1, move_reference).result()
        })
    }

    unsafe fn time(&self, stream: Handle, work: &mut dyn FnMut()) -> Result<Duration> {
        let record_event = || unsafe { Timestamp::record(stream) };
        let start = self.call_driver("recording an event", record_event)?;
        work();
        self.call_uncaptured("measuring the elapsed time", || record_event()?.elapsed_since(start))
    }

    unsafe fn allocate(&self, stream: Handle, bytes: usize) -> Result<u64> {
        let allocate = || match self.pool {
            Some(pool) => unsafe { cu::mem_pool::alloc_async(pool as _, bytes, stream as _) },
            None => unsafe { cu::malloc_sync(bytes) },
        };
        self.with_context(|| relax_capture(allocate)).map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory { shape: vec![bytes] },
            _ => make_error_mapper("allocating")(error),
        })
    }

    unsafe fn free(&self, stream: Handle, address: u64) {
        let _ = self.call_uncaptured("freeing", || match self.pool {
            Some(_) => unsafe { cu::free_async(address, stream as _) },
            None => unsafe {
                stream::synchronize(stream as _).and_then(|()| cu::free_sync(address))
            },
        });
    }

    unsafe fn fill(
        &self,
        stream: Handle,
        destination: u64,
        byte: u8,
        byte_count: usize,
    ) -> Result<()> {
        self.call_driver("filling", || unsafe {
            cu::memset_d8_async(destination, byte, byte_count, stream as _)
        })
    }

    unsafe fn copy(
        &self,
        stream: Handle,
        destination: u64,
        source: u64,
        byte_count: usize,
    ) -> Result<()> {
        self.call_driver("copying", || unsafe {
            cu::memcpy_dtod_async(destination, source, byte_count, stream as _)
        })
    }

    unsafe fn upload(
        &self,
        stream: Handle,
        destination: u64,
        source: *const u8,
        byte_count: usize,
    ) -> Result<()> {
        self.call_uncaptured("uploading", || unsafe {
            sys::cuMemcpyHtoDAsync_v2(destination, source.cast(), byte_count, stream as _)
                .result()?;
            if is_pinned(source) { stream::synchronize(stream as _) } else { Ok(()) }
        })
    }

    unsafe fn download(
        &self,
        stream: Handle,
        destination: *mut u8,
        source: u64,
        byte_count: usize,
    ) -> Result<()> {
        self.call_uncaptured("downloading", || unsafe {
            sys::cuMemcpyDtoHAsync_v2(destination.cast(), source, byte_count, stream as _)
                .result()?;
            stream::synchronize(stream as _)
        })
    }

    fn load(&self, source: &Source) -> Result<Handle> {
        let compiler = self.get_or_init_compiler()?;
        let image = compiler.compile(source)?.image;
        let name = CString::new(source.name()).map_err(|error| Error::Cuda(error.to_string()))?;
        // A driver that is older than NVRTC is the likely cause of a failure.
        let (major, minor) = compiler.version();
        let action = format!("loading {}, as compiled by NVRTC {major}.{minor},", source.name());
        let function = self.call_uncaptured(&action, || unsafe {
            cu::module::get_function(cu::module::load_data(image.as_ptr().cast())?, name)
        })?;
        Ok(function as Handle)
    }

    unsafe fn launch(
        &self,
        stream: Handle,
        kernel: Handle,
        grid: Grid,
        arguments: *const [u8],
    ) -> Result<()> {
        let (blocks, threads) = ((grid.blocks as u32, 1, 1), (grid.threads, 1, 1));
        let parameters = &mut [arguments as *mut c_void];
        self.call_driver("launching a kernel", || unsafe {
            cu::launch_kernel(kernel as _, blocks, threads, 0, stream as _, parameters)
        })
    }
}
