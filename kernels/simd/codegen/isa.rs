//! [`Symbol`]s as the single-lane vectors of an instruction set, so that `math` can be traced.
//!
//! `math` is compiled a second time, with these items in place of fearless_simd's. The GPU thus
//! runs the same correctly rounded operations as the CPU, with bit-identical results.

#[path = "../math/mod.rs"]
#[expect(clippy::duplicate_mod, reason = "`math` is compiled once per backend")]
pub mod math;

use std::ops::{Shl, Shr};

use self::prelude::{Simd, SimdFloat};
use super::symbol::CudaType;
use super::{Symbol, emit_function, format_list};
use crate::simd::LibmFunction;

/// The subset of fearless_simd's traits that `math` uses.
#[expect(non_camel_case_types, reason = "the names are fearless_simd's")]
pub mod prelude {
    use std::ops::Mul;

    pub trait Simd {
        type f32s;
        type f64s;
        type u32s;
        type u64s;
        type mask32s;
        type mask64s;
    }

    pub trait SimdFloat<S>: Copy + Mul<Output = Self> {
        type Element: Copy + Into<Self>;

        fn token(self) -> S;
        fn splat(simd: S, value: Self::Element) -> Self;
        fn mul_add_precise(self, factor: impl Into<Self>, term: impl Into<Self>) -> Self;
    }
}

pub trait Isa:
    Simd<
        f32s = Symbol<f32>,
        f64s = Symbol<f64>,
        u32s = Symbol<u32>,
        u64s = Symbol<u64>,
        mask32s = Symbol<bool>,
        mask64s = Symbol<bool>,
    >
{
}

#[derive(Clone, Copy)]
pub struct Cuda;

impl Simd for Cuda {
    type f32s = Symbol<f32>;
    type f64s = Symbol<f64>;
    type u32s = Symbol<u32>;
    type u64s = Symbol<u64>;
    type mask32s = Symbol<bool>;
    type mask64s = Symbol<bool>;
}

impl Isa for Cuda {}

/// Traces `body`, and returns the definition of a function of `N` arguments of type `F`.
pub fn emit_float_function<F: CudaType, const N: usize>(
    name: &str,
    body: impl FnOnce([Symbol<F>; N]) -> Symbol<F>,
) -> String {
    let parameters = format_list((0..N).map(|index| format!("{} p{index}", F::NAME)));
    let trace = || body(std::array::from_fn(|index| Symbol::new(format!("p{index}"))));
    emit_function(&format!("DEVICE {} {name}({parameters})", F::NAME), trace).source
}

/// Emits a call of the libm fallback, which runs only if `mask` is set.
fn apply_fallback<S: Isa, F: CudaType>(
    result: Symbol<F>,
    mask: S::mask32s,
    [x, y]: [Symbol<F>; 2],
    function: LibmFunction,
) -> Symbol<F> {
    let call = match function {
        LibmFunction::Remainder => format!("libm_remainder({x}, {y})"),
        LibmFunction::Sin => format!("libm_sin({x})"),
        LibmFunction::Cos => format!("libm_cos({x})"),
    };
    Symbol::new(format!("{mask} ? {call} : {result}"))
}

macro_rules! literals {
    ($($number:ident: |$x:ident| $source:expr;)*) => {$(
        impl CudaType for $number {
            const NAME: &'static str = stringify!($number);
        }

        impl From<$number> for Symbol<$number> {
            fn from($x: $number) -> Self {
                Self::new($source)
            }
        }
    )*};
}

// A finite float is emitted as the shortest decimal that round-trips.
literals! {
    f32: |x| if x.is_finite() { format!("{x:?}f") } else { format!("bit_cast<f32>({:#x}u)", x.to_bits()) };
    f64: |x| super::format_f64(x);
    u32: |x| format!("{x:#x}u");
    u64: |x| format!("{x:#x}ull");
}

impl<T: CudaType> Shl<u32> for Symbol<T> {
    type Output = Self;

    fn shl(self, count: u32) -> Self {
        Self::new(format!("{self} << {count}"))
    }
}

impl<T: CudaType> Shr<u32> for Symbol<T> {
    type Output = Self;

