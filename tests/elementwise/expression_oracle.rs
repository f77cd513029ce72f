//! A scalar reference implementation of expressions, in interval arithmetic over the modes' oracle.

use kernels::Expression;
use kernels_spec::expression::Node;

use super::array::is_bitwise_equal;
use super::oracle;

/// The inclusive range of the correct f32 results. It is `None` if rounding errors leave the result
/// undetermined, as in a comparison of two overlapping ranges.
type Interval = Option<[f64; 2]>;

pub fn evaluate(expression: &Expression, operands: &[f64]) -> Interval {
    let mut intervals: Vec<Interval> = Vec::new();
    for node in expression.nodes() {
        intervals.push(match *node {
            Node::Operand(index) => Some([operands[index]; 2]),
            Node::Constant(bits) => Some([round_to_f32(f64::from_bits(bits)); 2]),
            Node::Apply(function, _) => {
                let arguments: Option<Vec<_>> =
                    node.arguments().iter().map(|&id| intervals[id]).collect();
                arguments.and_then(|arguments| apply_to_intervals(function.name(), &arguments))
            }
            _ => panic!("{expression} is not elementwise"),
        });
    }
    intervals.pop().unwrap()
}

fn round_to_f32(value: f64) -> f64 {
    f64::from(value as f32)
}

/// The hull of the results at each corner of `arguments`. Away from 0, each function is monotonic
/// within a range of a few rounding errors, or so flat that its own tolerance covers the difference.
fn apply_to_intervals(name: &str, arguments: &[[f64; 2]]) -> Interval {
    let is_point = |&[low, high]: &[f64; 2]| is_bitwise_equal(low, high);
    let overlap = |a: [f64; 2], b: [f64; 2]| a[0] <= b[1] && b[0] <= a[1];
    let is_discontinuous = match (name, arguments) {
        ("eq" | "ne", &[a, b]) => overlap(a, b) && !(is_point(&a) && is_point(&b)),
        // A negative base needs an integer exponent, and only a base of 1 ignores a NaN exponent.
        ("pow", [base, exponent]) => {
            base[0] < 0.0 && !is_point(exponent) || exponent[0].is_nan() && !is_point(base)
        }
        _ => false,
    };
    if is_discontinuous
        || arguments.iter().any(|range| !is_point(range) && overlap(*range, [0.0; 2]))
    {
        return None;
    }
    let mut bounds = Vec::new();
    for corner in 0..1 << arguments.len() {
        let values = Vec::from_iter(
            arguments.iter().enumerate().map(|(index, range)| range[corner >> index & 1]),
        );
        bounds.extend(oracle::to_range(apply_function(name, &values)).map(round_to_f32));
    }
    bounds.sort_by(f64::total_cmp);
    let is_nan_consistent = bounds.iter().all(|bound| bound.is_nan() == bounds[0].is_nan());
    is_nan_consistent.then(|| [bounds[0], bounds[bounds.len() - 1]])
}

/// Returns the result of the function `name` and its absolute tolerance.
fn apply_function(name: &str, arguments: &[f64]) -> (f64, f64) {
    let (x, y) = (arguments[0], arguments[arguments.len().min(2) - 1]);
    // Multiplies an inexact result by `factor`, with one more rounding error.
    let scale = |(value, error): (f64, f64), factor: f64| match value * factor {
        product if product.is_finite() => {
            (product, error * factor.abs() + product.abs() * f64::from(f32::EPSILON))
        }
        product => (product, 0.0),
    };
    let exact = match name {
        "gt" => (x > y).into(),
        "ge" => (x >= y).into(),
        "ne" => (x != y).into(),
        "where" => arguments[if x == 0.0 { 2 } else { 1 }],
        "sqrt" => x.sqrt(),
        "leaky_relu" if x > 0.0 => x,
        "leaky_relu" => x * y,
        "broadcast" => x,
        "silu" => return scale(oracle::evaluate("QSIGMOID", &[x]), x),
        "gelu" => {
            let argument = -x * f64::from(std::f32::consts::FRAC_1_SQRT_2);
            return scale(oracle::evaluate("QERFC", &[argument]), round_to_f32(x / 2.0));
        }
        "neg" => return oracle::evaluate("QNEGATE", arguments),
        "div" => return oracle::evaluate("QTRUE_DIV", arguments),
        "le" => return oracle::evaluate("QLEQ", arguments),
        _ => return oracle::evaluate(&format!("Q{}", name.to_uppercase()), arguments),
    };
    (exact, 0.0)
}
