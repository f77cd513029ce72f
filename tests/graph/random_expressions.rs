//! Seeded random expressions against the oracle, and their derivatives against finite differences.

use fastrand::Rng;
use kernels::{DType, Host, Path};

use crate::test_case::{EdgeList, ExpressionCase, list_options};
use crate::tuples::check_each;

kernels::specs!("tests/graph/random_expressions.toml");

const REDUCERS: [&str; 7] = ["sum", "mean", "none", "max", "min", "prod", "attention"];
const SHAPES: [&[usize]; 11] =
    [&[], &[1], &[3], &[8], &[19], &[64], &[3, 3], &[4, 8], &[2, 17], &[2, 3, 4], &[2, 0]];

/// `count` cases, or `PROPTEST_CASES` if that is more.
fn check_random_cases(count: usize, dtypes: &[DType], check: impl Fn(ExpressionCase) + Sync) {
    let requested = std::env::var("PROPTEST_CASES").map_or(0, |count| count.parse().unwrap());
    check_each(&vec![(); count.max(requested)], |seed, ()| {
        let (shape, reducer) = (SHAPES[seed % SHAPES.len()], REDUCERS[seed % REDUCERS.len()]);
        check(ExpressionCase::generate(
            seed as u64,
            shape,
            seed % 5 > 0,
            reducer,
            dtypes[seed / 2 % dtypes.len()],
        ));
    });
}

#[test]
fn random_expressions_match_the_oracle() {
    let dtypes = [DType::F32, DType::F64, DType::F16, DType::Bf16];
    check_random_cases(3000, &dtypes, |case| case.check_on(&Host, list_options(&[Path::Generic])));
}

#[test]
fn random_derivatives_match_finite_differences() {
    check_random_cases(1500, &[DType::F64], |case| {
        list_options(&[Path::Generic])
            .for_each(|options| case.check_derivatives_on(&Host, options));
    });
}

#[test]
fn listed_random_expressions_match_the_oracle_when_specialized() {
    let listed = [
        (13, "attention", DType::F64),
        (18, "mean", DType::F64),
        (28, "max", DType::Bf16),
        (39, "sum", DType::F64),
    ];
    for (seed, reducer, dtype) in listed {
        for shape in [&[2][..], &[8], &[33], &[100], &[3, 9], &[4, 16]] {
            let case = ExpressionCase::generate(seed, shape, false, reducer, dtype);
            case.check_on(&Host, list_options(&[Path::Specialized]));
            if dtype == DType::F64 {
                list_options(&[Path::Specialized])
                    .for_each(|options| case.check_derivatives_on(&Host, options));
            }
        }
    }
}

#[test]
fn random_expressions_on_hubs_match_the_oracle() {
    check_each(&[(); 70], |seed, ()| {
        let reducer = ["sum", "mean", "none", "max", "attention"][seed % 5];
        let mut case =
            ExpressionCase::generate(seed as u64, SHAPES[1 + seed % 7], true, reducer, DType::F64);
        case.edges =
            EdgeList::with_degrees(2, &[2, 1025, 0, 257, 300, 1], &mut Rng::with_seed(seed as u64));
        case.check_on(&Host, [Default::default()]);
    });
}

#[test]
fn random_expressions_wider_than_a_tile_match_the_oracle() {
    check_each(&[(); 28], |seed, ()| {
        let dtype = [DType::F32, DType::F64][seed % 2];
        let case = ExpressionCase::generate(
            seed as u64,
            &[2100 + seed],
            seed % 3 == 0,
            ["none", "sum", "attention"][seed / 3 % 3],
            dtype,
        );
        case.check_on(&Host, [Default::default()]);
    });
}

#[test]
fn random_expressions_print_and_parse_back() {
    check_random_cases(3000, &[DType::F32], |case| {
        let expression = case.build_expression();
        assert_eq!(expression.to_string().parse(), Ok(expression.clone()));
        let form = expression.to_form().expression;
        assert_eq!(form.to_form().expression, form);
    });
}
