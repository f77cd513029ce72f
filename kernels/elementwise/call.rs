//! The public calls.

#![forbid(unsafe_code)]

use smallvec::SmallVec;

use super::mode::Mode;
use super::operand::{AnyOperand, Operand};
use super::operation::Operation;
use super::plan::{Arguments, Plan};
use super::quantization::{Encoding, Rounding};
use crate::backend::{self, Executable, with_execution};
use crate::call::run_typed;
use crate::device::{AnyViewMut, DeviceRef};
use crate::{DType, DataType, Host, Options, Processor, Result, View};

/// Applies a mode or an expression to operands that are broadcast together.
///
/// ```
/// use kernels::Expression;
/// use kernels::elementwise::{apply, plain};
///
/// let [x, bias] = Expression::operands();
/// let call = apply((x + bias).relu() * 2.0, [plain(&[1f32, -3.0]), plain(&[0.5f32])]);
/// assert_eq!(*call.run::<f32>()?, [3.0, 0.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[inline]
pub fn apply<'a>(
    operation: impl Into<Operation<'a>>,
    operands: impl IntoIterator<Item = Operand<'a>>,
) -> Call<'a> {
    on(&Host).apply(operation, operands)
}

/// Quantizes float `values` to `encoding`.
///
/// ```
/// use kernels::elementwise::{Encoding, Rounding, quantize};
///
/// let call = quantize(&[0.5f32, 2.5, 1e9], Encoding::quint8(1.0, 100));
/// assert_eq!(*call.run::<u8>()?, [101, 103, 255]);
/// assert_eq!(*call.rounding(Rounding::HalfEven).run::<u8>()?, [100, 102, 255]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn quantize<'a, T: DataType>(
    values: impl Into<View<'a, T>>,
    encoding: Encoding<'a>,
) -> Call<'a> {
    on(&Host).quantize(values, encoding)
}

/// Dequantizes `operand` to f32, or to the float dtype given to the call's `output`.
pub fn dequantize(operand: Operand<'_>) -> Call<'_> {
    on(&Host).dequantize(operand)
}

/// Converts the quantized values of `operand` to `encoding`.
pub fn requantize<'a>(operand: Operand<'a>, encoding: Encoding<'a>) -> Call<'a> {
    on(&Host).requantize(operand, encoding)
}

/// The elementwise calls on `processor`. They take and return arrays on its device.
///
/// ```
/// use kernels::elementwise::{self, Mode, Operand};
/// use kernels::{Host, Processor, Result};
///
/// fn relu<P: Processor>(processor: &P, x: P::View<'_, f32>) -> Result<P::Tensor<f32>> {
///     elementwise::on(processor).apply(Mode::QRELU, [Operand::<P>::plain(x)]).run::<f32>()
/// }
/// assert_eq!(*relu(&Host, (&[-1.0, 2.0]).into())?, [0.0, 2.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[inline]
pub fn on<P: Processor>(processor: &P) -> On<'_, P> {
    On(processor)
}

/// A processor, with the calls that the [module](super) has for the host.
#[derive(Clone, Debug)]
pub struct On<'a, P>(&'a P);

impl<P: Clone> Copy for On<'_, P> {}

impl<'a, P: Processor> On<'a, P> {
    /// As [`apply`], on this processor.
    #[inline]
    pub fn apply(
        self,
        operation: impl Into<Operation<'a>>,
        operands: impl IntoIterator<Item = Operand<'a, P>>,
    ) -> Call<'a, P> {
        let arguments = Arguments::new(operation.into());
        let mut call = Call::new(self.0, Request { arguments, operands: SmallVec::new() });
        operands.into_iter().for_each(|operand| call.request.operands.push(operand.erased));
        call
    }

    /// As [`quantize`], on this processor.
    pub fn quantize<T: DataType>(
        self,
        values: impl Into<P::View<'a, T>>,
        encoding: Encoding<'a>,
    ) -> Call<'a, P> {
        self.requantize(Operand::<P>::plain::<T>(values), encoding)
    }

    /// As [`dequantize`], on this processor.
    pub fn dequantize(self, operand: Operand<'a, P>) -> Call<'a, P> {
        self.requantize(operand, DType::F32.into())
    }

    /// As [`requantize`], on this processor.
    pub fn requantize(self, operand: Operand<'a, P>, encoding: Encoding<'a>) -> Call<'a, P> {
        self.apply(Mode::CONVERT, [operand]).output(encoding)
    }
}

/// The arguments of an elementwise [`Call`].
#[derive(Clone)]
pub struct Request<'a> {
    arguments: Arguments<'a>,
    operands: SmallVec<AnyOperand<'a>, 3>,
}

impl backend::sealed::Sealed for Request<'_> {}

impl backend::Request for Request<'_> {
    type Plan = Plan;

    #[inline]
    fn build_plan(&self) -> Result<Plan> {
        Plan::new(&self.arguments, &self.operands)
    }

    #[inline]
    fn inputs(&self) -> &[AnyOperand<'_>] {
        &self.operands
    }
}

/// The element type of a call whose `run` and `run_into` each choose their own.
#[derive(Clone, Copy, Debug)]
pub enum Inferred {}

