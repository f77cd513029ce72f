//! The summary of a result, as text and as JSON.

use kernels::{Complex64, DType, Dyn, Tensor};
use serde_json::{Number, Value, json};

use super::statistics::{Statistics, compute_integer_statistics};
use super::values::{format_scalar, format_values};
use crate::files::{Scalar, count_elements, for_each_block};

pub fn summarize(tensor: &Tensor<Dyn>) -> (String, Value) {
    let (dtype, shape, count) = (tensor.dtype(), tensor.shape(), count_elements(tensor));
    let (mut text, mut json) = if dtype.is_float() {
        summarize_floats(tensor)
    } else if dtype.is_complex() {
        let mut sum = Complex64::ZERO;
        for_each_block::<Complex64>(tensor, 0..count, &mut |block| {
            sum = block.iter().fold(sum, |sum, value| sum + value);
        });
        (format!(", sum {sum}"), json!({ "sum": sum.re, "sum_imag": sum.im }))
    } else {
        summarize_integers(dtype, count, compute_integer_statistics(tensor))
    };
    json["dtype"] = json!(dtype.name());
    json["shape"] = json!(shape);
    json["value"] = json!(format_scalar(tensor));
    if let Some((lines, values)) = format_values(tensor) {
        // The report ends with a scalar's value, and its statistics would only repeat that.
        text = if shape.is_empty() { String::new() } else { text + &lines };
        json["values"] = values;
    }
    (format!("{dtype} {shape:?}{text}"), json)
}

fn summarize_floats(tensor: &Tensor<Dyn>) -> (String, Value) {
    let Statistics { mut sum, min, max, nan_count } = Statistics::from_floats(tensor);
    let count = count_elements(tensor);
    let get_value = |index| Scalar::read(tensor, index).cast::<f64>();
    let mut mean = sum / count as f64;
    if !sum.is_finite() && nan_count == 0 {
        // A partial sum may have overflowed. Dividing by a power of two prevents that.
        let scale = count.next_power_of_two() as f64;
        let scaled_sum: f64 = (0..count).map(|index| get_value(index) / scale).sum();
        (sum, mean) = (scaled_sum * scale, scaled_sum * (scale / count as f64));
    }
    let extrema = (nan_count < count).then_some([min, max]);
    let mut text = String::new();
    if extrema.is_some() {
        let [min, mean, max] = [min, mean, max].map(format_float);
        text = format!(", min {min}, mean {mean}, max {max}");
    }
    if nan_count > 0 {
        text += &format!(", {nan_count} NaN");
    }
    // JSON has no infinity, so `min` and `max` are then null, and this count tells why.
    let infinity_count = match extrema {
        Some(extrema) if extrema.iter().any(|value| value.is_infinite()) => {
            (0..count).filter(|&index| get_value(index).is_infinite()).count()
        }
        _ => 0,
    };
    let [min, max] = [0, 1].map(|index| extrema.map(|extrema| extrema[index]));
    (
        text,
        json!({ "sum": sum, "min": min, "max": max, "nans": nan_count, "infinities": infinity_count }),
    )
}

/// Uses an exponent where six decimals would hide the significant digits or show too many.
fn format_float(value: f64) -> String {
    if value == 0.0 || (1e-3..1e12).contains(&value.abs()) {
        format!("{value:.6}")
    } else {
        format!("{value:.6e}")
    }
}

fn summarize_integers(
    dtype: DType,
    count: usize,
    statistics: Option<[i128; 3]>,
) -> (String, Value) {
    let to_json = |value: i128| Number::from_i128(value).map_or(json!(value as f64), Value::Number);
    let sum = statistics.map_or(0, |[sum, ..]| sum);
    if dtype == DType::Bool {
        return (format!(", {sum} true"), json!({ "sum": to_json(sum) }));
    }
    let format_range = |[_, min, max]: [i128; 3]| {
        format!(", min {min}, mean {}, max {max}", format_float(sum as f64 / count as f64))
    };
    let [min, max] = [1, 2].map(|index| statistics.map(|values| to_json(values[index])));
    let json = json!({ "sum": to_json(sum), "min": min, "max": max, "nans": 0 });
    (statistics.map(format_range).unwrap_or_default(), json)
}
