//! Scatters of narrow rows by an unsorted index, which take the path that does not sort.

use fastrand::Rng;
use kernels::graph::{Graph, Reduce, Segments, dst, edge, scatter, src};
use kernels::{Element, Result, Tensor, View, f16};

#[test]
fn scatter_sum_and_mean_are_correct_at_each_narrow_width() -> Result<()> {
    const ROW_COUNT: usize = 200_003;
    const GROUP_COUNT: usize = 50;
    let mut rng = Rng::with_seed(9);
    let index = Vec::from_iter((0..ROW_COUNT).map(|_| rng.usize(1..GROUP_COUNT)));
    let data = Tensor::from_fn(&[ROW_COUNT, 9], |_| f32::from(rng.i8(..)))?;
    let groups = Segments::from_index(&index, GROUP_COUNT)?;
    for width in 1..=9 {
        let (mut sums, mut counts) = (vec![0.0; GROUP_COUNT * width], [0f32; GROUP_COUNT]);
        for (row, &group) in data.chunks(9).zip(&index) {
            sums[group * width..][..width]
                .iter_mut()
                .zip(row)
                .for_each(|(sum, value)| *sum += value);
            counts[group] += 1.0;
        }
        let values = View::with_row_stride(&data, &[ROW_COUNT, width], 9)?;
        assert_eq!(*scatter(&groups, Reduce::SUM, &values).run()?, sums);
        let means =
            sums.iter().enumerate().map(|(position, sum)| sum / counts[position / width].max(1.0));
        assert_eq!(*scatter(&groups, Reduce::MEAN, &values).run()?, Vec::from_iter(means));
    }
    Ok(())
}

#[test]
fn long_groups_are_accurate_and_independent_of_thread_count() -> Result<()> {
    let index = Vec::from_iter((0..3u32 << 20).map(|row| row % 2));
    let (groups, mut rng) = (Segments::from_index(&index, 2)?, Rng::with_seed(10));
    let tenths = scatter(&groups, Reduce::MEAN, &vec![0.1f32; index.len()]).run()?;
    assert_eq!(*tenths, [0.1; 2]);
    let tenths = scatter(&groups, Reduce::MEAN, &vec![0.1f64; index.len()]).run()?;
    assert!(tenths.iter().all(|mean| (mean - 0.1).abs() <= 0.1 * f64::EPSILON), "{tenths:?}");

    // These two values cancel, so that any change in summation order changes the result.
    let mut values = Vec::from_iter(index.iter().map(|_| rng.f32()));
    (values[0], values[index.len() - 2]) = (1e15, -1e15);
    let sum = || scatter(&groups, Reduce::SUM, &values);
    for thread_count in [1, 2, 3, 8] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
        assert_eq!(pool.install(|| sum().run())?, sum().serial().run()?);
    }
    Ok(())
}

