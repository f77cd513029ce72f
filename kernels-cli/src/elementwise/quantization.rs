//! Scales and zero points, from flags or from the files that they name.

use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use kernels::DType;
use kernels::elementwise::Encoding;

use crate::files;

/// A per-tensor scalar, or a file with one value per channel or block.
#[derive(Clone)]
pub enum ParameterSource {
    Scalar(f64),
    File(PathBuf),
}

impl FromStr for ParameterSource {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.trim().parse().map_or_else(|_| Self::File(text.into()), Self::Scalar))
    }
}

impl ParameterSource {
    fn read(&self) -> Result<Vec<f64>> {
        let path = match self {
            Self::Scalar(number) => return Ok(vec![*number]),
            Self::File(path) => path,
        };
        let array = files::read_array(path).context("expected a number or a .npy file")?;
        let is_real = !array.dtype().is_complex() && array.dtype() != DType::Bool;
        ensure!(is_real, "{}: expected real numbers, found {}", path.display(), array.dtype());
        Ok(files::cast_to_f64(&array))
    }
}

/// An encoding that owns its scales.
pub struct Quantization {
    pub dtype: DType,
    scales: Vec<f32>,
    zero_points: Vec<i32>,
    axis: isize,
    block_size: Option<usize>,
}

impl Quantization {
    /// The default scale maps the range of `dtype` to an interval of length 8.
    pub fn new(
        flag: &str,
        dtype: DType,
        scale: Option<&ParameterSource>,
        zero_point: Option<&ParameterSource>,
        (axis, block_size): (isize, Option<usize>),
    ) -> Result<Self> {
        let is_given = scale.is_some() || zero_point.is_some();
        ensure!(dtype.is_quantized() || !is_given, "{flag}: {dtype} takes no scale or zero point");
        let range = super::data::value_range(dtype);
        let default_scale =
            ParameterSource::Scalar(8.0 / (*range.end() as f64 - *range.start() as f64 + 1.0));
        let mut scales: Vec<f32> =
            scale.unwrap_or(&default_scale).read()?.into_iter().map(|scale| scale as f32).collect();
        let zero_points = zero_point.unwrap_or(&ParameterSource::Scalar(0.0)).read()?;
        if let Some(invalid) = zero_points.iter().find(|&&value| f64::from(value as i32) != value) {
            bail!("zero point: expected a 32-bit integer, found {invalid}");
        }
        if scales.len() == 1 {
            scales = scales.repeat(zero_points.len());
        }
        Ok(Self {
            dtype,
            scales,
            zero_points: zero_points.into_iter().map(|value| value as i32).collect(),
            axis,
            block_size,
        })
    }

    pub fn encoding(&self) -> Encoding<'_> {
        match (&self.scales[..], &self.zero_points[..]) {
            _ if !self.dtype.is_quantized() => self.dtype.into(),
            (&[scale], &[zero_point]) => Encoding::new(self.dtype, scale, zero_point),
            (scales, zero_points) => match self.block_size {
                Some(size) => Encoding::per_block(self.dtype, self.axis, size, scales, zero_points),
                None => Encoding::per_axis(self.dtype, self.axis, scales, zero_points),
            },
        }
    }

    pub fn describe(&self) -> String {
        match (&self.scales[..], &self.zero_points[..]) {
            _ if !self.dtype.is_quantized() => String::new(),
            ([scale], [zero_point]) => format!(", scale {scale}, zero point {zero_point}"),
            (scales, _) => format!(", {} scales on axis {}", scales.len(), self.axis),
        }
    }
}
