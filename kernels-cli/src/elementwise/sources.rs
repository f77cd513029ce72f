//! What `--input` names, and the dtypes that follow from it.

use std::path::Path;

use anyhow::Result;
use kernels::elementwise::Signature;
use kernels::{DType, Dyn, Tensor};

use super::data::file_dtype;
use crate::files;

pub enum Source {
    File(Tensor<Dyn>),
    Integer(i64),
    Float(f64),
}

impl Source {
    pub fn read(argument: &Path) -> Result<Self> {
        let text = argument.to_str().unwrap_or_default();
        Ok(match (text.parse(), text.parse()) {
            (Ok(integer), _) => Self::Integer(integer),
            (_, Ok(float)) => Self::Float(float),
            _ => Self::File(files::read_array(argument)?),
        })
    }

    /// The dtype of a file's values: `preferred` if the file stores that, and otherwise a quantized one if
    /// the call `has_scale`.
    pub fn infer_dtype(
        &self,
        signature: &Signature,
        preferred: Option<DType>,
        has_scale: bool,
    ) -> Option<DType> {
        let Self::File(file) = self else { return None };
        let allowed =
            signature.first.iter().copied().filter(|dtype| has_scale || !dtype.is_quantized());
        let stored = preferred.into_iter().chain(allowed).find(|&dtype| {
            file.dtype() == if dtype == DType::Bf16 { DType::F32 } else { file_dtype(dtype) }
        });
        Some(stored.unwrap_or(file.dtype()))
    }
}

/// The output's dtype when the arrays have `first` and `others`, and the tuple names none.
pub fn infer_output_dtype(
    signature: &Signature,
    first: DType,
    others: impl Iterator<Item = DType>,
    sources: &[Source],
) -> DType {
    let mut common = others.fold(first, |common, other| common.promote(other).unwrap_or(common));
    for source in sources {
        common = match source {
            Source::Float(_) if !common.is_float() => DType::F64,
            Source::Integer(_) if common == DType::Bool => DType::I64,
            _ => common,
        };
    }
    signature.get_default_output(first, common)
}
