//! [`Mode`], its definition, and the macro that defines one.

#![forbid(unsafe_code)]

use std::any::TypeId;
use std::str::FromStr;

use kernels_spec::{Name, NameError, Signature};

use super::cpu::loops::Loop;
use super::formula::ModeFormula;
use crate::ops::named::impl_named_traits;
use crate::simd::TracedFormula;
use crate::{DType, Element, Error, Result};

/// An elementwise function. The built-in ones are constants with MegDNN's names.
///
/// It parses from its case-insensitive name, as does every mode that a linked crate defines.
#[derive(Clone, Copy)]
pub struct Mode(pub(super) &'static Definition);

inventory::collect!(Mode);

#[doc(hidden)]
pub struct Definition {
    pub(super) name: Name,
    pub(super) formula_id: TypeId,
    pub(super) arity: usize,
    formula_text: &'static str,
    notes: &'static str,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub(super) expression: TracedFormula,
    pub(super) signature: Signature,
    /// Whether evaluating the formula is slower than a load from a lookup table in memory.
    pub(super) is_costly: bool,
    /// The index of the operand that holds shift amounts, if any.
    pub(super) shift_operand_index: Option<usize>,
    /// The generic path's loop in each lane type, indexed by dtype. It reads and writes that type, except
    /// that a predicate writes bool.
    loops: [Option<Loop>; DType::U64 as usize + 1],
}

/// Defines constructors of [`Definition`]. Each has its lane types, then the type that its loops write
/// if that is another.
macro_rules! constructors {
    ($($(#[$attribute:meta])* $visibility:vis fn $constructor:ident($($lane:ident)+) $out:tt;)*) => {$(
        $(#[$attribute])*
        $visibility const fn $constructor<M: $(ModeFormula<$lane> +)+>(name: &'static str, is_costly: bool) -> Self {
            let (mut loops, mut formula) = ([None; _], None);
            $(
                loops[$lane::DTYPE as usize] =
                    Some(Loop::fused_uniform::<M, $lane, $lane, constructors!(@out $lane $out)>());
                if formula.is_none() {
                    formula = Some(<M as ModeFormula<$lane>>::EXPRESSION);
                }
            )+
            Self::new(name, is_costly, TypeId::of::<M>(), formula.expect("a mode has a lane type"), loops)
        }
    )*};
    (@out $lane:ident []) => { $lane };
    (@out $lane:ident [$out:ty]) => { $out };
}

impl Definition {
    const fn new(
        name: &'static str,
        is_costly: bool,
        formula_id: TypeId,
        expression: TracedFormula,
        loops: [Option<Loop>; DType::U64 as usize + 1],
    ) -> Self {
        let (name, arity) = (Name::new(name), expression.arity());
        let signature = Signature::of(name.code);
        let shift_operand_index = match signature.rest {
            Some((operand_index, DType::I8)) => Some(operand_index),
            _ => None,
        };
        let (formula_text, notes) = ("", "");
        Self {
            name,
            formula_id,
            arity,
            formula_text,
            notes,
            expression,
            signature,
            is_costly,
            shift_operand_index,
            loops,
        }
    }

    /// A custom mode, from real numbers to a real number.
    pub const fn new_custom<M: ModeFormula<f32> + ModeFormula<f64>>(
        name: &'static str,
        is_costly: bool,
    ) -> Self {
        assert!(
            matches!(<M as ModeFormula<f32>>::ARITY, 1..=3),
            "a mode reads one to three operands"
        );
        Self {
            signature: Signature::REAL,
            shift_operand_index: None,
            ..Self::new_real::<M>(name, is_costly)
        }
    }

    constructors! {
        pub(super) fn new_real(f32 f64) [];
        pub(super) fn new_arithmetic(f32 f64 i8 i16 i32 i64 u8 u16 u32 u64) [];
        pub(super) fn new_comparison(f32 f64 i8 i16 i32 i64 u8 u16 u32 u64) [bool];
        pub(super) fn new_classification(f32 f64) [bool];
        pub(super) fn new_mixed(f32) [];
        pub(super) fn new_fixed_point(i32) [];
    }

    /// The generic path's loop in `compute`, which must be a lane type of the mode.
    #[inline]
    pub(super) fn get_loop(&self, compute: DType) -> &Loop {
        self.loops[compute as usize]
            .as_ref()
            .expect("a mode has a formula for each of its lane types")
    }

    pub const fn with_text(self, formula_text: &'static str, notes: &'static str) -> Self {
        Self { formula_text, notes, ..self }
    }

    pub const fn as_mode(&'static self) -> Mode {
        Mode(self)
    }
}

impl Mode {
    /// The modes of every linked crate, sorted by name.
    pub fn all() -> Vec<Self> {
        let mut modes: Vec<Self> = inventory::iter::<Self>.into_iter().copied().collect();
        modes.sort_by_key(|mode| mode.name());
        modes
    }

    /// The mode called `name`, in any letter case.
    pub(super) fn find(name: &str) -> Option<Self> {
        let mut modes = inventory::iter::<Self>.into_iter();
        modes.find(|mode| mode.name().eq_ignore_ascii_case(name)).copied()
    }

    /// The name of the mode in specs.
    pub fn name(self) -> &'static str {
        self.0.name.text
    }

    /// The number of operands.
    pub fn arity(self) -> usize {
        self.0.arity
    }

    /// The source text of its formula, on one line or several.
    ///
    /// ```
    /// assert_eq!(kernels::elementwise::Mode::QADD.formula_text(), "(x, y) -> x + y");
    /// ```
    pub fn formula_text(self) -> &'static str {
        self.0.formula_text
    }

    /// The documentation of a built-in mode apart from its formula, in Markdown. Often empty.
    pub fn notes(self) -> &'static str {
        self.0.notes.trim_start()
    }

    /// The dtypes that it reads and writes.
    pub fn signature(self) -> Signature {
        self.0.signature
    }
}

