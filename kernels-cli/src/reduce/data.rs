//! The input of a reduction, from a file or generated. Its index arrays live until the process
//! ends.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use kernels::reduce::{Format, Matrix, Order, Reduce, Values};
use kernels::{DType, Dyn, Tensor};

use super::Arguments;
use super::coo::{Coordinates, sums_fit_dtype};
use super::duplicates::sum_duplicates;
use super::flatten::Flattening;
use crate::execute::{self, InputReport};
use crate::files::{self, Contents, DataFile, Entries, count_elements};

/// An input without its values.
pub struct Data {
    /// `None` for a dense array.
    pub pattern: Option<Matrix<'static, ()>>,
    pub dtype: DType,
    pub format: Format,
    pub shape: Vec<usize>,
    pub entry_count: usize,
    /// The size of the values plus any bitmap, and the size of one index array.
    pub value_bytes: usize,
    pub index_bytes: usize,
    origin: Origin,
    /// Whether the pattern is a projection, in which duplicates are separate entries.
    pub is_projected: bool,
    /// Set if the input is a sparse array that is reduced as a matrix.
    pub flattening: Option<Flattening>,
}

enum Origin {
    Generated,
    /// `dtype` differs from that of the data if adding duplicates widened the values.
    File {
        dtype: DType,
        unused: Vec<String>,
    },
}

/// Which elements are stored.
enum Sparsity {
    Dense,
    Bitmap([usize; 2], Box<Tensor<u8>>),
    /// A pattern of distinct entries, and the size of its index type in bytes.
    Compressed(Matrix<'static, ()>, usize),
    Projected(Matrix<'static, ()>),
}

/// What a call requires of its input.
#[derive(Clone, Copy)]
pub struct Requirements<'a> {
    pub dtype: Option<DType>,
    pub format: Option<Format>,
    pub axes: Option<&'a [isize]>,
    /// The reducer, if it is linear and the call may run on unsorted entries.
    pub linear_reducer: Option<Reduce>,
}

impl Sparsity {
    /// Returns the sparsity and the values of the matrix, which is reduced over `required.axes`.
    fn from_entries(
        coordinates: Coordinates,
        values: Tensor<Dyn>,
        required: Requirements,
    ) -> Result<(Self, Tensor<Dyn>)> {
        // Adding duplicates is not linear for bools, and widens the result if their sum overflows.
        if let Some(reducer) = required.linear_reducer
            && values.dtype() != DType::Bool
            && sums_fit_dtype(&values, reducer.result_dtype(values.dtype()))
        {
            return Ok((Self::Projected(coordinates.project(required.axes)?), values));
        }
        let (pattern, coo) = coordinates.sort(required.format)?;
        Ok((Self::Compressed(pattern, coo.indices.dtype().size()), sum_duplicates(coo, values)?))
    }

    /// Flattens the values of a bitmap matrix, which files and `--shape` give with two axes.
    fn reshape_values(&self, values: Tensor<Dyn>) -> Result<Tensor<Dyn>> {
        Ok(match self {
            Self::Bitmap(_, bitmap) => values.reshape(&[bitmap.len()])?,
            _ => values,
        })
    }
}

impl Data {
    /// Returns the input and its values.
    pub fn load(arguments: &Arguments, required: Requirements) -> Result<(Self, Tensor<Dyn>)> {
        let Requirements { dtype, format, .. } = required;
        let Some(path) = &arguments.input else { return generate(arguments, dtype, format) };
        let DataFile { contents, metadata } = files::read(path)?;
        let file_dtype = contents.dtype();
        let mut flattening = None;
        let (sparsity, values) = match (contents, &arguments.bitmap) {
            (Contents::Dense(array), None) => (Sparsity::Dense, array),
            (Contents::Dense(array), Some(path)) => (read_bitmap(path, array.shape())?, array),
            // A dense table of two or three columns parses as an edge list, and would give a wrong
            // result.
            (Contents::Edges(_), _) => bail!(
                "{}: this is an edge list or a table; save it as .npy, .npz or Matrix Market",
                path.display()
            ),
            (Contents::Matrix(_) | Contents::Coo(_), Some(_)) => {
                bail!("--bitmap requires a dense input, but {} is sparse", path.display())
            }
            (Contents::Matrix(Entries { shape, rows, columns, values }), None) => {
                let ones = || Tensor::from_fn(&[rows.len()], |_| 1.0_f64).map(Tensor::into_dyn);
                let values = values.map_or_else(ones, Ok)?;
                Sparsity::from_entries(Coordinates { shape, rows, columns }, values, required)?
            }
            (Contents::Coo(array), None) => {
                let flattening = flattening.insert(Flattening::new(&array.shape, required.axes)?);
                let required = Requirements { axes: Some(&[1]), ..required };
                Sparsity::from_entries(flattening.locate_entries(&array), array.values, required)?
            }
        };
        let origin = Origin::File { dtype: file_dtype, unused: metadata.unused };
        let values = sparsity.reshape_values(values)?;
        let data = Self { origin, flattening, ..Self::new(sparsity, &values)? };
        if let Some(dtype) = dtype.filter(|&dtype| dtype != file_dtype) {
            bail!(
                "input: expected dtype {dtype}, found {file_dtype}; `compute={dtype}` casts to it"
            );
        }
        if let Some(format) = format.filter(|&format| format != data.format) {
            bail!("input: expected format {format}, found {}", data.format);
        }
        Ok((data, values))
    }

