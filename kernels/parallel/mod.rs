//! A parallel for loop on the calling thread and the workers of its rayon pool or of a custom
//! [`Pool`].
//!
//! The calling thread starts immediately and workers join as they wake up, so a short call never
//! waits for a wake-up. Task boundaries depend only on the problem size, so results do not depend
//! on the thread count.
//!
//! Rayon's own loops do not serve here. From outside the pool, `par_iter` blocks the calling thread
//! and `in_place_scope` waits for every spawned job to start, which adds 10 to 25 µs to a short call.
//! Neither runs on a custom [`Pool`].

pub(crate) mod buckets;
pub(crate) mod sizes;

use std::cell::{Cell, UnsafeCell};
use std::mem::DropGuard;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::float_env::{RangeErrors, detect_range_errors, raise_range_errors, with_default_mode};
use crate::{Error, Result};

/// How long an idle worker spins for the next job before it returns to its pool. About equal to the
/// wake-up latency.
const SPIN_TIMEOUT: Duration = Duration::from_micros(50);

/// A thread pool that replaces rayon's, for a program that forks or whose cores are managed by
/// another runtime.
pub trait Pool: Sync {
    /// The maximum thread count of a call from this thread, including this thread.
    fn threads(&self) -> usize;

    /// Runs `job` on another thread. Calls do not wait for it to start.
    fn spawn(&self, job: Box<dyn FnOnce() + Send>);

    /// Runs `work` on up to `thread_count` threads, like an OpenMP parallel region, passing each a
    /// distinct index in `0..thread_count`. A single invocation of `work` can complete all tasks.
    ///
    /// Returns false if it did not run `work`. The call then [spawns](Self::spawn) its workers.
    fn run_as_team(&self, _thread_count: usize, _work: &(dyn Fn(usize) + Sync)) -> bool {
        false
    }
}

static POOL: OnceLock<&dyn Pool> = OnceLock::new();

/// Makes all later calls in this process use `pool`. A second call of this function is an error.
pub fn set_pool(pool: &'static dyn Pool) -> Result<()> {
    POOL.set(pool).map_err(|_| Error::PoolAlreadySet)
}

/// Resets this thread's record of spawned workers. Call it in the child of a fork: otherwise the
/// parent's workers may still be counted, no new ones are spawned, and calls run single-threaded.
pub fn forget_workers() {
    JOB_SLOT.take();
}

/// The maximum thread count of a call: 1 if `serial`, otherwise the size of the pool.
pub(crate) fn get_thread_count(serial: bool) -> usize {
    match POOL.get() {
        _ if serial => 1,
        Some(pool) => pool.threads().max(1),
        None => rayon::current_num_threads(),
    }
}

/// Runs `task` for each index in `0..task_count`, on at most `thread_count` threads.
#[inline]
pub(crate) fn for_each(task_count: usize, thread_count: usize, task: impl Fn(usize) + Sync) {
    match thread_count.min(task_count) {
        0 | 1 => (0..task_count).for_each(task),
        thread_count => run_parallel(task_count, thread_count, &task),
    }
}

/// As [`for_each`], returning an error if any task does.
#[inline]
pub(crate) fn try_for_each(
    task_count: usize,
    thread_count: usize,
    task: impl Fn(usize) -> Result<()> + Sync,
) -> Result<()> {
    if thread_count.min(task_count) <= 1 {
        return (0..task_count).try_for_each(task);
    }
    let first_error = OnceLock::new();
    for_each(task_count, thread_count, |task_index| {
        if let Err(error) = task(task_index) {
            first_error.get_or_init(|| error);
        }
    });
    first_error.into_inner().map_or(Ok(()), Err)
}

/// Each thread runs its own contiguous partition of the tasks, then steals from the other
/// partitions. Repeated calls thus find their data in the same core's cache.
fn run_parallel(task_count: usize, thread_count: usize, task: &(dyn Fn(usize) + Sync)) {
    #[repr(align(128))]
    struct Cursor(AtomicUsize);

    let partition_start = |partition: usize| partition * task_count / thread_count;
    let cursors: SmallVec<Cursor, 16> =
        (0..thread_count).map(|partition| Cursor(partition_start(partition).into())).collect();
    let run_tasks = |worker_index: usize| {
        for partition in
            (worker_index..worker_index + thread_count).map(|partition| partition % thread_count)
        {
            let claimed_tasks =
                std::iter::repeat_with(|| cursors[partition].0.fetch_add(1, Relaxed));
            claimed_tasks
                .take_while(|&task_index| task_index < partition_start(partition + 1))
                .for_each(task);
        }
    };
    // Outputs are uninitialized, so soundness must not depend on a `Pool` running every task or
    // propagating panics: the calling thread always runs `job`, and panics are collected here.
    let panics = Mutex::new(Vec::new());
    // Tasks have the same floating-point mode, and raise the same flags, as on the calling thread.
    let range_errors = AtomicU32::new(0);
    let job = |worker_index: usize| {
        let (result, errors) = detect_range_errors(RangeErrors::ANY, || {
            with_default_mode(|| {
                catch_unwind(AssertUnwindSafe(|| run_tasks(worker_index % thread_count)))
            })
        });
        if errors != RangeErrors::NONE {
            range_errors.fetch_or(errors.0, Relaxed);
        }
        if let Err(panic) = result {
            panics.lock().unwrap_or_else(PoisonError::into_inner).push(panic);
        }
    };
    if POOL.get().is_some_and(|pool| pool.run_as_team(thread_count, &job)) {
        job(0);
    } else {
        let slot = JOB_SLOT.try_with(Cell::take).ok().flatten().unwrap_or_default();
        slot.run(thread_count - 1, &job);
        let _ = JOB_SLOT.try_with(|cached| cached.set(Some(slot)));
    }
    raise_range_errors(RangeErrors(range_errors.into_inner()));
    if let Some(panic) = panics.into_inner().unwrap_or_else(PoisonError::into_inner).pop() {
        resume_unwind(panic);
    }
}

