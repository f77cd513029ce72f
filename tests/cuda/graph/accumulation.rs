//! `accumulate_into` on CUDA.

use kernels::cuda::{Stream, Tensor};
use kernels::graph::{Graph, Reduce, dst, edge, src};
use kernels::{Options, Result, f16};

use super::accumulation_checks::{AccumulationCase, DEGREES, Form, check_special_values};
use crate::emulator::{Event, record_events};
use crate::harness;

on_each_device! {
    fn accumulation_matches_a_loop(stream: &Stream) {
        let options = &[Options::default()];
        let create_case = |form, reduce, scales, width, padding| {
            AccumulationCase { form, reduce, scales, degrees: &DEGREES, width, padding }
        };
        let results = [
            create_case(Form::Weighted, Reduce::SUM, [-3.0, 2.0], 8, 4).check::<f16, _>(stream, options),
            create_case(Form::Expression, Reduce::MEAN, [2.0, -1.0], 3, 1).check::<f64, _>(stream, options),
            create_case(Form::Scatter, Reduce::MIN, [1.0; 2], 1, 0).check::<i8, _>(stream, options),
        ];
        results.into_iter().for_each(Result::unwrap);
        check_special_values(stream).unwrap();
    }

    fn logical_products_accumulate(stream: &Stream) {
        let graph = Graph::from_edges(&[0, 1, 1, 0], &[0, 0, 1, 2], 2, 4).unwrap();
        let upload = |values: &[bool]| Tensor::upload(stream, values).unwrap();
        let (x, mask) = (upload(&[true, false]), upload(&[true, true, true, false]));
        let call = graph.on(stream).lor(src(&x) & edge(&mask));
        assert_eq!(*call.run().unwrap().download().unwrap(), [true, false, false, false]);
        let mut out = upload(&[false, false, true, true]);
        call.accumulate_into(&mut out).unwrap();
        assert_eq!(*out.download().unwrap(), [true, false, true, true]);
        let all = graph.on(stream).land(src(&x) | edge(&upload(&[false; 4]))).run().unwrap();
        assert_eq!(*all.download().unwrap(), [false, false, true, true]);
    }
}

/// The lanes of a dot product share each element of the output.
#[test]
fn dot_product_accumulates_once_without_a_temporary() -> Result<()> {
    let (stream, graph) = (harness::emulator(0), Graph::from_edges(&[1, 0], &[0, 0], 2, 2)?);
    let x = Tensor::upload(
        &stream,
        &kernels::Tensor::from_fn(&[2, 64], |index| (1 + index / 64) as f32)?,
    )?;
    let mut out = Tensor::upload(&stream, &kernels::Tensor::from_fn(&[2, 1], |_| 1000f32)?)?;
    let call = graph.on(&stream).sum(src(&x).dot(dst(&x)));
    call.accumulate_into(&mut out)?;
    let events = record_events(|| call.accumulate_into(&mut out).unwrap());
    assert!(
        !events.iter().any(|event| matches!(event, Event::Allocate { bytes: 1.. })),
        "{events:?}"
    );
    assert_eq!(*out.download()?, [1384.0, 1000.0]);
    Ok(())
}
