//! Calls on arrays whose dtype is known only at run time.

use fastrand::Rng;
use kernels::DType::*;
use kernels::elementwise::{Encoding, Mode, Operand, Rounding, apply, plain, tabulate};
use kernels::{Dyn, Error, Result, Tensor, View};

use crate::array::{Buffer, StridedArray};
use crate::check::{Case, list_tuples};
use crate::layouts::StoredCase;

/// Copies a contiguous `array` to an erased tensor.
fn erase_array(array: &StridedArray) -> Result<Tensor<Dyn>> {
    let view = match &array.buffer {
        Buffer::F32(values) => View::from(values).into_dyn(),
        Buffer::F16(values) => View::from(values).into_dyn(),
        Buffer::Bf16(values) => View::from(values).into_dyn(),
        Buffer::I8(values) => View::from(values).into_dyn(),
        Buffer::U8(values) => View::from(values).into_dyn(),
        Buffer::I16(values) => View::from(values).into_dyn(),
        Buffer::U16(values) => View::from(values).into_dyn(),
        Buffer::I32(values) => View::from(values).into_dyn(),
        Buffer::Bool(values) => View::from(values).into_dyn(),
    };
    Tensor::from_view(view)?.reshape(&array.storage_shape)
}

#[test]
fn erased_calls_equal_typed_calls_for_every_tuple() -> Result<()> {
    let mut rng = Rng::with_seed(11);
    for (mode, dtype, out) in list_tuples() {
        let case = Case::random(mode, dtype, out, &[&[3, 5], &[5]], &mut rng);
        let stored_case = StoredCase::contiguous(case);
        let mut expected = stored_case.out.clone();
        expected.run_as_output(&stored_case.call())?;
        let expected = erase_array(&expected)?;

        let tensors = stored_case.inputs.iter().map(erase_array).collect::<Result<Vec<_>>>()?;
        let mut operands = Vec::<Operand>::new();
        for (tensor, StridedArray { array_type, .. }) in tensors.iter().zip(&stored_case.inputs) {
            operands.push(match array_type.is_packed() {
                true => Operand::packed(tensor, 5, array_type.encoding())?,
                false => Operand::quantized(tensor, array_type.encoding()),
            });
        }
        let (call, mut overwritten) =
            (stored_case.case.call(operands.clone()), erase_array(&stored_case.out)?);
        call.run_into(&mut overwritten)?;
        for actual in [overwritten, call.run::<Dyn>()?, call.prepare()?.run::<Dyn>(&operands)?] {
            assert_eq!(
                (actual.dtype(), actual.shape(), actual.as_bytes()),
                (expected.dtype(), expected.shape(), expected.as_bytes()),
                "{mode:?} from {dtype} to {out}"
            );
        }
    }
    Ok(())
}

#[test]
fn lookup_table_accepts_erased_arrays() -> Result<()> {
    let table = tabulate(Encoding::qint8(1.0), F32, Rounding::HalfAway, |x| x * x)?;
    let x = Tensor::from_view(&[-2i8, 3])?.into_dyn();
    assert_eq!(table.run::<Dyn>(plain(&x))?.downcast_slice::<f32>()?, [4.0, 9.0]);
    let result = table.run_into(plain(&x), &mut Tensor::zeroed(I8, &[2])?);
    assert_eq!(result, Err(Error::Dtype { argument: "out", expected: "f32", found: I8 }));
    Ok(())
}

#[test]
fn erased_arrays_of_wrong_dtype_are_rejected() -> Result<()> {
    let (x, mut out) = (Tensor::zeroed(F32, &[2])?, Tensor::zeroed(I8, &[2])?);
    let result = apply(Mode::QABS, [plain(&x)]).run_into(&mut out);
    assert_eq!(result, Err(Error::Dtype { argument: "out", expected: "f32", found: I8 }));
    let result: Result<Operand> = Operand::packed(&out, 4, Encoding::qint4(1.0));
    assert_eq!(result.unwrap_err().to_string(), "bytes: expected dtype u8, found i8");
    Ok(())
}
