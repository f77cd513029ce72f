//! The public API of scans (cumulative reductions).

#![forbid(unsafe_code)]

use super::call::{On, Request, on};
use super::input::{Input, IntoInput};
use super::reduction::Reduce;
use crate::{DataType, Host, Processor};

/// A scan to results of type `O` that has not run yet.
pub type Scan<'a, O, P = Host> = crate::Call<'a, Request<'a, true>, O, P>;

/// The inclusive cumulative sum, product, minimum or maximum along `axis`. The result is dense, and
/// has the input's shape.
///
/// ```
/// use kernels::{View, reduce};
///
/// let x = View::new(&[1u8, 2, 3, 4], &[2, 2])?;
/// assert_eq!(*reduce::cumsum(&x, 0).run()?, [1, 2, 4, 6]);
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn scan<'a, O: DataType, T: DataType>(
    reduce: Reduce,
    input: impl Into<Input<'a, T>>,
    axis: isize,
) -> Scan<'a, O> {
    on(&Host).scan::<O, T>(reduce, input.into(), axis)
}

impl<'a, P: Processor> On<'a, P> {
    /// As [`scan`], on this processor.
    pub fn scan<O: DataType, T: DataType>(
        self,
        reduce: Reduce,
        input: impl IntoInput<'a, T, P>,
        axis: isize,
    ) -> Scan<'a, O, P> {
        let mut request = Request::new::<O>(reduce, input.into_input().erased);
        request.axes = Some([axis].into());
        Scan::new(self.processor, request)
    }
}