    fn new(sparsity: Sparsity, values: &Tensor<Dyn>) -> Result<Self> {
        let value_count = count_elements(values);
        let is_projected = matches!(sparsity, Sparsity::Projected(_));
        let (pattern, bitmap_bytes, index_bytes) = match sparsity {
            Sparsity::Dense => (None, 0, 0),
            Sparsity::Bitmap(shape, bitmap) => {
                let pattern =
                    Matrix::bitmap(shape, Order::ByRow, Box::leak(bitmap), Values::Iso(()))?;
                (Some(pattern), value_count, 0)
            }
            Sparsity::Compressed(pattern, index_size) => {
                (Some(pattern), 0, index_size * value_count)
            }
            Sparsity::Projected(pattern) => (Some(pattern), 0, 0),
        };
        let (format, shape, entry_count) = match &pattern {
            Some(pattern) => (pattern.format(), pattern.shape().into(), pattern.entries() as usize),
            None => (Format::Dense, values.shape().into(), value_count),
        };
        Ok(Self {
            pattern,
            dtype: values.dtype(),
            format,
            shape,
            entry_count,
            value_bytes: values.as_bytes().len() + bitmap_bytes,
            index_bytes,
            origin: Origin::Generated,
            is_projected,
            flattening: None,
        })
    }

    pub fn describe(&self) -> InputReport {
        let Self { dtype, format, shape, entry_count, origin, flattening, .. } = self;
        let shape = flattening.as_ref().map_or(shape, |flattening| &flattening.shape);
        let mut description = format!("{dtype} {shape:?}, {format}, {entry_count} entries");
        if self.is_projected {
            description += " in file order";
        }
        let mut report = InputReport::default();
        if let Origin::File { dtype: file_dtype, unused } = origin {
            if file_dtype != dtype {
                description += &format!(", widened from {file_dtype} to add duplicates");
            }
            report.unused.clone_from(unused);
        }
        report.add_input("input", description, matches!(origin, Origin::Generated));
        report
    }
}

fn read_bitmap(path: &Path, shape: &[usize]) -> Result<Sparsity> {
    let bitmap = files::read_array(path)?;
    ensure!(
        bitmap.shape() == shape,
        "bitmap: expected shape {shape:?}, found {:?}",
        bitmap.shape()
    );
    let bytes = match bitmap.dtype() {
        DType::U8 => bitmap,
        DType::Bool => Tensor::from_bytes(DType::U8, bitmap.as_bytes(), shape)?,
        other => bail!("bitmap: expected dtype bool or u8, found {other}"),
    };
    Ok(Sparsity::Bitmap(to_matrix_shape(shape)?, Box::new(bytes.downcast()?)))
}

fn to_matrix_shape(shape: &[usize]) -> Result<[usize; 2]> {
    shape.try_into().or_else(|_| bail!("this format needs two axes, not the shape {shape:?}"))
}

fn generate(
    arguments: &Arguments,
    dtype: Option<DType>,
    format: Option<Format>,
) -> Result<(Data, Tensor<Dyn>)> {
    let (mut rng, shape) = (fastrand::Rng::with_seed(arguments.settings.seed), &arguments.shape);
    let density =
        arguments.density.unwrap_or(if format == Some(Format::Bitmap) { 0.5 } else { 0.01 });
    ensure!((0.0..=1.0).contains(&density), "density: expected 0 to 1, found {density}");
    let (sparsity, value_shape) = match format.unwrap_or(Format::Dense) {
        Format::Dense => (Sparsity::Dense, shape.clone()),
        Format::Bitmap => {
            let bitmap = Tensor::from_fn(shape, |_| u8::from(rng.f64() < density))?;
            (Sparsity::Bitmap(to_matrix_shape(shape)?, Box::new(bitmap)), shape.clone())
        }
        Format::Sparse | Format::Hypersparse => {
            let shape = to_matrix_shape(shape)?;
            let entry_count = (shape[0] as f64 * shape[1] as f64 * density) as usize;
            let ids =
                Tensor::from_fn(&[entry_count, 2], |index| rng.usize(..shape[index % 2]) as i64)?;
            let [rows, columns] =
                [0, 1].map(|axis| ids.iter().copied().skip(axis).step_by(2).collect());
            let (pattern, coo) = Coordinates { shape, rows, columns }.sort(format)?;
            (Sparsity::Compressed(pattern, coo.indices.dtype().size()), coo.indices.shape().into())
        }
    };
    let dtype = dtype.unwrap_or(DType::F32);
    ensure!(dtype.feature() != "quantized", "reductions do not take `{dtype}`");
    let values = sparsity.reshape_values(execute::random_tensor(dtype, &value_shape, &mut rng)?)?;
    Ok((Data::new(sparsity, &values)?, values))
}
