//! Ill-conditioned float data, and an oracle with 256 bits of precision and unbounded range.

use dashu_float::FBig;
use dashu_float::round::mode::HalfEven;
use fastrand::Rng;
use kernels::{DType, Element, bf16, f16};

pub type Exact = FBig<HalfEven>;

pub const FLOAT_DTYPES: [DType; 4] = [DType::F32, DType::F64, DType::Bf16, DType::F16];

pub fn to_exact(value: f64) -> Exact {
    Exact::try_from(value).unwrap().with_precision(256).value()
}

pub fn get_magnitude(value: &Exact) -> Exact {
    if *value < Exact::ZERO { -value } else { value.clone() }
}

pub fn compute_sum(values: impl IntoIterator<Item = Exact>) -> Exact {
    values.into_iter().fold(to_exact(0.0), |sum, value| sum + value)
}

/// The mean, and the variance that divides by the count. `values` must not be empty.
pub fn compute_moments(values: &[f64]) -> (Exact, Exact) {
    let (values, count) = (values.iter().copied().map(to_exact), to_exact(values.len() as f64));
    let mean = compute_sum(values.clone()) / &count;
    let variance = compute_sum(values.map(|value| (value - &mean).sqr())) / count;
    (mean, variance)
}

pub fn compute_root(value: &Exact) -> Exact {
    value.nth_root(2)
}

pub fn round_to(dtype: DType, value: f64) -> f64 {
    match dtype {
        DType::F16 => Element::cast::<f16>(value).into(),
        DType::Bf16 => Element::cast::<bf16>(value).into(),
        DType::F32 => (value as f32).into(),
        _ => value,
    }
}

/// An exact result, and the absolute error that a computed one may have before its last rounding.
pub struct Expected {
    pub value: Exact,
    pub tolerance: Exact,
}

impl Expected {
    /// Allows `rounding_count` roundings of `magnitude`, in the type that `dtype` is computed in.
    pub fn new(value: Exact, magnitude: &Exact, rounding_count: usize, dtype: DType) -> Self {
        let unit_roundoff = 0.5f64.powi(if dtype == DType::F64 { 53 } else { 24 });
        let tolerance = get_magnitude(magnitude) * to_exact(rounding_count as f64 * unit_roundoff);
        Self { value, tolerance }
    }

    pub fn new_relative(value: Exact, rounding_count: usize, dtype: DType) -> Self {
        Self::new(value.clone(), &value, rounding_count, dtype)
    }

    /// Infinity and zero pass only where the interval reaches outside the range of `dtype`.
    #[track_caller]
    pub fn assert_contains(&self, actual: f64, dtype: DType, describe: impl Fn() -> String) {
        let [low, high] = [&self.value - &self.tolerance, &self.value + &self.tolerance]
            .map(|limit| round_to(dtype, limit.to_f64().value()));
        assert!(
            low <= actual && actual <= high,
            "{actual:e} is not in [{low:e}, {high:e}]: {}",
            describe()
        );
    }
}

/// The precision in bits, and the highest binary exponent.
fn get_format(dtype: DType) -> (i32, i32) {
    match dtype {
        DType::F16 => (11, 15),
        DType::Bf16 => (8, 127),
        DType::F32 => (24, 127),
        _ => (53, 1023),
    }
}

fn draw_sign(rng: &mut Rng) -> f64 {
    if rng.bool() { 1.0 } else { -1.0 }
}

/// Finite terms of one of several kinds that break plain sums, means or variances.
pub fn generate_terms(count: usize, dtype: DType, rng: &mut Rng) -> Vec<f64> {
    let (precision, max_exponent) = get_format(dtype);
    let (huge, tiny) = (2f64.powi(max_exponent), 2f64.powi(1 - max_exponent));
    let mean = draw_sign(rng) * 1.5 * [1e4, huge / 16.0, tiny * 1e4][rng.usize(..3)];
    let spacing = mean.abs() * 0.5f64.powi(precision - 1);
    let run_step = spacing * [0.3, 4.0][rng.usize(..2)] * (200.0 / count as f64).min(1.0);
    let kind = rng.u8(..9);
    let draw = |index: usize| match kind {
        // A large mean: sorted, shuffled, nearly constant, and after an outlier.
        0 => mean + run_step * index as f64,
        1 => mean + spacing * f64::from(rng.i8(-9..9)),
        2 => mean + if index == count / 2 { spacing } else { 0.0 },
        3 if index == 0 => 0.0,
        3 => mean + spacing * f64::from(rng.i8(-9..9)),
        // Sums and squares outside the range: of one sign, of alternating signs, and of any sign.
        4 => huge * (1.0 + 0.9 * rng.f64()),
        5 => huge * if index.is_multiple_of(2) { 1.5 } else { -1.5 },
        6 => draw_sign(rng) * tiny * 1e3 * (1.0 + rng.f64()),
        7 => draw_sign(rng) * 1.3 * 2f64.powi(rng.i32(1 - max_exponent..max_exponent)),
        _ => 0.1,
    };
    (0..count).map(draw).map(|value| round_to(dtype, value)).collect()
}

/// Finite factors whose partial products leave the range, although the whole product may not.
pub fn generate_factors(count: usize, dtype: DType, rng: &mut Rng) -> Vec<f64> {
    let max_exponent = get_format(dtype).1;
    let exponent_limit = [1, max_exponent / 2 + 4, max_exponent - 1][rng.usize(..3)];
    let mut factors = Vec::new();
    while factors.len() < count {
        let factor = 2f64.powi(rng.i32(1..=exponent_limit)) * (1.0 + 0.9 * rng.f64());
        factors.extend([draw_sign(rng) * factor, factor.recip()]);
    }
    factors.truncate(count);
    match rng.u8(..4) {
        0 => factors.sort_by(|a, b| a.abs().total_cmp(&b.abs())),
        1 => factors.sort_by(|a, b| b.abs().total_cmp(&a.abs())),
        2 => factors.iter_mut().for_each(|factor| *factor = factor.abs().max(factor.abs().recip())),
        _ => {}
    }
    for _ in 0..[0, 0, 1, 2][rng.usize(..4)].min(count) {
        factors[rng.usize(..count)] = 0.0;
    }
    factors.into_iter().map(|factor| round_to(dtype, factor)).collect()
}
