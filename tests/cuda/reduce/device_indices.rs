//! Matrices whose offsets and indices are checked, sorted and scheduled on the device.

use fastrand::Rng;
use kernels::cuda::{self, Stream, Tensor};
use kernels::reduce::cuda::{Matrix, Pattern};
use kernels::reduce::{self, Order, Reduce, on};
use kernels::{Error, Host, Result, View};

use crate::emulator::{Event, record_events};
use crate::harness;

fn create_pattern(
    stream: &Stream,
    shape: [usize; 2],
    order: Order,
    [offsets, indices]: [&[i64]; 2],
) -> Result<Pattern> {
    let (offsets, indices) = (Tensor::upload(stream, offsets)?, Tensor::upload(stream, indices)?);
    Pattern::from_device_arrays(stream, shape, order, offsets.view(), indices.view())
}

/// Each major index has the minor index 0 and then shuffled others, up to its count in `lens`.
fn generate_arrays(lens: &[usize], minor_len: i64, rng: &mut Rng) -> [Vec<i64>; 2] {
    let (mut offsets, mut indices) = (vec![0], Vec::new());
    for &len in lens {
        let mut others = Vec::from_iter(1..minor_len);
        rng.shuffle(&mut others);
        indices.extend([0].into_iter().chain(others).take(len));
        offsets.push(indices.len() as i64);
    }
    [offsets, indices]
}

/// The sums of a CSR matrix over both axes, of each column, and of each row.
fn compute_sums(
    [offsets, indices]: [&[i64]; 2],
    values: &[i64],
    column_count: usize,
) -> [Vec<i64>; 3] {
    let mut columns = vec![0; column_count];
    indices.iter().zip(values).for_each(|(&column, value)| columns[column as usize] += value);
    let rows = offsets
        .array_windows()
        .map(|&[begin, end]| values[begin as usize..end as usize].iter().sum());
    [vec![values.iter().sum()], columns, rows.collect()]
}

on_each_device! {
    /// Some rows, column 0 and the total are split into chunks.
    fn sums_match_plain_loops(stream: &Stream) {
        let mut rng = Rng::with_seed(0);
        let skewed = [&[512, 513, 0, 1024, 1025, 1300][..], &[1; 700], &[600, 2]].concat();
        for (lens, minor_len) in [(&skewed[..], 1300), (&[900], 900), (&[0, 0], 3), (&[], 0)] {
            let [offsets, indices] = generate_arrays(lens, minor_len as i64, &mut rng);
            let values = Vec::from_iter(indices.iter().map(|_| rng.i64(-99..99)));
            let (arrays, uploaded) = ([&offsets[..], &indices], Tensor::upload(stream, &values).unwrap());
            let [total, by_minor, by_major] = compute_sums(arrays, &values, minor_len);
            for (order, shape, expected) in [
                (Order::ByRow, [lens.len(), minor_len], [&total, &by_minor, &by_major]),
                (Order::ByColumn, [minor_len, lens.len()], [&total, &by_major, &by_minor]),
            ] {
                let pattern = create_pattern(stream, shape, order, arrays).unwrap();
                for (axes, expected) in [&[0, 1][..], &[0], &[1]].into_iter().zip(expected) {
                    let call = on(stream).sum(Matrix::new(&pattern, &uploaded).unwrap()).axes(axes);
                    assert!(*call.run().unwrap().download().unwrap() == expected[..], "{pattern:?} {axes:?}");
                }
            }
        }
    }

    /// The rows are [-3, absent, -1], no entries, and [absent, 4, absent].
    fn calls_that_need_the_host_download_the_pattern(stream: &Stream) {
        let pattern = create_pattern(stream, [3, 3], Order::ByRow, [&[0, 2, 2, 3], &[2, 0, 1]]).unwrap();
        let values = Tensor::upload(stream, &[-1i64, -3, 4]).unwrap();
        let matrix = Matrix::new(&pattern, &values).unwrap();
        let argmax = on(stream).reduce::<u64, i64>(Reduce::IDXMAX, &matrix).axis(1);
        assert_eq!(*argmax.run().unwrap().download().unwrap(), [1, 0, 1]);
        let sparse = on(stream).sum(&matrix).axis(1).run_sparse().unwrap().download().unwrap();
        assert_eq!((sparse.indices(), sparse.values()), (&[0, 2][..], &[-4, 4][..]));
        let sums = on(stream).cumsum(&matrix, 1).run().unwrap().download().unwrap();
        assert_eq!(*sums, [-3, -3, -4, 0, 0, 0, 0, 4, 4]);
        let on_host = pattern.with_values::<i64, Host>(View::from(&[1, 2, 4])).unwrap();
        assert_eq!(*reduce::sum(on_host).axis(0).run().unwrap(), [2, 4, 1]);
    }
}

#[test]
fn new_matrix_needs_no_transfer_or_wait() {
    let stream = &harness::emulator(0);
    let (offsets, indices) =
        (Tensor::upload(stream, &[0i64, 2]).unwrap(), Tensor::upload(stream, &[1i64, 0]).unwrap());
    let events = record_events(|| {
        let pattern = Pattern::from_device_arrays(
            stream,
            [1, 2],
            Order::ByRow,
            offsets.view(),
            indices.view(),
        )
        .unwrap();
        for axis in [0, 1] {
            on(stream).sum(Matrix::new(&pattern, &indices).unwrap()).axis(axis).run().unwrap();
        }
    });
    assert!(events.contains(&Event::Launch));
    assert!(!events.iter().any(|event| matches!(event, Event::Synchronize | Event::Upload { .. })));
}

/// The emulator returns a failed assertion from the launch.
#[test]
fn invalid_arrays_are_rejected() {
    let create = |offsets: &[i64], indices: &[i64]| {
        create_pattern(&harness::emulator(0), [2, 3], Order::ByRow, [offsets, indices])
    };
    for (offsets, indices, message) in [
        ([0, 1, 4], [1, 1, 0, 1], "duplicate entry"),
        ([0, 2, 4], [1, 1, 0, 2], "duplicate entry"),
        ([0, 2, 4], [0, 1, 0, 3], "index out of range"),
        ([0, 2, 3], [0, 1, 0, 1], "invalid offset"),
    ] {
        let error = create(&offsets, &indices).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    std::assert_matches!(create(&[0, 1], &[0]), Err(Error::Length { argument: "offsets", .. }));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_matrix_index_kernels() {
    let sources = cuda::record(|stream| {
        let pattern = create_pattern(stream, [1, 1], Order::ByRow, [&[0, 1], &[0]])?;
        on(stream).sum(Matrix::new(&pattern, &Tensor::upload(stream, &[1i64])?)?).run().map(drop)
    });
    harness::compile_sources(
        sources.unwrap().into_iter().filter(|source| source.name().starts_with("reduce")),
    );
}