/// An elementwise call on the processor `P` that has not run yet. [`crate::Call`] has the methods
/// that it shares with the other families.
///
/// The result has the [storage](Encoding::storage) dtype of the output encoding. A 4-bit result is
/// [packed](super::packed), so its last axis is half as long, rounded up. `shape` is in elements
/// even then, and `dtype` is that of the output encoding.
pub type Call<'a, P = Host> = crate::Call<'a, Request<'a>, Inferred, P>;

impl<'a, P: Processor> Call<'a, P> {
    /// Sets the output encoding. The default is the mode's fixed output dtype if it has one, then
    /// the encoding of the first array if that is quantized, and otherwise the operands' common dtype.
    #[inline]
    pub fn output(mut self, encoding: impl Into<Encoding<'a>>) -> Self {
        self.request.arguments.output = Some(encoding.into());
        self
    }

    /// Sets the rounding mode of a quantized result.
    #[inline]
    pub fn rounding(mut self, rounding: Rounding) -> Self {
        self.request.arguments.rounding = rounding;
        self
    }

    /// Clamps the real value of the result to `min..=max` before rounding: 0 and 6 give ReLU6. NaN
    /// propagates to a float result, and becomes `min` in any other.
    #[inline]
    pub fn clamp(mut self, min: f64, max: f64) -> Self {
        self.request.arguments.clamp = Some([min, max]);
        self
    }

    /// Fixes the element type of the result, for code that is generic over the calls of all
    /// families.
    #[inline]
    pub fn typed<T: DataType>(self) -> crate::Call<'a, Request<'a>, T, P> {
        self.map(|request| request)
    }

    /// Runs the call into a new tensor. On a stream, it only enqueues the work.
    pub fn run<T: DataType>(&self) -> Result<P::Tensor<T>> {
        self.with_execution(|execution| run_typed::<_, T, P>(&execution))
    }

    /// Runs the call, overwriting all of `out`. On a stream, it only enqueues the work.
    pub fn run_into<'o, T: DataType>(&self, out: impl Into<P::ViewMut<'o, T>>) -> Result<()> {
        let out = &mut [P::erase_view_mut(out.into())];
        run_request_into(&self.request, self.device, self.options, out)
    }
}

/// A validated call with its kernel and lookup table. It borrows nothing, and accepts any shapes.
///
/// Operands are read with the encodings that the call was prepared with, so quantized values may be
/// passed as [`plain`](super::plain) arrays. An operand with a different encoding is an error.
///
/// ```
/// use kernels::elementwise::{Encoding, Mode, apply, plain, quantized};
///
/// let input = quantized(&[0i8; 0], Encoding::qint8(0.1));
/// let relu6 = apply(Mode::QRELU, [input]).clamp(0.0, 6.0).prepare()?;
/// assert_eq!(*relu6.run::<i8>(&[plain(&[-5i8, 5, 99])])?, [0, 5, 60]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub type Prepared<P = Host> = crate::Prepared<Plan, Inferred, P>;

impl<P: Processor> Prepared<P> {
    /// Runs the call on `operands` into a new tensor.
    pub fn run<T: DataType>(&self, operands: &[Operand<'_, P>]) -> Result<P::Tensor<T>> {
        run_typed::<_, T, P>(&self.executable.bind(Operand::erase_slice(operands))?)
    }

    /// Runs the call on `operands`, overwriting all of `out`.
    pub fn run_into<'o, T: DataType>(
        &self,
        operands: &[Operand<'_, P>],
        out: impl Into<P::ViewMut<'o, T>>,
    ) -> Result<()> {
        let out = &mut [P::erase_view_mut(out.into())];
        run_executable_into(&self.executable, Operand::erase_slice(operands), out)
    }
}

/// The prepared form of a call that is `typed`.
impl<T: DataType, P: Processor> crate::Prepared<Plan, T, P> {
    /// Runs the call on `operands` into a new tensor.
    pub fn run(&self, operands: &[Operand<'_, P>]) -> Result<P::Tensor<T>> {
        run_typed::<_, T, P>(&self.executable.bind(Operand::erase_slice(operands))?)
    }

    /// Runs the call on `operands`, overwriting all of `out`.
    pub fn run_into<'o>(
        &self,
        operands: &[Operand<'_, P>],
        out: impl Into<P::ViewMut<'o, T>>,
    ) -> Result<()> {
        let out = &mut [P::erase_view_mut(out.into())];
        run_executable_into(&self.executable, Operand::erase_slice(operands), out)
    }
}

/// Not generic, so that it is compiled once, in this crate, where the plan and the backend inline.
fn run_request_into(
    request: &Request<'_>,
    device: DeviceRef<'_>,
    options: Options,
    out: &mut [AnyViewMut<'_>; 1],
) -> Result<()> {
    with_execution(request, device, options, |execution| execution.run_into(out))
}

/// As [`run_request_into`], for a prepared call.
fn run_executable_into(
    executable: &Executable<Plan>,
    operands: &[AnyOperand<'_>],
    out: &mut [AnyViewMut<'_>; 1],
) -> Result<()> {
    executable.bind(operands)?.run_into(out)
}
