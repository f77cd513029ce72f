//! Accuracy, skewed rows, determinism, output layouts and argument errors.

use fastrand::Rng;
use kernels::cuda::{Stream, Tensor};
use kernels::reduce::cuda::{Matrix, Pattern};
use kernels::reduce::{self as host, Absent, Call, Compressed, Order, Reduce, Values, on};
use kernels::{Element, Error, Result, f16};

use crate::emulator::{self, Event};
use crate::harness;

kernels::reducers! {
    /// The Euclidean norm.
    pub Norm { identity: 0.0, combine: |x, y| (x * x + y * y).sqrt() }
}

#[track_caller]
fn run_and_download<O: Element>(call: Call<'_, O, Stream>) -> Vec<O> {
    call.run().unwrap().download().unwrap().into_vec()
}

fn upload<T: Element>(
    stream: &Stream,
    shape: &[usize],
    element: impl FnMut(usize) -> T,
) -> Tensor<T> {
    Tensor::upload(stream, &kernels::Tensor::from_fn(shape, element).unwrap()).unwrap()
}

on_each_device! {
    fn sum_retains_small_terms_after_large_term(stream: &Stream) {
        for width in [1, 3, 16, 70] {
            let columns =
                upload(
                    stream,
                    &[20_001, width],
                    |index| if index < width { 16_777_216.0f32 } else { 1.0 },
                );
            let rows = upload(stream, &[width, 20_001], |index| {
                if index % 20_001 == 0 { 16_777_216.0f32 } else { 1.0 }
            });
            for call in [on(stream).sum(&columns).axis(0), on(stream).sum(&rows).axis(1)] {
                let sums = run_and_download(call);
                assert!(
                    sums.iter().all(|&sum| (f64::from(sum) / 16_797_216.0 - 1.0).abs() <= 1e-6),
                    "{sums:?}"
                );
            }
        }
        // Without compensation, adding a batch's sum to the large value would lose half of it.
        let long = upload(stream, &[80_000], |index| if index == 0 { 2f64.powi(57) } else { 1.0 });
        assert!(
            (run_and_download(on(stream).sum(&long))[0] - 2f64.powi(57) - 80_000.0).abs() <= 32.0
        );
    }

    fn variance_is_accurate_with_large_mean(stream: &Stream) {
        let x =
            upload(stream, &[30_000, 5], |index| f16::from_f32(2000.0 + (index / 5 % 3) as f32));
        for axes in [&[0][..], &[0, 1]] {
            let actual = run_and_download(on(stream).var(&x).axes(axes).out::<f32>());
            assert!(
                actual.iter().all(|variance| (variance - 2.0 / 3.0).abs() < 1e-6),
                "{actual:?}"
            );
        }
    }

    fn sum_is_bitwise_independent_of_run_and_alignment(stream: &Stream) {
        let mut rng = Rng::with_seed(1);
        let values =
            Vec::from_iter((0..96_000).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(-4..8))));
        let sums = |shift: usize| {
            let x = upload(stream, &[values.len() + shift], |index| {
                values[index.saturating_sub(shift)]
            });
            let x = x.strided(&[300, 320], &[320, 1], shift).unwrap();
            [&[0][..], &[1], &[0, 1]].map(|axes| run_and_download(on(stream).sum(&x).axes(axes)))
        };
        assert!([0, 1, 2].map(sums).iter().all(|actual| *actual == sums(0)));
    }

    fn long_sparse_rows_are_split_into_chunks(stream: &Stream) {
        let mut rng = Rng::with_seed(2);
        let (mut offsets, mut columns) = (vec![0], Vec::new());
        for row in 0..3000 {
            let len = if row % 1000 == 7 { 40_000 - row } else { 500 / rng.i32(1..300) - 1 };
            let first = rng.i32(0..3);
            columns.extend(first..first + len);
            offsets.push(columns.len() as i32);
        }
        let values = Vec::from_iter(columns.iter().map(|_| f32::from(rng.i8(-100..0))));
        let on_host = host::Matrix::csr([3000, 50_000], &offsets, &columns, &values).unwrap();
        let (pattern, values) = (Pattern::of(&on_host), Tensor::upload(stream, &values).unwrap());
        let matrix = Matrix::new(&pattern, &values).unwrap();
        for axes in [&[0][..], &[1], &[0, 1]] {
            assert!(
                run_and_download(on(stream).sum(&matrix).axes(axes))
                    == *host::sum(&on_host).axes(axes).run().unwrap()
            );
            for absent in [Absent::Zero, Absent::Skip] {
                let expected = host::idxmax(&on_host).axes(axes).absent(absent).run().unwrap();
                assert!(
                    run_and_download(on(stream).idxmax(&matrix).axes(axes).absent(absent))
                        == *expected
                );
            }
        }
    }

    fn hypersparse_and_iso_cost_scales_with_stored_values(stream: &Stream) {
        let full =
            Pattern::of(&host::Matrix::full([1 << 40; 2], Order::ByRow, Values::Iso(())).unwrap());
        let one = upload(stream, &[], |_| 1.0f32);
        assert_eq!(
            run_and_download(on(stream).sum(Matrix::new(&full, &one).unwrap())),
            [2f32.powi(80)]
        );

        let rows = Compressed {
            lines: Some(&[5, 1i64 << 59]),
            offsets: &[0, 2, 3],
            indices: &[7, 1 << 58, 7],
            zombies: 0,
        };
        let pattern = Pattern::of(
            &host::Matrix::compressed([1 << 60; 2], Order::ByRow, rows, Values::Iso(())).unwrap(),
        );
        let values = Tensor::upload(stream, &[1.0f32, 2.0, 4.0]).unwrap();
        let matrix = Matrix::new(&pattern, &values).unwrap();
        let sums = on(stream).sum(&matrix).axis(0).run_sparse().unwrap();
        assert_eq!(
            (sums.indices(), &*sums.values().download().unwrap()),
            (&[7, 1 << 58][..], &[5.0, 2.0][..])
        );
        std::assert_matches!(on(stream).sum(&matrix).axis(0).run(), Err(Error::OutOfMemory { .. }));
    }

    fn output_accepts_any_strides(stream: &Stream) {
        let (x, mut buffer) =
            (upload(stream, &[2, 3, 2], |index| index as i32), upload(stream, &[17], |_| -1));
        let out = buffer.strided_mut(&[2, 1, 2, 2], &[1, 0, -4, 8], 5).unwrap();
        on(stream).minmax(&x).axis(1).keep_dims().run_into(out).unwrap();
        assert_eq!(
            *buffer.download().unwrap(),
            [-1, 1, 7, -1, -1, 0, 6, -1, -1, 5, 11, -1, -1, 4, 10, -1, -1]
        );
    }

    fn custom_reducer_runs(stream: &Stream) {
        let x = upload(stream, &[2, 400], |index| if index < 400 { 3.0f32 } else { -0.5 });
        let call = on(stream).reduce::<f32, _>(Reduce::of::<Norm>(), &x).axis(1);
        assert!(
            call.explain()
                .unwrap()
                .key
                .to_string()
                .contains("device=cuda op=reduce dtype=f32 reducer=norm")
        );
        let norms = run_and_download(call);
        assert!((norms[0] - 60.0).abs() < 1e-4 && (norms[1] - 10.0).abs() < 1e-5, "{norms:?}");
    }

    fn errors_name_the_invalid_argument(stream: &Stream) {
        fn get_error_message<T>(result: Result<T>) -> String {
            result.err().expect("an error").to_string()
        }
        let (x, mut short) =
            (upload(stream, &[2, 3], |_| 0.0f32), upload(stream, &[2], |_| 0.0f32));
        assert!(get_error_message(on(stream).sum(&x).axis(2).run()).starts_with("axis"));
        assert!(
            get_error_message(on(stream).sum(&x).axis(0).run_into(&mut short)).starts_with("out")
        );
        assert!(get_error_message(on(stream).var(&x).ddof(-1).run()).starts_with("ddof"));
        assert!(get_error_message(on(stream).minmax(&x).run_sparse()).starts_with("reducer"));
        assert!(
            get_error_message(on(stream).max(x.strided(&[0], &[1], 0).unwrap()).run())
                .contains("at least one element")
        );
        assert!(
            get_error_message(on(stream).sum(&upload(&harness::emulator(1), &[1], |_| 0)).run())
                .starts_with("input")
        );

        let pattern =
            Pattern::of(&host::Matrix::csr([1, 9], &[0, 3], &[0, 4, 8], Values::Iso(())).unwrap());
        assert!(get_error_message(Matrix::new(&pattern, &short)).contains("shape [3]"));
        assert!(
            get_error_message(Matrix::new(&pattern, x.strided(&[3], &[2], 0).unwrap()))
                .contains("a stride of 1")
        );
    }
}

