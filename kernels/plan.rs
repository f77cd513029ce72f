//! The device-independent description of a call, which each family implements.

#![forbid(unsafe_code)]

use kernels_spec::Key;

use crate::tensor::strided::PerAxis;
use crate::{DType, Error, Expression, Result};

/// A validated call. It holds no array, no address and no choice of a device.
pub trait Plan {
    /// An array that the call reads, with its element type and device erased.
    type Input<'a>;

    /// The call's tuple. Dispatch sets its `device` field.
    fn key(&self) -> Key;

    /// The canonical form of the call's expression, if it has one that no spec defines as an op. The
    /// key's op is then `expression`.
    fn get_unnamed_expression(&self) -> Option<&Expression> {
        None
    }

    /// Checks that `inputs` may replace those that the plan was built from.
    fn check_inputs(&self, inputs: &[Self::Input<'_>]) -> Result<()>;

    /// The number of arrays that the call writes. The first is its result.
    fn output_count(&self) -> usize {
        1
    }

    /// The name of output `index` in error messages.
    fn output_name(&self, _index: usize) -> &'static str {
        "out"
    }

    /// The dtype that output `index` is stored in.
    fn output_dtype(&self, index: usize) -> DType;

    /// The shape that output `index` is stored in.
    fn output_shape(&self, index: usize, inputs: &[Self::Input<'_>]) -> Result<PerAxis>;

    /// Checks that `shape` is the [`output_shape`](Self::output_shape).
    #[inline]
    fn check_output_shape(
        &self,
        index: usize,
        inputs: &[Self::Input<'_>],
        shape: &[usize],
    ) -> Result<()> {
        Error::check_shape(self.output_name(index), &self.output_shape(index, inputs)?, shape)
    }

    /// The dtype and shape of the result. They differ from the stored ones if it is quantized.
    fn describe_result(&self, inputs: &[Self::Input<'_>]) -> Result<(DType, PerAxis)> {
        Ok((self.output_dtype(0), self.output_shape(0, inputs)?))
    }
}
