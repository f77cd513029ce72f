//! The public reduction API, for any device.

#![forbid(unsafe_code)]

use kernels_spec::{Absent, Nan};

use super::config::Settings;
use super::cpu;
#[cfg(feature = "cuda")]
use super::cuda;
use super::input::{AnyInput, Input, IntoInput};
use super::partial::Partial;
use super::plan::{Operation, Plan};
use super::reduction::Reduce;
use super::sparse_tensor::SparseTensor;
use super::vector::SparseVector;
use crate::backend::{self, with_execution};
use crate::call::run_typed;
use crate::device::DeviceRef;
use crate::tensor::strided::{PerAxis, copy_axes};
use crate::{DType, DataType, Dyn, Element, Error, Host, Processor, Result};

/// A reduction to results of type `O` that has not run yet. It reduces every axis unless axes are
/// given.
///
/// An output whose entries are all skipped is the identity, NaN for a mean or variance, or
/// [`NO_INDEX`](super::NO_INDEX).
pub type Call<'a, O, P = Host> = crate::Call<'a, Request<'a>, O, P>;

/// A reduction or a scan that is already validated and dispatched, for inputs of one dtype, format
/// and shape. Once the thread pool has started, `run_into` on a host view allocates only the jobs
/// that wake sleeping workers.
///
/// ```
/// let mean = kernels::reduce::mean(&[0.0f32; 2]).keep_dims().prepare()?;
/// let mut out = [0.0];
/// mean.run_into(&[1.0f32, 2.0], &mut out)?;
/// assert_eq!(out, [1.5]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub type Prepared<O, P = Host> = crate::Prepared<Plan, O, P>;

/// The arguments of a [`Call`], or of a [`Scan`](super::Scan) if `IS_SCAN`.
#[derive(Clone)]
pub struct Request<'a, const IS_SCAN: bool = false> {
    pub(super) settings: Settings,
    input: AnyInput<'a>,
    pub(super) axes: Option<PerAxis<isize>>,
    keeps_dims: bool,
    is_partial: bool,
}

impl<'a, const IS_SCAN: bool> Request<'a, IS_SCAN> {
    /// The result dtype is that of `O`, or the reducer's default if `O` is [`Dyn`].
    #[inline]
    pub(super) fn new<O: DataType>(reduce: Reduce, input: AnyInput<'a>) -> Self {
        let out = O::STATIC_DTYPE.unwrap_or_else(|| reduce.result_dtype(input.values().dtype()));
        let settings = Settings::new(reduce, out);
        Self { settings, input, axes: None, keeps_dims: false, is_partial: false }
    }
}

impl<const IS_SCAN: bool> backend::sealed::Sealed for Request<'_, IS_SCAN> {}

impl<const IS_SCAN: bool> backend::Request for Request<'_, IS_SCAN> {
    type Plan = Plan;

    #[inline]
    fn build_plan(&self) -> Result<Plan> {
        let operation = match self.is_partial {
            _ if IS_SCAN => Operation::Scan,
            true => Operation::Partial,
            false => Operation::Reduce,
        };
        Plan::new(operation, &self.settings, &self.input, self.axes.as_deref(), self.keeps_dims)
    }

    #[inline]
    fn inputs(&self) -> &[AnyInput<'_>] {
        std::slice::from_ref(&self.input)
    }
}

/// Reduces to results of type `O`, with a reducer that may be chosen at run time. If `O` is
/// [`Dyn`], the result has the reducer's [default dtype](Reduce::result_dtype).
///
/// ```
/// use kernels::reduce::{Reduce, reduce};
///
/// let wrapped: u8 = reduce(Reduce::SUM, &[200u8, 100]).run_scalar()?;
/// let variance: f64 = reduce("var".parse()?, &[1, 3]).run_scalar()?;
/// assert_eq!((wrapped, variance), (44, 1.0));
/// # Ok::<(), kernels::Error>(())
/// ```
#[inline]
pub fn reduce<'a, O: DataType, T: DataType>(
    reduce: Reduce,
    input: impl Into<Input<'a, T>>,
) -> Call<'a, O> {
    Call::new(&Host, Request::new::<O>(reduce, input.into().erased))
}

