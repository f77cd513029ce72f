//! A naive reference implementation of the reductions, in f64 and exact integers.

use kernels::{Complex64, DType, bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i128),
    /// A real number has no imaginary part.
    Float(Complex64),
}

use Number::{Float, Int};

pub fn real(value: f64) -> Number {
    Float(Complex64::new(value, 0.0))
}

/// The minimum and maximum of an integer dtype or bool.
pub fn get_value_range(dtype: DType) -> Option<(i128, i128)> {
    let bits = |name: &str| name.parse::<u32>().unwrap();
    match dtype.name().split_at(1) {
        _ if dtype == DType::Bool => Some((0, 1)),
        ("i", name) => Some((-(1 << (bits(name) - 1)), (1 << (bits(name) - 1)) - 1)),
        ("u", name) => Some((0, (1 << bits(name)) - 1)),
        _ => None,
    }
}

/// Rounds `value` to `fraction_bits` bits of fraction, ties to even.
fn round_to_precision(value: f64, fraction_bits: i32, min_exponent: i32, max_value: f64) -> f64 {
    let exponent = (value.to_bits() >> 52 & 0x7ff) as i32 - 1023;
    let step = 2f64.powi(exponent.max(min_exponent) - fraction_bits);
    let nearest = (value / step).round_ties_even() * step;
    if nearest.abs() > max_value { nearest * f64::INFINITY } else { nearest }
}

impl Number {
    pub fn complex(self) -> Complex64 {
        match self {
            Int(value) => Complex64::new(value as f64, 0.0),
            Float(value) => value,
        }
    }

    pub fn is_nan(self) -> bool {
        self.complex().is_nan()
    }

    pub fn cast(self, dtype: DType) -> Self {
        let Complex64 { re, im } = self.complex();
        let single = if let Int(value) = self { value as f32 } else { re as f32 };
        match (self, dtype, get_value_range(dtype)) {
            (_, DType::Bool, _) => Int((re != 0.0 || im != 0.0).into()),
            (Int(value), _, Some((low, high))) => {
                Int(value.wrapping_sub(low).rem_euclid(high - low + 1) + low)
            }
            (_, _, Some((low, high))) => Int((re as i128).clamp(low, high)),
            (_, DType::F16, _) => real(round_to_precision(re, 10, -14, f16::MAX.into())),
            (_, DType::Bf16, _) => real(round_to_precision(re, 7, -126, bf16::MAX.into())),
            (_, DType::F32, _) => real(single.into()),
            (_, DType::F64, _) => real(re),
            (_, DType::C64, _) => Float(Complex64::new(single.into(), (im as f32).into())),
            _ => Float(self.complex()),
        }
    }