#[test]
fn pattern_is_uploaded_once_and_calls_do_not_synchronize() {
    let stream = &harness::emulator(0);
    let pattern =
        Pattern::of(&host::Matrix::csr([2, 9], &[0, 2, 3], &[0, 4, 4], Values::Iso(())).unwrap());
    let values = upload(stream, &[3], |_| 1.0f32);
    let call = on(stream).sum(Matrix::new(&pattern, &values).unwrap()).axis(0);
    let [first, second] = [(); 2].map(|()| emulator::record_events(|| drop(call.run().unwrap())));
    let uploads =
        |events: &[Event]| events.iter().any(|event| matches!(event, Event::Upload { .. }));
    assert!(uploads(&first) && !uploads(&second), "{first:?}, then {second:?}");
    assert!(!first.contains(&Event::Synchronize) && !second.contains(&Event::Synchronize));
}

mod too_large_for_32_bits {
    use super::*;

    #[test]
    #[ignore = "needs a GPU, and reads 2^33 elements"]
    fn gpu() -> Result<()> {
        let stream = harness::gpu();
        let row = upload(&stream, &[1 << 16], |index| u8::from(index == 9));
        let x = row.strided(&[(1 << 16) + 3, 1 << 16], &[0, 1], 0)?;
        assert_eq!(run_and_download(on(&stream).sum(&x)), [(1 << 16) + 3]);
        let ones = upload(&stream, &[8], |_| 1.0f32);
        let tall = ones.strided(&[1 << 30, 8], &[0, 1], 0)?;
        assert_eq!(run_and_download(on(&stream).sum(tall).axis(0)), [2f32.powi(30); 8]);
        Ok(())
    }
}
