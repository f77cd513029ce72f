//! Validates a call and computes its key and result shape, from shapes and dtypes alone.

#![forbid(unsafe_code)]

use std::iter::repeat_n;

use kernels_spec::{Absent, Family, Field, Format, Key, Name, Reduction};

use super::config::{Config, Settings};
use super::input::AnyInput;
use crate::tensor::strided::{PerAxis, copy_axes};
use crate::{DType, Error, Result};

/// What a call computes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Reduce,
    Scan,
    /// Accumulators that can be merged with those of any machine, whatever its specs.
    Partial,
}

/// A validated reduction or scan.
pub struct Plan {
    pub(super) config: Config,
    pub(super) operation: Operation,
    format: Format,
    input_shape: PerAxis,
    /// Whether each axis of the input is reduced or scanned.
    pub(super) reduced_mask: PerAxis<bool>,
    pub(super) out_shape: PerAxis,
    /// The elements reduced into each output.
    pub(super) reduction_len: u128,
}

impl Plan {
    /// Reduces every axis if `axes` is `None`.
    #[inline]
    pub(super) fn new(
        operation: Operation,
        settings: &Settings,
        input: &AnyInput<'_>,
        axes: Option<&[isize]>,
        keeps_dims: bool,
    ) -> Result<Self> {
        let (reduce, shape) = (settings.reduce, input.shape());
        if operation == Operation::Scan && !reduce.reduction().is_some_and(Reduction::scans) {
            return Err(Error::invalid("reducer", "sum, prod, min or max", reduce.name()));
        }
        let reduced_mask = get_reduced_mask(shape.len(), axes)?;
        if input.pattern().is_some() && !reduced_mask.contains(&true) {
            return Err(Error::invalid("axes", "one or both axes of a matrix", "none"));
        }
        let config = settings.validate(input.values().dtype())?;
        check_projection(operation, &config, input)?;

        let (mut input_shape, mut out_shape, mut reduction_len) =
            (PerAxis::new(), PerAxis::new(), 1);
        for (&len, &is_reduced) in shape.iter().zip(&reduced_mask) {
            input_shape.push(len);
            if is_reduced {
                reduction_len *= len as u128;
            }
            if !is_reduced || operation == Operation::Scan {
                out_shape.push(len);
            } else if keeps_dims {
                out_shape.push(1);
            }
        }
        match operation {
            Operation::Reduce => {
                if !out_shape.contains(&0) {
                    config.check_reduction_len(reduction_len, shape)?;
                }
                if config.values_per_output() > 1 {
                    out_shape.push(config.values_per_output());
                }
            }
            // A chunk may be empty, since later ones may have elements.
            Operation::Partial => config.check_reduction_len(reduction_len.max(1), shape)?,
            Operation::Scan if axes.is_none() && shape.len() != 1 => {
                let len = usize::try_from(reduction_len)
                    .map_err(|_| Error::OutOfMemory { shape: shape.to_vec() })?;
                out_shape = [len].into();
            }
            Operation::Scan => {}
        }
        let format = input.format();
        Ok(Self { config, operation, format, input_shape, reduced_mask, out_shape, reduction_len })
    }

    /// The number of elements in the result.
    #[inline]
    pub(super) fn result_len(&self) -> usize {
        self.out_shape.iter().product()
    }
}

impl crate::plan::Plan for Plan {
    type Input<'a> = AnyInput<'a>;

    #[inline]
    fn key(&self) -> Key {
        let Config { reduce, dtype, compute, nan, absent, .. } = self.config;
        let op = match self.operation {
            Operation::Scan => const { Name::new("scan") },
            Operation::Reduce | Operation::Partial => const { Name::new("reduce") },
        };
        let absent = if self.format == Format::Dense { Absent::Zero } else { absent };
        Key::new(Family::Reduce)
            .with(Field::Op, op.code)
            .with(Field::Dtype, dtype.code())
            .with(Field::Reducer, reduce.name.code)
            .with(Field::Format, self.format.code())
            .with(Field::Compute, compute.code())
            .with(Field::Nan, nan.code())
            .with(Field::Absent, absent.code())
    }

    #[inline]
    fn check_inputs(&self, inputs: &[AnyInput<'_>]) -> Result<()> {
        Error::check_length("inputs", 1, inputs.len())?;
        let (input, format) = (&inputs[0], self.format);
        Error::check_dtype("input", self.config.dtype, input.values().dtype())?;
        if input.format() != format {
            return Err(Error::invalid("input", format!("the format `{format}`"), input.format()));
        }
        Error::check_shape("input", &self.input_shape, input.shape())?;
        if input.pattern().is_some() && !self.reduced_mask.contains(&true) {
            return Err(Error::invalid("input", "a view, as no axis is reduced", "a matrix"));
        }
        check_projection(self.operation, &self.config, input)
    }

    #[inline]
    fn output_dtype(&self, _index: usize) -> DType {
        self.config.out
    }

    #[inline]
    fn output_shape(&self, _index: usize, _inputs: &[AnyInput<'_>]) -> Result<PerAxis> {
        Ok(copy_axes(&self.out_shape))
    }

    #[inline]
    fn check_output_shape(&self, _: usize, _: &[AnyInput<'_>], shape: &[usize]) -> Result<()> {
        Error::check_shape("out", &self.out_shape, shape)
    }
}

/// Fails if `input` is a projection, and the call needs both coordinates of its entries.
#[inline]
fn check_projection(operation: Operation, config: &Config, input: &AnyInput<'_>) -> Result<()> {
    if input.pattern().is_some_and(|pattern| pattern.projection.is_some())
        && (operation == Operation::Scan
            || config.tracks_indices()
            || input.values().on_host("input").is_err())
    {
        let expected = "both coordinates of each entry, for a scan, an index op or a GPU";
        return Err(Error::invalid("input", expected, "a projection"));
    }
    Ok(())
}

/// Flags each axis in `axes`, where negative axes count from the end. `None` flags every axis.
#[inline]
pub(super) fn get_reduced_mask(rank: usize, axes: Option<&[isize]>) -> Result<PerAxis<bool>> {
    let Some(axes) = axes else { return Ok(repeat_n(true, rank).collect()) };
    let mut reduced_mask: PerAxis<bool> = repeat_n(false, rank).collect();
    for &axis in axes {
        let axis_index = if axis < 0 { rank.wrapping_add_signed(axis) } else { axis as usize };
        match reduced_mask.get_mut(axis_index) {
            None => {
                return Err(Error::invalid(
                    "axis",
                    format!("one of the input's {rank} axes"),
                    axis,
                ));
            }
            Some(true) => {
                return Err(Error::invalid("axes", "each axis once", format!("{axis} again")));
            }
            Some(is_reduced) => *is_reduced = true,
        }
    }
    Ok(reduced_mask)
}
