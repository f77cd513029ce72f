//! A scalar reference implementation of each mode, in plain floats and exact integers.

use kernels::elementwise::Rounding;
use kernels::{DType, bf16, f16};
use num_traits::Float;

/// The minimum and maximum of an integer dtype.
pub fn get_value_range(dtype: DType) -> (f64, f64) {
    use DType::*;
    match dtype {
        Bool => (0.0, 1.0),
        QInt4 => (-8.0, 7.0),
        QUint4 => (0.0, 15.0),
        QInt8 | I8 => (-128.0, 127.0),
        QUint8 | U8 => (0.0, 255.0),
        QInt16 | I16 => (-32768.0, 32767.0),
        QUint16 => (0.0, 65535.0),
        QInt32 => (-2147483648.0, 2147483520.0),
        _ => (-2147483648.0, 2147483647.0),
    }
}

pub fn dequantize(quantized_value: f64, scale: f32, zero_point: i32) -> f64 {
    f64::from((quantized_value - f64::from(zero_point)) as f32 * scale)
}

/// Converts `value` to an element of `dtype`, quantizing it if `dtype` is quantized.
pub fn convert_to_dtype(
    value: f64,
    dtype: DType,
    (scale, zero_point): (f32, i32),
    rounding: Rounding,
) -> f64 {
    let quantized_value = match dtype {
        DType::F32 => return f64::from(value as f32),
        DType::F16 => return f16::from_f32(value as f32).into(),
        DType::Bf16 => return bf16::from_f32(value as f32).into(),
        _ if !dtype.name().starts_with('q') => value.round_ties_even(),
        _ => {
            let scaled = f64::from(value as f32 / scale);
            let even = rounding == Rounding::HalfEven;
            f64::from(zero_point) + if even { scaled.round_ties_even() } else { scaled.round() }
        }
    };
    let (low, high) = get_value_range(dtype);
    if quantized_value.is_nan() { low } else { quantized_value.clamp(low, high) + 0.0 }
}

/// Returns the result of `mode` in f32 and its absolute tolerance.
pub fn evaluate(mode: &str, operands: &[f64]) -> (f64, f64) {
    evaluate_in::<f32>(mode, operands)
}

/// As [`evaluate`], in the float type `F`.
pub fn evaluate_in<F: Float + Into<f64>>(mode: &str, operands: &[f64]) -> (f64, f64) {
    let [x, y, w] = [0, 1, 2].map(|index| F::from(*operands.get(index).unwrap_or(&0.0)).unwrap());
    if let Some(value) = evaluate_exact(mode, x, y, w) {
        return (value.into(), 0.0);
    }
    let Some(value) = evaluate_transcendental(mode, x, y) else {
        return (evaluate_integer(mode, operands) as f64, 0.0);
    };
    let magnitude = match mode {
        // It may cancel, so its error is relative to its terms, not to the result.
        "QLOG_SUM_EXP" => value.abs().max(1.0),
        // Below 0, erfc magnifies the rounding error of its argument by x².
        "QGELU" => value.abs() * (1.0 + x.into().clamp(-40.0, 0.0).powi(2) / 4.0),
        _ => value.abs(),
    };
    // The sigmoid is 0 where it would be subnormal, and SiLU multiplies that by up to 750.
    let underflow = F::min_positive_value().into() * if mode == "QSILU" { 200.0 } else { 0.85 };
    (
        value,
        if magnitude.is_finite() { magnitude * 5.0 * F::epsilon().into() + underflow } else { 0.0 },
    )
}

/// The inclusive range of the values within `error` of `value`.
pub fn to_range((value, error): (f64, f64)) -> [f64; 2] {
    if error == 0.0 { [value; 2] } else { [value - error, value + error] }
}

fn evaluate_exact<F: Float>(mode: &str, x: F, y: F, w: F) -> Option<F> {
    let c = |constant: f64| F::from(constant).unwrap();
    let select_or_zero = |condition: bool, value: F| if condition { value } else { c(0.0) };
    let relu = |t: F| if t <= c(0.0) { c(0.0) } else { t };
    let hard_swish = |t: F| (t * (t + c(3.0)).clamp(c(0.0), c(6.0))) * c(1.0 / 6.0);
    Some(match mode {
        "CONVERT" | "unreliable" => x,
        "QRELU" => relu(x),
        "QABS" => x.abs(),
        "QNEGATE" => -x,
        "QCEIL" => x.ceil(),
        "QFLOOR" => x.floor(),
        "QROUND" => x.round(),
        "QH_SWISH" => hard_swish(x),
        "QFAST_TANH" => (x * (c(27.0) + x * x)) / (c(27.0) + (c(9.0) * x) * x),
        "QH_SIGMOID" => (x + c(3.0)).clamp(c(0.0), c(6.0)) / c(6.0),
        "QSQRT" => x.sqrt(),
        "QRSQRT" => x.sqrt().recip(),
        "QLEAKY_RELU" if x > c(0.0) => x,
        "QLEAKY_RELU" => x * y,
        "QADD" => x + y,
        "QSUB" => x - y,
        "QMUL" | "MUL_INT16xF32xF32" => x * y,
        "QTRUE_DIV" => x / y,
        "QFLOOR_DIV" => (x / y).floor(),
        "QMOD" => x % y,
        "QMAX" | "QMIN" if x.is_nan() || y.is_nan() => F::nan(),
        "QMAX" => {
            if y > x {
                y
            } else {
                x
            }
        }
        "QMIN" => {
            if y < x {
                y
            } else {
                x
            }
        }
        "QLT" => select_or_zero(x < y, c(1.0)),
        "QLEQ" => select_or_zero(x <= y, c(1.0)),
        "QEQ" => select_or_zero(x == y, c(1.0)),
        "QFUSE_ADD_RELU" => relu(x + y),
        "QFUSE_ADD_H_SWISH" => hard_swish(x + y),
        "QABS_GRAD" => {
            if x > c(0.0) {
                y
            } else {
                -y
            }
        }
        "QSWITCH_GT0" => select_or_zero(x > c(0.0), y),
        "QSIGMOID_GRAD" => (x * (c(1.0) - x)) * y,
        "QTANH_GRAD" => (c(1.0) - x * x) * y,
        "QFAST_TANH_GRAD" => {
            let (p, d) = (x * x, c(3.0) + x * x);
            (((((c(-48.0) * p) / d) + c(27.0)) + p) / (d * c(9.0))) * y
        }
        "QH_SWISH_GRAD" if x < c(-3.0) => c(0.0),
        "QH_SWISH_GRAD" => {
            if x > c(3.0) {
                y
            } else {
                ((c(2.0) * x + c(3.0)) / c(6.0)) * y
            }
        }
        "QCOND_LEQ_MOV" => select_or_zero(x <= y, w),
        "QCOND_LT_MOV" => select_or_zero(x < y, w),
        "QFUSE_MUL_ADD3" => x * y + w,
        _ if mode.contains("xF32xF32") => x * y + w,
        "squared_gap" => (x - y) * (x - y),
        _ => return None,
    })
}

