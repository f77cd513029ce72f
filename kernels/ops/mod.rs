//! Formulas, and the ops, reducers and accumulators built from them. Each is defined once for all
//! devices.

pub(crate) mod accumulators;
pub(crate) mod binary;
pub(crate) mod dual;
pub(crate) mod formula;
pub mod functions;
pub(crate) mod interpreter;
pub(crate) mod named;
pub(crate) mod reducers;
