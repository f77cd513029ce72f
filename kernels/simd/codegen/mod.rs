//! CUDA codegen by tracing: a Rust function runs on [`Symbol`]s, and each operation emits one C++
//! statement.

#![cfg_attr(not(feature = "cuda"), allow(dead_code))]

#[cfg(all(feature = "cuda", feature = "elementwise"))]
pub(super) mod isa;
mod symbol;

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};

pub use symbol::Symbol;
pub(super) use symbol::traced_methods;

/// The definition of a CUDA C++ function.
#[derive(Default)]
pub(crate) struct Function {
    pub source: String,
    /// The names of the functions that it calls.
    pub callees: BTreeSet<&'static str>,
    variable_count: usize,
}

thread_local! {
    /// The function that is being traced.
    static FUNCTION: RefCell<Function> = RefCell::default();
}

/// Traces `body`, which returns the C++ expression of the result. The type `V` must be in scope
/// in the emitted function if `body` uses [`Lanes`](super::Lanes).
pub(crate) fn emit_function<R: Display>(signature: &str, body: impl FnOnce() -> R) -> Function {
    let outer = FUNCTION.take();
    let result = body();
    let function = FUNCTION.replace(outer);
    let source = format!("{signature} {{\n{}    return {result};\n}}", function.source);
    Function { source, ..function }
}

/// Formats `items` as a comma-separated list.
pub(crate) fn format_list(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// Formats `value` as a C++ constant expression of type `f64`.
pub(crate) fn format_f64(value: f64) -> String {
    match value {
        f64::INFINITY => "INF".to_owned(),
        f64::NEG_INFINITY => "-INF".to_owned(),
        _ if value.is_nan() => "QUIET_NAN".to_owned(),
        // The shortest representation that round-trips, with a decimal point or an exponent.
        _ => format!("{value:?}"),
    }
}

/// The maximum number of operands of a traced formula.
const MAX_ARITY: usize = 16;

/// Evaluates a formula on symbolic operands and the symbolic parameter.
type TraceFn = fn([Symbol; MAX_ARITY], Symbol) -> Symbol;

/// A type-erased formula that can be traced.
#[derive(Clone, Copy)]
pub struct TracedFormula {
    type_id: TypeId,
    arity: usize,
    trace: TraceFn,
}

impl TracedFormula {
    /// `Tag` is a type unique to this formula. Equality and hashing use its `TypeId`.
    pub const fn new<Tag: 'static>(arity: usize, trace: TraceFn) -> Self {
        assert!(arity >= 1 && arity <= MAX_ARITY, "a formula reads 1 to 16 operands");
        Self { type_id: TypeId::of::<Tag>(), arity, trace }
    }

    /// The number of operands.
    pub const fn arity(self) -> usize {
        self.arity
    }

    /// Emits the formula, as [`emit_formula`] does.
    pub(crate) fn emit(self, name: &str) -> Function {
        emit_formula(name, self.arity, |operands, parameter| self.apply(operands, parameter))
    }

    /// Emits the formula's statements into the function that is being traced.
    pub(crate) fn apply(self, operands: &[Symbol], parameter: Symbol) -> Symbol {
        (self.trace)(
            std::array::from_fn(|index| *operands.get(index).unwrap_or(&parameter)),
            parameter,
        )
    }
}

/// Traces `body` into a function template of `arity` operands and an optional scalar parameter.
pub(crate) fn emit_formula(
    name: &str,
    arity: usize,
    body: impl FnOnce(&[Symbol], Symbol) -> Symbol,
) -> Function {
    let operands = format_list((0..arity).map(|index| format!("V p{index}")));
    let signature = format!("template <class V> DEVICE V {name}({operands}, V parameter = V())");
    emit_function(&signature, || {
        let parameter = Symbol::new("parameter");
        body(&Vec::from_iter((0..arity).map(|index| Symbol::new(format!("p{index}")))), parameter)
    })
}

impl PartialEq for TracedFormula {
    fn eq(&self, other: &Self) -> bool {
        self.type_id == other.type_id
    }
}

impl Eq for TracedFormula {}

impl Hash for TracedFormula {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.type_id.hash(state);
    }
}

impl fmt::Debug for TracedFormula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TracedFormula").field(&self.emit("formula").source).finish()
    }
}