/// Node 0 has no edges. The values are small integers, so every sum is exact.
fn check_scalar_messages<T: Element>() -> Result<()> {
    const EDGE_COUNT: usize = 140_001;
    const NODE_COUNT: usize = 3000;
    let mut rng = Rng::with_seed(13);
    let [sources, destinations] =
        [(); 2].map(|()| Vec::from_iter((0..EDGE_COUNT).map(|_| rng.usize(1..NODE_COUNT))));
    let [x, w] =
        [NODE_COUNT, EDGE_COUNT].map(|len| Vec::from_iter((0..len).map(|_| rng.i32(-3..4))));
    let cast =
        |values: &[i32]| Vec::from_iter(values.iter().map(|&value| Element::cast::<T>(value)));
    let [mut sums, mut transposed, mut minima] = [(); 3].map(|()| vec![0; NODE_COUNT]);
    let mut argmin = vec![-1; NODE_COUNT];
    for (id, (&source, &destination)) in sources.iter().zip(&destinations).enumerate() {
        sums[destination] += x[source] * w[id];
        transposed[source] += x[destination] * w[id];
        if argmin[destination] < 0 || x[destination] - w[id] < minima[destination] {
            (minima[destination], argmin[destination]) = (x[destination] - w[id], id as i64);
        }
    }
    let graph = Graph::from_edges(&sources, &destinations, NODE_COUNT, NODE_COUNT)?;
    let (features, weights) = (cast(&x), cast(&w));
    let product = graph.sum(src(&features) * edge(&weights));
    assert!(*product.run()? == cast(&sums));
    assert!(*graph.reversed().sum(edge(&weights) * src(&features)).run()? == cast(&transposed));
    if T::DTYPE.is_float() {
        assert!(*product.clone().backward(&features).lhs()? == cast(&transposed));
    }
    let mut accumulated = features.clone();
    product.accumulate_into(&mut accumulated)?;
    assert!(accumulated == cast(&Vec::from_iter(sums.iter().zip(&x).map(|(sum, x)| sum + x))));
    let (results, winners) =
        graph.reduce(Reduce::MIN, dst(&features) - edge(&weights)).run_with_winners()?;
    assert!(*results == cast(&minima) && *winners.edges()? == argmin);
    Ok(())
}

#[test]
fn scalar_messages_of_unsorted_edges_match_a_loop() -> Result<()> {
    check_scalar_messages::<f32>()?;
    check_scalar_messages::<f64>()?;
    check_scalar_messages::<f16>()?;
    check_scalar_messages::<i16>()
}

#[test]
fn scalar_messages_have_the_same_bits_after_a_sort() -> Result<()> {
    let mut rng = Rng::with_seed(14);
    let nodes = Vec::from_iter((0..150_000).map(|_| rng.u32(..100)));
    let [x, w] = [100, nodes.len()].map(|len| Vec::from_iter((0..len).map(|_| rng.f32())));
    let graph = Graph::from_edges(&nodes, &nodes, 100, 100)?;
    let first = graph.sum(src(&x) * edge(&w)).serial().run()?;
    graph.presort()?;
    assert_eq!(graph.sum(src(&x) * edge(&w)).run()?, first);
    Ok(())
}

/// Group 0 is empty, group 1 has only the identity of a maximum, and the rows fill several chunks.
fn check_against_loop<T: Element + PartialOrd>(lowest: f64, width: usize) -> Result<()> {
    const ROW_COUNT: usize = 140_001;
    const GROUP_COUNT: usize = 2000;
    let mut rng = Rng::with_seed(12);
    let mut index = Vec::from_iter((0..ROW_COUNT).map(|_| rng.u32(2..GROUP_COUNT as u32)));
    (index[ROW_COUNT - 7], index[ROW_COUNT - 3]) = (1, 1);
    let values = Tensor::<T>::from_fn(&[ROW_COUNT, width], |position| {
        Element::cast(if index[position / width] == 1 { lowest } else { rng.u8(..20).into() })
    })?;
    let groups = Segments::from_copied_index(&index, None)?;
    let (mut argmax, mut sums) = (vec![-1i64; GROUP_COUNT * width], vec![0.0; GROUP_COUNT * width]);
    let get_value = |row: i64, column| values[row as usize * width + column];
    for (position, &value) in values.iter().enumerate() {
        let (row, column) = (position / width, position % width);
        let output = index[row] as usize * width + column;
        sums[output] += value.cast::<f64>();
        if argmax[output] < 0 || value > get_value(argmax[output], column) {
            argmax[output] = row as i64;
        }
    }
    let maxima = Vec::from_iter(argmax.iter().enumerate().map(|(output, &row)| match row {
        -1 => T::default(),
        _ => get_value(row, output % width),
    }));
    let call = scatter(&groups, Reduce::MAX, &values);
    let (out, winners) = call.run_with_winners()?;
    assert!(*call.run()? == maxima && *out == maxima, "{} at width {width}", T::DTYPE);
    assert!(*winners.edges()? == argmax, "{} at width {width}", T::DTYPE);
    let to_dtype = |&sum: &f64| -> T {
        if T::DTYPE.is_float() { Element::cast(sum) } else { Element::cast(sum as i64) }
    };
    let sums = Vec::from_iter(sums.iter().map(to_dtype));
    assert!(
        *scatter(&groups, Reduce::SUM, &values).run()? == sums,
        "{} at width {width}",
        T::DTYPE
    );
    Ok(())
}

