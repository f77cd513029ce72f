//! Elementwise formulas, and the type-erased block functions through which the generic path runs
//! them.

use std::any::TypeId;

use kernels_spec::DType;

use crate::simd::{
    CACHE_LINE_BYTES, Cpu, Isa, Lanes, Number, PREFETCH_LINES, Symbol, TracedFormula, Vector,
    prefetch_l2, prevent_unrolling, with_simd,
};

/// The maximum number of operands of a formula.
pub const MAX_OPERANDS: usize = 5;

/// The inputs of a formula.
pub trait Operands<V> {
    /// The operand at `index`.
    fn get(&self, index: usize) -> V;
    /// The call's scalar parameter, such as a slope or a scale.
    fn parameter(&self) -> V;
}

/// An elementwise function of its operands. [`formulas!`](crate::formulas) defines one.
pub trait Formula: 'static {
    /// The number of operands, from 1 to [`MAX_OPERANDS`].
    const ARITY: usize;
    /// Whether the formula is commutative, so that loops are compiled for only one operand order.
    const COMMUTES: bool = false;
    /// The formula of the [`Expression`](crate::Expression) that a spec generated this type from.
    #[doc(hidden)]
    const TEXT: Option<&'static str> = None;

    /// Evaluates the formula. Must be `#[inline(always)]` to be compiled for each instruction set.
    fn eval<V: Lanes>(operands: &impl Operands<V>) -> V;
}

/// Identifies a formula, to find its loops in a specialization.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormulaId<'a> {
    Type(TypeId),
    /// See [`Formula::TEXT`].
    Text(&'a str),
}

impl FormulaId<'static> {
    pub const fn of<F: Formula>() -> Self {
        match F::TEXT {
            Some(text) => Self::Text(text),
            None => Self::Type(TypeId::of::<F>()),
        }
    }
}

/// Defines formulas, one for each line: `Name(operands) = expression;`.
///
/// The expression is generic over [`Lanes`](crate::Lanes). A name after `;` in the parentheses is
/// the call's parameter, and `commutes` after them declares the formula commutative.
///
/// ```
/// kernels::formulas! {
///     /// The squared difference.
///     pub SquaredGap(a, b) commutes = (a - b) * (a - b);
/// }
/// ```
#[macro_export]
macro_rules! formulas {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis $name:ident($($operand:ident),+ $(; $parameter:ident)?) $($commutes:ident)? = $body:expr;
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name;

        impl $crate::extend::Formula for $name {
            const ARITY: usize = [$(stringify!($operand)),+].len();
            $(const COMMUTES: bool = $crate::formulas!(@flag $commutes);)?

            #[inline(always)]
            fn eval<V: $crate::Lanes>(operands: &impl $crate::extend::Operands<V>) -> V {
                $crate::formulas!(@bind operands, 0, $($operand)+);
                $(let $parameter = operands.parameter();)?
                $body
            }
        }
    )*};
    (@flag commutes) => { true };
    (@bind $operands:ident, $index:expr,) => {};
    (@bind $operands:ident, $index:expr, $first:ident $($rest:ident)*) => {
        #[allow(unused_variables)]
        let $first = $operands.get($index);
        $crate::formulas!(@bind $operands, $index + 1, $($rest)*);
    };
}

impl TracedFormula {
    /// The traceable expression of the formula `F`.
    pub const fn of<F: Formula>() -> Self {
        Self::new::<F>(F::ARITY, |values, parameter| F::eval(&(&values[..], parameter)))
    }
}

impl<V: Lanes, const N: usize> Operands<V> for [V; N] {
    #[inline(always)]
    fn get(&self, index: usize) -> V {
        self[index]
    }

    #[inline(always)]
    fn parameter(&self) -> V {
        self[0].zero()
    }
}

impl Operands<Symbol> for (&[Symbol], Symbol) {
    fn get(&self, index: usize) -> Symbol {
        self.0[index]
    }

    fn parameter(&self) -> Symbol {
        self.1
    }
}

/// The types that block functions compute in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compute {
    F32,
    F64,
    I32,
    I64,
}

