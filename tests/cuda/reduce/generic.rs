//! Code that is generic over the processor, on the host and on a stream.

use kernels::cuda::Stream;
use kernels::reduce::{self, Input, Matrix, Values};
use kernels::{DType, Dyn, Error, Host, Processor, Result, Tensor};

/// Uploads the rows `[first, first + 1, first + 2]` and `[first + 3, first + 4, first + 5]`.
fn upload_rows<P: Processor>(processor: &P, first: usize) -> Result<P::Tensor<f32>> {
    processor.upload(Tensor::from_fn(&[2, 3], |index| (first + index) as f32)?)
}

fn sum_columns<P: Processor>(processor: &P, x: &P::Tensor<f32>) -> Result<P::Tensor<f32>> {
    reduce::on(processor).sum(P::view(x)).axis(0).run()
}

fn check_typed_call<P: Processor>(processor: &P) -> Result<()> {
    let sums = sum_columns(processor, &upload_rows(processor, 0)?)?;
    assert_eq!(*P::download(sums)?, [3.0, 5.0, 7.0]);
    Ok(())
}

fn check_prepared_call<P: Processor>(processor: &P) -> Result<()> {
    let prepared =
        reduce::on(processor).sum(P::view(&upload_rows(processor, 0)?)).axis(0).prepare()?;
    let (x, y) = (upload_rows(processor, 10)?, upload_rows(processor, 20)?);
    assert_eq!(*P::download(prepared.run(P::view(&x))?)?, [23.0, 25.0, 27.0]);

    let mut out = processor.upload(Tensor::zeros(&[3])?)?;
    prepared.run_into(P::view(&y), P::view_mut(&mut out))?;
    std::assert_matches!(prepared.run(P::view(&out)), Err(Error::Shape { argument: "input", .. }));
    assert_eq!(*P::download(out)?, [43.0, 45.0, 47.0]);
    Ok(())
}

fn check_erased_matrix<P: Processor>(processor: &P) -> Result<()> {
    let pattern = Matrix::csr([3, 4], &[0, 2, 2, 3], &[0, 3, 1], Values::Iso(()))?;
    let each = Tensor::from_view(&[1.0f32, 2.0, 4.0])?;
    let iso = Tensor::from_fn(&[], |_| 5.0f32)?;
    for (values, expected) in [(each, [3.0f32, 0.0, 4.0]), (iso, [10.0, 0.0, 5.0])] {
        let values = processor.upload(values.into_dyn())?;
        let input = Input::<Dyn, P>::matrix(&pattern, P::view(&values))?;
        let call = reduce::on(processor).sum(input.clone()).axis(1);
        assert_eq!(call.dtype()?, DType::F32);
        assert_eq!(P::download(call.run()?)?.downcast_slice::<f32>()?, expected);
        assert_eq!(P::download(call.prepare()?.run(input)?)?.downcast_slice::<f32>()?, expected);

        let sparse = call.run_sparse_tensor()?;
        assert_eq!((sparse.len(), sparse.indices()), (3, &[0, 2][..]));
        let values = P::download(sparse.into_values())?;
        assert_eq!(values.downcast_slice::<f32>()?, [expected[0], expected[2]]);
    }
    Ok(())
}

on_each_device! {
    fn typed_call_runs_on_any_processor(stream: &Stream) {
        check_typed_call(&Host).unwrap();
        check_typed_call(stream).unwrap();
    }

    fn prepared_call_runs_on_any_processor(stream: &Stream) {
        check_prepared_call(&Host).unwrap();
        check_prepared_call(stream).unwrap();
    }

    fn erased_matrix_reduces_on_any_processor(stream: &Stream) {
        check_erased_matrix(&Host).unwrap();
        check_erased_matrix(stream).unwrap();
    }
}
