//! Property tests on seeded random graphs and shapes. `PROPTEST_CASES` sets the case count.

use fastrand::Rng;
use kernels::Options;
use kernels::graph::{self, Graph, MAX_COUNT, Mode, Segments};
use kernels::registry::{Field, Key};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::test_case::{EdgeList, TestCase};
use crate::tuples::{list_paths, list_valid_tuples};

/// Each axis is drawn as a length and the operand, if any, that broadcasts along it.
fn generate_cases(keys: Vec<Key>, lens: &'static [usize]) -> impl Strategy<Value = TestCase> {
    let axes = prop::collection::vec((select(lens), 0..4u8), 0..4);
    (
        select(keys),
        prop::collection::vec(select(&[0, 1, 2, 3, 4, 5, 5, 30]), 0..6),
        1..5usize,
        axes,
        any::<u64>(),
    )
        .prop_map(|(key, mut degrees, num_src, mut axes, seed)| {
            if key.has(Field::Reducer, "prod") {
                degrees.iter_mut().for_each(|degree| *degree %= 6);
            }
            let mut rng = Rng::with_seed(seed);
            if key.has(Field::Op, "dot") || is_attention(key) {
                axes.truncate(2);
                axes.push((lens[rng.usize(..lens.len())], 0));
            }
            let [lhs, mut rhs] = [1, 2].map(|side| {
                axes.iter()
                    .map(|&(len, broadcast_side)| if broadcast_side == side { 1 } else { len })
                    .collect::<Vec<_>>()
            });
            while rhs.len() > 1 && rhs[0] == 1 && rng.bool() {
                rhs.remove(0);
            }
            TestCase::new(
                key,
                EdgeList::with_degrees(num_src, &degrees, &mut rng),
                [&lhs, &rhs],
                seed,
            )
        })
}

fn create_proptest_config() -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(3000, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const IDS: [i64; 10] = [0, 0, 0, 1, 1, 2, 3, -1, 1 << 32, i64::MIN];

/// Excludes attention, which treats infinities differently.
fn forward_tuples() -> Vec<Key> {
    let mut keys = list_valid_tuples("dtype=float dtype=half mode=forward");
    keys.retain(|key| !is_attention(*key));
    balance_keys(keys)
}

fn is_attention(key: Key) -> bool {
    ["gat", "gatv2", "dot_attention"].iter().any(|op| key.has(Field::Op, op))
}

fn gradient_tuples() -> Vec<Key> {
    list_valid_tuples("dtype=f64 index=i32 mode=grad_lhs mode=grad_rhs mode=grad_both")
}

/// Repeats the few tuples without a reducer, so that they are sampled about as often as the rest.
fn balance_keys(mut keys: Vec<Key>) -> Vec<Key> {
    let others: Vec<_> = keys.iter().copied().filter(|key| key.code(Field::Reducer) == 0).collect();
    keys.extend(others.repeat(keys.len() / others.len() / 2));
    keys
}

proptest! {
    #![proptest_config(create_proptest_config())]

    #[test]
    fn any_broadcast_matches_the_oracle(case in generate_cases(balance_keys(list_valid_tuples("dtype=float dtype=bf16")), &[0, 1, 2, 2, 3, 3, 4, 5, 8, 17])) {
        case.check(list_paths(case.key));
    }

    #[test]
    fn special_values_match_the_oracle(mut case in generate_cases(forward_tuples(), &[1, 1, 2, 3, 8, 17, 33])) {
        let mut rng = Rng::with_seed(case.seed);
        for value in case.inputs.iter_mut().flat_map(|input| &mut input.values) {
            let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
            *value = special.get(rng.usize(..40)).copied().unwrap_or(*value);
        }
        case.check(list_paths(case.key));
    }

    #[test]
    fn graph_constructors_accept_exactly_the_valid_ids(
        [src, dst] in prop::array::uniform2(prop::collection::vec(select(&IDS), 0..4)),
        [num_src, num_dst] in prop::array::uniform2(select(&[0usize, 1, 3, 3, 1 << 32, usize::MAX])),
    ) {
        let is_count = |count| count <= MAX_COUNT;
        let are_below = |ids: &[i64], count| is_count(count) && ids.iter().all(|&id| (0..count as i64).contains(&id));
        let are_offsets = dst.first() == Some(&0) && dst.is_sorted() && dst.last() == Some(&(src.len() as i64));
        let graphs = [
            (Graph::from_edges(&src, &dst, num_src, num_dst), src.len() == dst.len() && are_below(&dst, num_dst)),
            (Graph::from_csr(&dst, &src, num_src), are_offsets),
            (Graph::from_csc(&dst, &src, num_src), are_offsets),
        ];
        for (graph, is_valid) in graphs {
            prop_assert_eq!(graph.is_ok(), is_valid && are_below(&src, num_src));
            if let Ok(graph) = graph {
                let degrees = graph.sum(graph::src(&vec![1i64; graph.num_src()])).run().unwrap();
                prop_assert!(degrees.iter().map(|&count| count as usize).eq(graph.in_degrees().unwrap()));
            }
        }
        prop_assert_eq!(Segments::from_index(&dst, num_dst).is_ok(), are_below(&dst, num_dst));
    }

    #[test]
    fn gradients_match_finite_differences(mut case in generate_cases(balance_keys(gradient_tuples()), &[1, 2, 3, 9])) {
        // Jitter removes ties and kinks that a finite-difference step could cross.
        let mut rng = Rng::with_seed(case.seed);
        case.inputs.iter_mut().flat_map(|input| &mut input.values).for_each(|value| *value += rng.f64() / 20.0);
        let gradients = case.run(Options::default()).unwrap();

        for (input, gradient) in case.list_differentiated_inputs().into_iter().zip(gradients) {
            const STEP: f64 = 1e-7;
            let direction: Vec<f64> = gradient.iter().map(|_| rng.f64() - 0.5).collect();
            let [forward, backward] = [STEP, -STEP].map(|step| {
                let mut perturbed = TestCase { key: case.key.with(Field::Mode, Mode::Forward.code()), ..case.clone() };
                perturbed.inputs[input].values.iter_mut().zip(&direction).for_each(|(value, component)| *value += step * component);
                perturbed.run(Options::default()).unwrap().remove(0)
            });
            let weights = case.grad_out(forward.len());
            let numeric: f64 = (0..forward.len()).map(|index| weights[index] * (forward[index] - backward[index]) / (2.0 * STEP)).sum();
            let analytic: f64 = gradient.iter().zip(&direction).map(|(slope, component)| slope * component).sum();
            let scale = 1.0 + forward.iter().chain(&gradient).map(|value| value.abs()).sum::<f64>();
            prop_assert!((numeric - analytic).abs() <= 1e-6 * scale, "input {input}: analytic {analytic}, numeric {numeric}");
        }
    }
}
