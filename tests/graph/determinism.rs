//! Bitwise determinism across thread counts and in concurrent and nested calls.

use fastrand::Rng;
use kernels::Options;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::test_case::{EdgeList, TestCase};

fn create_cases() -> Vec<TestCase> {
    let mut rng = Rng::with_seed(1);
    let degrees: Vec<_> =
        (0..3000).map(|node| if node % 700 == 0 { 9000 } else { rng.usize(..30) }).collect();
    let edges = EdgeList::with_degrees(500, &degrees, &mut rng);
    let tuples = [
        "op=copy_lhs selectors=src reducer=sum",
        "op=mul selectors=src,edge reducer=mean mode=grad_both",
        "op=dot selectors=src,dst reducer=max mode=grad_both",
        "op=scatter reducer=sum",
        "op=edge_softmax",
        "op=gatv2 mode=grad_both",
        "op=aggregate selectors=src mode=grad_lhs",
    ];
    let case = |selection| {
        let key = format!("{selection} index=i32 dtype=f32").parse().unwrap();
        let mut case = TestCase::new(key, edges.clone(), [&[2, 5]; 2], 2);
        case.inputs
            .iter_mut()
            .flat_map(|input| &mut input.values)
            .for_each(|value| *value *= rng.f64());
        case
    };
    tuples.map(case).into()
}

fn compute_result_bits(case: &TestCase, serial: bool) -> Vec<u64> {
    let results = case.run(Options { serial, ..Options::default() }).unwrap();
    results.iter().flatten().map(|value| value.to_bits()).collect()
}

#[test]
fn results_do_not_depend_on_thread_count() {
    for case in create_cases() {
        let serial = compute_result_bits(&case, true);
        for thread_count in [1, 2, 3, 8] {
            let pool = ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
            assert!(
                pool.install(|| compute_result_bits(&case, false)) == serial,
                "{} on {thread_count}",
                case.key
            );
        }
        assert!(
            (0..3).into_par_iter().all(|_| compute_result_bits(&case, false) == serial),
            "{} nested",
            case.key
        );
        std::thread::scope(|scope| {
            let callers = [(); 3].map(|()| scope.spawn(|| compute_result_bits(&case, false)));
            assert!(
                callers.into_iter().all(|caller| caller.join().unwrap() == serial),
                "{}",
                case.key
            );
        });
    }
}
