//! Values that own device memory, and cannot be dropped yet or on the current thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::event::Event;

type Entry = (Box<dyn Send>, Option<Event>);

fn lock_entries() -> MutexGuard<'static, Vec<Entry>> {
    static ENTRIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
    ENTRIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps `value` for a [`drop_completed`] after `last_use` completes. It makes no driver call.
pub(super) fn defer_drop(value: Box<dyn Send>, last_use: Option<Event>) {
    lock_entries().push((value, last_use));
}

/// Drops the deferred values that the device no longer uses.
pub(super) fn drop_completed() {
    // The lock is not held while a value is dropped, which may defer another.
    let mut entries = std::mem::take(&mut *lock_entries());
    entries.retain(|(_, last_use)| {
        last_use.as_ref().is_some_and(|event| event.is_complete() != Ok(true))
    });
    lock_entries().append(&mut entries);
}
