//! String interning, for `Copy` values that refer to text built at run time.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// A static copy of `text`. Each distinct text is allocated once, and never freed.
pub fn intern_string(text: &str) -> &'static str {
    static STRINGS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut strings = STRINGS.lock().unwrap_or_else(PoisonError::into_inner);
    strings.get(text).copied().unwrap_or_else(|| {
        let copy = &*text.to_owned().leak();
        strings.insert(copy);
        copy
    })
}
