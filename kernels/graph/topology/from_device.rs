//! Graphs and segments from indices that are on a GPU.

use std::sync::Arc;

use kernels_spec::IndexType;

use super::graph::Graph;
use super::ids::check_count;
use super::index_arrays::{IndexArray, Topology};
use super::segments::Segments;
use crate::cuda::indices::{CheckedIndices, count_indices};
use crate::cuda::{Stream, View};
use crate::{DataType, Dyn, Error, Result};

fn get_index_type(view: &View<'_, Dyn>) -> IndexType {
    if view.dtype().size() == size_of::<u32>() { IndexType::I32 } else { IndexType::I64 }
}

fn check_ids(
    stream: &Stream,
    argument: &'static str,
    view: &View<'_, Dyn>,
    row_count: usize,
) -> Result<IndexArray<'static>> {
    let ids = CheckedIndices::from_ids(stream, argument, view, row_count)?;
    Ok(IndexArray::from_device(ids, false))
}

fn check_offsets(
    stream: &Stream,
    argument: &'static str,
    view: &View<'_, Dyn>,
    edge_count: usize,
) -> Result<IndexArray<'static>> {
    let offsets = CheckedIndices::from_offsets(stream, argument, view, edge_count)?;
    Ok(IndexArray::from_device(offsets, true))
}

impl Graph<'static> {
    /// As [`from_edges`](Self::from_edges), from 1-D arrays of an index dtype on a GPU.
    ///
    /// They are copied, checked and later sorted on that GPU, and nothing waits for it. So an index
    /// out of range is not returned as an error: it fails a device-side assertion, which prints it
    /// and makes every later CUDA call of the process fail.
    ///
    /// ```no_run
    /// use kernels::cuda::{Stream, Tensor};
    /// use kernels::graph::{Graph, src};
    ///
    /// let stream = Stream::new(0)?;
    /// let (u, v) = (Tensor::upload(&stream, &[0, 1, 2])?, Tensor::upload(&stream, &[1, 1, 0])?);
    /// let graph = Graph::from_device_edges(&stream, u.view(), v.view(), 3, 2)?;
    /// let x = Tensor::upload(&stream, &[1.0f32, 2.0, 4.0])?;
    /// assert_eq!(*graph.on(&stream).sum(src(&x)).run()?.download()?, [4.0, 3.0]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn from_device_edges<I: DataType>(
        stream: &Stream,
        src: View<'_, I>,
        dst: View<'_, I>,
        num_src: usize,
        num_dst: usize,
    ) -> Result<Self> {
        let (src, dst) = (src.into_dyn(), dst.into_dyn());
        let edge_count = count_indices("src", &src)?;
        Error::check_dtype("dst", src.dtype(), dst.dtype())?;
        Error::check_length("dst", edge_count, count_indices("dst", &dst)?)?;
        check_count("num_src", num_src)?;
        check_count("num_dst", num_dst)?;
        let index_arrays = [
            Some(check_ids(stream, "src", &src, num_src)?),
            Some(check_ids(stream, "dst", &dst, num_dst)?),
            None,
        ];
        let index_type = get_index_type(&src);
        Ok(Self { topology: Arc::new(Topology { edge_count, index_type, index_arrays }) })
    }

    /// As [`from_csr`](Self::from_csr), but from arrays on a GPU, which it checks as
    /// [`from_device_edges`](Self::from_device_edges) does. For CSC, take the
    /// [`reversed`](Self::reversed) graph.
    pub fn from_device_csr<P: DataType, I: DataType>(
        stream: &Stream,
        indptr: View<'_, P>,
        indices: View<'_, I>,
        num_src: usize,
    ) -> Result<Self> {
        let (indptr, indices) = (indptr.into_dyn(), indices.into_dyn());
        let edge_count = count_indices("indices", &indices)?;
        let rows = check_offsets(stream, "indptr", &indptr, edge_count)?;
        let index_arrays =
            [Some(check_ids(stream, "indices", &indices, num_src)?), Some(rows), None];
        let index_type = get_index_type(&indices);
        Ok(Self { topology: Arc::new(Topology { edge_count, index_type, index_arrays }) })
    }
}

impl Segments<'static> {
    /// As [`from_index`](Self::from_index), but from an array on a GPU, which it checks as
    /// [`Graph::from_device_edges`] does.
    pub fn from_device_index<I: DataType>(
        stream: &Stream,
        index: View<'_, I>,
        count: usize,
    ) -> Result<Self> {
        let index = index.into_dyn();
        let groups = check_ids(stream, "index", &index, count)?;
        let topology = Topology::grouped(index.shape()[0], get_index_type(&index), groups);
        Ok(Self { topology: topology.into() })
    }

    /// As [`from_offsets`](Self::from_offsets), but from an array on a GPU, which it checks as
    /// [`Graph::from_device_edges`] does. The last offset must be `row_count`.
    pub fn from_device_offsets<I: DataType>(
        stream: &Stream,
        offsets: View<'_, I>,
        row_count: usize,
    ) -> Result<Self> {
        let offsets = offsets.into_dyn();
        let groups = check_offsets(stream, "offsets", &offsets, row_count)?;
        let topology = Topology::grouped(row_count, get_index_type(&offsets), groups);
        Ok(Self { topology: topology.into() })
    }
}
