//! Generates seeded random elementwise expressions.

use fastrand::Rng;
use kernels::Expression;
use kernels_spec::Function;

/// An expression of about `function_count` functions that reads each of `operand_count` operands.
pub fn generate_expression(
    operand_count: usize,
    function_count: usize,
    rng: &mut Rng,
) -> Expression {
    use Function::*;
    const CONSTANTS: [f64; 8] = [0.0, -1.0, 0.1, 0.5, 1.5, 2.0, 3.0, -2.7];
    let mut values = Vec::from_iter((0..operand_count).map(Expression::operand));
    rng.shuffle(&mut values);
    let mut is_unread = vec![true; operand_count];
    for _ in 0..function_count {
        let function = *rng.choice(Function::ALL).unwrap();
        let constant_index = rng.usize(..4 * function.arity());
        let mut generate_argument = |index| {
            if index == constant_index && function.arity() > 1 {
                return rng.choice(CONSTANTS).unwrap().into();
            }
            let id = rng.usize(..values.len());
            is_unread[id] = false;
            values[id].clone()
        };
        let mut arguments = Vec::from_iter((0..function.arity()).map(&mut generate_argument));
        // Otherwise most results would be NaN.
        if matches!(function, Sqrt | Log | Pow) && rng.u8(..4) > 0 {
            arguments[0] = arguments[0].clone().abs();
        }
        values.push(Expression::call(function.name(), &Vec::from_iter(&arguments)).unwrap());
        is_unread.push(true);
    }
    let unread = values
        .into_iter()
        .zip(is_unread)
        .filter_map(|(value, is_unread)| is_unread.then_some(value));
    unread.reduce(|a, b| Expression::apply(rng.choice([Add, Sub, Mul]).unwrap(), [a, b])).unwrap()
}
