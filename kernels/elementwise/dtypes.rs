//! The dtypes of a call, from those of its operands.

#![forbid(unsafe_code)]

use kernels_spec::Signature;

use super::operand::{AnyOperand, OPERAND_NAMES};
use super::scalar::Scalar;
use crate::{DType, Error, Result};

/// The first operand that is not a scalar, among those that the signature gives no dtype of their own.
#[inline]
pub(super) fn find_first_array<'o, 'a>(
    signature: &Signature,
    operands: &'o [AnyOperand<'a>],
) -> Option<&'o AnyOperand<'a>> {
    let leading_count = signature.rest.map_or(operands.len(), |(start, _)| start);
    operands[..leading_count].iter().find(|operand| operand.as_scalar().is_none())
}

/// Checks the dtype of each operand, and returns their common one. `out` is the output's dtype, if the
/// caller gave it.
#[inline]
pub(super) fn find_common_dtype(
    signature: &Signature,
    operands: &[AnyOperand<'_>],
    out: Option<DType>,
) -> Result<DType> {
    let first = operands[0].encoding.dtype;
    let is_uniform =
        |operand: &AnyOperand<'_>| operand.encoding.dtype == first && operand.as_scalar().is_none();
    match signature.rest {
        None if operands.iter().all(is_uniform) && !first.is_complex() => Ok(first),
        None => promote_operands(signature, operands, out),
        Some(_) => check_fixed_dtypes(signature, operands),
    }
}

#[inline]
pub(super) fn check_allowed(
    argument: &'static str,
    signature: &Signature,
    found: DType,
) -> Result<()> {
    match signature.first.contains(&found) {
        true => Ok(()),
        false => Err(Error::Dtype { argument, expected: signature.expected, found }),
    }
}

/// Returns the dtype of the leading operands of a fixed-point or mixed mode.
fn check_fixed_dtypes(signature: &Signature, operands: &[AnyOperand<'_>]) -> Result<DType> {
    let widest = signature.first[signature.first.len() - 1];
    let first = find_first_array(signature, operands).map_or(widest, |array| array.encoding.dtype);
    check_allowed(OPERAND_NAMES[0], signature, first)?;
    for (index, (operand, argument)) in operands.iter().zip(OPERAND_NAMES).enumerate() {
        if operand.as_scalar().is_none() || operand.encoding.dtype.is_complex() {
            Error::check_dtype(argument, signature.operand(index, first), operand.encoding.dtype)?;
        }
    }
    Ok(first)
}

fn promote_operands(
    signature: &Signature,
    operands: &[AnyOperand<'_>],
    out: Option<DType>,
) -> Result<DType> {
    let named_operands = || operands.iter().zip(OPERAND_NAMES);
    let promote = |common: DType, argument, found| {
        let expected = "that shares an integer dtype with the other operands: none holds both u64 and a \
                        signed one";
        common.promote(found).ok_or(Error::Dtype { argument, expected, found })
    };
    let mut common = DType::Bool;
    // Floats come first, since they make any integers compatible.
    for takes_floats in [true, false] {
        for (operand, argument) in named_operands() {
            let dtype = operand.encoding.dtype;
            check_allowed(argument, signature, dtype)?;
            if operand.as_scalar().is_none()
                && (dtype.is_float() || dtype.is_quantized()) == takes_floats
            {
                common = promote(common, argument, dtype)?;
            }
        }
    }
    for (operand, argument) in named_operands() {
        let Some(scalar) = operand.as_scalar().filter(|_| operand.encoding.dtype != DType::Bool)
        else {
            continue;
        };
        let float_output = out.filter(|out| out.is_float() || out.is_quantized());
        let dtype = match scalar {
            _ if common.is_float() => continue,
            Scalar::Float(_) => float_output.unwrap_or(DType::F64),
            // A comparison with a scalar that is out of range has an answer, where arithmetic is an error.
            _ if common == DType::Bool || signature.out.is_some() && !scalar.fits(common) => {
                scalar.get_widest_dtype()
            }
            _ => continue,
        };
        common = promote(common, argument, dtype)?;
    }
    Ok(common)
}
