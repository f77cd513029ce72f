//! The OpenMP runtime that PyTorch has loaded.
//!
//! After each PyTorch op, its workers spin-wait for milliseconds. A separate pool would compete
//! with them for cores, whereas they start work that is submitted to them immediately.

use std::any::Any;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};

type ParallelFn = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
type QueryFn = unsafe extern "C" fn() -> c_int;

pub struct OpenMp {
    parallel: ParallelFn,
    in_parallel: QueryFn,
    thread_number: QueryFn,
}

/// GNU OpenMP hangs in a forked child if the parent has used it.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub fn record_fork() {
    IS_FORKED.store(true, Relaxed);
}

impl OpenMp {
    /// Returns the process's runtime, if it is safe to use. Call only after PyTorch is loaded.
    pub fn find() -> Option<&'static Self> {
        static RUNTIME: LazyLock<Option<OpenMp>> = LazyLock::new(|| {
            let (parallel, in_parallel) =
                (find_symbol(c"GOMP_parallel")?, find_symbol(c"omp_in_parallel")?);
            let thread_number = find_symbol(c"omp_get_thread_num")?;
            // SAFETY: these are the functions' types in the GNU ABI, which other runtimes share.
            let runtime = unsafe {
                OpenMp {
                    parallel: std::mem::transmute::<*mut c_void, ParallelFn>(parallel),
                    in_parallel: std::mem::transmute::<*mut c_void, QueryFn>(in_parallel),
                    thread_number: std::mem::transmute::<*mut c_void, QueryFn>(thread_number),
                }
            };
            (!was_forked_before_import()).then_some(runtime)
        });
        if IS_FORKED.load(Relaxed) { None } else { RUNTIME.as_ref() }
    }

    /// Whether this thread is inside an OpenMP parallel region.
    pub fn is_in_team(&self) -> bool {
        // SAFETY: `in_parallel` is `omp_in_parallel`, which has no preconditions.
        unsafe { (self.in_parallel)() != 0 }
    }

    /// Starts a team of `team_size` threads and runs `work` on the first `worker_count`. A size
    /// that differs from PyTorch's would make the runtime destroy and create threads.
    pub fn run(&self, team_size: usize, worker_count: usize, work: &(dyn Fn(usize) + Sync)) {
        let region =
            Region { work, worker_count, thread_number: self.thread_number, panic: None.into() };
        let data = std::ptr::from_ref(&region).cast_mut().cast();
        // SAFETY: `run_region` expects a `Region`, and `GOMP_parallel` joins every thread before it
        // returns, so `region` outlives its uses.
        unsafe { (self.parallel)(run_region, data, team_size as c_uint, 0) };
        if let Ok(Some(panic)) = region.panic.into_inner() {
            resume_unwind(panic);
        }
    }
}

struct Region<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    worker_count: usize,
    thread_number: QueryFn,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

extern "C" fn run_region(region: *mut c_void) {
    // SAFETY: `run` passes a region that outlives the team.
    let region = unsafe { &*region.cast::<Region<'_>>() };
    // SAFETY: `thread_number` is `omp_get_thread_num`, which has no preconditions.
    let worker_index = unsafe { (region.thread_number)() } as usize;
    if worker_index < region.worker_count
        && let Err(panic) = catch_unwind(AssertUnwindSafe(|| (region.work)(worker_index)))
        && let Ok(mut payload) = region.panic.lock()
    {
        *payload = Some(panic);
    }
}

#[cfg(target_os = "linux")]
fn find_symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: `name` is a `CStr`, so it is NUL-terminated.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
        .filter(|address| !address.is_null())
}

#[cfg(not(target_os = "linux"))]
fn find_symbol(_name: &CStr) -> Option<*mut c_void> {
    None
}

/// Detects a fork that preceded the at-fork hook, from Linux's `PF_FORKNOEXEC` process flag.
fn was_forked_before_import() -> bool {
    const FORKED_WITHOUT_EXEC: u64 = 0x40;
    let read_flags = || {
        let status = std::fs::read_to_string("/proc/self/stat").ok()?;
        status.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse::<u64>().ok()
    };
    read_flags().is_none_or(|flags| flags & FORKED_WITHOUT_EXEC != 0)
}
