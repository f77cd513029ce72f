//! Validation of a call's dtypes, quantization parameters and shapes, and its key.

#![forbid(unsafe_code)]

use kernels_spec::{Domain, Family, Field, Key, Signature};
use smallvec::SmallVec;

use super::dtypes::{check_allowed, find_common_dtype, find_first_array};
use super::formula::MAX_ARITY;
use super::operand::{AnyOperand, OPERAND_NAMES, Source};
use super::operation::{CompiledOperation, Operation};
use super::quantization::{
    ChannelParams, Decoder, Encoder, Encoding, Format, Packing, Rounding, get_bit_width,
    get_storage_dtype, is_packed,
};
use crate::shape::{MAX_INPUTS, broadcast_axes};
use crate::tensor::strided::{PerAxis, checked_count, copy_axes};
use crate::{DType, Error, Expression, Result};

/// The arguments of a call, except for its operands.
#[derive(Clone)]
pub(super) struct Arguments<'a> {
    pub operation: Operation<'a>,
    pub output: Option<Encoding<'a>>,
    pub rounding: Rounding,
    pub clamp: Option<[f64; 2]>,
}

impl<'a> Arguments<'a> {
    #[inline]
    pub fn new(operation: Operation<'a>) -> Self {
        Self { operation, output: None, rounding: Rounding::default(), clamp: None }
    }
}

/// The operation and the validated formats of a call. It is independent of shapes.
#[derive(Clone)]
pub struct Plan {
    pub(super) operation: CompiledOperation,
    pub(super) signature: &'static Signature,
    pub(super) inputs: SmallVec<Format, 3>,
    pub(super) output: Format,
    /// The `dtype` of the tuple: that of the first operand that is not a scalar.
    pub(super) key_dtype: DType,
    /// The lane type of the formula.
    pub(super) compute: DType,
    pub(super) has_channel_params: bool,
    pub(super) rounding: Rounding,
    pub(super) clamp: Option<[f64; 2]>,
    pub(super) decoders: [Decoder; MAX_ARITY],
    pub(super) encoder: Encoder,
}

