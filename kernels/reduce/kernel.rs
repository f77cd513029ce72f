//! The kernels that specs expand to, and the vtables of the generic path.
//!
//! A specialization casts with one typed loop and accumulates in SIMD lanes of its compute dtype.
//! The generic path has loops only for the widest dtype of each kind, and casts each block of
//! values to that. Only monoids on 8-bit integers, which would grow eightfold, have loops of their
//! own.

#![forbid(unsafe_code)]

use std::any::TypeId;

pub use kernels_spec::{Nan, Reduction as Reducer};

use super::cpu::loops::{self, AccumulatorVTable};
use super::reduction::{Kind, Reduce};
pub use crate::dtype::by_name as dtype;
use crate::shape::{CastFn, cast_slice};
use crate::{DType, Element};

/// The loops of a tuple.
pub struct Kernel {
    pub(super) vtable: AccumulatorVTable,
    /// Casts from the input dtype to the compute dtype.
    pub(super) cast: Option<CastFn>,
    types: [DType; 2],
    /// Distinguishes custom reducers that share a name.
    pub(super) reducer: Option<TypeId>,
}

impl Kernel {
    #[inline]
    const fn new<T: Element, C: Element>(vtable: AccumulatorVTable) -> Self {
        let cast: Option<CastFn> =
            if is_same_bits(T::DTYPE, C::DTYPE) { None } else { Some(cast_slice::<T, C>) };
        Self { vtable, cast, types: [T::DTYPE, C::DTYPE], reducer: None }
    }
}

/// Whether a cast changes no bit.
pub(super) const fn is_same_bits(from: DType, to: DType) -> bool {
    let from_integer = from.is_signed() || from.is_unsigned() || matches!(from, DType::Bool);
    let to_integer = to.is_signed() || to.is_unsigned();
    from as u8 == to as u8 || from_integer && to_integer && from.size() == to.size()
}

impl crate::registry::Kernel for Kernel {
    fn loops(&self) -> Vec<String> {
        let path = (self.vtable.loops.name)();
        let segments = path
            .split_inclusive(['<', ' '])
            .map(|segment| segment.rsplit("::").next().unwrap_or(segment));
        let op_name: String = segments.collect();
        let kinds: &[&str] = match self.vtable.scans {
            None => &["reduce_inner", "reduce_outer", "scatter"],
            Some(_) => &["scan_inner", "scan_outer"],
        };
        let cast = self.cast.map(|_| format!("cast<{}, {}>", self.types[0], self.types[1]));
        kinds.iter().map(|kind| format!("{kind}<{op_name}>")).chain(cast).collect()
    }
}

pub const fn reduce<T: Element, C: Element>(reducer: Reducer, nan: Nan) -> Kernel {
    Kernel::new::<T, C>(loops::select_vtable(reducer, C::DTYPE, nan))
}

pub const fn scan<T: Element, C: Element>(reducer: Reducer, nan: Nan) -> Kernel {
    Kernel::new::<T, C>(loops::select_scan_vtable(reducer, C::DTYPE, nan))
}

pub const fn custom<R: crate::ops::reducers::Reducer, T: Element, C: Element>(nan: Nan) -> Kernel {
    Kernel {
        reducer: Some(TypeId::of::<R>()),
        ..Kernel::new::<T, C>(loops::select_custom_vtable::<R>(C::DTYPE, nan))
    }
}

/// The widest dtype of each kind, then the 8-bit integers, in the order that [`get_generic_vtable`]
/// indexes them.
const KINDS: [(DType, Nan); 8] = [
    (DType::I64, Nan::Propagate),
    (DType::U64, Nan::Propagate),
    (DType::F64, Nan::Propagate),
    (DType::F64, Nan::Skip),
    (DType::C128, Nan::Propagate),
    (DType::Bool, Nan::Propagate),
    (DType::I8, Nan::Propagate),
    (DType::U8, Nan::Propagate),
];

static GENERIC: [[Option<AccumulatorVTable>; KINDS.len()]; Reducer::ALL.len()] = {
    let mut table = [[None; KINDS.len()]; Reducer::ALL.len()];
    let mut entry = 0;
    while entry < Reducer::ALL.len() * KINDS.len() {
        let (reducer, (dtype, nan)) =
            (Reducer::ALL[entry / KINDS.len()], KINDS[entry % KINDS.len()]);
        table[entry / KINDS.len()][entry % KINDS.len()] = match (reducer, dtype) {
            _ if reducer.refuses(dtype).is_some() => None,
            // These reducers treat bools as the integers 0 and 1.
            (Reducer::Any | Reducer::Idxmin | Reducer::Idxmax | Reducer::Minmax, DType::Bool) => {
                Some(loops::select_vtable(reducer, DType::U64, nan))
            }
            (
                Reducer::Any | Reducer::Idxmin | Reducer::Idxmax | Reducer::Minmax,
                DType::I8 | DType::U8,
            ) => None,
            _ if reducer.scans() => Some(loops::select_scan_vtable(reducer, dtype, nan)),
            _ => Some(loops::select_vtable(reducer, dtype, nan)),
        };
        entry += 1;
    }
    table
};

/// The generic path's vtable. `reduce` must support the dtype `compute`.
pub(super) fn get_generic_vtable(reduce: Reduce, compute: DType, nan: Nan) -> AccumulatorVTable {
    let kind = match compute {
        _ if compute.is_signed() => 0,
        _ if compute.is_unsigned() => 1,
        _ if compute.is_float() => 2 + usize::from(nan == Nan::Skip),
        _ if compute.is_complex() => 4,
        _ => 5,
    };
    match reduce.kind {
        Kind::BuiltIn(reducer) => {
            let [.., signed_bytes, bytes] = GENERIC[reducer as usize];
            let byte_vtable = match compute {
                DType::I8 => signed_bytes,
                DType::U8 => bytes,
                _ => None,
            };
            byte_vtable.or(GENERIC[reducer as usize][kind]).expect("the type was checked")
        }
        Kind::Custom(custom) => custom.generic[kind],
    }
}
