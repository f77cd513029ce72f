//! A fast path for reductions and scans of small contiguous arrays, where parsing and planning a call take
//! longer than its loop. It keeps a prepared call for each op, axis, dtype and shape.

use std::sync::{Arc, Mutex, PoisonError};

use kernels::reduce::Prepared;
use kernels::{DType, Dyn};
use pyo3::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::array::{FlatArray, borrow_flat, create_array, is_untracked};
use crate::error::Result;
use crate::threads::MIN_SIZE_TO_RELEASE_GIL;

/// The cache is cleared when it is full.
const MAX_CALL_COUNT: usize = 1024;

/// A prepared call, with the dtype and shape of its result.
pub type PreparedCall = (Prepared<Dyn>, DType, Vec<usize>);

#[derive(PartialEq, Eq, Hash)]
struct CallKey {
    /// The bytes of the op's name, after a leading 1.
    op: u128,
    axis: Option<isize>,
    /// 16 bits for each length, none of which is 0.
    shape: u64,
    /// The code of the dtype, the library, and whether it is a scan.
    kinds: u32,
}

/// It is locked only under the GIL, so a fork never finds it locked.
static CALLS: Mutex<FxHashMap<CallKey, Arc<PreparedCall>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// Runs a call that has no other arguments than these. `prepare` gives it if it is not cached. Returns `None`
/// if the fast path does not apply or the call is invalid, for the general path to take it.
#[inline]
pub fn try_run<'py>(
    x: &Bound<'py, PyAny>,
    (op, axis, is_scan): (&str, Option<isize>, bool),
    prepare: impl FnOnce() -> Result<PreparedCall>,
) -> Option<Bound<'py, PyAny>> {
    let array = borrow_flat(x.as_borrowed())?;
    let is_small = (1..MIN_SIZE_TO_RELEASE_GIL).contains(&array.len);
    if !is_small
        || array.shape.len() > 4
        || op.len() >= size_of::<u128>()
        || !is_untracked(x.py(), array.library)
    {
        return None;
    }
    let key = CallKey {
        op: op.bytes().fold(1, |bits, byte| bits << 8 | u128::from(byte)),
        axis,
        shape: array.shape.iter().fold(0, |bits, &len| bits << 16 | len as u64),
        kinds: array.dtype.code() << 2 | (array.library as u32) << 1 | u32::from(is_scan),
    };
    let input = array.view(array.shape)?;
    let lock_calls = || CALLS.lock().unwrap_or_else(PoisonError::into_inner);
    let cached = lock_calls().get(&key).cloned();
    let call = cached.or_else(|| {
        let call = Arc::new(prepare().ok()?);
        let mut calls = lock_calls();
        if calls.len() == MAX_CALL_COUNT {
            calls.clear();
        }
        calls.insert(key, call.clone());
        Some(call)
    })?;
    let (prepared, dtype, shape) = &*call;
    // SAFETY: `create_array` grants exclusive access to a new array.
    let write =
        |out: FlatArray<'_>| prepared.run_into::<Dyn>(input, unsafe { out.view_mut(shape) }?).ok();
    create_array(x.py(), (array.library, *dtype, shape), write)
}
