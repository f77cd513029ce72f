//! What each family implements for each device, and the one match on the device that runs a plan.
//!
//! This is the boundary between the safe call and plan layers and the `unsafe` backends.

#![expect(private_interfaces, reason = "private argument types keep other crates from calling")]

use kernels_spec::{Device, Field};

#[cfg(feature = "cuda")]
use crate::cuda::{self, Stream};
use crate::device::{AnyTensor, AnyUninitTensor, AnyViewMut, DeviceRef, Host};
use crate::plan::Plan;
use crate::registry::{self, Dispatch};
use crate::{Error, Explanation, Options, Result};

/// Runs a family's plans on the CPU.
///
/// # Safety
/// If [`execute`](Self::execute) succeeds, it must have written every element of every output.
pub unsafe trait CpuBackend: Plan {
    /// What the family's specs expand to.
    type Kernel: registry::Kernel;
    /// The plan with its loops selected.
    type Lowered;

    /// Why `kernel`, which is registered for the plan's key, does not support the plan.
    fn get_decline_reason(&self, kernel: &Self::Kernel) -> Option<&'static str>;

    /// Selects the loops. If `is_prepared`, the result is reused, so a costly setup is amortized.
    fn lower(&self, dispatch: &Dispatch<Self::Kernel>, is_prepared: bool) -> Result<Self::Lowered>;

    /// Whether the specialization that `lowered` was selected from had every loop that it needs.
    fn has_all_loops(_lowered: &Self::Lowered) -> bool {
        true
    }

