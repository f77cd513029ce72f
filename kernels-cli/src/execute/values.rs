//! The elements of a small result, as text and as JSON.

use std::fmt::Display;

use kernels::{Complex64, DType, DTypeVisitor, Dyn, Element, Tensor, visit_dtype};
use serde_json::{Value, json};

use crate::files::{Scalar, count_elements, get_elements};
use crate::report::{MAX_WIDTH, VALUE_COLUMN};

/// A larger result has only a summary.
const MAX_PRINTED_COUNT: usize = 64;

/// Lines for the last axis of `tensor`, and all of its elements in JSON. `None` unless it is small.
pub fn format_values(tensor: &Tensor<Dyn>) -> Option<(String, Value)> {
    let count = Some(count_elements(tensor)).filter(|&count| count <= MAX_PRINTED_COUNT)?;
    let elements = Vec::from_iter((0..count).map(|index| format_element(tensor, index)));
    let width = elements.iter().map(String::len).max().unwrap_or(1);
    let elements_per_line = ((MAX_WIDTH - VALUE_COLUMN + 2) / (width + 2)).max(1);
    let mut text = String::new();
    for row in elements.chunks(tensor.shape().last().map_or(1, |&len| len.max(1))) {
        for line in row.chunks(elements_per_line) {
            let cells = Vec::from_iter(line.iter().map(|element| format!("{element:>width$}")));
            text += &format!("\n{}", cells.join("  "));
        }
    }
    // JSON has no complex number, infinity or NaN, so those stay strings.
    let to_json = |element: &String| element.parse().unwrap_or_else(|_| json!(element));
    Some((text, elements.iter().map(to_json).collect()))
}

/// The shortest text that parses to the element.
fn format_element(tensor: &Tensor<Dyn>, index: usize) -> String {
    let is_f64 = matches!(tensor.dtype(), DType::F64 | DType::C128);
    let format_float =
        |value: f64| if is_f64 { format!("{value:?}") } else { format!("{:?}", value as f32) };
    match Scalar::read(tensor, index) {
        Scalar::Integer(value) if tensor.dtype() == DType::Bool => (value != 0).to_string(),
        Scalar::Integer(value) => value.to_string(),
        Scalar::Real(value) => format_float(value),
        Scalar::Complex(Complex64 { re, im }) => {
            let sign = if im.is_sign_negative() { '-' } else { '+' };
            format!("{}{sign}{}i", format_float(re), format_float(im.abs()))
        }
    }
}

/// The value of a 0-d `tensor`, without an exponent.
pub fn format_scalar(tensor: &Tensor<Dyn>) -> Option<String> {
    struct GetElement<'a>(&'a Tensor<Dyn>);
    impl<'a> DTypeVisitor for GetElement<'a> {
        type Output = &'a dyn Display;

        fn visit<T: Element>(self) -> Self::Output {
            &get_elements::<T>(self.0)[0]
        }
    }
    let element =
        tensor.shape().is_empty().then(|| visit_dtype(tensor.dtype(), GetElement(tensor)));
    Some(element?.ok()?.to_string())
}
