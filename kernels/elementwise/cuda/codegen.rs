//! CUDA codegen: the parameters of a call's kernel, and the source that they generate.

use std::ops::{RangeFrom, RangeInclusive};

use kernels_spec::{Family, Field, Key, SymbolTable};
use smallvec::SmallVec;

use super::formula::KernelFormula;
use crate::cuda::{Indexer, Source, Templates, Variant};
use crate::elementwise::operand::AnyOperand;
use crate::elementwise::operation::Operation;
use crate::elementwise::plan::{Arguments, Plan};
use crate::elementwise::quantization::{Encoding, Format, get_bit_width};
use crate::simd::{emit_cuda_function, format_list};
use crate::{DType, Result};

pub(super) const THREADS_PER_BLOCK: u32 = 256;

/// Output scales for which division by reciprocal multiplication neither overflows nor underflows.
const FAST_DIVISION_SCALES: RangeInclusive<f32> = 1e-12..=1e12;

/// A codec of `codecs.cuh`. The sign bit is a kernel argument, so qint8 and quint8 share kernels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Codec {
    Plain(DType),
    Quantized {
        bit_width: usize,
    },
    /// Its scales are `Args::arrays[scales_index]`.
    PerChannel {
        bit_width: usize,
        scales_index: usize,
        is_per_block: bool,
    },
}

impl Codec {
    /// A per-channel codec takes the next of `scales_indices`.
    fn from_format(format: &Format, scales_indices: &mut RangeFrom<usize>) -> Self {
        match (format.dtype, get_bit_width(format.dtype)) {
            (_, bit_width)
                if let Some(params) = &format.channel_params
                    && let Some(scales_index) = scales_indices.next() =>
            {
                Self::PerChannel { bit_width, scales_index, is_per_block: params.is_per_block() }
            }
            (dtype, bit_width) if dtype.is_quantized() => Self::Quantized { bit_width },
            (dtype, _) => Self::Plain(dtype),
        }
    }

    pub fn bit_width(self) -> usize {
        match self {
            Self::Plain(dtype) => get_bit_width(dtype),
            Self::Quantized { bit_width } | Self::PerChannel { bit_width, .. } => bit_width,
        }
    }
}

/// The kernel of `map.cu`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct MapKernel {
    formula: KernelFormula,
    compute: DType,
    is_saturating: bool,
    has_result_limits: bool,
    is_costly: bool,
    /// For an expression, in its canonical order.
    pub inputs: SmallVec<Codec, 6>,
    pub output: Codec,
    use_fast_division: bool,
}

impl MapKernel {
    pub fn new(plan: &Plan) -> Self {
        // In `Args::arrays`, the scale arrays follow the output and the operands.
        let scales_indices = &mut (1 + plan.inputs.len()..);
        let mut inputs: SmallVec<_, _> =
            plan.inputs.iter().map(|format| Codec::from_format(format, scales_indices)).collect();
        if let Some(expression) = plan.operation.as_expression() {
            expression.permute_operands(&mut inputs);
        }
        Self {
            formula: KernelFormula::new(&plan.operation),
            compute: plan.compute,
            is_saturating: plan.is_saturating(),
            has_result_limits: plan.get_result_limits().is_some(),
            is_costly: plan.operation.is_costly(),
            inputs,
            output: Codec::from_format(&plan.output, scales_indices),
            use_fast_division: plan.output.channel_params.is_some()
                || FAST_DIVISION_SCALES.contains(&plan.encoder.scale),
        }
    }

    fn codecs(&self) -> impl Iterator<Item = Codec> {
        self.inputs.iter().copied().chain([self.output])
    }

    fn has_channel_params(&self) -> bool {
        self.codecs().any(|codec| matches!(codec, Codec::PerChannel { .. }))
    }

    fn should_use_lookup_table(&self) -> bool {
        matches!(self.inputs[..], [Codec::Quantized { bit_width: ..=8 }])
            && !self.has_channel_params()
    }

    /// The number of elements in a chunk: 16 bytes of the array with the widest elements, and at least 4.
    pub fn vector_width(&self) -> usize {
        let min_bit_width = if self.has_channel_params() { 32 } else { 8 };
        128 / self.codecs().map(Codec::bit_width).fold(min_bit_width, usize::max).min(32)
    }

    /// More chunks per thread keep more loads in flight, but each inlines a copy of the formula.
    pub fn chunks_per_thread(&self) -> usize {
        match self.vector_width() {
            _ if self.should_use_lookup_table() => 4,
            // 64-bit values take two registers each.
            _ if self.compute.size() == 8 => {
                1 + usize::from(!self.is_costly && self.inputs.len() <= 3)
            }
            4 if !self.has_channel_params() && self.inputs.len() <= 3 => 4,
            16 if self.is_costly => 1,
            _ => 2,
        }
    }

