//! Functions that are generic over the processor give the same results on the host and on a stream.

use std::sync::Arc;
use std::thread;

use kernels::DType::*;
use kernels::cuda::Stream;
use kernels::elementwise::{Encoding, Mode, Operand, on};
use kernels::{Call, DataType, Dyn, Host, Processor, Request, Result, Tensor};

fn run_any_family<R: Request, T: DataType, P: Processor>(call: Call<R, T, P>) -> Result<Tensor<T>> {
    P::download(call.run()?)
}

fn check_typed_calls<P: Processor>(processor: &P) -> Result<()> {
    let x = processor.upload(Tensor::from_view(&[1.0f32, -2.0, 3.0])?)?;
    let (qint4, qint8) = (Encoding::qint4(0.5), Encoding::qint8(0.25));

    let call = on(processor).quantize(P::view(&x), qint4);
    assert_eq!((call.dtype()?, call.shape()?), (QInt4, vec![3]));
    let nibbles = call.run::<u8>()?;
    assert_eq!(*run_any_family(call.typed::<u8>())?, [0xc2, 0x06]);

    let call = on(processor).requantize(Operand::packed(P::view(&nibbles), 3, qint4)?, qint8);
    let mut sum = call.run::<i8>()?;
    let bias = processor.upload(Tensor::from_view(&[3i8])?)?;
    let operands =
        [Operand::in_place(&[3], qint8), Operand::quantized(P::view(&bias), Encoding::qint8(1.0))];
    let call = on(processor).apply(Mode::QADD, operands.clone());
    call.run_into(P::view_mut(&mut sum))?;
    // Moving an `Arc` to another thread requires the prepared call to be `Send + Sync`.
    let (prepared, out) = (Arc::new(call.prepare()?), P::view_mut(&mut sum));
    let operands = &operands;
    thread::scope(|scope| scope.spawn(move || prepared.run_into(operands, out)).join().unwrap())?;
    let prepared = call.typed::<i8>().prepare()?;
    prepared.run_into(operands, P::view_mut(&mut sum))?;
    let result = prepared.run(&[Operand::plain(P::view(&sum)), Operand::plain(P::view(&bias))])?;
    assert_eq!(*P::download(sum)?, [40, 28, 48]);
    assert_eq!(*P::download(result)?, [52, 40, 60]);
    Ok(())
}

fn check_erased_calls<P: Processor>(processor: &P) -> Result<()> {
    let x = processor.upload(Tensor::from_view(&[3i8, -3, 1, 3])?.reshape(&[2, 2])?.into_dyn())?;
    let encoding = Encoding::per_channel(QInt8, 0, &[0.5, 2.0], &[1, -1]);
    let call = on(processor).dequantize(Operand::quantized(P::view(&x), encoding));
    let mut out = processor.upload(Tensor::zeroed(F32, &[2, 2])?)?;
    call.run_into(P::view_mut(&mut out))?;
    for result in [call.run::<Dyn>()?, out] {
        assert_eq!(P::download(result)?.downcast_slice::<f32>()?, [1.0, -2.0, 4.0, 8.0]);
    }
    Ok(())
}

#[test]
fn generic_functions_run_on_host() -> Result<()> {
    check_typed_calls(&Host)?;
    check_erased_calls(&Host)
}

on_each_device! {
    fn generic_functions_run_on_stream(stream: &Stream) {
        check_typed_calls(stream).unwrap();
        check_erased_calls(stream).unwrap();
    }
}
