//! Reductions with a monoid over a user-defined type.

#![forbid(unsafe_code)]

use std::marker::PhantomData;

use super::cpu::loops::Monoid;
use super::cpu::reduce_with_monoid;
use super::matrix::Matrix;
use super::plan::get_reduced_mask;
use super::vector::SparseVector;
use crate::{Options, Result};

/// Reduces the stored entries of a matrix with a [`Monoid`]. Its loops are compiled in the calling
/// crate, so it needs no spec.
///
/// ```
/// use kernels::reduce::{Matrix, Monoid, with_monoid};
///
/// struct Hull;
///
/// impl Monoid for Hull {
///     type Value = (i32, i32);
///     const IDENTITY: (i32, i32) = (i32::MAX, i32::MIN);
///
///     fn combine(a: (i32, i32), b: (i32, i32)) -> (i32, i32) {
///         (a.0.min(b.0), a.1.max(b.1))
///     }
/// }
///
/// let spans = Matrix::csr([2, 2], &[0, 2, 2], &[0, 1], &[(1, 2), (5, 8)])?;
/// assert_eq!(with_monoid::<Hull>(&spans).run_scalar()?, (1, 8));
/// assert_eq!(with_monoid::<Hull>(&spans).run_axis(0)?.get(1), Some((5, 8)));
/// # Ok::<(), kernels::Error>(())
/// ```
pub fn with_monoid<'a, M: Monoid>(matrix: &'a Matrix<'_, M::Value>) -> MonoidCall<'a, M> {
    MonoidCall { matrix, options: Options::default(), monoid: PhantomData }
}

/// A reduction with a [`Monoid`] that has not run yet.
#[must_use = "a call does nothing until it is run"]
pub struct MonoidCall<'a, M: Monoid> {
    matrix: &'a Matrix<'a, M::Value>,
    options: Options,
    /// Invariant, as a subtype of `M` could have another value type.
    monoid: PhantomData<fn(M) -> M>,
}

impl<M: Monoid> MonoidCall<'_, M> {
    /// Runs on the calling thread only.
    pub fn serial(mut self) -> Self {
        self.options.serial = true;
        self
    }

    /// Forces the instruction set `level`. Running fails if the CPU lacks it.
    pub fn simd(mut self, level: crate::SimdLevel) -> Self {
        self.options.simd = Some(level);
        self
    }

    /// Reduces all entries. Returns the identity if there are none.
    pub fn run_scalar(&self) -> Result<M::Value> {
        Ok(self.run(None)?.get(0).unwrap_or(M::IDENTITY))
    }

    /// Reduces `axis`, numbered as in NumPy. Outputs without stored entries are omitted.
    pub fn run_axis(&self, axis: isize) -> Result<SparseVector<M::Value>> {
        self.run(Some(&[axis]))
    }

    fn run(&self, axes: Option<&[isize]>) -> Result<SparseVector<M::Value>> {
        reduce_with_monoid::<M>(self.matrix, &get_reduced_mask(2, axes)?, self.options)
    }
}
