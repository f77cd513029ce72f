//! Reduces a sparse array of any rank as a matrix, with the kept axes as its rows and the reduced
//! axes as its columns.

use anyhow::{Context, Result, ensure};
use kernels::{Dyn, Tensor};

use super::coo::Coordinates;
use crate::files::{CooArray, count_elements};
use crate::sort::argsort;

pub struct Flattening {
    pub shape: Vec<usize>,
    pub matrix_shape: [usize; 2],
    /// The kept axes and the reduced axes, each in ascending order.
    axis_groups: [Vec<usize>; 2],
}

impl Flattening {
    /// With no `axes`, all are reduced.
    pub fn new(shape: &[usize], axes: Option<&[isize]>) -> Result<Self> {
        let rank = shape.len();
        let mut is_reduced = vec![axes.is_none(); rank];
        for &axis in axes.unwrap_or_default() {
            let index = if axis < 0 { axis + rank as isize } else { axis } as usize;
            ensure!(index < rank, "--axis: expected one of the input's {rank} axes, found {axis}");
            ensure!(!is_reduced[index], "--axis: axis {index} is given twice");
            is_reduced[index] = true;
        }
        let (reduced, kept): (Vec<_>, _) = (0..rank).partition(|&axis| is_reduced[axis]);
        let multiply_extents = |axes: &[usize]| {
            let count =
                axes.iter().try_fold(1_i64, |count, &axis| count.checked_mul(shape[axis] as i64));
            count.with_context(|| {
                format!("input: axes {axes:?} of shape {shape:?} have over {} elements", i64::MAX)
            })
        };
        let matrix_shape =
            [multiply_extents(&kept)? as usize, multiply_extents(&reduced)? as usize];
        Ok(Self { shape: shape.to_vec(), matrix_shape, axis_groups: [kept, reduced] })
    }

    /// The row and the column of each entry of `array`.
    pub fn locate_entries(&self, array: &CooArray) -> Coordinates {
        let [rows, columns] = self.axis_groups.each_ref().map(|axes| {
            let get_flat_index = |entry| {
                let append = |index, &axis: &usize| {
                    index * self.shape[axis] as i64 + array.coordinates[axis].get(entry)
                };
                axes.iter().fold(0, append)
            };
            (0..count_elements(&array.values)).map(get_flat_index).collect()
        });
        Coordinates { shape: self.matrix_shape, rows, columns }
    }

    /// Restores the array's axes in a reduction of each row, which may have a trailing axis.
    pub fn unflatten_reduction(
        &self,
        result: Tensor<Dyn>,
        keeps_dims: bool,
    ) -> Result<Tensor<Dyn>> {
        let get_extent = |(axis, &extent): (usize, &usize)| {
            if self.axis_groups[0].contains(&axis) { Some(extent) } else { keeps_dims.then_some(1) }
        };
        let mut shape: Vec<_> = self.shape.iter().enumerate().filter_map(get_extent).collect();
        shape.extend(&result.shape()[1 + usize::from(keeps_dims)..]);
        Ok(result.reshape(&shape)?)
    }

    /// Restores the array's axes in a scan of each row.
    pub fn unflatten_scan(&self, result: Tensor<Dyn>) -> Result<Tensor<Dyn>> {
        let order = self.axis_groups.concat();
        let shape: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
        let inverse_order = argsort(order.len(), &|index| order[index] as u64);
        Ok(Tensor::from_view(result.reshape(&shape)?.view().permuted(&inverse_order)?)?)
    }
}
