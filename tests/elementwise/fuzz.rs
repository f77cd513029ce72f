//! Fuzzes call arguments: each call returns either an error or a result of its reported shape.

use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use kernels::DType::{self, *};
use kernels::elementwise::{
    Encoding, Mode, Operand, Operation, Rounding, apply, in_place, packed, quantized, scalar,
    tabulate,
};
use kernels::{Element, Expression, Options, Path, Result, SimdLevel, Tensor, View, bf16, f16};
use proptest::prelude::*;

use crate::random_expression::generate_expression;
use crate::views::create_proptest_config;

const DTYPES: [DType; 18] = [
    QInt4, QUint4, QInt8, QUint8, QInt16, QInt32, F32, F16, Bf16, I8, U8, I16, I32, Bool, F64, U64,
    C64, QUint16,
];
const SCALES: [f32; 12] =
    [1.0, 0.1, 0.5, 3.0, 1e-45, 1e-20, 1e20, f32::MAX, 0.0, -1.0, f32::INFINITY, f32::NAN];
const ZERO_POINTS: [i32; 11] =
    [0, 0, 1, 7, -8, 127, 255, -32768, i32::MAX - 127, i32::MAX, i32::MIN];
const LIMITS: [f64; 8] =
    [0.0, -0.5, 6.0, 1e300, -1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
/// Every product of these is either small or too large to allocate.
const LENS: [usize; 10] = [1, 2, 3, 2, 3, 0, 1 << 50, 1 << 62, 1 << 63, usize::MAX];

macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(@ $dtype, $T, $body, F32 f32, F16 f16, Bf16 bf16, I8 i8, U8 u8, I16 i16, I32 i32, Bool bool, U16 u16, U32 u32, I64 i64, U64 u64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $element:ty),*) => {
        match $dtype {
            $($variant => { type $T = $element; $body })*
            _ => { type $T = f64; $body }
        }
    };
}

/// Generates mostly valid arguments, so that calls get past the first checks.
struct Fuzzer {
    rng: Rng,
    shape: Vec<usize>,
}

impl Fuzzer {
    fn should_mutate(&mut self) -> bool {
        self.rng.u8(..16) == 0
    }

    /// Picks one of the first `common_count` candidates, or with probability 1/16 any of them.
    fn pick<T: Copy>(&mut self, candidates: &[T], common_count: usize) -> T {
        let count = if self.should_mutate() { candidates.len() } else { common_count };
        candidates[self.rng.usize(..count)]
    }

    fn generate_shape(&mut self) -> Vec<usize> {
        let mut shape = Vec::from_iter((0..self.rng.usize(..5)).map(|_| self.pick(&LENS, 6)));
        shape.extend((self.rng.u8(..4) == 0).then_some(600));
        shape
    }