pub fn evaluate_transcendental<F: Float + Into<f64>>(mode: &str, x: F, y: F) -> Option<f64> {
    let [sum, x, y]: [f64; 3] = [x + y, x, y].map(F::into);
    let sigmoid = |t: f64| 1.0 / ((-t).exp() + 1.0);
    Some(match mode {
        "QSIGMOID" => sigmoid(x),
        "QTANH" => x.tanh(),
        "QGELU" => x * 0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
        "QSILU" => x / ((-x).exp() + 1.0),
        "QSIN" => x.sin(),
        "QCOS" => x.cos(),
        "QEXP" | "plain_exp" => x.exp(),
        "QEXPM1" => x.exp_m1(),
        "QLOG" => x.ln(),
        "QLOG1P" => x.ln_1p(),
        "QASIN" => x.asin(),
        "QACOS" => x.acos(),
        "QERF" => libm::erf(x),
        "QERFC" => libm::erfc(x),
        "QERFINV" => inverse_erf(x, 1.0 - x.abs()),
        "QERFCINV" => inverse_erf(1.0 - x, if x > 1.0 { 2.0 - x } else { x }),
        "QPOW" => x.powf(y),
        "QATAN2" => x.atan2(y),
        "QLOG_SUM_EXP" if x == y => x + 2f64.ln(),
        "QLOG_SUM_EXP" => x.max(y) + (-(x - y).abs()).exp().ln_1p(),
        "QFUSE_ADD_SIGMOID" => sigmoid(sum),
        "QFUSE_ADD_TANH" => sum.tanh(),
        _ => return None,
    })
}

/// Inverts erf by Newton's method. `tail` is 1 − |x|, computed without cancellation.
fn inverse_erf(x: f64, tail: f64) -> f64 {
    if tail <= 0.0 || tail.is_nan() {
        return if tail == 0.0 { f64::INFINITY.copysign(x) } else { f64::NAN };
    }
    let mut root = if tail < 0.5 { (-tail.ln()).sqrt() } else { x.abs() };
    for _ in 0..7 {
        let slope = std::f64::consts::FRAC_2_SQRT_PI * (-root * root).exp();
        root += match tail < 0.5 {
            true => (libm::erfc(root) / tail).ln() * libm::erfc(root) / slope,
            false => (x.abs() - libm::erf(root)) / slope,
        };
    }
    root.copysign(x)
}

fn evaluate_integer(mode: &str, operands: &[f64]) -> i64 {
    let (x, y) = (operands[0], *operands.last().unwrap());
    let operand = |position: usize| operands[position] as i64;
    let shift = |a: i64, k: i64| a.signum() * ((2 * a.abs() + (1 << k)) >> (k + 1));
    let rescale = |sum: i64, n: i64| {
        let product = ((sum * operand(2) + (1 << (n - 1))) >> n).min((1 << n) - 1);
        shift(product, operand(3)).clamp(-128, 127).min(operand(5)).max(operand(4))
    };
    match mode {
        "LT" => (x < y).into(),
        "LEQ" => (x <= y).into(),
        "EQ" => (x == y).into(),
        "NEQ" => (x != y).into(),
        "ISNAN" => x.is_nan().into(),
        "ISINF" => x.is_infinite().into(),
        "FUSE_MUL_ADD3_INT16x32x32x32" => ((operand(0) * operand(1) + operand(2)) as i32).into(),
        "ROUND_SHR_SATURATE_IXxI8xI8" | "ROUND_SHR_SATURATE_IXxI8xI16" => {
            shift(operand(0), operand(1))
        }
        "FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT16x16x16x8" => {
            rescale(((operand(0) + operand(1)) as i16).into(), 15)
        }
        "FUSE_ADD_RMULH_ROUND_SHR_SATURATE_INT32x32x32x8" => {
            rescale(((operand(0) + operand(1)) as i32).into(), 31)
        }
        _ => panic!("the oracle does not implement {mode}"),
    }
}
