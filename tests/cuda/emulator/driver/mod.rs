//! The emulator behind the C interfaces of the CUDA driver and NVRTC, as one shared library.
//!
//! Installed under their file names, it lets the binary, the Python package and the library's
//! driver bindings run without a GPU. Its "cubin" is the source text. Like the real driver, it
//! rejects a call made outside the device's context, or one that breaks a stream capture.

#![cfg(target_os = "linux")]
#![allow(non_snake_case, reason = "the names are NVIDIA's")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../mod.rs"]
mod emulator;
mod streams;

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;

use kernels::cuda::Grid;

use self::emulator::kernel::Kernel;
use self::emulator::memory;
use self::streams::{
    CAPTURE_MODE, Event, Graph, INVALID_VALUE, Status, UserObject, enqueue, lock_streams,
};

const OUT_OF_MEMORY: u32 = 2;
const INVALID_CONTEXT: u32 = 201;
const LAUNCH_FAILED: u32 = 719;

const CONTEXT: usize = 0xc0;

thread_local!(static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });

/// What `mockTakeCounts` reports, in its order.
#[derive(Clone, Copy)]
enum Counter {
    Launch,
    Fill,
    Copy,
    Allocation,
    HostWait,
    Load,
}

thread_local!(static COUNTS: [Cell<u64>; 6] = const { [const { Cell::new(0) }; 6] });

fn increment(counter: Counter) {
    COUNTS.with(|counts| counts[counter as usize].update(|count| count + 1));
}

fn current_context() -> usize {
    CONTEXTS.with_borrow(|stack| stack.last().copied().unwrap_or(0))
}

/// Defines exported functions that return 0 (success) unless the body returns an `Err`.
macro_rules! functions {
    ($may_run:expr; $($name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            if !$may_run {
                return INVALID_CONTEXT;
            }
            let run = || -> Status {
                // SAFETY: callers pass pointers that are valid as NVIDIA documents for this function.
                unsafe { $body };
                Ok(())
            };
            run().err().unwrap_or(0)
        }
    )*};
}

functions! { true;
    cuInit(_: u32) {}
    cuDriverGetVersion(version: *mut i32) { *version = 12_000 }
    cuGetErrorString(_: u32, text: *mut *const c_char) { *text = c"the mock driver refused".as_ptr() }
    cuDeviceGetCount(count: *mut i32) { *count = 1 }
    cuDeviceGet(device: *mut i32, ordinal: i32) { *device = ordinal }
    cuDeviceGetName(name: *mut c_char, _: i32, _: i32) { libc::strcpy(name, c"host emulator".as_ptr()) }
    cuDeviceGetAttribute(value: *mut i32, attribute: u32, _: i32) {
        // Compute capability major and minor, and memory pool support.
        *value = match attribute { 75 => 9, 76 => 0, 115 => 1, _ => return Err(INVALID_VALUE) }
    }
    cuDevicePrimaryCtxRetain(context: *mut usize, _: i32) { *context = CONTEXT }
    cuCtxGetCurrent(context: *mut usize) { *context = current_context() }
    cuCtxPushCurrent_v2(context: usize) { CONTEXTS.with_borrow_mut(|stack| stack.push(context)) }
    cuCtxPopCurrent_v2(context: *mut usize) {
        let Some(popped) = CONTEXTS.with_borrow_mut(Vec::pop) else { return Err(INVALID_CONTEXT) };
        *context = popped
    }
    cuThreadExchangeStreamCaptureMode(mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode) }

    // Tests call these without a context.
    cuStreamCreate(stream: *mut usize, _: u32) { *stream = lock_streams().create_stream() }
    cuStreamDestroy_v2(stream: usize) { lock_streams().destroy_stream(stream)? }
    cuStreamBeginCapture_v2(stream: usize, mode: u32) { lock_streams().begin_capture(stream, mode)? }
    cuStreamEndCapture(stream: usize, graph: *mut *const Graph) {
        *graph = Arc::into_raw(lock_streams().end_capture(stream)?)
    }
    cuGraphInstantiateWithFlags(executable: *mut *const Graph, graph: *const Graph, _: u64) {
        Arc::increment_strong_count(graph);
        *executable = graph
    }
    cuGraphLaunch(executable: &Graph, _: usize) { executable.nodes.iter().try_for_each(|node| node())? }
    cuGraphDestroy(graph: *const Graph) { drop(Arc::from_raw(graph)) }
    cuGraphExecDestroy(executable: *const Graph) { drop(Arc::from_raw(executable)) }
    // Returns and resets the calling thread's counts.
    mockTakeCounts(counts: *mut [u64; 6]) { *counts = COUNTS.with(|counts| counts.each_ref().map(Cell::take)) }

    nvrtcVersion(major: *mut i32, minor: *mut i32) { (*major, *minor) = (12, 999) }
    nvrtcGetNumSupportedArchs(count: *mut i32) { *count = 1 }
    nvrtcGetSupportedArchs(architectures: *mut i32) { *architectures = 90 }
    nvrtcCreateProgram(program: *mut *mut c_char, text: *const c_char, _: usize, _: i32, _: usize, _: usize) {
        *program = CStr::from_ptr(text).to_owned().into_raw()
    }
    nvrtcCompileProgram(_: usize, _: i32, _: usize) {}
    nvrtcGetCUBINSize(program: *const c_char, size: *mut usize) { *size = libc::strlen(program) + 1 }
    nvrtcGetCUBIN(program: *const c_char, image: *mut c_char) { libc::strcpy(image, program) }
    nvrtcGetProgramLogSize(_: usize, size: *mut usize) { *size = 0 }
    nvrtcGetProgramLog(_: usize, _: usize) {}
    nvrtcGetPTXSize(_: usize, size: *mut usize) { *size = 0 }
    nvrtcGetPTX(_: usize, _: usize) {}
    nvrtcDestroyProgram(program: *mut *mut c_char) { drop(CString::from_raw(*program)) }
}