    fn is_less_than(self, other: Self) -> bool {
        if let (Int(a), Int(b)) = (self, other) {
            a < b
        } else {
            self.complex().re < other.complex().re
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ReduceConfig {
    pub reducer: &'static str,
    pub compute: DType,
    pub out: DType,
    pub skips_nan: bool,
    pub skips_absent: bool,
    pub ddof: f64,
}

impl ReduceConfig {
    fn identity(&self, reducer: &str) -> Number {
        let (low, high) = get_value_range(self.compute)
            .map_or((real(f64::NEG_INFINITY), real(f64::INFINITY)), |(low, high)| {
                (Int(low), Int(high))
            });
        match reducer {
            "prod" | "times" | "land" | "lxnor" => Int(1).cast(self.compute),
            "min" | "band" | "bxnor" => high,
            "max" => low,
            _ => Int(0).cast(self.compute),
        }
    }

    fn combine(&self, reducer: &str, a: Number, b: Number) -> Number {
        let exact = match (reducer, a, b) {
            ("min" | "max", ..) if a.is_nan() || b.is_nan() => real(f64::NAN),
            ("min", ..) => {
                if b.is_less_than(a) {
                    b
                } else {
                    a
                }
            }
            ("max", ..) => {
                if a.is_less_than(b) {
                    b
                } else {
                    a
                }
            }
            ("any", ..) => a,
            ("sum" | "plus", Int(a), Int(b)) => Int(a + b),
            ("prod" | "times", Int(a), Int(b)) => Int(a.wrapping_mul(b)),
            ("lor" | "bor", Int(a), Int(b)) => Int(a | b),
            ("land" | "band", Int(a), Int(b)) => Int(a & b),
            ("lxor" | "bxor", Int(a), Int(b)) => Int(a ^ b),
            ("lxnor", ..) => Int((a == b).into()),
            ("bxnor", Int(a), Int(b)) => Int(!(a ^ b)),
            ("sum" | "plus", ..) => return Float(a.complex() + b.complex()),
            ("prod" | "times", ..) if self.compute.is_complex() => {
                return Float(a.complex() * b.complex());
            }
            ("prod" | "times", ..) => return real(a.complex().re * b.complex().re),
            _ => panic!("{reducer} does not take {a:?}"),
        };
        exact.cast(self.compute)
    }

    /// Reduces `group`, in which absent entries are `None`. Only `minmax` has two results.
    pub fn reduce(&self, group: &[Option<Number>]) -> Vec<Number> {
        let zero = (!self.skips_absent).then_some(Int(0));
        let entries = group
            .iter()
            .enumerate()
            .filter_map(|(index, element)| Some((index, element.or(zero)?.cast(self.compute))));
        let mut entries: Vec<(usize, Number)> = entries.collect();
        let has_entries = !entries.is_empty();
        entries.retain(|entry| !(self.skips_nan && entry.1.is_nan()));
        let values = || entries.iter().map(|entry| entry.1);
        let reduce_with = |reducer| match values().reduce(|a, b| self.combine(reducer, a, b)) {
            None if has_entries && matches!(reducer, "min" | "max") => real(f64::NAN),
            accumulator => accumulator.unwrap_or(self.identity(reducer)),
        };
        let count = entries.len() as f64;
        let mean = || values().map(|value| value.complex().re).sum::<f64>() / count;
        let variance = |mean: f64| {
            values().map(|value| (value.complex().re - mean).powi(2)).sum::<f64>()
                / (count - self.ddof).max(0.0)
        };
        let results = match self.reducer {
            "idxmin" | "idxmax" => {
                let best = reduce_with(&self.reducer[3..]);
                let extremum = entries.iter().find(|entry| entry.1 == best || entry.1.is_nan());
                return vec![
                    Int(extremum.map_or(u64::MAX.into(), |entry| entry.0 as i128)).cast(self.out),
                ];
            }
            "any" => vec![group.iter().flatten().next().copied().unwrap_or(Int(0))],
            "minmax" => vec![reduce_with("min"), reduce_with("max")],
            "mean" => vec![real(mean())],
            "var" => vec![real(variance(mean()))],
            "stddev" => vec![real(variance(mean()).sqrt())],
            reducer => vec![reduce_with(reducer)],
        };
        results.into_iter().map(|result| result.cast(self.compute).cast(self.out)).collect()
    }

    /// Reduces each prefix of `group`.
    pub fn scan(&self, group: &[Option<Number>]) -> Vec<Number> {
        let is_extremum = matches!(self.reducer, "min" | "max");
        let (mut accumulator, zero) = (None, (!self.skips_absent).then_some(Int(0)));
        // A min or max that skips NaN stays NaN until the first non-NaN value.
        let initial = if is_extremum && self.skips_nan {
            real(f64::NAN)
        } else {
            self.identity(self.reducer)
        };
        let step = |element: &Option<Number>| {
            let value = element.or(zero).map(|value| value.cast(self.compute));
            if let Some(value) = value.filter(|value| !(self.skips_nan && value.is_nan())) {
                accumulator =
                    Some(accumulator.map_or(value, |accumulator| {
                        self.combine(self.reducer, accumulator, value)
                    }));
            }
            accumulator.unwrap_or(initial).cast(self.compute).cast(self.out)
        };
        group.iter().map(step).collect()
    }

    /// Sums and products of samples are exact, so only statistics get a tolerance, of a few
    /// roundings.
    pub fn is_match(&self, actual: Number, expected: Number) -> bool {
        let epsilon = |dtype| match dtype {
            DType::Bf16 => bf16::EPSILON.to_f64(),
            DType::F16 => f16::EPSILON.to_f64(),
            DType::F32 => 8.0 * f64::from(f32::EPSILON),
            _ => 1e-11,
        };
        let tolerance = epsilon(self.compute).max(epsilon(self.out)) * expected.complex().norm();
        let is_close =
            tolerance.is_finite() && (actual.complex() - expected.complex()).norm() <= tolerance;
        actual == expected
            || actual.is_nan() && expected.is_nan()
            || matches!(self.reducer, "mean" | "var" | "stddev") && is_close
    }
}

/// For each output, the row-major positions of the input elements that reduce into it.
pub fn group_positions(shape: &[usize], axes: &[usize]) -> Vec<Vec<usize>> {
    let kept_axes: Vec<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let mut groups = vec![Vec::new(); kept_axes.iter().map(|&axis| shape[axis]).product()];
    for position in 0..shape.iter().product() {
        let index =
            |axis: usize| position / shape[axis + 1..].iter().product::<usize>() % shape[axis];
        groups[kept_axes.iter().fold(0, |output, &axis| output * shape[axis] + index(axis))]
            .push(position);
    }
    groups
}
