//! The `x` argument: a dense array, a `Matrix`, or a sparse matrix of SciPy or PyTorch.

use kernels::reduce::{Input, Matrix, Projection};
use kernels::{DType, Dyn, Tensor};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use super::keywords::Keywords;
use super::pattern::Pattern;
use crate::array::{Array, Library, parse_dtype};
use crate::device::Device;
use crate::error::Result;

const HELPER_MODULE: &str = "kernels_rs._reduce_input";

pub struct Operand {
    /// The elements of a dense array, or the stored values of a matrix.
    pub values: Array,
    sparsity: Sparsity,
    /// The input's dtype, which determines the output's, if `values` has another.
    pub original_dtype: Option<DType>,
    /// The dtype to accumulate in, unless the caller gives one.
    pub compute: Option<DType>,
}

enum Sparsity {
    Dense,
    Pattern(Py<Pattern>),
    Projected(Box<Projected>),
}

/// A sparse matrix that is read in place, with only the indices that the reduction needs.
struct Projected {
    shape: [usize; 2],
    /// The axis that the reduction keeps and the indices along it, unless it reduces both.
    kept: Option<(usize, Array)>,
    /// Whether those indices are offsets.
    is_compressed: bool,
}

impl Operand {
    /// `axes` are those of a reduction, where none stands for all. It is `None` for a scan.
    #[inline]
    pub fn new(x: &Bound<'_, PyAny>, keywords: &Keywords, axes: Option<&[isize]>) -> Result<Self> {
        static READ_INPUT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if !x.is_exact_instance_of::<numpy::PyUntypedArray>() {
            let sparse = READ_INPUT.import(x.py(), HELPER_MODULE, "read_input")?.call1((x,))?;
            if !sparse.is_none() {
                return Self::from_sparse(&sparse, keywords, axes);
            }
        }
        // Checking that each byte is 0 or 1 would read the bools that an early exit skips.
        let skips_check = axes.is_some() && keywords.reduces_bools_to_bools();
        let (values, holds_bools) = match skips_check {
            true => Array::new_untracked_with_bools_as_bytes("x", x)?,
            false => (Array::new_untracked("x", x)?, false),
        };
        let dtype = holds_bools.then_some(DType::Bool);
        Ok(Self { values, sparsity: Sparsity::Dense, original_dtype: dtype, compute: dtype })
    }

    /// `sparse` is a `Matrix`, or the tuple `_sparse.Entries`.
    fn from_sparse(
        sparse: &Bound<'_, PyAny>,
        keywords: &Keywords,
        axes: Option<&[isize]>,
    ) -> Result<Self> {
        static BUILD_MATRIX: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let Ok(entries) = sparse.cast::<PyTuple>() else { return Self::from_matrix(sparse) };
        if let Some(axes) = axes.filter(|_| !keywords.op.is_index())
            && let Some(operand) = Self::try_project(entries, keywords, axes)?
        {
            return Ok(operand);
        }
        let reducer = keywords.op.reducer;
        let (matrix, narrow_dtype): (Bound<'_, PyAny>, Option<Bound<'_, PyAny>>) = BUILD_MATRIX
            .import(sparse.py(), HELPER_MODULE, "build_matrix")?
            .call1((entries, reducer.name(), keywords.selects_value()))?
            .extract()?;
        let mut operand = Self::from_matrix(&matrix)?;
        if let Some(dtype) = narrow_dtype {
            operand.original_dtype = Some(parse_dtype("x", &dtype)?);
            // An aggregate would otherwise round the sums to the result's dtype first.
            operand.compute = (keywords.dtype.is_none() && !keywords.op.is_index())
                .then(|| reducer.result_dtype(operand.values.dtype));
        }
        Ok(operand)
    }

    fn from_matrix(matrix: &Bound<'_, PyAny>) -> Result<Self> {
        let pattern = matrix.getattr("_pattern")?.cast_into().map_err(PyErr::from)?;
        let values = Array::new_untracked("values", &matrix.getattr("values")?)?;
        let sparsity = Sparsity::Pattern(pattern.unbind());
        Ok(Self { values, sparsity, original_dtype: None, compute: None })
    }

