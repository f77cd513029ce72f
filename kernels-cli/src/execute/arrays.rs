//! Converts, generates and saves the arrays of a call.

use std::io::Write;

use anyhow::{Result, anyhow, ensure};
use kernels::{DType, DTypeVisitor, Dyn, Element, Tensor, visit_dtype};
use serde_json::Value;

use super::summary::summarize;
use crate::files;

/// A result that can be summarised and saved.
pub trait Output: Sync {
    /// Returns the summary as text and as JSON. It has the values of a small result.
    fn summarize(&self) -> Result<(String, Value)>;
    fn byte_count(&self) -> usize;
    fn write_npy(&self, writer: &mut dyn Write) -> Result<()>;
}

/// Fails unless `array` has `dtype`. Files have no bf16, so that is converted from f32.
pub fn convert_file_array(name: &str, array: Tensor<Dyn>, dtype: DType) -> Result<Tensor<Dyn>> {
    let (expected, found) = (if dtype == DType::Bf16 { DType::F32 } else { dtype }, array.dtype());
    ensure!(expected == found, "{name}: expected dtype {expected}, found {found}");
    match dtype == found {
        true => Ok(array),
        false => files::convert_to(&array, dtype).map_err(|cause| anyhow!("{name}: {cause}")),
    }
}

/// Uniform floats from -1 to 1, integers from 1 to 9, or bools.
pub fn random_tensor(
    dtype: DType,
    shape: &[usize],
    rng: &mut fastrand::Rng,
) -> Result<Tensor<Dyn>> {
    let generate_value: &mut dyn FnMut() -> f64 = match dtype {
        DType::Bool => &mut || rng.bool().into(),
        _ if dtype.is_float() || dtype.is_complex() => &mut || 2.0 * rng.f64() - 1.0,
        _ => &mut || rng.u8(1..10).into(),
    };
    generate_tensor(dtype, shape, generate_value)
}

/// A tensor of the successive results of `generate_value`, converted with [`Element::cast`].
pub fn generate_tensor(
    dtype: DType,
    shape: &[usize],
    generate_value: &mut dyn FnMut() -> f64,
) -> Result<Tensor<Dyn>> {
    struct Generate<'a>(&'a [usize], &'a mut dyn FnMut() -> f64);
    impl DTypeVisitor for Generate<'_> {
        type Output = kernels::Result<Tensor<Dyn>>;

        fn visit<T: Element>(self) -> Self::Output {
            let Self(shape, generate_value) = self;
            Tensor::<T>::from_fn(shape, |_| Element::cast(generate_value())).map(Tensor::into_dyn)
        }
    }
    Ok(visit_dtype(dtype, Generate(shape, generate_value))??)
}

impl Output for Tensor<Dyn> {
    fn summarize(&self) -> Result<(String, Value)> {
        Ok(summarize(self))
    }

    fn byte_count(&self) -> usize {
        self.as_bytes().len()
    }

    fn write_npy(&self, writer: &mut dyn Write) -> Result<()> {
        Ok(files::write_npy(writer, self)?)
    }
}
