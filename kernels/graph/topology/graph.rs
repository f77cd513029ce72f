//! [`Graph`] and its COO, CSR and CSC constructors.

use std::fmt;
use std::sync::Arc;

use super::ids::{CowIds, check_count};
use super::index_arrays::{DST, EdgeIndices, IndexArray, IndexSource, SRC, Topology};
use crate::tensor::index::{Index, IndexSlice};
use crate::{Dyn, Error, Result, View, parallel};

/// Edges from `num_src` source nodes to `num_dst` destination nodes.
///
/// The two sides have ids of their own, so a graph may be bipartite. Parallel edges and self loops
/// are ordinary edges. An edge's id is its position in the arrays that the graph was built from,
/// and every array with a row per edge is in that order.
///
/// Indices are checked once, when the graph is built. Sorted orders and partitions are made when a
/// call first needs them, and kept.
#[derive(Clone)]
pub struct Graph<'a> {
    pub(crate) topology: Arc<Topology<'a>>,
}

impl Graph<'static> {
    /// Builds a graph from COO arrays, which it copies: edge `e` runs from `src[e]` to `dst[e]`.
    ///
    /// ```
    /// let graph = kernels::graph::Graph::from_edges(&[0, 1, 2], &[1, 1, 0], 3, 2)?;
    /// assert_eq!(graph.in_degrees()?, [1, 2]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    pub fn from_edges<I: Index>(
        src: &[I],
        dst: &[I],
        num_src: usize,
        num_dst: usize,
    ) -> Result<Self> {
        Self::from_coo(IndexSlice::new(src), IndexSlice::new(dst), num_src, num_dst)
    }

    /// As [`from_edges`](Self::from_edges), from contiguous 1-D arrays of one index dtype.
    pub fn from_edge_views(
        src: &View<'_, Dyn>,
        dst: &View<'_, Dyn>,
        num_src: usize,
        num_dst: usize,
    ) -> Result<Self> {
        Error::check_dtype("dst", src.dtype(), dst.dtype())?;
        Self::from_coo(
            IndexSlice::from_view("src", src)?,
            IndexSlice::from_view("dst", dst)?,
            num_src,
            num_dst,
        )
    }

    fn from_coo(
        src: IndexSlice<'_>,
        dst: IndexSlice<'_>,
        num_src: usize,
        num_dst: usize,
    ) -> Result<Self> {
        check_count("src", src.len())?;
        Error::check_length("dst", src.len(), dst.len())?;
        check_count("num_src", num_src)?;
        check_count("num_dst", num_dst)?;
        let index_arrays = [
            Some(IndexArray::copy("src", src, Some(num_src))?),
            Some(IndexArray::copy("dst", dst, Some(num_dst))?),
            None,
        ];
        Ok(Self {
            topology: Arc::new(Topology {
                edge_count: src.len(),
                index_type: src.index_type(),
                index_arrays,
            }),
        })
    }
}

impl<'a> Graph<'a> {
    /// Borrows a CSR matrix as the graph that sends from column to row: the sources of node `v`
    /// are `indices[indptr[v]..indptr[v + 1]]`, in any order.
    pub fn from_csr<P: Index, I: Index>(
        indptr: &'a [P],
        indices: &'a [I],
        num_src: usize,
    ) -> Result<Self> {
        Self::from_compressed(IndexSlice::new(indptr), IndexSlice::new(indices), "num_src", num_src)
    }

    /// As [`from_csr`](Self::from_csr), from contiguous 1-D arrays of any index dtypes.
    pub fn from_csr_views(
        indptr: &View<'a, Dyn>,
        indices: &View<'a, Dyn>,
        num_src: usize,
    ) -> Result<Self> {
        let indptr = IndexSlice::from_view("indptr", indptr)?;
        Self::from_compressed(
            indptr,
            IndexSlice::from_view("indices", indices)?,
            "num_src",
            num_src,
        )
    }

    /// Borrows a CSC matrix likewise: the destinations of node `u` are
    /// `indices[indptr[u]..indptr[u + 1]]`.
    pub fn from_csc<P: Index, I: Index>(
        indptr: &'a [P],
        indices: &'a [I],
        num_dst: usize,
    ) -> Result<Self> {
        let (indptr, indices) = (IndexSlice::new(indptr), IndexSlice::new(indices));
        Ok(Self::from_compressed(indptr, indices, "num_dst", num_dst)?.reversed())
    }

    fn from_compressed(
        indptr: IndexSlice<'a>,
        indices: IndexSlice<'a>,
        count_name: &'static str,
        count: usize,
    ) -> Result<Self> {
        check_count(count_name, count)?;
        let (offsets, edge_count) = indptr.check_offsets("indptr")?;
        Error::check_length("indices", edge_count, indices.len())?;
        let rows = IndexArray::from_offsets(CowIds::Borrowed(offsets));
        let index_arrays = [Some(IndexArray::check("indices", indices, count)?), Some(rows), None];
        Ok(Self {
            topology: Arc::new(Topology {
                edge_count,
                index_type: indices.index_type(),
                index_arrays,
            }),
        })
    }