    /// Returns `None` if the matrix is on a GPU, or if duplicates must be added first.
    fn try_project(
        entries: &Bound<'_, PyTuple>,
        keywords: &Keywords,
        axes: &[isize],
    ) -> Result<Option<Self>> {
        let [layout, shape, major, minor, values, is_canonical] =
            entries.extract::<[Bound<'_, PyAny>; 6]>()?;
        let values = Array::new("x", &values)?;
        let is_canonical = || is_canonical.call0()?.is_truthy();
        let is_linear = keywords.is_linear(values.dtype);
        if values.cuda_ordinal().is_some() || !is_linear && !is_canonical()? {
            return Ok(None);
        }
        // The library reports invalid axes before it reads the projection.
        let kept_axis = match axes {
            [1 | -1] => Some(0),
            [0 | -2] => Some(1),
            _ => None,
        };
        let layout: &str = layout.extract()?;
        let is_major = kept_axis == Some(usize::from(layout == "csc"));
        let is_compressed = is_major && layout != "coo";
        let borrow_indices =
            |axis| Array::new("x", if is_major { &major } else { &minor }).map(|ids| (axis, ids));
        let kept = kept_axis.map(borrow_indices).transpose()?;

        // SciPy's duplicates are added in 64 bits. A scatter does so anyway, but sums of blocks do not.
        let is_narrow = values.library == Library::NumPy
            && values.dtype.is_float()
            && values.dtype != DType::F64;
        let needs_f64 =
            is_linear && is_narrow && (kept.is_none() || is_compressed) && !is_canonical()?;
        let projected = Projected { shape: shape.extract()?, kept, is_compressed };
        let (sparsity, compute) =
            (Sparsity::Projected(projected.into()), needs_f64.then_some(DType::F64));
        Ok(Some(Self { values, sparsity, original_dtype: None, compute }))
    }

    /// The arrays of the caller's that a call reads.
    pub fn list_arrays(&self) -> impl Iterator<Item = &Array> {
        let indices = match &self.sparsity {
            Sparsity::Projected(projected) => projected.kept.as_ref().map(|kept| &kept.1),
            _ => None,
        };
        [&self.values].into_iter().chain(indices)
    }

    pub fn work_size(&self) -> usize {
        let [row_count, column_count] = match &self.sparsity {
            Sparsity::Dense => [1, 0],
            Sparsity::Pattern(pattern) => pattern.get().shape().into(),
            Sparsity::Projected(projected) => projected.shape,
        };
        row_count.saturating_mul(column_count).max(self.values.element_count())
    }

    /// Calls `run` with the library's input.
    #[inline]
    pub fn with_input<P: Device, T>(
        &self,
        processor: &P,
        run: impl FnOnce(Input<'_, Dyn, P>) -> Result<T>,
    ) -> Result<T> {
        let (values, mut copied_indices) = (&self.values, None);
        if let Sparsity::Dense = self.sparsity {
            return run(Input::dense(P::borrow("x", values)?));
        }
        let contiguous_values;
        let values = if values.cuda_ordinal().is_none() && values.is_strided_1d() {
            contiguous_values =
                processor.upload(Tensor::from_view(values.host_view("values")?)?)?;
            P::view(&contiguous_values)
        } else {
            P::borrow("values", values)?
        };
        match &self.sparsity {
            Sparsity::Pattern(pattern) => run(pattern.get().with_values(values)?),
            Sparsity::Projected(projected) => {
                let pattern =
                    projected.validate(self.values.element_count(), &mut copied_indices)?;
                run(Input::matrix(&pattern, values)?)
            }
            Sparsity::Dense => unreachable!("it returned above"),
        }
    }
}

impl Projected {
    /// `copy` receives the indices if they cannot be borrowed.
    fn validate<'a>(
        &'a self,
        entry_count: usize,
        copy: &'a mut Option<Tensor<Dyn>>,
    ) -> Result<Matrix<'a, ()>> {
        let Some((axis, indices)) = &self.kept else {
            return Ok(Matrix::from_projection(self.shape, entry_count, &Projection::Total)?);
        };
        // Another thread could modify offsets after their validation. Loops clamp other indices.
        let view = match self.is_compressed || indices.is_strided_1d() {
            true => copy.insert(Tensor::from_view(indices.host_view("x")?)?).view(),
            false => indices.host_view("x")?,
        };
        let projection = match (axis, self.is_compressed) {
            (0, true) => Projection::RowOffsets(view),
            (_, true) => Projection::ColumnOffsets(view),
            (0, false) => Projection::Rows(view),
            (_, false) => Projection::Columns(view),
        };
        Ok(Matrix::from_projection(self.shape, entry_count, &projection)?)
    }
}
