//! Binary ops: a formula and its two derivatives, defined once in a table.

use std::any::TypeId;
use std::marker::PhantomData;
use std::str::FromStr;

use kernels_spec::{Name, NameError};

use crate::ops::formula::{Blocks, Formula, Loaded, MAX_OPERANDS, Operands};
use crate::ops::named::impl_named_traits;
use crate::simd::{Lanes, Saturating};
use crate::{Error, Result};

/// Identifies an input of a derivative formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `g`: the gradient of the op's result.
    Gradient,
    /// `a`: the left operand.
    Lhs,
    /// `b`: the right operand.
    Rhs,
}

/// An op as a type, from which specializations are monomorphized. [`ops!`](crate::ops!) defines
/// one.
pub trait Operation: 'static {
    /// The forward formula.
    type Value: Formula;
    /// The contribution to the gradient of the left operand.
    type GradLhs: Formula;
    /// The contribution to the gradient of the right operand.
    type GradRhs: Formula;
    /// Whether the result is summed along the last axis.
    const CONTRACTS: bool = false;
}

/// An op as a run-time value, which the generic path uses.
///
/// Built-in ops, and those that any linked crate defines, parse from their names.
#[derive(Clone, Copy)]
pub struct Op(pub(crate) &'static Definition);

inventory::collect!(Op);

#[doc(hidden)]
pub struct Definition {
    pub(crate) name: Name,
    module: &'static str,
    pub(crate) operation: TypeId,
    pub(crate) contracts: bool,
    pub(crate) value: Blocks,
    /// `value` with saturating arithmetic, for integers under max and min.
    pub(crate) saturated_value: Blocks,
    pub(crate) derivatives: [Derivative; 2],
}

pub(crate) struct Derivative {
    /// The role of each operand of the formula. The first is [`Role::Gradient`].
    pub reads: &'static [Role],
    pub plain: Blocks,
    /// The formula wrapped in [`Masked`].
    pub masked: Blocks,
}

impl Definition {
    pub const fn new<O: Operation>(
        name: &'static str,
        module: &'static str,
        reads: [&'static [Role]; 2],
    ) -> Self {
        assert!(O::Value::ARITY <= 2, "an op reads one or two operands");
        Self {
            name: Name::new(name),
            module,
            operation: TypeId::of::<O>(),
            contracts: O::CONTRACTS,
            value: Blocks::new::<O::Value>(),
            saturated_value: Blocks::integers::<Saturated<O::Value>>(),
            derivatives: [
                Derivative::new::<O::GradLhs>(reads[0]),
                Derivative::new::<O::GradRhs>(reads[1]),
            ],
        }
    }

    pub const fn op(&'static self) -> Op {
        Op(self)
    }
}

impl Derivative {
    /// `reads` is empty for a derived formula, which reads every role in order.
    const fn new<F: Formula>(mut reads: &'static [Role]) -> Self {
        if reads.is_empty() {
            reads = [Role::Gradient, Role::Lhs, Role::Rhs].split_at(F::ARITY).0;
        }
        assert!(reads.len() == F::ARITY && reads.len() <= MAX_OPERANDS);
        assert!(matches!(reads[0], Role::Gradient), "a derivative's first operand is `g`");
        Self { reads, plain: Blocks::floats::<F>(), masked: Blocks::floats::<Masked<F>>() }
    }
}

/// The derivative `F`, masked to 0 where the output gradient is 0. Without the mask, an infinite
/// operand on a non-argmax edge of a max or min would give 0 * inf = NaN.
pub(crate) struct Masked<F>(PhantomData<F>);

impl<F: Formula> Formula for Masked<F> {
    const ARITY: usize = F::ARITY;

    #[inline(always)]
    fn eval<V: Lanes>(operands: &impl Operands<V>) -> V {
        let gradient = operands.get(0);
        V::select(gradient.eq(gradient.zero()), gradient.zero(), F::eval(operands))
    }
}

/// `F` on integer lanes, with each step saturating at the limits of the compute type.
pub(crate) struct Saturated<F>(PhantomData<F>);

impl<F: Formula> Formula for Saturated<F> {
    const ARITY: usize = F::ARITY;
    const COMMUTES: bool = F::COMMUTES;

    #[inline(always)]
    fn eval<V: Lanes>(operands: &impl Operands<V>) -> V {
        // Ops have no parameter: that of the GPU kernel belongs to the clamp that follows the op.
        let parameter = Saturating(operands.parameter().zero());
        let mut values = [parameter; MAX_OPERANDS];
        for (index, value) in values[..F::ARITY].iter_mut().enumerate() {
            *value = Saturating(operands.get(index));
        }
        F::eval(&Loaded { values, parameter }).0
    }
}

impl Op {
    /// The op's name in specs.
    pub fn name(self) -> &'static str {
        self.0.name.text
    }
}

impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl_named_traits!(Op, Op::name);

impl FromStr for Op {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut ops: Vec<Op> = inventory::iter::<Op>.into_iter().copied().collect();
        // If two crates define the same name, the built-in op takes precedence.
        ops.sort_by_key(|op| (op.name(), !op.0.module.starts_with(module_path!()), op.0.module));
        let found = ops.iter().find(|op| op.name().eq_ignore_ascii_case(name)).copied();
        Ok(found.ok_or_else(|| NameError::unknown("op", name, ops.iter().map(|op| op.name())))?)
    }
}

