//! `kernels run elementwise` and `kernels bench elementwise`: from arguments to a job.

mod data;
mod job;
mod quantization;
mod sources;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use kernels::elementwise::{Operation, Rounding, Signature};
use kernels::{DType, Host};
use kernels_spec::{Family, Field};

use self::data::Array;
use self::job::{CallSettings, Input, create_job};
use self::quantization::{ParameterSource, Quantization};
use self::sources::{Source, infer_output_dtype};
use crate::execute::{Job, Settings, create_stream};
use crate::fields::{FieldArgs, decode_field, get_field_value};
use crate::formula::FormulaArgs;

const EXAMPLES: &str = "\
Omitted operands are generated. Each file has its own dtype: with --scale, int8 is qint8, uint8 is
quint8, and so on. Files hold one 4-bit value per byte, and bf16 as f32. A scale or zero point is a
number, or a .npy file with one per channel or block.

Examples:
  kernels run elementwise op=QADD --input A.npy --input B.npy --scale 0.1,0.2 --out-scale 0.3 --out C.npy
  kernels run elementwise op=CONVERT out=quint8 --input X.npy --out-scale S.npy --axis 0 --rounding even
  kernels run elementwise op=QFLOOR_DIV --input A.npy --input 7
  kernels run elementwise op=QRELU dtype=quint8 --scale 0.1 --zero-point 128 --clamp 0,6
  kernels run elementwise --formula 'sigmoid(x0) * x1' dtype=f32
  kernels bench elementwise op=QMUL dtype=qint8 --shape 32,512,7,7 --shape 512,1,1
  kernels bench elementwise op=QADD dtype=qint8 device=cuda --shape 268435456";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    pub fields: FieldArgs,
    #[command(flatten)]
    formula: FormulaArgs,
    /// An operand: a file or a number. Repeat the flag for each
    #[arg(long, value_name = "X.npy", allow_negative_numbers = true)]
    input: Vec<PathBuf>,
    /// The shape of the next generated operand, such as 8,64,56,56. The last applies to the rest
    #[arg(long, default_value = "1048576", value_parser = parse_shape)]
    shape: Vec<Shape>,
    /// The scale of each operand, or one for all
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    scale: Vec<ParameterSource>,
    /// The zero point of each operand, or one for all [default: 0]
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    zero_point: Vec<ParameterSource>,
    /// The scale of the result [default: that of the first operand]
    #[arg(long, allow_hyphen_values = true)]
    out_scale: Option<ParameterSource>,
    /// The zero point of the result [default: the first operand's, if dtype and scale are
    /// inherited]
    #[arg(long, allow_hyphen_values = true)]
    out_zero_point: Option<ParameterSource>,
    /// The axis of per-channel or per-block scales and zero points
    #[arg(long, default_value_t = 1, allow_negative_numbers = true)]
    axis: isize,
    /// The number of indices on the axis that share a scale from a file
    #[arg(long)]
    block_size: Option<usize>,
    /// How ties are rounded: away from zero, or to even as in ONNX and PyTorch
    #[arg(long, value_parser = ["away", "even"], default_value = "away")]
    rounding: String,
    /// Clamp the dequantized value of the result
    #[arg(long, value_name = "LOW,HIGH", value_delimiter = ',', allow_hyphen_values = true)]
    clamp: Vec<f64>,
    /// Prepare the call once, as a model does, and time only its runs
    #[arg(long)]
    prepared: bool,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Clone)]
struct Shape(Vec<usize>);

fn parse_shape(text: &str) -> Result<Shape, std::num::ParseIntError> {
    text.split(',').map(|len| len.trim().parse()).collect::<Result<_, _>>().map(Shape)
}

pub fn load(arguments: &Arguments) -> Result<Box<dyn Job>> {
    let mut filter = arguments.fields.filter_for_family(Family::Elementwise)?;
    arguments.formula.add_to_filter(&mut filter)?;
    let sources =
        arguments.input.iter().map(|path| Source::read(path)).collect::<Result<Vec<_>>>()?;
    let get_code = |field| filter.codes(field).first().copied().unwrap_or_default();
    let (signature, has_scale) = (Signature::of(get_code(Field::Op)), !arguments.scale.is_empty());
    let named_dtype = DType::from_code(get_code(Field::Dtype));
    let first_file_dtype =
        sources.iter().find_map(|source| source.infer_dtype(&signature, None, has_scale));
    let is_predicate = signature.out == Some(DType::Bool);
    let first = named_dtype.or(first_file_dtype).unwrap_or(if is_predicate {
        DType::F32
    } else {
        signature.first[0]
    });
    let file_dtypes =
        sources.iter().filter_map(|source| source.infer_dtype(&signature, Some(first), has_scale));
    let out = infer_output_dtype(&signature, first, file_dtypes, &sources);
    let key = filter.or(Field::Dtype, first.code()).or(Field::Out, out.code()).key()?;

    let operation: Operation<'_> = match arguments.formula.find_op(key)? {
        Some(op) => op.expression.into(),
        None => get_field_value(key, Field::Op).parse()?,
    };
    let out = decode_field(key, Field::Out, DType::from_code)?;
    arguments.check_counts(&operation)?;
    let is_even = arguments.rounding == "even";
    let operands = arguments.load_operands(&operation, first, sources)?;
    let settings = CallSettings {
        operation,
        file_count: arguments.input.len(),
        output: arguments.output_quantization(first, out)?,
        rounding: if is_even { Rounding::HalfEven } else { Rounding::HalfAway },
        clamp: arguments.clamp.first_chunk().copied(),
        should_prepare: arguments.prepared,
    };
    match key.is_cuda() {
        true => create_job(create_stream()?, settings, operands),
        false => create_job(Host, settings, operands),
    }
}

