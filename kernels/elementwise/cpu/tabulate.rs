//! Lookup tables built from a user's closure.

use std::slice;

use super::execute::Lowered;
use super::fast_path::FastPath;
use super::lookup_table::{LookupTable, ScalarOperands};
use super::loops::lookup::KeyKind;
use crate::elementwise::mode::Mode;
use crate::elementwise::operand::{AnyOperand, Operand};
use crate::elementwise::plan::{Arguments, Plan};
use crate::elementwise::quantization::{Encoding, Rounding, get_bit_width};
use crate::plan::Plan as _;
use crate::shape::Chunk;
use crate::simd::Cpu;
use crate::tensor::owned::UninitTensor;
use crate::{DType, DataType, Error, Result, SimdLevel, Tensor, ViewMut};

/// Builds a lookup table: calls `function` on the dequantized value of each bit pattern of `input`,
/// and encodes the results as `output`.
///
/// `input` must have at most 16 bits and `output` at most 32, and neither encoding may be per-channel.
///
/// ```
/// use kernels::elementwise::{Encoding, Rounding, plain, tabulate};
///
/// let qint8 = Encoding::qint8(0.125);
/// let silu = tabulate(qint8, qint8, Rounding::HalfAway, |x| x / (1.0 + (-x).exp()))?;
/// assert_eq!(*silu.run::<i8>(plain(&[-8i8, 0, 8]))?, [-2, 0, 6]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn tabulate<'a>(
    input: impl Into<Encoding<'a>>,
    output: impl Into<Encoding<'a>>,
    rounding: Rounding,
    mut function: impl FnMut(f32) -> f32,
) -> Result<Tabulated> {
    Tabulated::new(input.into(), output.into(), rounding, &mut function)
}

/// A unary function stored as a lookup table. It borrows nothing, and accepts any shape.
///
/// Its operand is read as in [`Prepared`](crate::elementwise::Prepared).
pub struct Tabulated {
    /// The conversion from the input to the output, which validates the arrays.
    plan: Plan,
    /// Its fast path is the lookup table, which replaces the conversion.
    lowered: Lowered,
    /// An error if the required instruction set is unavailable. Each run returns it.
    simd_status: Result<()>,
}

impl Tabulated {
    fn new(
        input: Encoding<'_>,
        output: Encoding<'_>,
        rounding: Rounding,
        function: &mut dyn FnMut(f32) -> f32,
    ) -> Result<Self> {
        let plan_conversion = |source, destination| {
            let arguments = Arguments {
                output: Some(destination),
                rounding,
                ..Arguments::new(Mode::CONVERT.into())
            };
            Plan::new(&arguments, &[AnyOperand::in_place(&[], source)])
        };
        let plan = plan_conversion(input, output)?;
        if input.is_per_channel() || output.is_per_channel() {
            return Err(Error::Unsupported {
                operation: "tabulate",
                feature: "per-channel encodings",
            });
        }
        if output.dtype.size() > size_of::<u32>() {
            let expected = "with at most 32 bits";
            return Err(Error::Dtype { argument: "output", expected, found: output.dtype });
        }
        let key_kind = match get_bit_width(input.dtype) {
            4 => KeyKind::Nibble,
            8 => KeyKind::Byte,
            16 => KeyKind::U16,
            _ => {
                return Err(Error::Dtype {
                    argument: "input",
                    expected: "with at most 16 bits",
                    found: input.dtype,
                });
            }
        };

        let mut lowered =
            Lowered { cpu: Cpu::choose(None)?, serial: false, fused: None, fast_path: None };
        let dequantized = LookupTable::new(
            &lowered.to_program(&plan_conversion(input, DType::F32.into())?),
            &ScalarOperands::default(),
            key_kind,
        );
        let results: Vec<f32> = dequantized.as_u32_slice()[..key_kind.count()]
            .iter()
            .map(|&x| function(f32::from_bits(x)))
            .collect();
        let encode_plan = plan_conversion(DType::F32.into(), output)?;
        // A qint32 output with a zero point uses the per-channel loop, which reads a scale per
        // element.
        let scales = vec![
            encode_plan.output.params.scale;
            if encode_plan.has_channel_params { results.len() } else { 0 }
        ];
        let table =
            LookupTable::with_entries(key_kind, encode_plan.output.element_size(), |entries| {
                let mut chunk = Chunk {
                    output: entries,
                    inputs: [results.as_ptr().cast(); _],
                    len: results.len(),
                };
                chunk.inputs[1] = scales.as_ptr().cast();
                // SAFETY: `entries`, and `scales` if it is read, have an element for each of `results`.
                unsafe { lowered.to_program(&encode_plan).run(&chunk) };
            });
        lowered.fast_path = Some(Some(Box::new(FastPath::LookupTable(table))));
        Ok(Self { plan, lowered, simd_status: Ok(()) })
    }

    /// Runs on the calling thread only.
    pub fn serial(mut self) -> Self {
        self.lowered.serial = true;
        self
    }

    /// Requires the instruction set `level`: a run fails if it is unavailable.
    pub fn simd(mut self, level: SimdLevel) -> Self {
        self.simd_status = Cpu::choose(Some(level)).map(|cpu| self.lowered.cpu = cpu);
        self
    }

    /// Looks up each element of `operand` and returns a new tensor.
    pub fn run<T: DataType>(&self, operand: Operand<'_>) -> Result<Tensor<T>> {
        let operands = slice::from_ref(&operand.erased);
        let dtype = T::STATIC_DTYPE.unwrap_or(self.plan.output_dtype(0));
        self.check_arguments(operands, dtype)?;
        let mut out = UninitTensor::with_dtype(dtype, &self.plan.output_shape(0, operands)?)?;
        // SAFETY: the plan checked `operands`, and gave the dtype and shape of the new `out`, of
        // which a successful `run` writes every element.
        unsafe {
            self.lowered.run(&self.plan, operands, &out.raw())?;
            Ok(out.assume_init())
        }
    }

    /// Looks up each element of `operand`, overwriting all of `out`.
    pub fn run_into<'o, T: DataType>(
        &self,
        operand: Operand<'_>,
        out: impl Into<ViewMut<'o, T>>,
    ) -> Result<()> {
        let (operands, out) = (slice::from_ref(&operand.erased), out.into());
        self.check_arguments(operands, out.dtype())?;
        self.plan.check_output_shape(0, operands, out.shape())?;
        // SAFETY: the plan checked `operands` and the dtype and shape of `out`, which is an
        // exclusive borrow, so it overlaps no operand.
        unsafe { self.lowered.run(&self.plan, operands, &out.raw) }
    }

    fn check_arguments(&self, operands: &[AnyOperand<'_>], out_dtype: DType) -> Result<()> {
        self.plan.check_inputs(operands)?;
        self.simd_status.clone()?;
        Error::check_dtype("out", self.plan.output_dtype(0), out_dtype)
    }
}