    /// Emits the math functions that the formula calls, the formula, and `evaluate`. The functions
    /// shadow those of the prelude, whose last bits differ from the CPU's.
    fn with_formula(&self, source: Source) -> Source {
        let formula = self.formula.emit("formula", self.inputs.len());
        let operands = format_list((0..self.inputs.len()).map(|index| format!("x[{index}]")));
        let functions =
            formula.callees.into_iter().filter_map(|name| emit_cuda_function(self.compute, name));
        let source = source.text("namespace mode {");
        let source = if self.compute.is_float() {
            source
        } else {
            source.text(include_str!("integers.cuh"))
        };
        functions
            .fold(source, Source::text)
            .text(formula.source)
            .text("}")
            .text(format!("DEVICE Number evaluate(const Number (&x)[ARITY]) {{ return mode::formula({operands}); }}"))
    }
}

impl Variant for MapKernel {
    fn source(&self) -> Source {
        let name = |codec| match codec {
            Codec::Plain(dtype) => format!("Plain<{dtype}>"),
            Codec::Quantized { bit_width } => format!("Quantized<{bit_width}>"),
            Codec::PerChannel { bit_width, scales_index, is_per_block } => {
                format!("PerChannel<{bit_width}, {scales_index}, {is_per_block}>")
            }
        };
        let names: Vec<_> = self.codecs().map(name).collect();
        let (output, inputs) = names.split_last().expect("a mode has an output");
        let operands =
            inputs.iter().enumerate().map(|(index, name)| format!("Operand<{name}, {index}>"));

        let source = Source::new("elementwise_map")
            .dtype("Number", self.compute)
            .constant("IS_SATURATING", self.is_saturating)
            .constant("HAS_RESULT_LIMITS", self.has_result_limits)
            .constant("HAS_NIBBLES", self.codecs().any(|codec| codec.bit_width() == 4))
            .constant("ARITY", self.inputs.len())
            .constant("THREADS_PER_BLOCK", THREADS_PER_BLOCK)
            .constant("VECTOR_WIDTH", self.vector_width())
            .constant("CHUNKS_PER_THREAD", self.chunks_per_thread())
            .constant("USE_LOOKUP_TABLE", self.should_use_lookup_table())
            .constant("USE_FAST_DIVISION", self.use_fast_division);
        self.with_formula(source)
            .text(Indexer::HEADER)
            .text(include_str!("packs.cuh"))
            .text(include_str!("codecs.cuh"))
            .text(format!("using First = {};\nusing Out = {output};", inputs[0]))
            .text(format!("#define OPERANDS {}\n", format_list(operands)))
            .text(include_str!("map.cu"))
    }
}

/// The kernel of `shifts.cu`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ShiftCheckKernel;

impl Variant for ShiftCheckKernel {
    fn source(&self) -> Source {
        Source::new("elementwise_shifts")
            .constant("THREADS_PER_BLOCK", THREADS_PER_BLOCK)
            .text(Indexer::HEADER)
            .text(include_str!("shifts.cu"))
    }
}

inventory::submit!(Templates { family: Family::Elementwise, sources: generate_sources });

/// The kernel sources of `key`. They handle any layout, but not per-channel encodings.
fn generate_sources(key: Key) -> Result<Vec<Source>> {
    let operation: Operation<'_> =
        SymbolTable::linked().get_name(key, Field::Op).unwrap_or_default().parse()?;
    let [first_dtype, out] = [Field::Dtype, Field::Out]
        .map(|field| DType::from_code(key.code(field)).unwrap_or(DType::F32));
    let encoding = |dtype: DType| {
        if dtype.is_quantized() { Encoding::new(dtype, 1.0, 0) } else { dtype.into() }
    };
    let operand = |operand_index| {
        AnyOperand::in_place(
            &[],
            encoding(operation.signature().operand(operand_index, first_dtype)),
        )
    };
    let operands = Vec::from_iter((0..operation.arity()).map(operand));
    let arguments = Arguments { output: Some(encoding(out)), ..Arguments::new(operation) };
    let plan = Plan::new(&arguments, &operands)?;
    let shifts = plan.operation.get_shift_operand_index().map(|_| ShiftCheckKernel.source());
    Ok(shifts.into_iter().chain([MapKernel::new(&plan).source()]).collect())
}
