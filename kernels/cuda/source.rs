//! A kernel's CUDA C++: the prelude, a few generated definitions, and a template.

use std::fmt::{self, Display};
use std::hash::Hash;

use crate::DType;
use crate::simd::{Symbol, TracedFormula, emit_function, format_f64, format_list};

/// The cache key of a kernel: everything that its source depends on, cheap to hash and compare.
pub trait Variant: Clone + Eq + Hash + Send + Sync + 'static {
    /// Generates the source. Called once per device.
    fn source(&self) -> Source;
}

/// The source of one kernel. `Display` writes a self-contained translation unit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    name: &'static str,
    body: String,
}

impl Source {
    /// The definitions that precede every kernel's body.
    pub const PRELUDE: &str =
        concat!(include_str!("numbers.cuh"), "\n", include_str!("prelude.cuh"));

    /// The name of its entry point.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The code after the prelude.
    pub fn body(&self) -> &str {
        &self.body
    }
}

/// Each method appends to the body. No text comes from the library's user: a formula is emitted
/// by tracing it.
#[doc(hidden)]
impl Source {
    pub fn new(name: &'static str) -> Self {
        Self { name, body: format!("#define KERNEL_NAME {name}\n") }
    }

    pub fn text(mut self, text: impl AsRef<str>) -> Self {
        self.body.push_str(text.as_ref());
        self.body.push('\n');
        self
    }

    /// Emits `name` as an alias of the storage type of `dtype`.
    pub fn dtype(self, name: &str, dtype: DType) -> Self {
        let storage_dtype = match dtype {
            DType::QInt4 | DType::QUint4 | DType::QUint8 => DType::U8,
            DType::QInt8 => DType::I8,
            DType::QInt16 => DType::I16,
            DType::QUint16 => DType::U16,
            DType::QInt32 => DType::I32,
            other => other,
        };
        self.text(format!("using {name} = {storage_dtype};"))
    }

    /// Emits a `constexpr` integer, bool or enumerator.
    pub fn constant(self, name: &str, value: impl Display) -> Self {
        self.text(format!("constexpr auto {name} = {value};"))
    }

    pub fn real(self, name: &str, value: f64) -> Self {
        self.text(format!("constexpr f64 {name} = {};", format_f64(value)))
    }

    /// Emits a function template of the operands of `formula` and an optional scalar parameter.
    pub fn formula(self, name: &str, formula: TracedFormula) -> Self {
        self.text(formula.emit(name).source)
    }

    /// Emits a function template that takes one `Pack` per length in `lens`, and returns a `Pack`.
    pub(crate) fn function(
        self,
        name: &str,
        lens: &[usize],
        function: &dyn Fn(&[Symbol]) -> Vec<Symbol>,
    ) -> Self {
        let packs = || lens.iter().copied().enumerate();
        let parameters = format_list(packs().map(|(pack, len)| format!("Pack<V, {len}> p{pack}")));
        let signature = format!("template <class V> DEVICE auto {name}({parameters})");
        self.trace(&signature, || {
            let operands = packs().flat_map(|(pack, len)| {
                (0..len).map(move |index| Symbol::new(format!("p{pack}[{index}]")))
            });
            let results = function(&Vec::from_iter(operands));
            format!("Pack<V, {}>{{{{{}}}}}", results.len(), format_list(&results))
        })
    }

    /// Emits a function with the C++ `signature` by tracing `body`, which returns its result.
    pub(crate) fn trace<R: Display>(self, signature: &str, body: impl FnOnce() -> R) -> Self {
        self.text(emit_function(signature, body).source)
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "namespace kernels {{\n\n{}\n{}\n}}\n", Self::PRELUDE, self.body)
    }
}
