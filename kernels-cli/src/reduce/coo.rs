//! The pattern of COO entries: sorted into CSR or CSC, or projected as they are.

use anyhow::Result;
use kernels::reduce::{CompressedViews, Format, Matrix, Order, Projection, SortedCoo, Values};
use kernels::{Complex64, DType, Dyn, Tensor, View};

use crate::files::{Ids, count_elements, for_each_block};

/// The coordinates of a matrix's entries, in any order and with duplicates.
pub struct Coordinates {
    pub shape: [usize; 2],
    pub rows: Ids,
    pub columns: Ids,
}

impl Coordinates {
    /// Sorts by row, or by column if the entries are sorted only by column. Returns the pattern of
    /// the distinct entries, and where they are in the input. Both live until the process ends.
    pub fn sort(self, format: Option<Format>) -> Result<(Matrix<'static, ()>, &'static SortedCoo)> {
        let Self { shape, rows, columns } = self;
        let (order, major_minor_shape, major, minor) =
            match !rows.iter().is_sorted() && columns.iter().is_sorted() {
                true => (Order::ByColumn, [shape[1], shape[0]], columns, rows),
                false => (Order::ByRow, shape, rows, columns),
            };
        let is_hypersparse = format == Some(Format::Hypersparse);
        let coo = SortedCoo::new(
            major_minor_shape,
            &view_ids(&major),
            &view_ids(&minor),
            is_hypersparse,
        )?;
        let coo: &SortedCoo = Box::leak(Box::new(coo));
        let arrays = CompressedViews {
            lines: coo.lines.as_ref().map(Tensor::view),
            offsets: coo.offsets.view(),
            indices: coo.indices.view(),
            zombies: 0,
        };
        Ok((Matrix::from_compressed_views(shape, order, &arrays, Values::Iso(()))?, coo))
    }

    /// The pattern for a linear reduction of `axes`. Its ids live until the process ends.
    pub fn project(self, axes: Option<&[isize]>) -> Result<Matrix<'static, ()>> {
        let (entry_count, leak) = (self.rows.len(), |ids| view_ids(Box::leak(Box::new(ids))));
        // The library reports invalid axes before it reads the projection.
        let projection = match axes {
            Some([1 | -1]) => Projection::Rows(leak(self.rows)),
            Some([0 | -2]) => Projection::Columns(leak(self.columns)),
            _ => Projection::Total,
        };
        Ok(Matrix::from_projection(self.shape, entry_count, &projection)?)
    }
}

fn view_ids(ids: &Ids) -> View<'_, Dyn> {
    match ids {
        Ids::I32(ids) => View::from(ids).into_dyn(),
        Ids::I64(ids) => View::from(ids).into_dyn(),
    }
}

/// Whether every sum of some of `values` is known to fit `dtype`. NaN is ignored.
pub fn sums_fit_dtype(values: &Tensor<Dyn>, dtype: DType) -> bool {
    let (count, mut maxima) = (count_elements(values), [0.0; 8]);
    // Independent maxima let the loop vectorize.
    let mut update_maxima = |magnitudes: &[f64]| {
        for (max, magnitude) in maxima.iter_mut().zip(magnitudes) {
            *max = if magnitude.abs() > *max { magnitude.abs() } else { *max };
        }
    };
    if values.dtype().is_complex() {
        for_each_block::<Complex64>(values, 0..count, &mut |block| {
            block.iter().for_each(|value| update_maxima(&[value.re, value.im]));
        });
    } else {
        for_each_block::<f64>(values, 0..count, &mut |block| {
            let (chunks, remainder) = block.as_chunks::<8>();
            chunks.iter().for_each(|chunk| update_maxima(chunk));
            update_maxima(remainder);
        });
    }
    let limit = match dtype {
        DType::F16 => 65504.0,
        DType::F32 | DType::Bf16 | DType::C64 => 2_f64.powi(127),
        DType::F64 | DType::C128 => f64::MAX,
        _ => 2_f64.powi(8 * dtype.size() as i32 - 1),
    };
    maxima.into_iter().fold(0.0, f64::max) * (count as f64) < limit
}