impl Compute {
    pub const fn of<C: Number>() -> Self {
        match C::DTYPE {
            DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            DType::I32 => Self::I32,
            DType::I64 => Self::I64,
            _ => panic!("narrow types compute in a wider one"),
        }
    }

    pub const fn dtype(self) -> DType {
        [DType::F32, DType::F64, DType::I32, DType::I64][self as usize]
    }

    pub const fn size(self) -> usize {
        self.dtype().size()
    }
}

/// The identity mapping: the `ids` of rows that need no gather.
pub static SEQUENTIAL_IDS: [u32; 1024] = {
    let mut ids = [0; _];
    let mut id = 0;
    while id < ids.len() {
        ids[id] = id as u32;
        id += 1;
    }
    ids
};

/// An operand of a block, in the compute type. Row `r` starts at `base + ids[r] * stride`.
#[derive(Clone, Copy)]
pub struct Input {
    pub base: *const u8,
    pub ids: *const u32,
    pub stride: isize,
    /// The column stride in vectors: 1, or 0 to broadcast one vector along the row.
    pub step: usize,
    /// The prefetch distance in rows, or 0 for none. `ids` must have this many extra entries.
    pub prefetch_distance: usize,
}

impl Input {
    /// Consecutive rows, `stride` bytes apart.
    #[inline]
    pub fn sequential(base: *const u8, stride: usize) -> Self {
        Self {
            base,
            ids: SEQUENTIAL_IDS.as_ptr(),
            stride: stride as isize,
            step: 1,
            prefetch_distance: 0,
        }
    }

    /// # Safety
    /// `ids[row]` must be readable.
    #[inline(always)]
    unsafe fn get_row(&self, row: usize) -> *const u8 {
        // SAFETY: the caller guarantees that `ids[row]` is readable.
        self.base.wrapping_offset(unsafe { self.ids.add(row).read() } as isize * self.stride)
    }

    /// Prefetches the first `byte_count` bytes of a later row, unless `prefetch_distance` is 0.
    ///
    /// # Safety
    /// `ids[row + prefetch_distance]` must be readable.
    #[inline(always)]
    unsafe fn prefetch_ahead(&self, row: usize, byte_count: usize) {
        if self.prefetch_distance > 0 {
            // SAFETY: the caller guarantees that this entry of `ids` is readable.
            let ahead = unsafe { self.get_row(row + self.prefetch_distance) };
            for line in 0..byte_count.div_ceil(CACHE_LINE_BYTES).min(PREFETCH_LINES) {
                prefetch_l2(ahead.wrapping_add(line * CACHE_LINE_BYTES));
                prevent_unrolling();
            }
        }
    }
}

/// The arguments of a block function: `rows` rows of `len` values of each operand.
#[derive(Clone, Copy)]
pub struct Block {
    pub inputs: [Input; MAX_OPERANDS],
    /// Contiguous rows. May alias one of the inputs.
    pub output: *mut u8,
    pub rows: usize,
    pub len: usize,
    pub parameter: f64,
}

/// # Safety
/// The block's pointers must be valid for `rows` rows of `len` values of the function's compute
/// type.
type BlockFn = unsafe fn(Cpu, &Block);

/// A type-erased formula: its block function for each `Compute` type.
#[derive(Debug)]
pub struct Blocks {
    pub(crate) formula: TypeId,
    pub(crate) arity: usize,
    pub(crate) commutes: bool,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub(crate) expression: TracedFormula,
    functions: [Option<BlockFn>; 4],
}

impl Blocks {
    /// The block functions of `F` for float and integer compute types.
    pub const fn new<F: Formula>() -> Self {
        let [.., apply_i32, apply_i64] = Self::integers::<F>().functions;
        Self::with_functions::<F>([
            Some(apply_block::<F, f32>),
            Some(apply_block::<F, f64>),
            apply_i32,
            apply_i64,
        ])
    }

    /// The block functions of `F` for integer compute types only.
    pub const fn integers<F: Formula>() -> Self {
        Self::with_functions::<F>([
            None,
            None,
            Some(apply_block::<F, i32>),
            Some(apply_block::<F, i64>),
        ])
    }