impl Arguments {
    fn check_counts(&self, operation: &Operation<'_>) -> Result<()> {
        let (arity, file_count) = (operation.arity(), self.input.len());
        ensure!(
            file_count <= arity,
            "--input: expected at most {arity} for {operation}, found {file_count}"
        );
        let (generated_count, shape_count) = (arity - file_count, self.shape.len());
        ensure!(
            shape_count <= generated_count.max(1),
            "--shape: expected at most {generated_count} for {operation}, found {shape_count}"
        );
        for (flag, count) in [("scale", self.scale.len()), ("zero-point", self.zero_point.len())] {
            ensure!(
                count <= 1 || count == arity,
                "--{flag}: expected 1 or {arity} for {operation}, found {count}"
            );
        }
        let bound_count = self.clamp.len();
        ensure!(
            matches!(bound_count, 0 | 2),
            "--clamp: expected LOW,HIGH, found {bound_count} numbers"
        );
        Ok(())
    }

    /// Converts `sources` to the first operands, and generates the remaining ones.
    fn load_operands(
        &self,
        operation: &Operation<'_>,
        first: DType,
        sources: Vec<Source>,
    ) -> Result<Vec<Input>> {
        let Self { input, shape, scale, zero_point, axis, block_size, .. } = self;
        let (mut sources, signature) = (sources.into_iter(), operation.signature());
        let (mut rng, mut is_first_array) = (fastrand::Rng::with_seed(self.settings.seed), true);
        let operand = |index: usize| {
            let (source, mut dtype) = (sources.next(), signature.operand(index, first));
            if let Some(source) =
                source.as_ref().filter(|_| !is_first_array && signature.rest.is_none())
            {
                dtype =
                    source.infer_dtype(signature, Some(first), !scale.is_empty()).unwrap_or(dtype);
            }
            // A float beside quantized operands ignores the parameters that are given for those.
            let [scale, zero_point] = [scale, zero_point].map(|sources| {
                sources.get(index).or(sources.first()).filter(|_| dtype.is_quantized())
            });
            let array = match source {
                Some(Source::Integer(value)) => return Ok(Input::Integer(value)),
                Some(Source::Float(value)) => return Ok(Input::Float(value)),
                Some(Source::File(file)) => {
                    let has_scale = scale.is_some() || !dtype.is_quantized();
                    ensure!(has_scale, "--scale is required for {dtype} files");
                    Array::read(&input[index].display().to_string(), dtype, file)?
                }
                None => {
                    let Shape(shape) = &shape[(index - input.len()).min(shape.len() - 1)];
                    Array::random(
                        dtype,
                        shape,
                        signature.rest == Some((index, DType::I8)),
                        &mut rng,
                    )?
                }
            };
            is_first_array = false;
            Ok(Input::Array(
                array,
                Quantization::new("--scale", dtype, scale, zero_point, (*axis, *block_size))?,
            ))
        };
        let operands: Vec<_> = (0..operation.arity()).map(operand).collect::<Result<_>>()?;
        let is_quantized =
            |input: &Input| matches!(input, Input::Array(array, _) if array.dtype.is_quantized());
        ensure!(
            scale.is_empty() && zero_point.is_empty() || operands.iter().any(is_quantized),
            "--scale: {first} takes no scale or zero point"
        );
        Ok(operands)
    }

    fn output_quantization(&self, first: DType, out: DType) -> Result<Quantization> {
        let inherits = self.out_scale.is_none() && out.is_quantized();
        let scale = self.out_scale.as_ref().or(self.scale.first().filter(|_| inherits));
        let inherited_zero_point = self.zero_point.first().filter(|_| inherits && out == first);
        let zero_point = self.out_zero_point.as_ref().or(inherited_zero_point);
        let has_scale = scale.is_some() || !inherits || self.input.is_empty();
        ensure!(has_scale, "--out-scale is required for {out}");
        Quantization::new("--out-scale", out, scale, zero_point, (self.axis, self.block_size))
    }
}
