//! Quantized dtypes with their scales and zero points.

use kernels::DType;
use kernels::elementwise::{Encoding, Packing};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{IntoPyObjectExt, intern};

use crate::error::{Error, Result, parse_choice, parse_count};

const PACKINGS: [(&str, Packing); 2] = [("rows", Packing::Rows), ("flat", Packing::Flat)];

/// A quantized dtype: the stored integer `q` represents `(q - zero_point) * scale`.
///
/// `name` is qint4, quint4, qint8, quint8, qint16, quint16 or qint32. With `axis`, which may be
/// negative, `scale` has one value per index of that axis. With `block_size` too, it has one per block
/// of that many indices, as in ONNX: its shape is the array's, with the number of blocks on `axis`.
/// `zero_point` has the shape of `scale`, or is a scalar.
///
/// 4-bit values are packed two per uint8. With `packing="rows"` each row starts on a new byte, and with
/// `"flat"` the bytes are a 1-D array of the row-major values, as in ONNX.
///
/// >>> dtype = QType("quint8", 0.5, zero_point=128)
/// >>> quantize(np.float32([-1, 2]), dtype).codes.tolist()
/// [126, 132]
/// >>> QType("qint8", [0.5, 0.25], axis=0).scale
/// [0.5, 0.25]
/// >>> blocks = QType("qint8", [[0.5, 10]], axis=-1, block_size=2)
/// >>> quantize(np.float32([[1, -2, 30]]), blocks).codes.tolist()
/// [[2, -4, 3]]
#[pyclass(frozen, eq, module = "kernels_rs")]
#[derive(PartialEq)]
pub struct QType {
    dtype: DType,
    scales: Vec<f32>,
    zero_points: Vec<i32>,
    /// The shape of `scales` if there are blocks, and otherwise empty.
    scale_shape: Vec<usize>,
    /// The axis of the channels or blocks, or `None` for per-tensor quantization.
    #[pyo3(get)]
    axis: Option<isize>,
    /// The number of indices on `axis` that share a scale, or `None` without blocks.
    #[pyo3(get)]
    block_size: Option<usize>,
    packing: Packing,
}

/// Extracts a scalar or an array, with its shape. Converts through NumPy, so that an oversized sequence
/// raises `MemoryError` instead of aborting.
fn extract_numbers<'py, T: FromPyObjectOwned<'py>>(
    argument: &str,
    expected: &str,
    object: &Bound<'py, PyAny>,
) -> Result<(Vec<T>, Vec<usize>)> {
    let array = match object.hasattr(intern!(object.py(), "reshape"))? {
        true => object.clone(),
        false => object.py().import("numpy")?.call_method1("asarray", (object,))?,
    };
    let values = array.call_method1("reshape", (-1,))?.call_method0("tolist")?.extract();
    let values = values.map_err(|_| Error::type_error(argument, expected, object))?;
    Ok((values, array.getattr("shape")?.extract()?))
}

#[pymethods]
impl QType {
    #[new]
    #[pyo3(signature = (name, scale, zero_point = None, axis = None, block_size = None, packing = "rows"))]
    fn new(
        name: &str,
        scale: &Bound<'_, PyAny>,
        zero_point: Option<&Bound<'_, PyAny>>,
        axis: Option<i128>,
        block_size: Option<i128>,
        packing: &str,
    ) -> Result<Self> {
        use DType::*;
        let dtypes = [QInt4, QUint4, QInt8, QUint8, QInt16, QUint16, QInt32]
            .map(|dtype| (dtype.name(), dtype));
        let (scales, mut scale_shape) = extract_numbers("scale", "one or more numbers", scale)?;
        let (zero_points, zero_point_shape) = zero_point
            .map_or(Ok((vec![0], Vec::new())), |object| {
                extract_numbers("zero_point", "one or more 32-bit integers", object)
            })?;
        if axis.is_none() && ((scales.len(), zero_points.len()) != (1, 1) || block_size.is_some()) {
            return Err(kernels::Error::Missing {
                argument: "axis",
                expected: "channel axis, required unless scale and zero_point are scalars and there is no block_size".into(),
            }
            .into());
        }
        if block_size.is_none() && scale_shape.len() > 1 {
            let expected = "a scalar or one axis, as there is no block_size";
            return Err(Error::value_error("scale", expected, format!("shape {scale_shape:?}")));
        }
        if zero_points.len() != 1 && zero_point_shape != scale_shape {
            let expected = format!("a scalar, or the shape {scale_shape:?} of scale");
            return Err(Error::value_error(
                "zero_point",
                expected,
                format!("shape {zero_point_shape:?}"),
            ));
        }
        if block_size.is_none() {
            scale_shape.clear();
        }
        let parse_axis = |axis| {
            isize::try_from(axis)
                .map_err(|_| Error::value_error("axis", "an axis of an array", axis))
        };
        Ok(Self {
            dtype: parse_choice("quantized dtype", name, &dtypes)?,
            scales,
            zero_points,
            scale_shape,
            axis: axis.map(parse_axis).transpose()?,
            block_size: block_size.map(|size| parse_count("block_size", size)).transpose()?,
            packing: parse_choice("packing", packing, &PACKINGS)?,
        })
    }

