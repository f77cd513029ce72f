//! The sparsity pattern of a matrix, as a validated copy that Python cannot modify.

use kernels::reduce::{self, CompressedViews, Input, Matrix, Order, Values};
use kernels::{DType, Dyn, Processor, Tensor};
use pyo3::prelude::*;

use crate::array::{Array, Library, Output};
use crate::error::{Error, Result, parse_choice};
use crate::{cuda, threads};

const ORDERS: [(&str, Order); 2] = [("row", Order::ByRow), ("column", Order::ByColumn)];

/// The shape, storage order and sparsity pattern of a `kernels_rs.Matrix`.
#[pyclass(frozen, module = "kernels_rs._native")]
pub struct Pattern {
    #[pyo3(get)]
    order: String,
    location: Location,
}

enum Location {
    Host {
        /// Borrows from `arrays`, so it is declared first in order to be dropped first.
        validated: Matrix<'static, ()>,
        arrays: Box<Parts<Tensor<Dyn>>>,
    },
    Device(reduce::cuda::Pattern),
}

/// `[offsets, indices, lines, bitmap]`, as `kernels_rs.Matrix` takes them.
type Parts<T> = [Option<T>; 4];

const PART_NAMES: [&str; 4] = ["offsets", "indices", "lines", "bitmap"];

/// Copies the arrays before validation, since another thread could modify the originals afterwards.
fn copy_parts(parts: &Parts<Array>) -> Result<Parts<Tensor<Dyn>>> {
    let mut copies = Parts::default();
    for (index, name) in PART_NAMES.into_iter().enumerate() {
        let Some(array) = &parts[index] else { continue };
        if array.shape.len() != 1 {
            return Err(Error::value_error(name, "one axis", format!("shape {:?}", array.shape)));
        }
        copies[index] = Some(Tensor::from_view(array.host_view(name)?)?);
    }
    Ok(copies)
}

fn validate_parts(
    parts: &Parts<Tensor<Dyn>>,
    shape: [usize; 2],
    order: Order,
) -> Result<Matrix<'_, ()>> {
    Ok(match parts {
        [None, None, None, None] => Matrix::full(shape, order, Values::Iso(()))?,
        [None, None, None, Some(bitmap)] => {
            let type_error = |_| Error::dtype_error("bitmap", "u8", bitmap.dtype());
            Matrix::bitmap(
                shape,
                order,
                bitmap.downcast_slice().map_err(type_error)?,
                Values::Iso(()),
            )?
        }
        [Some(offsets), Some(indices), lines, None] => {
            let (offsets, indices, lines) =
                (offsets.view(), indices.view(), lines.as_ref().map(Tensor::view));
            let arrays = CompressedViews { lines, offsets, indices, zombies: 0 };
            Matrix::from_compressed_views(shape, order, &arrays, Values::Iso(()))?
        }
        _ => {
            let expected = "offsets and indices, a bitmap, or neither";
            return Err(Error::value_error("Matrix", expected, "a different combination"));
        }
    })
}

/// Returns `None` unless `objects` are the offsets and indices of a CSR or CSC matrix on one GPU,
/// whose sizes fit in `u32`.
fn build_on_device(
    objects: &Parts<Bound<'_, PyAny>>,
    shape: [usize; 2],
    order: Order,
) -> Result<Option<reduce::cuda::Pattern>> {
    let [Some(offsets), Some(indices), None, None] = objects else { return Ok(None) };
    let py = offsets.py();
    let (offsets, indices) = (Array::new("offsets", offsets)?, Array::new("indices", indices)?);
    let is_small = |&len: &usize| len < u32::MAX as usize;
    let is_supported = |array: &Array| {
        let is_index = matches!(array.dtype, DType::I32 | DType::I64);
        is_index
            && array.cuda_ordinal().is_some_and(|ordinal| offsets.cuda_ordinal() == Some(ordinal))
            && matches!(&array.shape[..], [len] if is_small(len))
    };
    if !(is_supported(&offsets) && is_supported(&indices) && shape.iter().all(is_small)) {
        return Ok(None);
    }
    let stream = cuda::get_current_stream(py, [("offsets", &offsets)])?.expect("it is on a GPU");
    let (offsets, indices) = (offsets.cuda_view("offsets")?, indices.cuda_view("indices")?);
    cuda::run(py, || {
        Ok(Some(reduce::cuda::Pattern::from_device_arrays(
            &stream, shape, order, offsets, indices,
        )?))
    })
}