/// Defines ops, each with its formula over [`Lanes`](crate::Lanes). Its gradients are derived.
///
/// Each entry defines a type such as `ReluAdd`, which converts into an [`Op`] named `relu_add` in
/// specs. Each part is a closure, or a call of one of the [`formulas!`](crate::formulas), which shares
/// that formula's loops. An entry may give both gradients itself. Each names what it reads: first
/// `g`, the gradient of the result, then `a` or `b` or both, the operands.
///
/// ```
/// kernels::ops! {
///     /// GINE's message.
///     pub ReluAdd { value: |a, b| (a + b).relu() }
///     /// A product whose right operand is not trained.
///     pub Masking { value: |a, b| a * b, grad_lhs: |g, b| g * b, grad_rhs: |g| g.zero() }
/// }
/// assert_eq!(kernels::Op::from(ReluAdd), "relu_add".parse()?);
/// # Ok::<(), kernels::Error>(())
/// ```
#[macro_export]
macro_rules! ops {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis $name:ident {
            value: $($value:ident($($value_argument:ident),+))? $(|$($value_operand:ident),+| $value_body:expr)?
            $(
                , grad_lhs: $($lhs:ident($($lhs_argument:ident),+))? $(|$($lhs_operand:ident),+| $lhs_body:expr)?
                , grad_rhs: $($rhs:ident($($rhs_argument:ident),+))? $(|$($rhs_operand:ident),+| $rhs_body:expr)?
            )?
            $(, contracts: $contracts:literal)? $(,)?
        }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name;

        const _: () = {
            use $crate::extend::{Definition, Operation, paste};
            paste! {
                $($crate::formulas! { pub [<$name Value>]($($value_operand),+) = $value_body; })?
                $crate::ops! {
                    @gradient [<$name GradLhs>] 0 [<$name Value>]
                    $($($lhs($($lhs_argument),+))? $(|$($lhs_operand),+| $lhs_body)?)?
                }
                $crate::ops! {
                    @gradient [<$name GradRhs>] 1 [<$name Value>]
                    $($($rhs($($rhs_argument),+))? $(|$($rhs_operand),+| $rhs_body)?)?
                }
                $(type [<$name Value>] = $value;)?

                impl Operation for $name {
                    type Value = [<$name Value>];
                    type GradLhs = [<$name GradLhs>];
                    type GradRhs = [<$name GradRhs>];
                    $(const CONTRACTS: bool = $contracts;)?
                }
                const OP_NAME: &str = stringify!([<$name:snake>]);
            }

            static DEFINITION: Definition = Definition::new::<$name>(OP_NAME, module_path!(), [
                &[$($($($crate::ops!(@role $lhs_argument)),+)? $($($crate::ops!(@role $lhs_operand)),+)?)?],
                &[$($($($crate::ops!(@role $rhs_argument)),+)? $($($crate::ops!(@role $rhs_operand)),+)?)?],
            ]);
            $crate::registry::submit!(DEFINITION.op());
            $crate::registry::submit! {
                $crate::registry::CustomName { field: $crate::registry::Field::Op, name: OP_NAME }
            }

            impl ::core::convert::From<$name> for $crate::Op {
                fn from(_: $name) -> Self {
                    DEFINITION.op()
                }
            }
        };
    )*};
    (@gradient $name:ident $index:literal $value:ident) => { type $name = $crate::extend::Partial<$value, $index>; };
    (@gradient $name:ident $index:literal $value:ident $formula:ident $arguments:tt) => { type $name = $formula; };
    (@gradient $name:ident $index:literal $value:ident |$($operand:ident),+| $body:expr) => {
        $crate::formulas! { pub $name($($operand),+) = $body; }
    };
    (@role g) => { $crate::extend::Role::Gradient };
    (@role a) => { $crate::extend::Role::Lhs };
    (@role b) => { $crate::extend::Role::Rhs };
    (@role $other:ident) => { compile_error!(concat!("a derivative reads `g`, `a` and `b`, not `", stringify!($other), "`")) };
}

/// The formulas that the built-in ops share.
pub(crate) mod shared {
    crate::formulas! {
        /// Its operand.
        pub Identity(x) = x;
        pub Negation(x) = -x;
        pub Plus(x, y) commutes = x + y;
        pub Minus(x, y) = x - y;
        pub Multiply(x, y) commutes = x * y;
        pub Divide(x, y) = x / y;
        pub Maximum(x, y) = x.max(y);
    }

    pub type DivisorGradient = crate::ops::dual::Partial<Divide, 1>;
}

/// The built-in ops.
pub mod built_in {
    use super::shared::*;

    crate::ops! {
        /// `lhs + rhs`
        pub Add { value: Plus(a, b), grad_lhs: Identity(g), grad_rhs: Identity(g) }
        /// `lhs - rhs`
        pub Sub { value: Minus(a, b), grad_lhs: Identity(g), grad_rhs: Negation(g) }
        /// `lhs * rhs`
        pub Mul { value: Multiply(a, b), grad_lhs: Multiply(g, b), grad_rhs: Multiply(g, a) }
        /// `lhs / rhs`
        pub Div { value: Divide(a, b), grad_lhs: Divide(g, b), grad_rhs: DivisorGradient(g, a, b) }
        /// `lhs * rhs`, summed along the last axis.
        pub Dot { value: Multiply(a, b), grad_lhs: Multiply(g, b), grad_rhs: Multiply(g, a), contracts: true }
        /// The logical or of two bools, which have no gradient.
        pub Lor { value: Maximum(a, b), grad_lhs: Identity(g), grad_rhs: Identity(g) }
        /// The logical and of two bools, likewise.
        pub Land { value: Multiply(a, b), grad_lhs: Identity(g), grad_rhs: Identity(g) }
        /// `lhs`
        pub CopyLhs { value: Identity(a), grad_lhs: Identity(g), grad_rhs: Identity(g) }
        /// `rhs`
        pub CopyRhs { value: Identity(b), grad_lhs: Identity(g), grad_rhs: Identity(g) }
    }
}
