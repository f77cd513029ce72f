//! A fast path for modes on contiguous arrays of one shape, where planning a call can take as long as
//! its loop. It keeps a prepared call for each mode and dtypes.

use std::sync::{Mutex, PoisonError};

use kernels::elementwise::{FlatOperand, Mode, Operand, Prepared, apply, plain};
use kernels::{DType, Dyn};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::array::{FlatArray, Library, Output, borrow_flat, create_array, is_untracked};
use crate::threads::{self, MIN_SIZE_TO_RELEASE_GIL};

/// The address and length of a mode's name, and a byte for the kind of each operand and for the requested dtype.
type CallKey = (usize, usize, u64);

/// Only modes that shift have more operands.
const MAX_ARITY: usize = 3;

/// The kinds of scalars. That of an array is the code of its dtype.
const INTEGER_KIND: u64 = 0xfe;
const FLOAT_KIND: u64 = 0xff;

/// Each call with the dtype of its result. It is locked only under the GIL, so a fork never finds it locked.
static CALLS: Mutex<FxHashMap<CallKey, &'static (Prepared, DType)>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

#[derive(Clone, Copy)]
enum Input<'a> {
    Array(FlatArray<'a>),
    Integer(i64),
    Float(f64),
}

impl<'a> Input<'a> {
    #[inline(always)]
    fn new(object: Borrowed<'a, '_, PyAny>) -> Option<Self> {
        if let Ok(float) = object.cast_exact::<PyFloat>() {
            Some(Self::Float(float.value()))
        } else if let Ok(integer) = object.cast_exact::<PyInt>() {
            integer.extract().ok().map(Self::Integer)
        } else {
            borrow_flat(object).map(Self::Array)
        }
    }

    /// An array has one axis. It must be `destination`, or else not overlap it.
    fn to_operand(self, destination: Option<FlatArray<'_>>) -> Option<Operand<'a>> {
        Some(match self {
            Self::Array(array) if destination.is_some_and(|out| out.as_ptr() == array.as_ptr()) => {
                Operand::in_place(&[array.len], array.dtype)
            }
            Self::Array(array) => plain::<Dyn>(array.view(&[array.len])?),
            Self::Integer(integer) => Operand::scalar(integer),
            Self::Float(float) => Operand::scalar(float),
        })
    }
}

/// Returns `None` if the fast path does not apply or the call is invalid, for the general path to take it.
#[inline]
pub fn try_run<'py>(
    mode: Mode,
    objects: &Bound<'py, PyTuple>,
    dtype: Option<DType>,
    out: Option<&Bound<'py, PyAny>>,
) -> Option<Bound<'py, PyAny>> {
    let destination = match out {
        Some(out) => Some(borrow_flat(out.as_borrowed()).filter(|out| out.is_writable)?),
        None => None,
    };
    let (py, arity) = (objects.py(), mode.arity());
    if objects.len() != arity || arity > MAX_ARITY {
        return None;
    }
    let (mut inputs, mut operands) =
        ([Input::Integer(0); MAX_ARITY], [FlatOperand::Integer(0); MAX_ARITY]);
    let (mut first, mut library) = (None, Library::NumPy);
    let mut kinds = u64::from(dtype.map_or(0, DType::code));
    for (index, object) in objects.iter_borrowed().enumerate() {
        inputs[index] = Input::new(object)?;
        let (operand, kind) = match inputs[index] {
            Input::Array(array) => {
                let is_compatible = |out| array.is_same_or_disjoint(out) && array.has_shape_of(out);
                if !first.get_or_insert(array).has_shape_of(array)
                    || !destination.is_none_or(is_compatible)
                {
                    return None;
                }
                if array.library == Library::Torch {
                    library = Library::Torch;
                }
                (FlatOperand::Array(array.as_ptr()), array.dtype.code().into())
            }
            Input::Integer(integer) => (FlatOperand::Integer(integer), INTEGER_KIND),
            Input::Float(float) => (FlatOperand::Float(float), FLOAT_KIND),
        };
        (operands[index], kinds) = (operand, kinds << 8 | kind);
    }
    let FlatArray { shape, len, .. } = first.filter(|_| is_untracked(py, library))?;
    let (inputs, operands) = (&inputs[..arity], &operands[..arity]);

    let key = (mode.name().as_ptr().addr(), mode.name().len(), kinds);
    let mut calls = CALLS.lock().unwrap_or_else(PoisonError::into_inner);
    let (prepared, dtype) = match calls.get(&key) {
        Some(&entry) => entry,
        None => *calls.entry(key).or_insert(prepare_call(mode, inputs, dtype)?),
    };
    drop(calls);
    if len >= MIN_SIZE_TO_RELEASE_GIL {
        return run_large_call(py, prepared, inputs, (library, shape), destination.zip(out));
    }
    let write = |out: FlatArray<'_>| {
        // Another thread may have resized the array that `shape` is borrowed from.
        let out = (out.len == len).then_some(out)?;
        // SAFETY: `kinds` has the dtypes that the call was prepared with. Each array has `len` aligned
        // elements, and is the output, which is writable, or does not overlap it.
        unsafe { prepared.run_flat(operands, out.as_ptr(), len) }.ok()
    };
    match destination {
        Some(destination) if destination.dtype == *dtype => write(destination).and(out.cloned()),
        Some(_) => None,
        None => create_array(py, (library, *dtype, shape), write),
    }
}

/// Runs on the thread pool, with the GIL released.
#[inline(never)]
fn run_large_call<'py>(
    py: Python<'py>,
    prepared: &Prepared,
    inputs: &[Input<'_>],
    (library, shape): (Library, &[usize]),
    out: Option<(FlatArray<'_>, &Bound<'py, PyAny>)>,
) -> Option<Bound<'py, PyAny>> {
    let (mut operands, len) = (SmallVec::<_, MAX_ARITY>::new(), shape.iter().product());
    for input in inputs {
        operands.push(input.to_operand(out.map(|out| out.0))?);
    }
    if let Some((destination, object)) = out {
        // SAFETY: the destination is writable, and no operand is a view that overlaps it.
        let view = unsafe { destination.view_mut(&[len]) }?;
        threads::run(py, library, len, || Ok(prepared.run_into::<Dyn>(&operands, view)?)).ok()?;
        return Some(object.clone());
    }
    // Another thread may reshape an input once the GIL is released.
    let shape = SmallVec::<usize, 4>::from(shape);
    let compute = || Ok(prepared.run::<Dyn>(&operands)?.reshape(&shape)?);
    let result = Output::from(threads::run(py, library, len, compute).ok()?);
    Some(result.into_python(py, library).ok()?.into_bound(py))
}

#[cold]
fn prepare_call(
    mode: Mode,
    inputs: &[Input<'_>],
    dtype: Option<DType>,
) -> Option<&'static (Prepared, DType)> {
    let operands: Option<Vec<_>> = inputs.iter().map(|input| input.to_operand(None)).collect();
    let call = apply(mode, operands?);
    let call = if let Some(dtype) = dtype { call.output(dtype) } else { call };
    Some(Box::leak(Box::new((call.prepare().ok()?, call.dtype().ok()?))))
}
