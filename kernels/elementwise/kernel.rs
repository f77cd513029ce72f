//! What specs expand to: one constructor per signature, each building a fused load-compute-store
//! loop.

#![forbid(unsafe_code)]

use std::any::{TypeId, type_name};

use super::cpu::loops::Loop;
use super::cpu::loops::codec::{Load, Saturating, Store};
use super::formula::{ModeFormula, SpecOp};
use crate::ops::formula::{Formula, FormulaId};
use crate::registry;

/// A specialization: the fused loop of a tuple, monomorphized for its formula and dtypes.
pub struct Kernel {
    /// Identifies the mode or op, since another crate could define one with the same name.
    pub(super) formula_id: FormulaId<'static>,
    /// `None` if the mode's definition has that loop already.
    pub(super) fused: Option<Loop>,
    get_type_name: fn() -> &'static str,
}

impl registry::Kernel for Kernel {
    fn loops(&self) -> Vec<String> {
        let parts = (self.get_type_name)().split_inclusive(['(', '<', ' ']);
        let names = parts.flat_map(|path| path.rsplit("::").take(1));
        vec![std::iter::once("elementwise").chain(names).collect()]
    }
}

pub mod op {
    pub use crate::elementwise::modes::*;
}

pub mod dtype {
    pub use crate::dtype::by_name::*;
    use crate::elementwise::cpu::loops::codec::{Quantized, Quantized32};

    pub type Qint4 = Quantized<u8>;
    pub type Quint4 = Quantized<u8>;
    pub type Qint8 = Quantized<u8>;
    pub type Quint8 = Quantized<u8>;
    pub type Qint16 = Quantized<u16>;
    pub type Quint16 = Quantized<u16>;
    pub type Qint32 = Quantized32;
}

const fn build_kernel<M: 'static, In, Out>(fused: Option<Loop>) -> Kernel {
    Kernel {
        formula_id: FormulaId::Type(TypeId::of::<M>()),
        fused,
        get_type_name: type_name::<(M, In, Out)>,
    }
}

/// A mode that reads its lane type, and writes that type or the bool of a predicate. It compiles no loop.
pub const fn unconverted<M: 'static, In, Out>() -> Kernel {
    build_kernel::<M, In, Out>(None)
}

/// Defines `in_f32` and the like: a mode in that lane type.
macro_rules! mode_constructors {
    ($($lane:ident)*) => { paste::paste! {$(
        pub const fn [<in_ $lane>]<M: ModeFormula<$lane>, In: Load<$lane>, Out: Store<$lane>>() -> Kernel {
            build_kernel::<M, In, Out>(Some(Loop::fused_uniform::<M, $lane, In, Out>()))
        }
    )*}};
}

mode_constructors!(f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);

/// Defines `expression_in_f32` and the like: an op of a spec. `F` is its canonical form, and `F::TEXT` the
/// formula of that.
macro_rules! expression_constructors {
    ($($lane:ident)*) => { paste::paste! {$(
        pub const fn [<expression_in_ $lane>]<F: Formula, In: Load<$lane>, Out: Store<$lane>>() -> Kernel {
            Kernel { formula_id: FormulaId::of::<F>(), ..[<in_ $lane>]::<SpecOp<F>, In, Out>() }
        }
    )*}};
}

expression_constructors!(f32 f64);

/// Defines the constructors of the fixed-point and mixed modes. Each has its lane type, then the number of
/// operands of type `In`, and the type of the others.
macro_rules! fixed_constructors {
    ($($name:ident: $lane:ident, $leading_count:literal, $rest:ident;)*) => {$(
        pub const fn $name<M: ModeFormula<$lane>, In: Load<$lane>, Out>() -> Kernel
        where
            Saturating<Out>: Store<$lane>,
        {
            let fused = Loop::fused::<M, $lane, In, $leading_count, $rest, Saturating<Out>>();
            build_kernel::<M, In, Saturating<Out>>(Some(fused))
        }
    )*};
}

fixed_constructors! {
    with_floats: f32, 1, f32;
    with_integers: i32, 1, i32;
    shift: i32, 1, i8;
    rescale: i32, 3, i8;
}
