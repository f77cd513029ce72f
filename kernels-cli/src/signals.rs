//! Defers termination signals while temporary files exist.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Once};

/// The number of the deferred signal, or 0.
static PENDING_SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// While this is true, a signal terminates the process at once.
static CAN_TERMINATE: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A termination signal that arrives during `work` takes effect once `work` has returned, and so
/// after its destructors. `work` must call [`check_interrupt`] regularly.
pub fn defer_signals<T>(work: impl FnOnce() -> T) -> T {
    static REGISTRATION: Once = Once::new();
    CAN_TERMINATE.store(false, SeqCst);
    REGISTRATION.call_once(register_handlers);
    let result = work();
    CAN_TERMINATE.store(true, SeqCst);
    if let signal @ 1.. = PENDING_SIGNAL.load(SeqCst) {
        terminate(signal as i32);
    }
    result
}

/// Fails if a signal has been deferred.
pub fn check_interrupt() -> io::Result<()> {
    match PENDING_SIGNAL.load(SeqCst) {
        0 => Ok(()),
        signal => Err(io::Error::other(format!("interrupted by signal {signal}"))),
    }
}

cfg_select! {
    unix => {
        use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
        use signal_hook::{flag, low_level};

        fn register_handlers() {
            let signals = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ];
            // A signal that `nohup` ignores, or that a wrapping program handles, is left alone.
            for signal in signals.into_iter().filter(|&signal| has_default_action(signal)) {
                // If registration fails, the signal keeps its default action.
                _ = flag::register_usize(signal, PENDING_SIGNAL.clone(), signal as usize)
                    .and_then(|_| flag::register_conditional_default(signal, CAN_TERMINATE.clone()));
            }
        }

        fn has_default_action(signal: i32) -> bool {
            // SAFETY: all zeros is a valid `sigaction`, and with a null new action the call only
            // writes the current one to `action`.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                    && action.sa_sigaction == libc::SIG_DFL
            }
        }

        fn terminate(signal: i32) {
            _ = low_level::emulate_default_handler(signal);
        }
    }
    _ => {
        fn register_handlers() {}

        fn terminate(_: i32) {}
    }
}