    /// # Safety
    /// `lowered` must come from this plan, `inputs` must be its own or pass its `check_inputs`, and
    /// `outputs` must have its output count, dtypes and shapes.
    unsafe fn execute(
        &self,
        lowered: &Self::Lowered,
        inputs: &[Self::Input<'_>],
        outputs: &[AnyViewMut<'_>],
    ) -> Result<()>;
}

/// Runs a family's plans on a CUDA stream.
///
/// # Safety
/// If [`execute`](Self::execute) succeeds, it must have enqueued a write of every element of every
/// output.
#[cfg(feature = "cuda")]
pub unsafe trait CudaBackend: Plan {
    /// What the plan keeps on the device.
    type Lowered;

    /// Does the work that does not depend on the arrays.
    fn lower(&self, stream: &Stream) -> Result<Self::Lowered>;

    /// # Safety
    /// As for [`CpuBackend::execute`], and `lowered` must come from `stream`.
    unsafe fn execute(
        &self,
        lowered: &Self::Lowered,
        stream: &Stream,
        inputs: &[Self::Input<'_>],
        outputs: &[AnyViewMut<'_>],
    ) -> Result<()>;
}

/// A plan that has a backend for each device.
#[cfg(feature = "cuda")]
pub trait Backends: CpuBackend + CudaBackend {}
#[cfg(feature = "cuda")]
impl<B: CpuBackend + CudaBackend> Backends for B {}
#[cfg(not(feature = "cuda"))]
pub use CpuBackend as Backends;

/// The arguments of a call of any family, for code that is generic over [`Call`](crate::Call)s.
pub trait Request: sealed::Sealed {
    /// The validated form of the arguments, which a [`Prepared`](crate::Prepared) call holds.
    type Plan: Backends;

    /// Validates the arguments, from the shapes and dtypes of the inputs alone.
    #[doc(hidden)]
    fn build_plan(&self) -> Result<Self::Plan>;

    /// The arrays that the call reads.
    #[doc(hidden)]
    fn inputs(&self) -> &[<Self::Plan as Plan>::Input<'_>];
}

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A plan that is dispatched and lowered for one device.
enum Lowered<B: Backends> {
    Cpu(Dispatch<B::Kernel>, <B as CpuBackend>::Lowered),
    #[cfg(feature = "cuda")]
    Cuda(Dispatch<cuda::Kernel>, <B as CudaBackend>::Lowered, Stream),
}

#[inline]
fn lower_on_cpu<B: Backends>(plan: &B, options: Options, is_prepared: bool) -> Result<Lowered<B>> {
    let key = plan.key().with(Field::Device, Device::Cpu.code());
    let mut dispatch = Dispatch::new(key, options, |kernel| plan.get_decline_reason(kernel))?;
    let mut lowered = CpuBackend::lower(plan, &dispatch, is_prepared)?;
    // A call that is reported as specialized must not run a step on the generic path.
    if dispatch.kernel.is_some() && !B::has_all_loops(&lowered) {
        dispatch = Dispatch::new(key, options, |_| {
            Some("the specialization lacks a loop for these shapes")
        })?;
        lowered = CpuBackend::lower(plan, &dispatch, is_prepared)?;
    }
    Ok(Lowered::Cpu(dispatch, lowered))
}

/// Reports which path `plan` takes on `device`, without touching the device.
pub(crate) fn explain<B: Backends>(
    plan: &B,
    device: DeviceRef<'_>,
    options: Options,
) -> Result<Explanation> {
    Ok(match device {
        DeviceRef::Host(_) => lower_on_cpu(plan, options, false)?.explain(),
        #[cfg(feature = "cuda")]
        DeviceRef::Cuda(_) => cuda::dispatch(plan.key(), options)?.explain(),
    })
}

impl<B: Backends> Lowered<B> {
    #[inline]
    fn new(plan: &B, device: DeviceRef<'_>, options: Options, is_prepared: bool) -> Result<Self> {
        match device {
            DeviceRef::Host(_) => lower_on_cpu(plan, options, is_prepared),
            #[cfg(feature = "cuda")]
            DeviceRef::Cuda(stream) => {
                let dispatch = cuda::dispatch(plan.key(), options)?;
                Ok(Self::Cuda(dispatch, CudaBackend::lower(plan, stream)?, stream.clone()))
            }
        }
    }

    fn explain(&self) -> Explanation {
        match self {
            Self::Cpu(dispatch, _) => dispatch.explain(),
            #[cfg(feature = "cuda")]
            Self::Cuda(dispatch, ..) => dispatch.explain(),
        }
    }

    #[inline]
    fn device(&self) -> DeviceRef<'_> {
        match self {
            Self::Cpu(..) => DeviceRef::Host(&Host),
            #[cfg(feature = "cuda")]
            Self::Cuda(.., stream) => DeviceRef::Cuda(stream),
        }
    }
}

/// A lowered plan with inputs that match it. Only this module constructs one.
pub(crate) struct Execution<'e, 'i, B: Backends> {
    plan: &'e B,
    lowered: &'e Lowered<B>,
    inputs: &'e [B::Input<'i>],
}

/// The outputs of a call, its result first.
pub(crate) type Outputs = Vec<AnyTensor>;

/// Plans and lowers `request`, and passes it to `run` with its own inputs.
#[inline]
pub(crate) fn with_execution<R: Request, T>(
    request: &R,
    device: DeviceRef<'_>,
    options: Options,
    run: impl FnOnce(Execution<'_, '_, R::Plan>) -> Result<T>,
) -> Result<T> {
    // Both results are borrowed, since the copies that `?` makes add measurable overhead to a small call.
    let plan = request.build_plan();
    let plan = plan.as_ref().map_err(Error::clone)?;
    let lowered = Lowered::new(plan, device, options, false);
    run(Execution {
        plan,
        lowered: lowered.as_ref().map_err(Error::clone)?,
        inputs: request.inputs(),
    })
}

/// A plan that is lowered once, to run on many inputs.
pub(crate) struct Executable<B: Backends> {
    plan: B,
    lowered: Lowered<B>,
}

impl<B: Backends> Executable<B> {
    pub fn new(plan: B, device: DeviceRef<'_>, options: Options) -> Result<Self> {
        Ok(Self { lowered: Lowered::new(&plan, device, options, true)?, plan })
    }

    pub fn explain(&self) -> Explanation {
        self.lowered.explain()
    }

    /// As [`Execution::run_on_cpu`], for work that binds its own inputs.
    #[inline]
    pub fn run_on_cpu<T>(
        &self,
        work: impl FnOnce(&B, &<B as CpuBackend>::Lowered) -> Result<T>,
    ) -> Result<T> {
        let Self { plan, lowered } = self;
        Execution { plan, lowered, inputs: &[] }.run_on_cpu(|lowered| work(plan, lowered))
    }

    /// Checks `inputs` against the plan.
    #[inline]
    pub fn bind<'e, 'i>(&'e self, inputs: &'e [B::Input<'i>]) -> Result<Execution<'e, 'i, B>> {
        self.plan.check_inputs(inputs)?;
        Ok(Execution { plan: &self.plan, lowered: &self.lowered, inputs })
    }
}

impl<'i, B: Backends> Execution<'_, 'i, B> {
    pub fn plan(&self) -> &B {
        self.plan
    }

    pub fn inputs(&self) -> &[B::Input<'i>] {
        self.inputs
    }

    /// Runs `work` in place of [`CpuBackend::execute`], for a result that is not a dense array.
    #[inline]
    pub fn run_on_cpu<T>(
        &self,
        work: impl FnOnce(&<B as CpuBackend>::Lowered) -> Result<T>,
    ) -> Result<T> {
        match self.lowered {
            Lowered::Cpu(dispatch, lowered) => {
                dispatch.run(|| self.plan.get_unnamed_expression(), || work(lowered))
            }
            #[cfg(feature = "cuda")]
            Lowered::Cuda(..) => unreachable!("the call was lowered for a stream"),
        }
    }

    /// As [`run_on_cpu`](Self::run_on_cpu), in place of [`CudaBackend::execute`].
    #[cfg(feature = "cuda")]
    pub fn run_on_stream<T>(&self, work: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        match self.lowered {
            Lowered::Cpu(..) => unreachable!("the call was lowered for the CPU"),
            Lowered::Cuda(dispatch, _, stream) => {
                dispatch.run(|| self.plan.get_unnamed_expression(), || work(stream))
            }
        }
    }

    /// Runs the plan into new tensors.
    #[inline]
    pub fn run(&self) -> Result<Outputs> {
        let Self { plan, lowered, inputs } = *self;
        let mut tensors = Vec::with_capacity(plan.output_count());
        for index in 0..plan.output_count() {
            let shape = plan.output_shape(index, inputs)?;
            tensors.push(AnyUninitTensor::new(lowered.device(), plan.output_dtype(index), &shape)?);
        }
        let views = Vec::from_iter(tensors.iter_mut().map(AnyUninitTensor::view_mut));
        // SAFETY: `views` were allocated with the plan's output dtypes and shapes.
        unsafe { self.execute(&views) }?;
        drop(views);
        // SAFETY: `execute` succeeded, so by the backends' contract it wrote every element.
        Ok(tensors.into_iter().map(|tensor| unsafe { tensor.assume_init() }).collect())
    }

    /// As [`run`](Self::run), and returns the first output only.
    #[inline]
    pub fn run_for_result(&self) -> Result<AnyTensor> {
        let Self { plan, lowered, inputs } = *self;
        if plan.output_count() != 1 {
            return Ok(self.run()?.swap_remove(0));
        }
        // Fast path for one output: moving it through the lists of `run` slows a small call.
        let shape = plan.output_shape(0, inputs)?;
        let mut tensor = AnyUninitTensor::new(lowered.device(), plan.output_dtype(0), &shape)?;
        // SAFETY: `tensor` was allocated with the dtype and shape of the plan's only output.
        unsafe { self.execute(&[tensor.view_mut()]) }?;
        // SAFETY: `execute` succeeded, so by the backends' contract it wrote every element.
        Ok(unsafe { tensor.assume_init() })
    }

    /// Runs the plan, overwriting all of `outputs`.
    #[inline]
    pub fn run_into(&self, outputs: &mut [AnyViewMut<'_>]) -> Result<()> {
        let Self { plan, inputs, .. } = *self;
        Error::check_length("outputs", plan.output_count(), outputs.len())?;
        for (index, output) in outputs.iter().enumerate() {
            Error::check_dtype(plan.output_name(index), plan.output_dtype(index), output.dtype())?;
            plan.check_output_shape(index, inputs, output.shape())?;
        }
        // SAFETY: the count, dtypes and shapes of `outputs` were checked above.
        unsafe { self.execute(outputs) }
    }

    /// # Safety
    /// `outputs` must have the plan's output count, dtypes and shapes.
    #[inline]
    unsafe fn execute(&self, outputs: &[AnyViewMut<'_>]) -> Result<()> {
        let Self { plan, lowered, inputs } = *self;
        let get_expression = || plan.get_unnamed_expression();
        // SAFETY: both constructors of `Execution` pair `plan` with its own lowering and with inputs
        // that match it, and the caller guarantees `outputs`.
        unsafe {
            match lowered {
                Lowered::Cpu(dispatch, lowered) => dispatch
                    .run(get_expression, || CpuBackend::execute(plan, lowered, inputs, outputs)),
                #[cfg(feature = "cuda")]
                Lowered::Cuda(dispatch, lowered, stream) => dispatch.run(get_expression, || {
                    CudaBackend::execute(plan, lowered, stream, inputs, outputs)
                }),
            }
        }
    }
}