functions! { current_context() == CONTEXT;
    cuStreamSynchronize(stream: usize) {
        increment(Counter::HostWait);
        lock_streams().check_uncaptured(stream)?
    }
    cuStreamWaitEvent(stream: usize, event: &Event, _: u32) { lock_streams().wait_for_event(stream, event)? }
    cuStreamGetCaptureInfo_v2(stream: usize, status: *mut u32, id: *mut u64, graph: *mut usize, _: usize, _: usize) {
        match lock_streams().find_capture(stream)? {
            None => *status = 0,
            Some(capture) if capture.is_invalidated => *status = 2,
            Some(capture) => (*status, *id, *graph) = (1, capture.id as u64, capture.id),
        }
    }
    cuUserObjectCreate(
        object: *mut *mut UserObject, value: usize, destroy: unsafe extern "C" fn(*mut c_void),
        reference_count: u32, flags: u32
    ) {
        if (reference_count, flags) != (1, 1) { return Err(INVALID_VALUE) }
        *object = Box::into_raw(Box::new(UserObject { value, destroy }))
    }
    cuGraphRetainUserObject(graph: usize, object: *mut UserObject, reference_count: u32, flags: u32) {
        if (reference_count, flags) != (1, 1) { return Err(INVALID_VALUE) }
        lock_streams().retain_user_object(graph, *Box::from_raw(object))?
    }

    cuEventCreate(event: *mut *mut Event, _: u32) { *event = Box::into_raw(Box::default()) }
    cuEventRecord(event: *mut Event, stream: usize) { lock_streams().record_event(&mut *event, stream)? }
    cuEventQuery(event: &Event) { lock_streams().check_host_wait(event)? }
    cuEventSynchronize(event: &Event) {
        increment(Counter::HostWait);
        lock_streams().check_host_wait(event)?
    }
    cuEventElapsedTime(milliseconds: *mut f32, start: &Event, end: &Event) {
        *milliseconds = (end.time - start.time).as_secs_f32() * 1e3
    }
    cuEventDestroy_v2(event: *mut Event) { drop(Box::from_raw(event)) }

    cuMemPoolCreate(pool: *mut usize, _: usize) { *pool = 1 }
    cuMemPoolSetAttribute(_: usize, _: u32, _: usize) {}
    cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, _: usize, stream: usize) {
        increment(Counter::Allocation);
        lock_streams().check_uncaptured(stream)?;
        *address = memory::allocate(bytes).ok_or(OUT_OF_MEMORY)?
    }
    cuMemFreeAsync(address: u64, stream: usize) {
        lock_streams().check_uncaptured(stream)?;
        memory::free(address)
    }
    cuPointerGetAttributes(_: u32, _: usize, values: *const *mut u32, _: usize) { **values = 0 }
    cuMemsetD8Async(to: usize, byte: u8, count: usize, stream: usize) {
        increment(Counter::Fill);
        enqueue(stream, move || {
            (to as *mut u8).write_bytes(byte, count);
            Ok(())
        })?
    }
    cuMemcpyHtoDAsync_v2(to: usize, from: usize, count: usize, stream: usize) {
        lock_streams().check_uncaptured(stream)?;
        enqueue_copy(to, from, count, stream)?
    }
    cuMemcpyDtoHAsync_v2(to: usize, from: usize, count: usize, stream: usize) {
        lock_streams().check_uncaptured(stream)?;
        enqueue_copy(to, from, count, stream)?
    }
    cuMemcpyDtoDAsync_v2(to: usize, from: usize, count: usize, stream: usize) { enqueue_copy(to, from, count, stream)? }

    cuModuleLoadData(module: *mut *mut c_char, image: *const c_char) {
        increment(Counter::Load);
        lock_streams().check_relaxed()?;
        *module = CStr::from_ptr(image).to_owned().into_raw()
    }
    cuModuleGetFunction(function: *mut &Kernel, module: *const c_char, name: *const c_char) {
        let [text, name] = [module, name].map(|text| CStr::from_ptr(text).to_string_lossy());
        *function = Kernel::build(&name, &text).map_err(report_launch_failure)?
    }
    cuLaunchKernel(
        kernel: &'static Kernel, blocks: u32, _: u32, _: u32, thread_count: u32, _: u32, _: u32, _: u32,
        stream: usize, parameters: *const *const u8, _: usize
    ) {
        increment(Counter::Launch);
        let (grid, byte_count) = (Grid::new(blocks as usize, thread_count), kernel.argument_bytes());
        // The elements give the copy the alignment of any argument.
        let mut arguments = vec![0u128; byte_count.div_ceil(size_of::<u128>())];
        (*parameters).copy_to(arguments.as_mut_ptr().cast(), byte_count);
        enqueue(stream, move || {
            let bytes = std::ptr::slice_from_raw_parts(arguments.as_ptr().cast(), byte_count);
            kernel.launch(grid, bytes).map_err(report_launch_failure)
        })?
    }
}

/// # Safety
/// Both addresses must be valid for `count` bytes whenever the copy runs.
unsafe fn enqueue_copy(to: usize, from: usize, count: usize, stream: usize) -> Status {
    increment(Counter::Copy);
    enqueue(stream, move || {
        // SAFETY: the caller guarantees both ranges.
        unsafe { (to as *mut u8).copy_from(from as *const u8, count) };
        Ok(())
    })
}

fn report_launch_failure(error: String) -> u32 {
    eprintln!("{error}");
    LAUNCH_FAILED
}