    /// The dtype's name, as written in specs.
    #[getter]
    fn name(&self) -> &'static str {
        self.dtype.name()
    }

    /// The scale, a list of per-channel scales, or an array of per-block scales.
    #[getter]
    fn scale(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.to_python(py, &self.scales, self.block_size.is_some())
    }

    /// The quantized value that represents zero, or one for each scale.
    #[getter]
    fn zero_point(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.to_python(
            py,
            &self.zero_points,
            self.block_size.is_some() && self.zero_points.len() != 1,
        )
    }

    /// How 4-bit values are packed: "rows" or "flat".
    #[getter]
    fn packing(&self) -> &'static str {
        PACKINGS[self.packing as usize].0
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let arguments = (
            self.name(),
            self.scale(py)?,
            self.zero_point(py)?,
            self.axis,
            self.block_size,
            self.packing(),
        );
        let has_defaults = self.block_size.is_none() && self.packing == Packing::Rows;
        Ok(arguments.into_pyobject(py)?.get_slice(0, if has_defaults { 4 } else { 6 }))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format!("QType{}", this.call_method0("__getnewargs__")?))
    }
}

impl QType {
    fn to_python<'py, T: numpy::Element + IntoPyObject<'py> + Copy>(
        &self,
        py: Python<'py>,
        values: &[T],
        is_array: bool,
    ) -> PyResult<Py<PyAny>> {
        match *values {
            _ if is_array => Ok(numpy::PyArray1::from_slice(py, values)
                .call_method1("reshape", (&self.scale_shape,))?
                .unbind()),
            [scalar] => scalar.into_py_any(py),
            _ => values.to_vec().into_py_any(py),
        }
    }

    #[inline]
    pub fn encoding(&self) -> Encoding<'_> {
        let Self { dtype, ref scales, ref zero_points, .. } = *self;
        let encoding = match (self.axis, self.block_size) {
            (None, _) => Encoding::new(dtype, scales[0], zero_points[0]),
            (Some(axis), None) => Encoding::per_axis(dtype, axis, scales, zero_points),
            (Some(axis), Some(size)) => Encoding::per_block(dtype, axis, size, scales, zero_points),
        };
        encoding.with_packing(self.packing)
    }

    pub fn is_per_channel(&self) -> bool {
        self.axis.is_some()
    }

    pub fn is_per_block(&self) -> bool {
        self.block_size.is_some()
    }

    /// `None` unless the dtype has 4 bits.
    #[inline]
    pub fn get_packing(&self) -> Option<Packing> {
        matches!(self.dtype, DType::QInt4 | DType::QUint4).then_some(self.packing)
    }

    /// Checks that the scales of blocks have the shape for an array of `shape`. The library sees only their
    /// count, which a transposed array of them has too. It reports an invalid axis or block size.
    #[inline]
    pub fn check_scale_shape(&self, argument: &str, shape: &[usize]) -> Result<()> {
        let (Some(axis), Some(block_size @ 1..)) = (self.axis, self.block_size) else {
            return Ok(());
        };
        let mut expected = shape.to_vec();
        let axis =
            if axis < 0 { shape.len().wrapping_add_signed(axis) } else { axis.cast_unsigned() };
        let Some(len) = expected.get_mut(axis) else { return Ok(()) };
        *len = len.div_ceil(block_size);
        if expected == self.scale_shape {
            return Ok(());
        }
        let expected =
            format!("scales of shape {expected:?}, for blocks of {block_size} in shape {shape:?}");
        Err(Error::value_error(argument, expected, format!("shape {:?}", self.scale_shape)))
    }
}
