//! Ill-conditioned features: large means, partial results outside the range, and integer limits.

use kernels::graph::{Aggregator, Graph, Reduce, Segments, edge, scatter, segment_reduce, src};
use kernels::{Error, Host, Options, Path, Result, SimdLevel, Tensor, bf16, f16};

use crate::conditioning::{check_integers, check_products, check_statistics, list_integer_calls};

kernels::specs!("tests/graph/numerics.toml");

/// One column, a partial vector, and several vectors.
const WIDTHS: [usize; 3] = [1, 5, 19];

fn list_options() -> Vec<Options> {
    let at_level = |level| {
        [None, Some(Path::Generic)].map(|path| Options { path, simd: Some(level), serial: false })
    };
    SimdLevel::available().flat_map(at_level).collect()
}

/// Pairs of a width and a seed.
fn list_cases(count: usize) -> impl Iterator<Item = (usize, u64)> {
    WIDTHS.into_iter().cycle().zip(0..).take(count)
}

/// `source_count` sources with one destination.
fn create_star(source_count: usize) -> Result<Graph<'static>> {
    Graph::from_edges(&Vec::from_iter(0..source_count), &vec![0; source_count], source_count, 1)
}

#[test]
fn statistics_and_their_gradients_keep_their_error_bounds() -> Result<()> {
    let options = list_options();
    list_cases(6).try_for_each(|case| {
        check_statistics::<f32, _>(&Host, case, &options)?;
        check_statistics::<f64, _>(&Host, case, &options)?;
        check_statistics::<bf16, _>(&Host, case, &options)?;
        check_statistics::<f16, _>(&Host, case, &options)
    })
}

#[test]
fn products_and_their_gradients_keep_their_error_bounds() -> Result<()> {
    let options = list_options();
    list_cases(6).try_for_each(|case| {
        check_products::<f32, _>(&Host, case, &options)?;
        check_products::<f64, _>(&Host, case, &options)?;
        check_products::<bf16, _>(&Host, case, &options)?;
        check_products::<f16, _>(&Host, case, &options)
    })
}

#[test]
fn integer_means_are_exact_and_extrema_saturate() -> Result<()> {
    let options = list_options();
    for call in list_integer_calls() {
        for case in list_cases(9) {
            check_integers::<i8, _>(&Host, call, case, &options)?;
            check_integers::<i16, _>(&Host, call, case, &options)?;
            check_integers::<i32, _>(&Host, call, case, &options)?;
            check_integers::<i64, _>(&Host, call, case, &options)?;
            check_integers::<u8, _>(&Host, call, case, &options)?;
            check_integers::<u16, _>(&Host, call, case, &options)?;
            check_integers::<u32, _>(&Host, call, case, &options)?;
        }
    }
    Ok(())
}

#[test]
fn deviation_of_timestamps_is_accurate() -> Result<()> {
    let times = Vec::from_iter((0..100).map(|step| (1.7e9 + 60.0 * f64::from(step)) as f32));
    let deviation = create_star(100)?.aggregate(&[Aggregator::Std], src(&times)).run()?[0];
    assert_eq!(deviation.round(), 1733.0);
    Ok(())
}

#[test]
fn std_adds_epsilon_to_out_of_range_variance() -> Result<()> {
    let star = create_star(2)?;
    let run = |values: [f32; 2], epsilon| {
        star.aggregate(&[Aggregator::Std], src(&values)).epsilon(epsilon).run().map(|out| out[0])
    };
    assert_eq!(run([1e20, -1e20], 0.25)?, 1e20);
    assert_eq!(run([1e-30, -1e-30], 0.25)?, 0.5);
    assert_eq!(run([3e38, 3e38], 0.25)?, 0.5);
    Ok(())
}

#[test]
fn product_is_correct_when_partial_products_overflow() -> Result<()> {
    let alternating = [2.0f32, 0.5].repeat(256);
    assert_eq!(*create_star(512)?.prod(src(&alternating)).run()?, [1.0]);
    let from_zero = Vec::from_iter((0..60).map(|value| value as f32));
    assert_eq!(
        *scatter(&Segments::from_index(&[0; 60], 1)?, Reduce::PROD, &from_zero).run()?,
        [0.0]
    );

    // The running exponent passes 2^24, above which f32 holds only even integers.
    let count = 150_001;
    let sorted = [vec![2f32.powi(125); count], vec![2f32.powi(-125); count]].concat();
    assert_eq!(*create_star(2 * count)?.prod(src(&sorted)).run()?, [1.0]);
    Ok(())
}

#[test]
fn prepared_and_weighted_sums_recover_from_intermediate_overflow() -> Result<()> {
    let (star, values) = (create_star(3)?, [3e38f32, 3e38, -3e38]);
    let call = star.sum(src(&values) * edge(&[1.0; 3]));
    let mut out = [0.0];
    call.prepare()?.run_into(&[(&values).into(), (&[1.0; 3]).into()], &mut out)?;
    assert_eq!(out, [3e38]);

    let reversed = Graph::from_edges(&[0; 3], &[0, 1, 2], 1, 3)?;
    assert_eq!(*reversed.sum(src(&[1.0f32])).backward(&values).lhs()?, [3e38]);
    Ok(())
}

#[test]
fn integer_mean_does_not_overflow() -> Result<()> {
    let segments = Segments::from_lengths(&[3000])?;
    assert_eq!(*segment_reduce(&segments, Reduce::MEAN, &[1_000_000i32; 3000]).run()?, [1_000_000]);
    let star = create_star(70_000)?;
    assert_eq!(*star.mean(src(&vec![i16::MIN; 70_000])).run()?, [i16::MIN]);
    Ok(())
}

#[test]
fn shortest_path_step_saturates_at_an_unreached_node() -> Result<()> {
    let star = create_star(2)?;
    for path in [Path::Specialized, Path::Generic] {
        assert_eq!(*star.min(src(&[3, i32::MAX]) + edge(&[7, 7])).force(path).run()?, [10]);
        assert_eq!(*star.min(src(&[250u8, 255]) + edge(&[7, 7])).force(path).run()?, [255]);
    }
    Ok(())
}

#[test]
fn saturated_dot_product_is_exact_up_to_its_length_limit() -> Result<()> {
    let star = create_star(1)?;
    let run = |len, value: i32| {
        let (values, ones) =
            (Tensor::from_fn(&[1, len], |_| value)?, Tensor::from_fn(&[1, len], |_| 1)?);
        star.max(src(&values).dot(edge(&ones))).run().map(|out| out[0])
    };
    assert_eq!(run(32767, 65535)?, 32767 * 65535);
    assert_eq!(run(32767, 2 * 65536 - 1)?, i32::MAX);
    assert_eq!(run(32767, i32::MIN)?, i32::MIN);
    std::assert_matches!(run(32768, 1), Err(Error::Limit { limit: 32767, .. }));
    Ok(())
}
