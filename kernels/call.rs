//! The methods that the calls of all families share.

#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::backend::{self, Backends, Executable, Execution, Request, with_execution};
use crate::device::{DeviceRef, Host, Processor};
use crate::float_env::with_default_mode;
use crate::plan::Plan;
use crate::{DType, DataType, Error, Explanation, Options, Path, Result};

/// A call that has not run yet. Each family has an alias of it, and adds its own builder methods.
///
/// `R` holds the family's arguments, `T` is the element type of the result, and `P` is the
/// processor. Code that is generic over them runs any family on any device:
///
/// ```
/// use kernels::{Call, DataType, Processor, Request, Result, Tensor};
///
/// fn run_logged<R: Request, T: DataType, P: Processor>(call: Call<R, T, P>) -> Result<Tensor<T>> {
///     println!("{:?} from {}", call.shape()?, call.explain()?);
///     P::download(call.run()?)
/// }
/// assert_eq!(*run_logged(kernels::reduce::max(&[1, 3, 2]))?, [3]);
/// # Ok::<(), kernels::Error>(())
/// ```
#[must_use = "a call does nothing until it is run"]
pub struct Call<'p, R, T, P = Host> {
    pub(crate) request: R,
    pub(crate) device: DeviceRef<'p>,
    pub(crate) options: Options,
    types: PhantomData<fn() -> (T, P)>,
}

impl<R: Clone, T, P> Clone for Call<'_, R, T, P> {
    fn clone(&self) -> Self {
        Self { request: self.request.clone(), ..*self }
    }
}

impl<'p, R, T, P: Processor> Call<'p, R, T, P> {
    #[inline]
    pub(crate) fn new(processor: &'p P, request: R) -> Self {
        let (device, options) = (processor.to_device_ref(), Options::default());
        Self { request, device, options, types: PhantomData }
    }

    /// A call with the same processor and options, whose request is `convert` of this one's.
    #[inline]
    pub(crate) fn map<S, U>(self, convert: impl FnOnce(R) -> S) -> Call<'p, S, U, P> {
        let Self { request, device, options, .. } = self;
        Call { request: convert(request), device, options, types: PhantomData }
    }

    /// A call of `request`, with the same processor and options.
    #[inline]
    pub(crate) fn with_request(&self, request: R) -> Self {
        Self { request, ..*self }
    }

    /// Forces `path`. The call fails if that path does not support it.
    pub fn force(mut self, path: Path) -> Self {
        self.options.path = Some(path);
        self
    }

    /// Runs single-threaded, on the calling thread.
    pub fn serial(mut self) -> Self {
        self.options.serial = true;
        self
    }

    /// Replaces all options.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }
}

impl<R: Request, T, P: Processor> Call<'_, R, T, P> {
    /// The shape of the result, in elements.
    pub fn shape(&self) -> Result<Vec<usize>> {
        Ok(self.request.build_plan()?.describe_result(self.request.inputs())?.1.to_vec())
    }

    /// The dtype of the result.
    pub fn dtype(&self) -> Result<DType> {
        Ok(self.request.build_plan()?.describe_result(self.request.inputs())?.0)
    }

    /// Reports which path the call takes, and why.
    pub fn explain(&self) -> Result<Explanation> {
        backend::explain(&self.request.build_plan()?, self.device, self.options)
    }

    /// Validates and dispatches the call once, to run it on many inputs.
    pub fn prepare(&self) -> Result<Prepared<R::Plan, T, P>> {
        let executable = with_default_mode(|| {
            Executable::new(self.request.build_plan()?, self.device, self.options)
        })?;
        Ok(Prepared { executable: executable.into(), types: PhantomData })
    }

    #[inline]
    pub(crate) fn with_execution<Out>(
        &self,
        run: impl FnOnce(Execution<'_, '_, R::Plan>) -> Result<Out>,
    ) -> Result<Out> {
        with_execution(&self.request, self.device, self.options, run)
    }
}

impl<R: Request, T: DataType, P: Processor> Call<'_, R, T, P> {
    /// Runs the call into a new tensor. On a stream, it only enqueues the work.
    pub fn run(&self) -> Result<P::Tensor<T>> {
        self.with_execution(|execution| run_typed::<_, T, P>(&execution))
    }

    /// Runs the call, overwriting all of `out`. On a stream, it only enqueues the work.
    pub fn run_into<'o>(&self, out: impl Into<P::ViewMut<'o, T>>) -> Result<()> {
        let out = &mut [P::erase_view_mut(out.into())];
        self.with_execution(|execution| execution.run_into(out))
    }
}

/// Runs `execution`, and returns its result as an array of `T`.
#[inline]
pub(crate) fn run_typed<B: Backends, T: DataType, P: Processor>(
    execution: &Execution<'_, '_, B>,
) -> Result<P::Tensor<T>> {
    if let Some(found) = T::STATIC_DTYPE {
        Error::check_dtype("out", execution.plan().output_dtype(0), found)?;
    }
    P::restore_tensor(execution.run_for_result()?)
}

/// A call that is validated and dispatched. Each family has an alias of it, whose `run` and
/// `run_into` take new inputs. It borrows neither the call's arrays nor its processor.
pub struct Prepared<B: Backends, T, P = Host> {
    pub(crate) executable: Arc<Executable<B>>,
    types: PhantomData<fn() -> (T, P)>,
}

impl<B: Backends, T, P> Prepared<B, T, P> {
    /// Reports which path the call takes, and why.
    pub fn explain(&self) -> Explanation {
        self.executable.explain()
    }
}

impl<B: Backends, T, P> Clone for Prepared<B, T, P> {
    fn clone(&self) -> Self {
        Self { executable: self.executable.clone(), types: PhantomData }
    }
}

impl<B: Backends, T, P> fmt::Debug for Prepared<B, T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prepared").field(&format_args!("{}", self.explain())).finish()
    }
}
