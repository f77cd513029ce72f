//! `accumulate_into` on the CPU.

use kernels::graph::{Graph, Reduce, Segments, Selector, edge, scatter, src};
use kernels::{Host, Options, Path, Result, bf16};

use crate::accumulation_checks::{AccumulationCase, DEGREES, Form, check_special_values};
use crate::errors::assert_rejected;
use crate::test_case::list_options;

const BASE_CASE: AccumulationCase<'static> = AccumulationCase {
    form: Form::Weighted,
    reduce: Reduce::SUM,
    scales: [1.0; 2],
    degrees: &DEGREES,
    width: 1,
    padding: 0,
};

/// The default path and the generic one, at each SIMD level.
fn list_all_options() -> Vec<Options> {
    let with_default_path = |options| [options, Options { path: None, ..options }];
    list_options(&[Path::Generic]).flat_map(with_default_path).collect()
}

#[test]
fn every_reducer_and_scale_matches_a_loop() -> Result<()> {
    let options = &list_all_options();
    let unscaled =
        [Reduce::SUM, Reduce::MAX, Reduce::MIN, Reduce::PROD].map(|reduce| (reduce, [1.0; 2]));
    let scaled =
        [(Reduce::SUM, [-3.0, 2.0]), (Reduce::SUM, [2.0, 0.0]), (Reduce::MEAN, [2.0, -1.0])];
    for (reduce, scales) in unscaled.into_iter().chain(scaled) {
        for (width, padding) in [(1, 0), (1, 1), (3, 0), (8, 2), (37, 0)] {
            for form in [Form::Weighted, Form::Scatter, Form::Expression] {
                let case = AccumulationCase { form, reduce, scales, width, padding, ..BASE_CASE };
                case.check::<f32, _>(&Host, options)?;
                case.check::<f64, _>(&Host, options)?;
                if reduce != Reduce::MEAN {
                    case.check::<bf16, _>(&Host, options)?;
                }
                if form != Form::Expression {
                    case.check::<i64, _>(&Host, options)?;
                    case.check::<i8, _>(&Host, options)?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn many_blocks_and_batches_match_a_loop() -> Result<()> {
    let degrees = &Vec::from_iter((0..20_000).map(|row| if row / 3000 == 1 { 0 } else { row % 4 }));
    for (form, width, row_count) in [
        (Form::Weighted, 1, 20_000),
        (Form::Scatter, 2, 20_000),
        (Form::Weighted, 30, 7000),
        (Form::Expression, 5000, 9),
        (Form::Weighted, 0, 9),
    ] {
        for scales in [[1.0, 1.0], [2.0, 3.0]] {
            let degrees = &degrees[..row_count];
            let case = AccumulationCase {
                form,
                scales,
                degrees,
                width,
                padding: usize::from(width == 0),
                ..BASE_CASE
            };
            case.check::<f32, _>(&Host, &[Options::default()])?;
        }
    }
    Ok(())
}

#[test]
fn special_values_follow_blas() -> Result<()> {
    check_special_values(&Host)
}

#[test]
fn scatter_that_overflows_accumulates_once() -> Result<()> {
    let (groups, large) = (Segments::from_index(&[1, 0, 1, 1, 1], 3)?, 2f64.powi(1023));
    let mut out = [1.0, 2.0, 3.0];
    scatter(&groups, Reduce::SUM, &[large, 5.0, large, -large, -large])
        .accumulate_into(&mut out)?;
    assert_eq!(out, [6.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn prepared_mapped_logical_and_custom_calls_accumulate() -> Result<()> {
    let graph = Graph::from_edges(&[0, 1, 1], &[0, 0, 1], 2, 3)?;
    let (prepared, mut out) = (graph.sum(src(&[0; 2])).prepare()?, [10, 20, 30]);
    prepared.accumulate_into(&[(&[1, 2]).into()], &mut out)?;
    prepared.accumulate_scaled_into(&[(&[3, 4]).into()], 100.0, -1.0, &mut out)?;
    assert_eq!(out, [687, 378, -30]);

    let mut out = [3, 3];
    graph.max(src(&[9, 4])).out_mapping(&[1, 1, 0], 2).accumulate_into(&mut out)?;
    assert_eq!(out, [3, 9]);

    let (message, mut out) = (src(&[true, false]) & edge(&[true; 3]), [false, false, true]);
    graph.lor(message.clone()).accumulate_into(&mut out)?;
    assert_eq!(out, [true, false, true]);
    graph.land(message).accumulate_into(&mut out)?;
    assert_eq!(out, [false, false, true]);

    // Combining with the identity would drop the sign of the empty row.
    let mut out = [12.0, 3.0, -1.0];
    graph.reduce("norm".parse()?, src(&[3.0, 4.0])).accumulate_into(&mut out)?;
    assert_eq!(out, [13.0, 5.0, -1.0]);
    Ok(())
}

#[test]
fn invalid_accumulations_are_rejected_before_any_write() -> Result<()> {
    let graph = Graph::from_edges(&[0, 1], &[0, 1], 2, 2)?;
    let (x, mut out) = ([1.0f32, 2.0], [7.0f32; 2]);
    assert_rejected(
        graph.per_edge(src(&x)).accumulate_into(&mut out),
        "reducer: expected one that reduces, to accumulate, found none",
    );
    let softmax = graph.edge_softmax(Selector::Dst).of(&x).accumulate_into(&mut out);
    std::assert_matches!(
        softmax,
        Err(kernels::Error::Unsupported { operation: "edge_softmax", .. })
    );
    assert_rejected(
        graph.max(src(&x)).accumulate_scaled_into(1.0, 2.0, &mut out),
        "beta: expected 1 unless the reducer is sum or mean, found 2.0",
    );
    assert_rejected(
        graph.sum(src(&x)).accumulate_scaled_into(1e39, 1.0, &mut out),
        "alpha: expected a number that is finite in f32, found 1e39",
    );
    assert_rejected(
        graph.sum(src(&[1, 2])).accumulate_scaled_into(0.5, 1.0, &mut [0; 2]),
        "alpha: expected an integer in the range of i32, found 0.5",
    );
    assert!(graph.sum(src(&x)).accumulate_into(&mut out[..1]).is_err());
    assert_eq!(out, [7.0; 2]);
    Ok(())
}
