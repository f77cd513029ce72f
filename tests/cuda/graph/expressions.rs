//! Seeded random expressions against the oracle and finite differences.

use fastrand::Rng;
use kernels::cuda::Stream;
use kernels::graph::Selector;
use kernels::{DType, Expression, Options};

use super::check_each;
use super::test_case::{EdgeList, ExpressionCase};

const REDUCERS: [&str; 7] = ["sum", "mean", "none", "max", "min", "prod", "attention"];
const SHAPES: [&[usize]; 11] =
    [&[], &[1], &[3], &[8], &[19], &[64], &[3, 3], &[4, 8], &[2, 0], &[2, 3, 4], &[600]];

fn generate_case(seed: usize, dtype: DType) -> ExpressionCase {
    let (shape, reducer) = (SHAPES[seed % SHAPES.len()], REDUCERS[seed % REDUCERS.len()]);
    // A product of long sums overflows.
    let reducer = if reducer == "prod" && shape == [600] { "sum" } else { reducer };
    ExpressionCase::generate(seed as u64, shape, !seed.is_multiple_of(5), reducer, dtype)
}

on_each_device! {
    fn random_expressions_match_the_oracle(stream: &Stream) {
        check_each(stream, &[(); 120], 6, |seed, ()| {
            let dtype = [DType::F32, DType::F64, DType::F16, DType::Bf16][seed / 2 % 4];
            generate_case(seed, dtype).check_on(stream, [Options::default()]);
        });
    }

    fn random_derivatives_match_finite_differences(stream: &Stream) {
        check_each(stream, &[(); 30], 2, |seed, ()| {
            let reducer = ["sum", "mean", "none"][seed % 3];
            let case = ExpressionCase::generate(seed as u64, SHAPES[seed % 8], true, reducer, DType::F64);
            case.check_derivatives_on(stream, Options::default());
        });
    }

    fn attention_with_edge_features_matches_the_oracle_on_hubs(stream: &Stream) {
        use Selector::*;
        let expression = "attention(sum(x0 * (x1 + x3)) * x4, x2 + x3)".parse().unwrap();
        let mut operands = [Dst, Src, Src, Edge].map(|selector| (selector, vec![2, 8])).to_vec();
        operands.push((Shared, vec![]));
        let mut case = ExpressionCase::new(&expression, operands, "sum", DType::F32);
        case.edges = EdgeList::with_degrees(3, &[3, 0, 300, 1], &mut Rng::with_seed(0));
        case.check_on(stream, [Options::default()]);
    }

    fn more_operands_than_a_fused_kernel_has_match_the_oracle(stream: &Stream) {
        let sum = (1..17).fold(Expression::operand(0), |sum, index| sum + Expression::operand(index));
        let operands = vec![(Selector::Edge, vec![4]); 17];
        ExpressionCase::new(&sum, operands, "sum", DType::F32).check_on(stream, [Options::default()]);
    }
}