    /// The block functions of `F` for float compute types only.
    pub const fn floats<F: Formula>() -> Self {
        Self::with_functions::<F>([
            Some(apply_block::<F, f32>),
            Some(apply_block::<F, f64>),
            None,
            None,
        ])
    }

    const fn with_functions<F: Formula>(functions: [Option<BlockFn>; 4]) -> Self {
        assert!(F::ARITY >= 1 && F::ARITY <= MAX_OPERANDS, "a formula reads 1 to 5 operands");
        Self {
            formula: TypeId::of::<F>(),
            arity: F::ARITY,
            commutes: F::COMMUTES && F::ARITY == 2,
            expression: TracedFormula::of::<F>(),
            functions,
        }
    }

    pub(crate) fn is<F: Formula>(&self) -> bool {
        self.formula == TypeId::of::<F>()
    }

    /// # Safety
    /// The pointers of `block` must be valid for `rows` rows of `len` values of `compute_type`.
    pub(crate) unsafe fn apply(&self, cpu: Cpu, compute_type: Compute, block: &Block) {
        let function =
            self.functions[compute_type as usize].expect("the call has validated the compute type");
        // SAFETY: `function` is the one for `compute_type`, for which the caller guarantees
        // `block`.
        unsafe { function(cpu, block) }
    }
}

/// # Safety
/// As for [`BlockFn`], with compute type `C`.
unsafe fn apply_block<F: Formula, C: Number>(cpu: Cpu, block: &Block) {
    // SAFETY: the caller guarantees that the pointers of `block` are valid for values of `C`.
    with_simd!(cpu, simd => unsafe { apply_block_simd::<F, C, _>(simd, block) })
}

#[inline(always)]
unsafe fn apply_block_simd<F: Formula, C: Number, S: Isa>(simd: S, block: &Block) {
    let (lane_count, parameter) =
        (Vector::<C, S>::LEN, Vector::splat(simd, C::from_f64(block.parameter)));
    let (row_count, len, mut output) = (block.rows, block.len, block.output.cast::<C>());
    let mut loaded = Loaded { values: [parameter; MAX_OPERANDS], parameter };
    // Local copies, which the stores to `output` cannot alias.
    let (mut inputs, mut has_prefetch) = ([block.inputs[0]; MAX_OPERANDS], false);
    for operand in 0..F::ARITY {
        inputs[operand] = block.inputs[operand];
        has_prefetch |= inputs[operand].prefetch_distance > 0;
    }
    let mut cursors = [std::ptr::null::<C>(); MAX_OPERANDS];
    // SAFETY: each access covers part of the `len` values of a row below `block.rows`, which the
    // caller guarantees to be valid. `ids` has `prefetch_distance` extra entries for the prefetch.
    unsafe {
        macro_rules! compute_vector {
            ($count:expr, $advance:expr) => {
                for operand in 0..F::ARITY {
                    loaded.values[operand] = Vector::load(simd, cursors[operand], $count);
                    cursors[operand] =
                        cursors[operand].wrapping_add(inputs[operand].step * lane_count);
                }
                F::eval(&loaded).store(output, $count);
                output = output.add($advance);
            };
        }
        for row in 0..row_count {
            for operand in 0..F::ARITY {
                cursors[operand] = inputs[operand].get_row(row).cast();
                if has_prefetch {
                    block.inputs[operand].prefetch_ahead(row, len * size_of::<C>());
                }
            }
            for _ in 0..len / lane_count {
                compute_vector!(None, lane_count);
                prevent_unrolling();
            }
            if let tail @ 1.. = len % lane_count {
                compute_vector!(Some(tail), tail);
            }
        }
    }
}

/// Operands that are already in registers.
pub(crate) struct Loaded<V> {
    pub values: [V; MAX_OPERANDS],
    pub parameter: V,
}

impl<V: Copy> Operands<V> for Loaded<V> {
    #[inline(always)]
    fn get(&self, index: usize) -> V {
        self.values[index]
    }

    #[inline(always)]
    fn parameter(&self) -> V {
        self.parameter
    }
}