    fn shr(self, count: u32) -> Self {
        Self::new(format!("{self} >> {count}"))
    }
}

/// Each row gives a method's C++ expression, where `{0}` is `self` and `{1}` is the argument.
macro_rules! methods {
    ($($method:ident($($other:ident)?) -> $result:ty = $source:expr;)*) => {$(
        pub(in crate::simd) fn $method(self $(, $other: impl Into<Self>)?) -> Symbol<$result> {
            Symbol::new(format!($source, self $(, $other.into())?))
        }
    )*};
}

/// `$suffix` is that of the C library's functions for the type.
macro_rules! float_methods {
    ($($float:ident $bits:ident $signed:ident $suffix:literal;)*) => {$(
        impl Symbol<$float> {
            #[cfg(target_arch = "x86_64")]
            const LEN: usize = 1;

            methods! {
                // As on x86, the result is the second operand if either is NaN.
                max(other) -> $float = "{0} > {1} ? {0} : {1}";
                min(other) -> $float = "{0} < {1} ? {0} : {1}";
                sqrt() -> $float = "sqrt({0})";
                floor() -> $float = concat!("::floor", $suffix, "({0})");
                ceil() -> $float = concat!("::ceil", $suffix, "({0})");
                trunc() -> $float = concat!("::trunc", $suffix, "({0})");
                round() -> $float = concat!("::round", $suffix, "({0})");
                round_ties_even() -> $float = concat!("::rint", $suffix, "({0})");
                copysign(sign) -> $float = concat!("::copysign", $suffix, "({0}, {1})");
                recip() -> $float = concat!("1.0", $suffix, " / {0}");
                to_bits() -> $bits = concat!("bit_cast<", stringify!($bits), ">({0})");
                is_nan() -> bool = "{0} != {0}";
                is_finite() -> bool = concat!("abs({0}) < ", stringify!($float), "(INF)");
                is_infinite() -> bool = concat!("abs({0}) == ", stringify!($float), "(INF)");
                is_sign_negative() -> bool = concat!("bit_cast<", stringify!($signed), ">({0}) < 0");
            }
        }
    )*};
}

float_methods! {
    f32 u32 i32 "f";
    f64 u64 i64 "";
}

impl Symbol<bool> {
    /// False, so that an early return for uniform lanes is not traced.
    fn all_true(self) -> bool {
        false
    }
}

impl Symbol<f32> {
    /// Returns the single lane as both halves. The CUDA compiler eliminates the unused second one.
    fn widen(self) -> (Symbol<f64>, Symbol<f64>) {
        let widened = Symbol::new(self.to_string());
        (widened, widened)
    }
}

impl Symbol<f64> {
    fn narrow(self, _second_half: Self) -> Symbol<f32> {
        Symbol::new(format!("f32({self})"))
    }
}

impl<T: CudaType> Symbol<T> {
    methods! {
        simd_eq(other) -> bool = "{0} == {1}";
        simd_ne(other) -> bool = "{0} != {1}";
        simd_lt(other) -> bool = "{0} < {1}";
        simd_le(other) -> bool = "{0} <= {1}";
        simd_gt(other) -> bool = "{0} > {1}";
        simd_ge(other) -> bool = "{0} >= {1}";
        abs() -> T = "abs({0})";
    }

    fn bitcast<To: Bitcast>(self) -> To {
        To::from_bits_of(self)
    }
}

trait Bitcast {
    fn from_bits_of<From>(value: Symbol<From>) -> Self;
}

impl<T: CudaType> Bitcast for Symbol<T> {
    fn from_bits_of<From>(value: Symbol<From>) -> Self {
        Self::new(format!("bit_cast<{}>({value})", T::NAME))
    }
}

impl<T: CudaType + Into<Self>> SimdFloat<Cuda> for Symbol<T> {
    type Element = T;

    fn token(self) -> Cuda {
        Cuda
    }

    fn splat(_: Cuda, value: T) -> Self {
        value.into()
    }

    fn mul_add_precise(self, factor: impl Into<Self>, term: impl Into<Self>) -> Self {
        Self::call("fma", &[self, factor.into(), term.into()])
    }
}
