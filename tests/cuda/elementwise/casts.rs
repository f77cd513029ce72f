//! f64, integers, bool and scalars. The emulator compiles each kernel, so it runs only a sample.

use fastrand::Rng;
use kernels::DType::*;
use kernels::cuda::{self, Stream};
use kernels::elementwise::{Encoding, Mode, Operand, Packing, on};
use kernels::{DType, Dyn, Host, Processor, Tensor};

use super::cast_case::{CastCase, DTYPES, promote, read_values};
use crate::harness;

/// A mode, the dtypes of its operands, and that of its output.
const CALL_KINDS: [(Mode, [DType; 2], DType); 12] = [
    (Mode::QFLOOR_DIV, [I64, I64], I64),
    (Mode::QMOD, [I8, U8], I8),
    (Mode::QPOW, [U64, U16], U64),
    (Mode::QPOW, [I8, I8], I8),
    (Mode::QPOW, [F64, F64], F64),
    (Mode::QMOD, [F64, I32], F64),
    (Mode::QERFCINV, [F64, F64], F64),
    (Mode::QGELU, [F64, F64], Bf16),
    (Mode::QATAN2, [QUint16, F64], QInt8),
    (Mode::LT, [U32, Bool], Bool),
    (Mode::CONVERT, [F64, F64], U32),
    (Mode::CONVERT, [I64, I64], F32),
];

fn assert_matches_cpu(stream: &Stream, case: &CastCase) {
    let tensors = case.create_tensors();
    let expected = read_values(&case.call(&Host, &tensors).run::<Dyn>().unwrap(), case.out);
    let uploaded = Vec::from_iter(
        tensors.into_iter().map(|tensor| Processor::upload(stream, tensor).unwrap()),
    );
    let result =
        case.call(stream, &uploaded).run::<Dyn>().unwrap_or_else(|error| panic!("{case}: {error}"));
    let actual = read_values(&Stream::download(result).unwrap(), case.out);
    for (index, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
        let operands =
            Vec::from_iter(case.operands.iter().map(|(_, values)| values[index % values.len()]));
        // From here on, each device has its own library's sine and cosine.
        let is_libm =
            [Mode::QSIN, Mode::QCOS].contains(&case.mode) && operands[0].to_f64().abs() > 65536.0;
        assert!(
            actual == expected || is_libm,
            "{case}: {operands:?} gave {actual:?}, not {expected:?}"
        );
    }
}

fn run_with_scalars<P: Processor>(processor: &P) -> [Tensor<Dyn>; 3] {
    let x =
        processor.upload(Tensor::from_fn(&[1001], |index| (index * 77) as i16).unwrap()).unwrap();
    let array = || Operand::<P>::plain::<i16>(P::view(&x));
    [
        on(processor).apply(Mode::QSUB, [Operand::scalar(-7), array()]),
        on(processor).apply(Mode::QMUL, [array(), Operand::scalar(0.1)]),
        on(processor).apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, [array(), Operand::scalar(9)]),
    ]
    .map(|call| P::download(call.run::<Dyn>().unwrap()).unwrap())
}

on_each_device! {
    fn each_kind_of_call_matches_cpu_bitwise(stream: &Stream) {
        let mut rng = Rng::with_seed(10);
        for (mode, dtypes, out) in CALL_KINDS {
            assert_matches_cpu(stream, &CastCase::random(mode, &dtypes, out, 3001, &mut rng));
        }
    }

    fn random_calls_match_cpu_bitwise(stream: &Stream) {
        let mut rng = Rng::with_seed(11);
        let modes = Vec::from_iter(Mode::all().into_iter().filter(|mode| mode.signature().rest.is_none()));
        for &mode in modes.repeat(2).iter().step_by(harness::get_case_stride(stream, 23)) {
            let [x, y, out] = [(); 3].map(|()| *rng.choice(&DTYPES).unwrap());
            let dtypes = [x, promote(x, y).map_or(x, |_| y), x];
            let case = CastCase::random(mode, &dtypes, mode.signature().out.unwrap_or(out), 1500, &mut rng);
            assert_matches_cpu(stream, &case);
        }
    }

    fn scalars_match_cpu_bitwise(stream: &Stream) {
        assert_eq!(run_with_scalars(stream), run_with_scalars(&Host));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_each_kind_of_call() -> kernels::Result<()> {
    let mut rng = Rng::with_seed(12);
    harness::compile_sources(cuda::record(|stream| {
        // Each dtype is read, computed in, clamped and written.
        let by_dtype = DTYPES.iter().map(|&dtype| (Mode::QFLOOR_DIV, [dtype; 2], dtype));
        for (mode, dtypes, out) in CALL_KINDS.into_iter().chain(by_dtype) {
            let case = CastCase::random(mode, &dtypes, out, 100, &mut rng);
            let upload = |tensor| Processor::upload(stream, tensor);
            let tensors = case
                .create_tensors()
                .into_iter()
                .map(upload)
                .collect::<kernels::Result<Vec<_>>>()?;
            case.call(stream, &tensors).clamp(0.0, 1.0).run::<Dyn>()?;
        }
        let x = cuda::Tensor::<f64>::zeros(stream, &[2, 3])?;
        let blocks = |dtype| Encoding::per_block(dtype, -1, 2, &[1.0; 4], &[0]);
        let flat = blocks(QUint4).with_packing(Packing::Flat);
        let bytes = on(stream).quantize(&x, flat).run::<u8>()?;
        let operand = Operand::<Stream>::packed_flat(&bytes, &[2, 3], flat)?;
        on(stream).requantize(operand, blocks(QUint16)).run::<u16>()?;
        let shifts = cuda::Tensor::<i8>::zeros(stream, &[3])?;
        let operands = [Operand::scalar(5), Operand::<Stream>::plain(&shifts)];
        on(stream).apply(Mode::ROUND_SHR_SATURATE_IXxI8xI8, operands).run::<i8>().map(drop)
    })?);
    Ok(())
}
