//! The fields and values that identify a kernel, the [`Key`] that packs them, and the spec
//! compiler: parse, check (feature `check`) and expand to Rust (feature `expand`).

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod expression;
mod families;
mod fields;
mod intern;
mod key;
mod selectors;
mod signature;
mod spec_op;
mod symbol_table;

#[cfg(feature = "check")]
pub mod build_script;
#[cfg(feature = "check")]
mod check;
#[cfg(feature = "check")]
mod diagnostic;
#[cfg(feature = "expand")]
mod expand;
#[cfg(feature = "check")]
pub mod limits;
#[cfg(feature = "check")]
mod parse;

#[cfg(feature = "check")]
pub use check::{Spec, Tuple, check, spec_files};
#[cfg(feature = "check")]
pub use diagnostic::{Diagnostics, Source};
#[cfg(feature = "expand")]
pub use expand::expand;
pub use expression::{Expression, ExpressionError, Function};
pub use fields::{
    Absent, DType, Device, Family, Field, Format, IndexType, Mode, Nan, Reduction, Selector,
};
#[doc(hidden)]
pub use intern::intern_string;
pub use key::{Key, Name};
pub use selectors::Selectors;
pub use signature::{Domain, Signature};
pub use spec_op::{SpecOp, UNNAMED_OP};
pub use symbol_table::{CustomName, Filter, NameError, SymbolTable};
