//! Graphs and segments from CUDA tensors, whose indices stay on their GPU.
//!
//! Each function returns `None` if the indices must be read on the host instead.

use kernels::cuda::{Stream, View};
use kernels::graph::{Graph, Segments};
use kernels::{DType, Dyn};
use pyo3::prelude::*;

use super::structure::Kind;
use crate::array::Array;
use crate::cuda;
use crate::error::{Result, parse_count};

/// An index array on any device.
pub struct Indices<'a, 'py> {
    argument: &'static str,
    object: &'a Bound<'py, PyAny>,
    array: Array,
}

impl<'a, 'py> Indices<'a, 'py> {
    pub fn new(argument: &'static str, object: &'a Bound<'py, PyAny>) -> Result<Self> {
        Ok(Self { argument, object, array: Array::new(argument, object)? })
    }

    /// Waits for a CUDA tensor, and copies it.
    pub fn into_host(self) -> Result<Array> {
        match self.array.cuda_ordinal() {
            None => Ok(self.array),
            Some(_) => Array::new_on_host(self.argument, self.object),
        }
    }
}

/// Whether all are 1-D tensors of PyTorch's index dtypes on one GPU.
fn are_on_device(arrays: &[&Indices<'_, '_>]) -> bool {
    let ordinal = arrays[0].array.cuda_ordinal();
    arrays.iter().all(|Indices { array, .. }| {
        let is_index = matches!(array.dtype, DType::I32 | DType::I64) && array.shape.len() == 1;
        is_index && ordinal.is_some() && array.cuda_ordinal() == ordinal
    })
}

/// Returns `explicit_count`, or else waits for the largest id plus one. `None` if that finds a
/// negative id, which the host reports as an exception.
fn resolve_count(
    argument: &str,
    explicit_count: Option<i128>,
    Indices { object, array, .. }: &Indices<'_, '_>,
) -> Result<Option<usize>> {
    if explicit_count.is_some() || array.element_count() == 0 {
        return parse_count(argument, explicit_count.unwrap_or(0)).map(Some);
    }
    let bounds = object.call_method0("aminmax")?;
    let read_bound = |index: usize| bounds.get_item(index)?.call_method0("item")?.extract::<i64>();
    Ok(if read_bound(0)? < 0 { None } else { Some(read_bound(1)? as usize + 1) })
}

/// Calls `create` on PyTorch's current stream.
fn build<const N: usize>(
    arrays: [&Indices<'_, '_>; N],
    create: impl FnOnce(&Stream, [View<'_, Dyn>; N]) -> kernels::Result<Kind> + Send,
) -> Result<Option<Kind>> {
    if !are_on_device(&arrays) {
        return Ok(None);
    }
    let (py, arrays) = (arrays[0].object.py(), arrays.map(|ids| (ids.argument, &ids.array)));
    let stream = cuda::get_current_stream(py, arrays)?.expect("the arrays are on a GPU");
    let views = arrays.iter().map(|(name, array)| array.cuda_view(name));
    let views = views.collect::<Result<Vec<_>>>()?.try_into().expect("there are `N` views");
    cuda::run(py, || Ok(Some(create(&stream, views)?)))
}

pub fn from_edges(
    [src, dst]: [&Indices<'_, '_>; 2],
    num_src: Option<i128>,
    num_dst: Option<i128>,
) -> Result<Option<Kind>> {
    if !are_on_device(&[src, dst]) {
        return Ok(None);
    }
    let (Some(src_count), Some(dst_count)) =
        (resolve_count("num_src", num_src, src)?, resolve_count("num_dst", num_dst, dst)?)
    else {
        return Ok(None);
    };
    let [num_src, num_dst] = match num_src.or(num_dst) {
        Some(_) => [src_count, dst_count],
        None => [src_count.max(dst_count); 2],
    };
    build([src, dst], |stream, [src, dst]| {
        Ok(Kind::Graph(Graph::from_device_edges(stream, src, dst, num_src, num_dst)?.into()))
    })
}

pub fn from_compressed(
    arrays: [&Indices<'_, '_>; 2],
    minor_count: usize,
    is_by_row: bool,
) -> Result<Option<Kind>> {
    build(arrays, |stream, [indptr, indices]| {
        let graph = Graph::from_device_csr(stream, indptr, indices, minor_count)?;
        Ok(Kind::Graph(if is_by_row { graph } else { graph.reversed() }.into()))
    })
}

pub fn from_offsets(offsets: &Indices<'_, '_>, row_count: Option<usize>) -> Result<Option<Kind>> {
    let Some(row_count) = row_count else { return Ok(None) };
    build([offsets], |stream, [offsets]| {
        Ok(Kind::Segments(Segments::from_device_offsets(stream, offsets, row_count)?.into()))
    })
}

pub fn from_index(index: &Indices<'_, '_>, group_count: Option<usize>) -> Result<Option<Kind>> {
    let Some(group_count) = group_count else { return Ok(None) };
    build([index], |stream, [index]| {
        Ok(Kind::Segments(Segments::from_device_index(stream, index, group_count)?.into()))
    })
}