#[test]
fn chunks_merge_to_the_first_argmax_and_the_exact_sum() -> Result<()> {
    for width in [1, 3, 7] {
        check_against_loop::<f32>(f64::NEG_INFINITY, width)?;
        check_against_loop::<f64>(f64::NEG_INFINITY, width)?;
        check_against_loop::<f16>(f64::NEG_INFINITY, width)?;
        check_against_loop::<i32>(i32::MIN.into(), width)?;
        check_against_loop::<u8>(0.0, width)?;
    }
    Ok(())
}

#[test]
fn partial_products_and_integer_sums_may_leave_the_range() -> Result<()> {
    let groups = Segments::from_index(&[1, 0, 1, 1, 1], 3)?;
    let (large, small) = (2f32.powi(100), 2f32.powi(-100));
    let products = scatter(&groups, Reduce::PROD, &[large, 5.0, large, small, small]).run()?;
    assert_eq!(*products, [5.0, 1.0, 1.0]);
    let means =
        scatter(&groups, Reduce::MEAN, &[i64::MAX, -3, i64::MAX, i64::MAX, i64::MAX - 4]).run()?;
    assert_eq!(*means, [-3, i64::MAX - 1, 0]);
    Ok(())
}

#[test]
fn copied_index_is_checked_across_tasks() -> Result<()> {
    // The only descent is at the boundary of two tasks.
    let mut index = Vec::from_iter((0..1i64 << 18).map(|row| row % (1 << 17)));
    let groups = Segments::from_copied_index(&index, None)?;
    let counts = scatter(&groups, Reduce::SUM, &vec![1; index.len()]).run()?;
    assert!(*counts == vec![2; 1 << 17]);
    index[200_000] = -1;
    crate::errors::assert_rejected(
        Segments::from_copied_index(&index, None),
        "index[200000]: expected an index in 0..131072, found -1",
    );
    assert!(Segments::from_copied_index(&[1u64 << 40], None).is_err());
    assert_eq!(Segments::from_copied_index::<i32>(&[], None)?.count(), 0);
    Ok(())
}

#[test]
fn deferred_index_is_checked_before_any_write() -> Result<()> {
    // Narrow rows use a table that is large enough to be prefetched, and wide rows are sorted.
    for (width, group_count) in [(1, 100_000), (9, 5)] {
        let mut index = Vec::from_iter((0..1000i64).map(|row| row % 5));
        let values = Tensor::from_fn(&[index.len(), width], |_| 1i32)?;
        let mut out = Tensor::zeros(&[group_count, width])?;
        let mut accumulate = |index: &[i64]| {
            let groups = Segments::from_deferred_index(index, group_count)?;
            scatter(&groups, Reduce::SUM, &values).accumulate_into(&mut out)
        };
        accumulate(&index)?;
        for invalid in [-1, 1 << 32, group_count as i64] {
            index[999] = invalid;
            let message =
                format!("index[999]: expected an index in 0..{group_count}, found {invalid}");
            crate::errors::assert_rejected(accumulate(&index), &message);
        }
        let (counts, zeros) = out.split_at(5 * width);
        assert!(counts.iter().all(|&count| count == 200) && zeros.iter().all(|&count| count == 0));
    }
    assert!(Segments::from_deferred_index(&[-1], 2)?.into_owned().is_err());
    let owned = Segments::from_deferred_index(&[1, 0], 2)?.into_owned()?;
    assert!(owned.segment_ids()?.eq([1, 0]));
    Ok(())
}