    fn encoding(&mut self, dtype: DType) -> Encoding<'static> {
        let dtype = if self.should_mutate() { self.pick(&DTYPES, DTYPES.len()) } else { dtype };
        match (dtype.name().starts_with('q') != self.should_mutate(), self.rng.u8(..6)) {
            (false, _) => dtype.into(),
            (true, 0) => {
                let scales = &SCALES[self.rng.usize(..7)..][..self.rng.usize(..4)];
                let zero_points = &ZERO_POINTS[self.pick(&[0, 1, 4, 8], 2)..];
                let zero_points = &zero_points[..self.pick(&[1, scales.len(), 0, 2], 2)];
                let axis = self.pick(&[0, -1, 1, 9, isize::MAX, isize::MIN], 3);
                match self.pick(&[None, Some(1), Some(2), Some(0), Some(usize::MAX)], 3) {
                    None => Encoding::per_axis(dtype, axis, scales, zero_points),
                    Some(size) => Encoding::per_block(dtype, axis, size, scales, zero_points),
                }
            }
            (true, _) => Encoding::new(dtype, self.pick(&SCALES, 8), self.pick(&ZERO_POINTS, 4)),
        }
    }

    /// Leaks the four elements that back the view.
    fn view<T: Element>(&mut self, shape: &[usize]) -> Result<View<'static, T>> {
        let elements =
            Vec::from_iter((0..4).map(|_| self.pick(&[0, 1, 7, 31, -128], 3).cast::<T>()));
        let strides = shape.iter().map(|&len| isize::from(len == 2 && self.rng.bool()));
        View::strided(elements.leak(), shape, &Vec::from_iter(strides), 0)
    }

    fn operand(&mut self, encoding: Encoding<'static>) -> Result<Operand<'static>> {
        let mut shape = match self.rng.u8(..8) {
            0 => self.generate_shape(),
            1 => Vec::new(),
            _ => self.shape.clone(),
        };
        if self.should_mutate() {
            return Ok(in_place(&shape, encoding));
        }
        if self.should_mutate() {
            return Ok(if self.rng.bool() { scalar(0.5) } else { scalar(self.rng.i16(-300..300)) });
        }
        if matches!(encoding.dtype(), QInt4 | QUint4) != self.should_mutate() {
            let row_len = shape.last().copied().unwrap_or(1);
            shape.last_mut().into_iter().for_each(|len| *len = len.div_ceil(2));
            return packed(self.view(&shape)?, self.pick(&[row_len, 0, usize::MAX], 1), encoding);
        }
        let storage = self.pick(&[encoding.storage(), I8, F32, F64], 1);
        with_element!(storage, T => Ok(quantized(self.view::<T>(&shape)?, encoding)))
    }

    fn operands(&mut self, encodings: &[Encoding<'static>]) -> Result<Vec<Operand<'static>>> {
        let count = self.pick(&[encodings.len(), 0, 1, 7], 1);
        encodings.iter().cycle().take(count).map(|&encoding| self.operand(encoding)).collect()
    }

    fn generate_expression(&mut self) -> Expression {
        let operand_count = self.pick(&[1, 2, 3, 4, 6, 7], 4);
        let expression = generate_expression(operand_count, self.rng.usize(..8), &mut self.rng);
        if self.should_mutate() { expression.sum() } else { expression }
    }

    fn call(&mut self) -> Result<()> {
        let common = [Mode::CONVERT, Mode::QADD, Mode::QMUL, Mode::QFUSE_ADD_RELU, Mode::QMAX];
        let modes = if self.rng.bool() { Mode::all() } else { common.into() };
        let operation: Operation<'_> = match self.rng.u8(..6) {
            0 => self.generate_expression().into(),
            _ => self.pick(&modes, modes.len()).into(),
        };
        let signature = operation.signature();
        let [first, out] = [(); 2].map(|()| self.pick(signature.first, signature.first.len()));
        let encodings = Vec::from_iter((0..operation.arity()).map(|position| {
            let is_mixed = signature.rest.is_none() && self.rng.u8(..4) == 0;
            let dtype =
                if is_mixed { self.pick(signature.first, signature.first.len()) } else { first };
            self.encoding(signature.operand(position, dtype))
        }));
        let output = self.encoding(signature.out.unwrap_or(out));
        let path = self.pick(&[None, Some(Path::Generic), Some(Path::Specialized)], 2);
        let simd = self.pick(&[None, Some(SimdLevel::Baseline), Some(SimdLevel::Neon)], 1);
        let rounding = self.pick(&[Rounding::HalfAway, Rounding::HalfEven], 2);
        let operands = self.operands(&encodings)?;
        let mut call = apply(operation.clone(), operands.clone()).output(output).rounding(rounding);
        if self.rng.u8(..4) == 0 {
            call = call.clamp(self.pick(&LIMITS, 2), self.pick(&LIMITS, 4));
        }
        let call = call.options(Options { path, simd, serial: false });

        let (other_operands, out_shape) = (self.operands(&encodings), self.shape.clone());
        let tabulates = self.should_mutate();
        with_element!(self.pick(&[output.storage(), U8, F64], 1), T => {
            if let Ok(mut out) = Tensor::<T>::zeros(&out_shape) {
                let before = out.clone();
                assert!(call.run_into(&mut out).is_ok() || out == before);
            }
            if tabulates && let Some(operand) = operands.first() {
                tabulate(encodings[0], output, rounding, f32::recip)?.run::<T>(operand.clone())?;
            }
            let (prepared, actual) = (call.prepare()?, call.run::<T>()?);
            let mut shape = call.shape().unwrap();
            if let (Some(len), QInt4 | QUint4) = (shape.last_mut(), call.dtype().unwrap()) {
                *len = len.div_ceil(2);
            }
            assert_eq!(actual.shape(), shape);
            let prepared_result = prepared.run::<T>(&operands).unwrap();
            assert_eq!(format!("{prepared_result:?}"), format!("{actual:?}"), "{operation} {encodings:?} {output:?}");
            SUCCESS_COUNT.fetch_add(1, Ordering::Relaxed);
            prepared.run::<T>(&other_operands?).map(drop)
        })
    }
}

static SUCCESS_COUNT: AtomicUsize = AtomicUsize::new(0);

#[test]
fn fuzzed_call_succeeds_or_returns_error() {
    let attempt_count = AtomicUsize::new(0);
    proptest!(create_proptest_config(20_000), |(seed: u64)| {
        let mut fuzzer = Fuzzer { rng: Rng::with_seed(seed), shape: Vec::new() };
        fuzzer.shape = fuzzer.generate_shape();
        attempt_count.fetch_add(1, Ordering::Relaxed);
        prop_assert!(fuzzer.call().err().is_none_or(|error| !error.to_string().is_empty()));
    });
    let (success_count, attempt_count) =
        (SUCCESS_COUNT.load(Ordering::Relaxed), attempt_count.into_inner());
    println!("{success_count} of {attempt_count} calls succeeded");
    assert!(
        attempt_count < 100
            || (attempt_count / 10..attempt_count * 9 / 10).contains(&success_count)
    );
}

proptest! {
    #![proptest_config(create_proptest_config(500))]

    #[test]
    fn fuzzed_mode_name_parses_or_returns_error(name in "(?i)q?(add|lt|fuse_|ſ|\\PC|\\x00){0,3}") {
        match name.parse::<Mode>() {
            Ok(mode) => prop_assert!(mode.name().eq_ignore_ascii_case(&name)),
            Err(error) => prop_assert!(error.to_string().starts_with("unknown op")),
        }
    }
}