thread_local! {
    /// This thread's job slot. `None` before its first parallel call, and during one.
    static JOB_SLOT: Cell<Option<Arc<JobSlot>>> = const { Cell::new(None) };
}

/// A job, called with the worker index. It must not unwind.
type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// The slot through which one calling thread publishes its current job to workers.
#[derive(Default)]
struct JobSlot {
    /// Bit fields: the active count, the spawned count, the open flag and the epoch. They share one
    /// atomic so that a worker cannot exit after a new job has counted it as spawned.
    state: AtomicU64,
    /// Written only while the slot is closed and has no active worker. Only active workers read it.
    job: UnsafeCell<Option<Job<'static>>>,
}

// SAFETY: acquire and release operations on `state` order every access to `job`.
unsafe impl Sync for JobSlot {}

/// The mask of the active count, and of the spawned count once it is shifted down.
const COUNTER_MASK: u64 = (1 << 16) - 1;
/// The unit of the active count: workers that are running the job.
const ACTIVE_UNIT: u64 = 1;
/// The unit of the spawned count: workers that were spawned and have not exited.
const SPAWNED_UNIT: u64 = 1 << 16;
/// Set while workers may join the job.
const OPEN_BIT: u64 = 1 << 32;
/// The unit of the epoch, which counts jobs so that a worker joins each at most once.
const EPOCH_UNIT: u64 = 1 << 33;

impl JobSlot {
    fn run(self: &Arc<Self>, worker_count: usize, job: Job<'_>) {
        // SAFETY: the slot is closed and has no active worker, so nothing reads `self.job`.
        // `_close_guard` restores that state before the lifetime of `job` ends.
        unsafe { *self.job.get() = Some(std::mem::transmute::<Job<'_>, Job<'static>>(job)) };
        let spawned_count =
            (self.state.fetch_add(OPEN_BIT + EPOCH_UNIT, AcqRel) / SPAWNED_UNIT) & COUNTER_MASK;
        // Closes the slot and waits for the active workers, even if `spawn` panics.
        let _close_guard = DropGuard::new(&self.state, |state| {
            state.fetch_and(!OPEN_BIT, AcqRel);
            wait_until(|| state.load(Acquire) & COUNTER_MASK == 0);
        });
        for worker_index in spawned_count as usize + 1..=worker_count.min(COUNTER_MASK as usize) {
            self.state.fetch_add(SPAWNED_UNIT, Relaxed);
            let slot = Arc::clone(self);
            let worker = move || slot.run_worker(worker_index);
            match POOL.get() {
                Some(pool) => pool.spawn(Box::new(worker)),
                None => rayon::spawn(worker),
            }
        }
        job(0);
    }

    fn run_worker(&self, worker_index: usize) {
        let mut finished_epoch = None;
        let mut idle_since = Instant::now();
        wait_until(|| {
            let state = self.state.load(Relaxed);
            let try_set_state =
                |next| self.state.compare_exchange(state, next, Acquire, Relaxed).is_ok();
            if state & OPEN_BIT == 0 || finished_epoch == Some(state / EPOCH_UNIT) {
                return idle_since.elapsed() > SPIN_TIMEOUT && try_set_state(state - SPAWNED_UNIT);
            }
            if try_set_state(state + ACTIVE_UNIT) {
                // SAFETY: this worker is counted as active, and `run` neither returns nor writes
                // `self.job` until the active count is 0.
                if let Some(job) = unsafe { *self.job.get() } {
                    job(worker_index);
                }
                self.state.fetch_sub(ACTIVE_UNIT, Release);
                (finished_epoch, idle_since) = (Some(state / EPOCH_UNIT), Instant::now());
            }
            false
        });
    }
}

/// Spins until `is_done` returns true. Yields periodically, in case the awaited thread needs this
/// core.
fn wait_until(mut is_done: impl FnMut() -> bool) {
    let mut spin_count = 0u32;
    while !is_done() {
        spin_count = spin_count.wrapping_add(1);
        if spin_count.is_multiple_of(64) {
            std::thread::yield_now()
        } else {
            std::hint::spin_loop()
        }
    }
}