/// The family's calls on `processor`, where they take and return arrays of its device.
///
/// ```
/// use kernels::{Host, Processor, Result, Tensor, reduce};
///
/// fn sum_columns<P: Processor>(processor: &P, x: &P::Tensor<f32>) -> Result<P::Tensor<f32>> {
///     reduce::on(processor).sum(P::view(x)).axis(0).run()
/// }
/// assert_eq!(*sum_columns(&Host, &Tensor::from_fn(&[2, 2], |index| index as f32)?)?, [2.0, 4.0]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn on<P: Processor>(processor: &P) -> On<'_, P> {
    On { processor }
}

/// A processor, with a method for each function of this module that starts a call.
#[derive(Clone, Debug)]
pub struct On<'a, P> {
    pub(super) processor: &'a P,
}

impl<P: Clone> Copy for On<'_, P> {}

impl<'a, P: Processor> On<'a, P> {
    /// As [`reduce`].
    #[inline]
    pub fn reduce<O: DataType, T: DataType>(
        self,
        reduce: Reduce,
        input: impl IntoInput<'a, T, P>,
    ) -> Call<'a, O, P> {
        Call::new(self.processor, Request::new::<O>(reduce, input.into_input().erased))
    }

    /// As [`monoid`](super::monoid()).
    #[inline]
    pub fn monoid<T: DataType>(
        self,
        monoid: Reduce,
        input: impl IntoInput<'a, T, P>,
    ) -> Call<'a, T, P> {
        let mut call = self.reduce::<T, T>(monoid, input);
        call.request.settings.out = call.request.input.values().dtype();
        call
    }
}

impl<'a, const IS_SCAN: bool, O, P: Processor> crate::Call<'a, Request<'a, IS_SCAN>, O, P> {
    /// Sets the output type to `U`. The sum, product, min and max aggregates also accumulate in
    /// `U`. [`Dyn`] erases the type and keeps the dtype.
    #[inline]
    pub fn out<U: DataType>(mut self) -> crate::Call<'a, Request<'a, IS_SCAN>, U, P> {
        self.request.settings.out = U::STATIC_DTYPE.unwrap_or(self.request.settings.out);
        self.map(|request| request)
    }

    /// As [`out`](Self::out), with a `dtype` that is chosen at run time.
    #[inline]
    pub fn out_dtype(mut self, dtype: DType) -> crate::Call<'a, Request<'a, IS_SCAN>, Dyn, P> {
        self.request.settings.out = dtype;
        self.map(|request| request)
    }

    /// Casts each value to `dtype` and accumulates in it, whatever the output dtype.
    pub fn compute(mut self, dtype: DType) -> Self {
        self.request.settings.compute = Some(dtype);
        self
    }

    /// Sets whether values that are NaN after the cast propagate or are skipped.
    pub fn nan(mut self, rule: Nan) -> Self {
        self.request.settings.nan = rule;
        self
    }

    /// Sets whether entries that a matrix does not store count as zero or are skipped.
    pub fn absent(mut self, rule: Absent) -> Self {
        self.request.settings.absent = rule;
        self
    }
}

impl<O, P: Processor> crate::Call<'_, Request<'_, true>, O, P> {
    /// Scans all elements in row-major order, in place of the axis, into a result of one axis.
    ///
    /// ```
    /// let x = kernels::View::new(&[1u8, 2, 3, 4], &[2, 2])?.transposed();
    /// assert_eq!(*kernels::reduce::cumsum(&x, 0).flatten().run()?, [1, 4, 6, 10]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn flatten(mut self) -> Self {
        self.request.axes = None;
        self
    }
}