impl Plan {
    pub(super) fn new(arguments: &Arguments<'_>, operands: &[AnyOperand<'_>]) -> Result<Self> {
        let Arguments { rounding, clamp, .. } = *arguments;
        let operation = arguments.operation.compile()?;
        operation.check_arity(operands.len())?;
        let signature = arguments.operation.signature();
        let explicit_dtype = arguments.output.as_ref().map(Encoding::dtype);
        let common = find_common_dtype(signature, operands, explicit_dtype)?;
        let first_array = find_first_array(signature, operands).map(|operand| &operand.encoding);
        let inherited =
            first_array.filter(|first| first.dtype.is_quantized() && signature.out.is_none());
        let out = (explicit_dtype.or(signature.out).or(inherited.map(Encoding::dtype)))
            .unwrap_or_else(|| signature.get_operation_dtype(common, common));

        let (mut inputs, mut decoders) =
            (SmallVec::<Format, 3>::new(), [Decoder::IDENTITY; MAX_ARITY]);
        for (operand_index, operand) in operands.iter().enumerate() {
            let argument = OPERAND_NAMES[operand_index];
            let format = match (&operand.source, signature.rest) {
                (Source::Scalar(_), None) => {
                    Format::new(argument, &signature.get_operation_dtype(common, out).into())?
                }
                (Source::Scalar(_), Some(_)) => {
                    Format::new(argument, &signature.operand(operand_index, common).into())?
                }
                _ => Format::new(argument, &operand.encoding)?,
            };
            check_source(argument, &format, operand)?;
            decoders[operand_index] = format.to_decoder();
            inputs.push(format);
        }

        let output = match (&arguments.output, inherited) {
            (None, Some(first)) if first.is_per_channel() => {
                let expected =
                    "an encoding, which is required when operand 0 is per-channel".into();
                return Err(Error::Missing { argument: "output", expected });
            }
            (Some(encoding), _) | (None, Some(encoding)) => Format::new("output", encoding)?,
            (None, None) => Format::new("output", &out.into())?,
        };
        match signature.out {
            Some(dtype) => Error::check_dtype("output", dtype, out)?,
            None if out == common => {}
            None => check_allowed("output", signature, out)?,
        }
        if let Some([min, max]) = clamp
            && min.partial_cmp(&max).is_none_or(|order| order.is_gt())
        {
            return Err(Error::invalid("clamp", "min <= max", format!("{min} and {max}")));
        }

        let has_channel_params =
            inputs.iter().chain([&output]).any(|format| format.channel_params.is_some());
        if has_channel_params {
            check_input_count(&inputs, &output)?;
        }
        let encoder = output.to_encoder(rounding, clamp);
        Ok(Self {
            operation,
            signature,
            key_dtype: first_array.map_or(inputs[0].dtype, Encoding::dtype),
            compute: signature.get_compute_dtype(common, out),
            inputs,
            output,
            has_channel_params,
            rounding,
            clamp,
            decoders,
            encoder,
        })
    }

    /// Whether the result saturates to an integer output, where others convert as casts do.
    #[inline]
    pub(super) fn is_saturating(&self) -> bool {
        self.signature.domain == Domain::Fixed && !self.output.dtype.is_float()
    }

    /// Whether the formula's result is a bool.
    #[inline]
    pub(super) fn is_predicate(&self) -> bool {
        self.signature.out == Some(DType::Bool)
    }

    /// The limits of a clamp on the formula's result, for the outputs whose encoder does not apply them.
    #[inline]
    pub(super) fn get_result_limits(&self) -> Option<[f64; 2]> {
        let limits = self.clamp?;
        match self.output.dtype {
            DType::F32 | DType::F16 | DType::Bf16 if self.compute != DType::F64 => None,
            dtype if dtype.is_quantized() || self.is_saturating() => None,
            _ if self.is_predicate() => {
                Some(limits.map(|limit| limit.round_ties_even().clamp(0.0, 1.0)))
            }
            _ => Some(limits),
        }
    }

    /// Whether the loops for the tuple read every operand. Signedness is a run-time parameter of those for
    /// quantized dtypes.
    #[inline]
    pub(super) fn has_tuple_dtypes(&self) -> bool {
        let first = self.key_dtype;
        self.signature.rest.is_some()
            || self.inputs.iter().all(|&Format { dtype, .. }| {
                dtype == first
                    || dtype.is_quantized() && first.is_quantized() && dtype.size() == first.size()
            })
    }

    /// The argument name, parameters and shape of each array that has per-channel parameters: the
    /// operands, then the output, which has `result_shape`.
    pub(super) fn iter_channel_params<'a>(
        &'a self,
        operands: &'a [AnyOperand<'_>],
        result_shape: &'a [usize],
    ) -> impl Iterator<Item = (&'static str, &'a ChannelParams, &'a [usize])> {
        let inputs = self.inputs.iter().zip(operands.iter().map(AnyOperand::shape));
        let arrays = inputs.zip(OPERAND_NAMES).chain([((&self.output, result_shape), "output")]);
        arrays.filter_map(|((format, shape), argument)| {
            Some((argument, format.channel_params.as_deref()?, shape))
        })
    }

    /// Whether `operands` are arrays of `shape`, and the output needs no check but of that shape.
    #[inline]
    fn has_uniform_shape(&self, operands: &[AnyOperand<'_>], shape: &[usize]) -> bool {
        !self.has_channel_params
            && !is_packed(self.output.dtype)
            && operands.iter().all(|operand| match &operand.source {
                Source::Array { view, packing: None } => view.shape().iter().eq(shape),
                _ => false,
            })
    }

    /// Checks the shapes of `operands`, and returns the shape that the output is stored in, which
    /// is in bytes if it is packed.
    fn check_shapes(&self, operands: &[AnyOperand<'_>]) -> Result<PerAxis> {
        let mut shape = broadcast_operands(operands)?;
        if self.has_channel_params {
            for (argument, params, shape) in self.iter_channel_params(operands, &shape) {
                params.check_shape(argument, shape)?;
            }
        }
        for ((operand, format), argument) in operands.iter().zip(&self.inputs).zip(OPERAND_NAMES) {
            if operand.is_in_place() {
                Error::check_shape(argument, &shape, operand.shape())?;
                check_in_place(argument, format, &self.output)?;
            }
        }
        match (self.output.packing, shape.last_mut()) {
            (Some(Packing::Rows), Some(len)) => *len = len.div_ceil(2),
            (Some(Packing::Flat), _) => {
                return Ok(PerAxis::inline([checked_count(&shape)?.div_ceil(2)]));
            }
            _ => {}
        }
        Ok(shape)
    }
}

impl crate::plan::Plan for Plan {
    type Input<'a> = AnyOperand<'a>;

    #[inline]
    fn key(&self) -> Key {
        let key = Key::new(Family::Elementwise)
            .with(Field::Dtype, self.key_dtype.code())
            .with(Field::Out, self.output.dtype.code());
        match &self.operation {
            CompiledOperation::Mode(mode) => key.with(Field::Op, mode.0.name.code),
            CompiledOperation::Expression(expression) => expression.keys.choose_key(key),
        }
    }

    fn get_unnamed_expression(&self) -> Option<&Expression> {
        self.operation.as_expression()?.keys.unnamed.as_ref()
    }

    fn check_inputs(&self, operands: &[AnyOperand<'_>]) -> Result<()> {
        self.operation.check_arity(operands.len())?;
        for ((operand, format), argument) in operands.iter().zip(&self.inputs).zip(OPERAND_NAMES) {
            check_source(argument, format, operand)?;
            let has_no_encoding = operand.as_scalar().is_some()
                || operand.encoding == get_storage_dtype(format.dtype).into();
            if !has_no_encoding && Format::new(argument, &operand.encoding)? != *format {
                let found = format!("{:?}", operand.encoding);
                return Err(Error::invalid(argument, "the encoding that was prepared", found));
            }
        }
        Ok(())
    }

    #[inline]
    fn output_dtype(&self, _index: usize) -> DType {
        get_storage_dtype(self.output.dtype)
    }

    /// Only a call that allocates its output asks for this, so it rejects in-place operands, which
    /// would read uninitialized memory.
    fn output_shape(&self, _index: usize, operands: &[AnyOperand<'_>]) -> Result<PerAxis> {
        let first_shape = operands[0].shape();
        if self.has_uniform_shape(operands, first_shape) {
            return Ok(copy_axes(first_shape));
        }
        if let Some(operand_index) = operands.iter().position(AnyOperand::is_in_place) {
            let found = "`in_place`, which needs `run_into`";
            return Err(Error::invalid(OPERAND_NAMES[operand_index], "an array", found));
        }
        self.check_shapes(operands)
    }

    #[inline]
    fn check_output_shape(
        &self,
        _index: usize,
        operands: &[AnyOperand<'_>],
        shape: &[usize],
    ) -> Result<()> {
        if self.has_uniform_shape(operands, shape) {
            return Ok(());
        }
        Error::check_shape("out", &self.check_shapes(operands)?, shape)
    }

    fn describe_result(&self, operands: &[AnyOperand<'_>]) -> Result<(DType, PerAxis)> {
        Ok((self.output.dtype, broadcast_operands(operands)?))
    }
}

/// The broadcast shape of `operands`, in elements.
#[inline]
pub(super) fn broadcast_operands(operands: &[AnyOperand<'_>]) -> Result<PerAxis> {
    broadcast_axes(operands.iter().map(AnyOperand::shape))
}

/// Checks that a loop can read the operands and the per-channel parameters, which are inputs too.
#[cold]
fn check_input_count(inputs: &[Format], output: &Format) -> Result<()> {
    let per_channel =
        inputs.iter().chain([output]).filter(|format| format.channel_params.is_some());
    match inputs.len() + per_channel.count() {
        ..=MAX_INPUTS => Ok(()),
        found => Err(Error::Limit {
            argument: "operands plus encodings with per-channel scales or a qint32 zero point",
            limit: MAX_INPUTS,
            found,
        }),
    }
}

/// Checks that the element type of `operand` is the storage dtype of `format`.
#[inline]
fn check_source(argument: &'static str, format: &Format, operand: &AnyOperand<'_>) -> Result<()> {
    match &operand.source {
        Source::Output { .. } => Ok(()),
        Source::Scalar(scalar) => scalar.check_fits(argument, format.dtype),
        Source::Array { packing: Some(_), .. } => {
            Error::check_dtype(argument, format.dtype, operand.encoding.dtype)
        }
        Source::Array { .. } if is_packed(format.dtype) => Err(Error::invalid(
            argument,
            format!("`packed` bytes for {}", format.dtype),
            "one element per quantized value",
        )),
        Source::Array { view, .. } => {
            Error::check_dtype(argument, get_storage_dtype(format.dtype), view.dtype())
        }
    }
}

fn check_in_place(argument: &'static str, format: &Format, output: &Format) -> Result<()> {
    let (dtype, out) = (format.dtype, output.dtype);
    if get_storage_dtype(dtype) != get_storage_dtype(out)
        || get_bit_width(dtype) != get_bit_width(out)
    {
        let expected = format!("a dtype with the same storage as the output dtype {out}");
        return Err(Error::invalid(argument, expected, dtype));
    }
    // Adjacent tasks would share a byte.
    match [format.packing, output.packing].contains(&Some(Packing::Flat)) {
        true => Err(Error::Unsupported { operation: "in_place", feature: "flat packing" }),
        false => Ok(()),
    }
}
