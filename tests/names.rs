//! Ops, reducers, modes, selectors and dtypes parse, print, compare and hash.

#![cfg(feature = "all-families")]

use std::collections::HashSet;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;

use kernels::elementwise::{Mode, apply, plain};
use kernels::graph::{Graph, Selector, src};
use kernels::{DType, Op, Result, graph, reduce};

kernels::reducers! {
    LargestMagnitude { identity: 0.0, combine: |x, y| x.abs().max(y.abs()) }
}

fn assert_round_trips<T: FromStr<Err: Debug> + Display + Debug + Eq + Hash>(values: &[T]) {
    let parsed = Vec::from_iter(values.iter().map(|value| value.to_string().parse::<T>().unwrap()));
    assert_eq!(parsed, values);
    assert_eq!(HashSet::<&T>::from_iter(values.iter().chain(&parsed)).len(), values.len());
}

#[test]
fn printed_names_parse_to_equal_values() {
    use {graph::Reduce as GraphReduce, reduce::Reduce};
    assert_round_trips::<Op>(&[kernels::extend::Add.into(), kernels::extend::CopyLhs.into()]);
    assert_round_trips(&[
        GraphReduce::SUM,
        GraphReduce::MEAN,
        GraphReduce::NONE,
        GraphReduce::of::<LargestMagnitude>(),
    ]);
    assert_round_trips(&[
        Reduce::MIN,
        Reduce::MIN_MONOID,
        Reduce::MAX_MONOID,
        Reduce::PLUS,
        Reduce::of::<LargestMagnitude>(),
    ]);
    assert_round_trips(&[Mode::QADD, Mode::CONVERT]);
    assert_round_trips(Selector::ALL);
    assert_round_trips(DType::ALL);
}

#[test]
fn prepared_calls_print_their_tuple() -> Result<()> {
    let (graph, x) = (Graph::from_edges(&[0], &[0], 1, 1)?, [1.0f32]);
    assert!(format!("{:?}", graph.max(src(&x)).prepare()?).contains("reducer=max"));
    assert!(format!("{:?}", reduce::var(&x).prepare()?).contains("reducer=var"));
    assert!(
        format!("{:?}", apply(Mode::QABS, [plain(&x)]).prepare()?).contains("family=elementwise")
    );
    Ok(())
}