impl PartialEq for Mode {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl_named_traits!(Mode, Mode::name);

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(Self::find(name).ok_or_else(|| {
            NameError::unknown("op", name, Self::all().into_iter().map(Self::name))
        })?)
    }
}

/// Defines elementwise modes, one per line: `Name(operands) = expression;`.
///
/// Each line defines a type, such as `Gelu`, that converts into a
/// [`Mode`](crate::elementwise::Mode) and is named `gelu` in specs. It supports every dtype, and
/// computes in f32 or f64. The expression reads one to three operands and is written against
/// [`Reals`](crate::Reals). `costly` after the operand list declares it slower than a load from
/// memory, which enables lookup tables of up to 65,536 entries.
///
/// ```
/// use kernels::elementwise::{apply, plain};
///
/// kernels::modes! {
///     /// The Gaussian error linear unit.
///     pub Gelu(x) costly = x * 0.5 * (-x * std::f64::consts::FRAC_1_SQRT_2).erfc();
/// }
/// assert_eq!(*apply(Gelu, [plain(&[0.0f32, 8.0])]).run::<f32>()?, [0.0, 8.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[macro_export]
macro_rules! modes {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis $name:ident($($operand:ident),+) $($costly:ident)? = $body:expr;
    )*) => {$(
        $crate::modes! {
            @formula $(#[$attribute])* $visibility $name($($operand),+) = $body; Reals [f32 f64]
        }

        const _: () = {
            use $crate::elementwise::Definition;
            const MODE_NAME: &str = $crate::extend::paste!(stringify!([<$name:snake>]));
            static DEFINITION: Definition = Definition::new_custom::<$name>(MODE_NAME, $crate::modes!(@flag $($costly)?))
                .with_text($crate::modes!(@text ($($operand),+) $body), "");
            $crate::registry::submit!(DEFINITION.as_mode());
            $crate::registry::submit! {
                $crate::registry::CustomName { field: $crate::registry::Field::Op, name: MODE_NAME }
            }

            impl ::core::convert::From<$name> for $crate::elementwise::Mode {
                fn from(_: $name) -> Self {
                    DEFINITION.as_mode()
                }
            }
        };
    )*};
    (@text ($first:ident $(, $operand:ident)*) $body:expr) => {
        concat!("(", stringify!($first), $(", ", stringify!($operand),)* ") -> ", stringify!($body))
    };
    (@flag costly) => { true };
    (@flag) => { false };
    (
        @formula $(#[$attribute:meta])* $visibility:vis $name:ident($($operand:ident),+) = $body:expr;
        $lanes:ident $numbers:tt
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name;

        impl $name {
            /// The mode's formula, generic over the vector type.
            #[inline(always)]
            pub fn formula<V: $crate::$lanes>($($operand: V),+) -> V {
                $body
            }
        }

        $crate::modes! { @lanes $name ($($operand),+) $numbers }
    };
    (@lanes $name:ident $operands:tt [$($number:ident)+]) => {
        $($crate::modes! { @lane $name $operands $number })+
    };
    (@lane $name:ident ($($operand:ident),+) $number:ident) => {
        const _: () = {
            use $crate::elementwise::formula::{ModeFormula, Isa, MAX_ARITY, Vector};

            impl ModeFormula<$number> for $name {
                const ARITY: usize = [$(stringify!($operand)),+].len();
                const EXPRESSION: $crate::extend::TracedFormula = $crate::extend::TracedFormula::new::<[$name; 0]>(
                    <Self as ModeFormula<$number>>::ARITY,
                    |[$($operand),+, ..], _| Self::formula($($operand),+),
                );

                #[inline(always)]
                fn eval<S: Isa>([$($operand),+, ..]: [Vector<$number, S>; MAX_ARITY]) -> Vector<$number, S> {
                    Self::formula($($operand),+)
                }
            }
        };
    };
}
