//! Thread selection: PyTorch's OpenMP team for tensors, and otherwise a rayon pool that is
//! recreated after a fork.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::array::{Library, get_torch_thread_count};
use crate::error::{Error, Result};
use crate::openmp::{self, OpenMp};

const MAX_THREADS: usize = 1024;

/// A call on fewer elements takes less time than releasing and reacquiring the GIL.
pub const MIN_SIZE_TO_RELEASE_GIL: usize = 1 << 10;

/// The count passed to `set_num_threads`, or 0 for the default.
static REQUESTED_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
static DEFAULT_THREAD_COUNT: AtomicUsize = AtomicUsize::new(1);
static HAS_SEEN_TORCH: AtomicBool = AtomicBool::new(false);

/// Null, or a pool that is never freed. No lock guards it, since a fork could leave one held.
static POOL: AtomicPtr<ThreadPool> = AtomicPtr::new(null_mut());

thread_local! {
    /// PyTorch's thread count during a call on tensors, and else 0.
    static TORCH_THREAD_COUNT: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work`, a call on about `work_size` elements, and releases the GIL unless it is small.
pub fn run<T: Send>(
    py: Python<'_>,
    library: Library,
    work_size: usize,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    TORCH_THREAD_COUNT.set(match library {
        Library::NumPy => 0,
        Library::Torch => {
            HAS_SEEN_TORCH.store(true, Relaxed);
            get_torch_thread_count(py)?
        }
    });
    if work_size < MIN_SIZE_TO_RELEASE_GIL { work() } else { py.detach(work) }
}

struct PythonPool;

impl kernels::Pool for PythonPool {
    fn threads(&self) -> usize {
        match (REQUESTED_THREAD_COUNT.load(Relaxed), TORCH_THREAD_COUNT.get()) {
            (0, 0) => DEFAULT_THREAD_COUNT.load(Relaxed),
            (0, count) | (count, _) => count,
        }
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        // If threads cannot be created, the calling thread does all of the work.
        if let Some(pool) = get_or_grow_pool(self.threads().saturating_sub(1)) {
            pool.spawn(job);
        }
    }

    fn run_as_team(&self, thread_count: usize, work: &(dyn Fn(usize) + Sync)) -> bool {
        let team_size = TORCH_THREAD_COUNT.get();
        match HAS_SEEN_TORCH.load(Relaxed).then(OpenMp::find).flatten() {
            Some(openmp) if openmp.is_in_team() => work(0),
            Some(openmp) if thread_count <= team_size => openmp.run(team_size, thread_count, work),
            _ => return false,
        }
        true
    }
}

/// Returns a pool of at least `count` threads, replacing the current pool if it is smaller.
fn get_or_grow_pool(count: usize) -> Option<&'static ThreadPool> {
    // SAFETY: the pointer is null or came from `Box::leak`.
    let current = unsafe { POOL.load(Acquire).as_ref() };
    if let Some(pool) = current.filter(|pool| pool.current_num_threads() >= count) {
        return Some(pool);
    }
    // Doubling bounds the number of idle threads in the leaked smaller pools.
    let count = count.max(current.map_or(1, |pool| 2 * pool.current_num_threads()));
    let builder = ThreadPoolBuilder::new().num_threads(count);
    let pool: &_ =
        Box::leak(Box::new(builder.thread_name(|index| format!("kernels-{index}")).build().ok()?));
    POOL.store(std::ptr::from_ref(pool).cast_mut(), Release);
    Some(pool)
}

/// Sets the maximum number of threads per call. `None` restores the default: PyTorch's thread count
/// for tensors, and for other arrays `RAYON_NUM_THREADS` or the number of cores. Results do not
/// depend on the thread count.
///
/// >>> set_num_threads(2)
/// >>> get_num_threads()
/// 2
/// >>> set_num_threads(None)
#[pyfunction]
fn set_num_threads(count: Option<i64>) -> Result<()> {
    if let Some(count) = count.filter(|count| !(1..=MAX_THREADS as i64).contains(count)) {
        return Err(Error::value_error("count", format!("1 to {MAX_THREADS} threads"), count));
    }
    REQUESTED_THREAD_COUNT.store(count.unwrap_or(0) as usize, Relaxed);
    Ok(())
}

/// Returns the maximum number of threads for a call on NumPy arrays.
///
/// >>> get_num_threads() >= 1
/// True
#[pyfunction]
fn get_num_threads() -> usize {
    TORCH_THREAD_COUNT.set(0);
    kernels::Pool::threads(&PythonPool)
}

/// Discards the thread pool in a forked child, which inherits none of its parent's threads.
#[pyfunction]
fn reset_after_fork() {
    POOL.store(null_mut(), Release);
    kernels::forget_workers();
    openmp::record_fork();
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let env_count = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    let count = env_count.or_else(|| std::thread::available_parallelism().ok());
    DEFAULT_THREAD_COUNT.store(count.map_or(1, usize::from).min(MAX_THREADS), Relaxed);
    kernels::set_pool(&PythonPool).map_err(Error::from)?;
    if cfg!(unix) {
        let hook = [("after_in_child", wrap_pyfunction!(reset_after_fork, module)?)];
        let os = module.py().import("os")?;
        os.call_method("register_at_fork", (), Some(&hook.into_py_dict(module.py())?))?;
    }
    module.add_function(wrap_pyfunction!(set_num_threads, module)?)?;
    module.add_function(wrap_pyfunction!(get_num_threads, module)?)
}