impl<O, P: Processor> Call<'_, O, P> {
    /// Reduces one axis, numbered as in NumPy: 0 gives an output for each column of a matrix.
    #[inline]
    pub fn axis(self, axis: isize) -> Self {
        self.axes(&[axis])
    }

    /// Reduces `axes`. An argmin or argmax is then a row-major flat index over them.
    #[inline]
    pub fn axes(mut self, axes: &[isize]) -> Self {
        self.request.axes = Some(copy_axes(axes));
        self
    }

    /// Keeps the reduced axes in the result, with length 1.
    pub fn keep_dims(mut self) -> Self {
        self.request.keeps_dims = true;
        self
    }

    /// Sets the delta degrees of freedom: a variance divides by `count - ddof`.
    pub fn ddof(mut self, ddof: impl Into<f64>) -> Self {
        self.request.settings.ddof = ddof.into();
        self
    }
}

impl<O: DataType, P: Processor> Call<'_, O, P> {
    /// As `run_sparse`, for any element type and processor.
    pub fn run_sparse_tensor(&self) -> Result<SparseTensor<O, P>> {
        let erased = self.with_execution(|execution| match self.device {
            DeviceRef::Host(_) => cpu::reduce_to_sparse_tensor(&execution),
            #[cfg(feature = "cuda")]
            DeviceRef::Cuda(_) => cuda::reduce_to_sparse_tensor(&execution),
        });
        erased?.restore()
    }
}

#[cfg(feature = "cuda")]
impl<O: DataType> Call<'_, O, crate::cuda::Stream> {
    /// Enqueues only the outputs that have a stored entry, indexed in row-major order. Time and
    /// memory do not grow with the number of empty outputs.
    pub fn run_sparse(&self) -> Result<SparseTensor<O, crate::cuda::Stream>> {
        self.run_sparse_tensor()
    }
}

impl<O: DataType> Call<'_, O> {
    /// Runs the reduction without its epilogue, so that the result can be merged with that of more
    /// data.
    pub fn run_partial(&self) -> Result<Partial<O>> {
        let request = Request { is_partial: true, ..self.request.clone() };
        with_execution(&request, self.device, self.options, |execution| {
            Partial::new(&execution, self.options)
        })
    }
}

impl<O: Element> Call<'_, O> {
    /// Runs a reduction that has one result.
    pub fn run_scalar(&self) -> Result<O> {
        self.with_execution(|execution| cpu::reduce_to_scalar(&execution))
    }

    /// Computes only the outputs that have a stored entry, indexed in row-major order. Time and
    /// memory do not grow with the number of empty outputs.
    pub fn run_sparse(&self) -> Result<SparseVector<O>> {
        self.with_execution(|execution| cpu::reduce_to_sparse_vector(&execution))
    }

    /// Runs the reduction and replaces each element of `accumulators` with
    /// `accumulate(element, result)`.
    ///
    /// ```
    /// use kernels::reduce::{Reduce, monoid};
    ///
    /// let mut sums = [10.0];
    /// monoid(Reduce::PLUS, &[1, 2]).accumulate_into(&mut sums, |c, sum| c + f64::from(sum))?;
    /// assert_eq!(sums, [13.0]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn accumulate_into<C: Copy>(
        &self,
        accumulators: &mut [C],
        mut accumulate: impl FnMut(C, O) -> C,
    ) -> Result<()> {
        let results = self.run()?;
        Error::check_length("accumulators", results.len(), accumulators.len())?;
        accumulators
            .iter_mut()
            .zip(&*results)
            .for_each(|(accumulator, &result)| *accumulator = accumulate(*accumulator, result));
        Ok(())
    }
}

impl<O: DataType, P: Processor> Prepared<O, P> {
    /// Runs it on `input`, into a new tensor.
    pub fn run<'a, T: DataType>(&self, input: impl IntoInput<'a, T, P>) -> Result<P::Tensor<O>> {
        run_typed::<_, O, P>(&self.executable.bind(&[input.into_input().erased])?)
    }

    /// Runs it on `input`, overwriting all of `out`.
    pub fn run_into<'a, 'o, T: DataType>(
        &self,
        input: impl IntoInput<'a, T, P>,
        out: impl Into<P::ViewMut<'o, O>>,
    ) -> Result<()> {
        let inputs = [input.into_input().erased];
        self.executable.bind(&inputs)?.run_into(&mut [P::erase_view_mut(out.into())])
    }
}