    /// This graph with each edge's source and destination swapped: the transposed matrix.
    ///
    /// Edges keep their ids. It takes constant time: the two graphs share their indices, their
    /// sorted orders and their GPU buffers, including those that either one creates later.
    ///
    /// ```
    /// use kernels::graph::{Graph, src};
    ///
    /// let graph = Graph::from_edges(&[0, 1, 1], &[0, 0, 1], 3, 2)?;
    /// assert_eq!(*graph.reversed().sum(src(&[1, 10])).run()?, [1, 11, 0]);
    /// # Ok::<(), kernels::Error>(())
    /// ```
    #[must_use]
    pub fn reversed(&self) -> Self {
        let mut topology = Topology::clone(&self.topology);
        topology.index_arrays.swap(0, 1);
        Self { topology: topology.into() }
    }

    /// Returns this graph with copies of the arrays that it borrows.
    pub fn into_owned(self) -> Result<Graph<'static>> {
        Ok(Graph { topology: Arc::unwrap_or_clone(self.topology).into_owned()?.into() })
    }

    /// Sorts the edges by source and by destination now, rather than on first use of each order.
    pub fn presort(&self) -> Result<()> {
        let thread_count = parallel::get_thread_count(false);
        let order = |end| self.topology.get_edge_order(end, thread_count);
        let sort_count = self.topology.count_concurrent_sorts(thread_count);
        parallel::try_for_each(2, sort_count, |end| order([DST, SRC][end]).map(drop))?;
        let lists = [(DST, SRC), (DST, IndexSource::Edge), (SRC, DST), (SRC, IndexSource::Edge)];
        parallel::try_for_each(lists.len(), sort_count, |list| {
            let (group_by, index_source) = lists[list];
            order(group_by)?.ids(index_source).map(drop)
        })
    }

    /// The number of source nodes.
    pub fn num_src(&self) -> usize {
        self.topology.row_count(SRC)
    }

    /// The number of destination nodes.
    pub fn num_dst(&self) -> usize {
        self.topology.row_count(DST)
    }

    /// The number of edges.
    pub fn num_edges(&self) -> usize {
        self.topology.edge_count
    }

    /// How many edges reach each destination.
    pub fn in_degrees(&self) -> Result<Vec<usize>> {
        self.degrees(DST)
    }

    /// How many edges leave each source.
    pub fn out_degrees(&self) -> Result<Vec<usize>> {
        self.degrees(SRC)
    }

    /// The source and destination of each edge.
    pub fn edges(&self) -> Result<impl ExactSizeIterator<Item = (usize, usize)>> {
        let (src, dst) = (self.endpoint_ids(SRC).ids()?, self.endpoint_ids(DST).ids()?);
        Ok((0..self.num_edges()).map(move |edge| (src.get(edge), dst.get(edge))))
    }

    /// The graph of the listed edges, in that order, on the same nodes.
    pub fn edge_subgraph<I: Index>(&self, edges: &[I]) -> Result<Graph<'static>> {
        check_count("edges", edges.len())?;
        let (edges, _) = IndexSlice::new(edges).check("edges", self.num_edges())?;
        let select = |end| {
            IndexArray::gather(
                self.endpoint_ids(end).ids()?,
                edges,
                self.endpoint_ids(end).row_count,
            )
        };
        let index_arrays = [Some(select(SRC)?), Some(select(DST)?), None];
        Ok(Graph {
            topology: Arc::new(Topology {
                edge_count: edges.len(),
                index_type: self.topology.index_type,
                index_arrays,
            }),
        })
    }

    /// This graph with its edges sorted by destination, and the old id of each.
    ///
    /// Calls then read edge features front to back, which is faster when those are narrow.
    pub fn sorted_by_dst(&self) -> Result<(Graph<'static>, Vec<usize>)> {
        let old_ids = match self
            .topology
            .get_edge_order(DST, parallel::get_thread_count(false))?
            .ids(IndexSource::Edge)?
        {
            EdgeIndices::Explicit { ids, .. } => {
                try_collect_indexed(ids.len(), |position| ids.get(position))?
            }
            EdgeIndices::GroupRow | EdgeIndices::Position => {
                try_collect_indexed(self.num_edges(), |position| position)?
            }
        };
        Ok((self.edge_subgraph(&old_ids)?, old_ids))
    }

    pub(crate) fn endpoint_ids(&self, end: IndexSource) -> &IndexArray<'a> {
        self.topology.index_array(end).expect("a graph has both ends")
    }

    fn degrees(&self, end: IndexSource) -> Result<Vec<usize>> {
        let index_array = self.endpoint_ids(end);
        try_collect_indexed(
            index_array.row_count,
            index_array.degrees(parallel::get_thread_count(false))?,
        )
    }
}

fn try_collect_indexed(len: usize, element: impl Fn(usize) -> usize) -> Result<Vec<usize>> {
    let mut list = Vec::new();
    list.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { shape: vec![len] })?;
    list.extend((0..len).map(element));
    Ok(list)
}

impl fmt::Debug for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Graph({} -> {} nodes, {} edges)",
            self.num_src(),
            self.num_dst(),
            self.num_edges()
        )
    }
}