#[pymethods]
impl Pattern {
    #[new]
    fn new(
        shape: &Bound<'_, PyAny>,
        order_name: &str,
        objects: Parts<Bound<'_, PyAny>>,
    ) -> Result<Self> {
        let (py, order) = (shape.py(), parse_choice("order", order_name, &ORDERS)?);
        let shape =
            shape.extract().map_err(|_| Error::value_error("shape", "two counts", shape))?;
        if let Some(pattern) = build_on_device(&objects, shape, order)? {
            return Ok(Self { order: order_name.into(), location: Location::Device(pattern) });
        }
        let mut parts = Parts::default();
        for (index, name) in PART_NAMES.into_iter().enumerate() {
            parts[index] = objects[index]
                .as_ref()
                .map(|object| Array::new_on_host(name, object))
                .transpose()?;
        }
        let work_size = parts.iter().flatten().map(Array::element_count).max().unwrap_or(0);
        threads::run(py, Library::from_arrays(parts.iter().flatten()), work_size, || {
            let arrays = copy_parts(&parts)?;
            // SAFETY: the matrix borrows only the heap buffers of `arrays`, which do not move with
            // it and are never written. `with_values` shortens the lifetime to that of `self`.
            let validated = unsafe {
                std::mem::transmute::<Matrix<'_, ()>, Matrix<'static, ()>>(validate_parts(
                    &arrays, shape, order,
                )?)
            };
            let location = Location::Host { validated, arrays: arrays.into() };
            Ok(Self { order: order_name.into(), location })
        })
    }

    #[getter]
    pub fn shape(&self) -> (usize, usize) {
        match &self.location {
            Location::Host { validated, .. } => validated.shape().into(),
            Location::Device(pattern) => pattern.shape().into(),
        }
    }

    fn __getnewargs__(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        let to_python = |array: &Tensor<Dyn>| {
            Output::from(Tensor::from_view(array)?).into_python(py, Library::NumPy)
        };
        let downloaded;
        let arrays = match &self.location {
            Location::Host { arrays, .. } => &**arrays,
            Location::Device(pattern) => {
                let arrays = py.detach(|| pattern.download_arrays())?.expect("they are on a GPU");
                let [offsets, indices] = arrays.map(|array| Some(array.into_dyn()));
                downloaded = [offsets, indices, None, None];
                &downloaded
            }
        };
        let parts = arrays.iter().map(|part| part.as_ref().map(to_python).transpose());
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok((self.shape(), &self.order, parts).into_pyobject(py)?.into_any().unbind())
    }
}

impl Pattern {
    /// The offsets, the indices and the length of the minor axis, if it is CSR or CSC on the host.
    pub fn get_compressed_arrays(&self) -> Option<(&Tensor<Dyn>, &Tensor<Dyn>, usize)> {
        let Location::Host { arrays, validated } = &self.location else { return None };
        let [Some(offsets), Some(indices), None, None] = &**arrays else { return None };
        Some((offsets, indices, validated.shape()[usize::from(self.order == "row")]))
    }

    pub fn with_values<'a, P: Processor>(
        &'a self,
        values: P::View<'a, Dyn>,
    ) -> kernels::Result<Input<'a, Dyn, P>> {
        match &self.location {
            Location::Host { validated, .. } => Input::matrix(validated, values),
            Location::Device(pattern) => pattern.with_values(values),
        }
    }
}
