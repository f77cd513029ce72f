//! Graphs and segments. Each owns a copy of its indices, which Python cannot modify.

use std::sync::Arc;

use kernels::graph::{Graph, Segments};
use kernels::{DType, Tensor};
use pyo3::prelude::*;

use super::device_structure::{self, Indices};
use crate::array::{Array, Library, Output};
use crate::error::{Error, Result, parse_count};
use crate::threads;

const MAPPING_NAMES: [&str; 3] = ["lhs_mapping", "rhs_mapping", "out_mapping"];

/// The graph or segments that a graph call runs on, with optional row mappings.
#[pyclass(frozen, weakref, module = "kernels_rs._native")]
pub struct Structure {
    pub kind: Kind,
    /// For each operand, the map from node or edge id to input row.
    pub mappings: [Option<Tensor<i64>>; 2],
    /// The map from node or edge id to output row, and the output's row count.
    pub out_mapping: Option<(Tensor<i64>, usize)>,
}

pub enum Kind {
    Graph(Arc<Graph<'static>>),
    Segments(Box<Segments<'static>>),
}

/// `with_index_type!(argument, array, I => body)` evaluates `body` with `I` as the array's element
/// type.
macro_rules! with_index_type {
    ($argument:expr, $array:expr, $index:ident => $body:expr) => {
        with_index_type!($argument, $array, $index => $body, I32 i32, I64 i64, U32 u32, U64 u64)
    };
    ($argument:expr, $array:expr, $index:ident => $body:expr, $($dtype:ident $type:ty),+) => {
        match $array.dtype {
            $(DType::$dtype => {
                type $index = $type;
                $body
            })+
            found => {
                let expected = [$(stringify!($type)),+].join(", ");
                Err(Error::dtype_error($argument, &expected, found))
            }
        }
    };
}

/// `with_indices!(a, b => body)` evaluates `body` with each array rebound to a typed copy of it.
macro_rules! with_indices {
    ($($array:ident),+ => $body:expr) => {{
        let (argument, first) = [$((stringify!($array), &$array)),+][0];
        with_index_type!(argument, first, I => {
            $(let $array = &*$array.copy_1d::<I>(stringify!($array))?;)+
            Ok($body)
        })
    }};
}

/// Returns `explicit_count`, or else the largest of `ids` plus one.
fn resolve_count<I: Copy + Ord + Into<i128>>(
    argument: &str,
    explicit_count: Option<i128>,
    ids: &[I],
) -> Result<usize> {
    let infer_count = || ids.iter().copied().max().map_or(0, |max_id| (max_id.into() + 1).max(0));
    parse_count(argument, explicit_count.unwrap_or_else(infer_count))
}

/// The default `group_count` is the largest index plus one.
pub fn copy_groups(index: &Array, group_count: Option<usize>) -> Result<Segments<'static>> {
    with_index_type!("index", index, I => {
        Ok(Segments::from_copied_index(&index.to_slice::<I>("index")?, group_count)?)
    })
}

/// As [`copy_groups`], for one call. A copy of `index` is made only if the call sorts it.
pub fn with_borrowed_groups<T>(
    index: &Array,
    group_count: Option<usize>,
    visit: impl FnOnce(&Segments<'_>) -> Result<T>,
) -> Result<T> {
    with_index_type!("index", index, I => {
        let ids = &*index.to_slice::<I>("index")?;
        let group_count = resolve_count("num_groups", group_count.map(|count| count as i128), ids)?;
        visit(&Segments::from_deferred_index(ids, group_count)?)
    })
}

fn build_structure(
    py: Python<'_>,
    ids: &Array,
    make_kind: impl FnOnce() -> Result<Kind> + Send,
) -> Result<Structure> {
    let kind = threads::run(py, ids.library, ids.element_count(), make_kind)?;
    Ok(kind.into())
}

impl From<Kind> for Structure {
    fn from(kind: Kind) -> Self {
        Self { kind, mappings: [None, None], out_mapping: None }
    }
}

fn to_numpy(py: Python<'_>, mut ids: impl ExactSizeIterator<Item = usize>) -> Result<Py<PyAny>> {
    let tensor = Tensor::from_fn(&[ids.len()], |_| ids.next().unwrap_or_default() as i64)?;
    Output::from(tensor).into_python(py, Library::NumPy)
}

#[pymethods]
impl Structure {
    #[staticmethod]
    fn from_edges(
        py: Python<'_>,
        src: &Bound<'_, PyAny>,
        dst: &Bound<'_, PyAny>,
        num_src: Option<i128>,
        num_dst: Option<i128>,
    ) -> Result<Self> {
        let (src, dst) = (Indices::new("src", src)?, Indices::new("dst", dst)?);
        if let Some(kind) = device_structure::from_edges([&src, &dst], num_src, num_dst)? {
            return Ok(kind.into());
        }
        let (src, dst) = (src.into_host()?, dst.into_host()?);
        build_structure(py, &src, || {
            // `Graph::from_edges` validates its own copy, so the indices can be borrowed.
            with_index_type!("src", src, I => {
                let (src, dst) = (&*src.to_slice::<I>("src")?, &*dst.to_slice::<I>("dst")?);
                let mut counts = [
                    resolve_count("num_src", num_src, src)?,
                    resolve_count("num_dst", num_dst, dst)?,
                ];
                if num_src.or(num_dst).is_none() {
                    counts = [counts[0].max(counts[1]); 2];
                }
                Ok(Kind::Graph(Graph::from_edges(src, dst, counts[0], counts[1])?.into()))
            })
        })
    }

    /// Builds a graph from a CSR matrix with `minor_count` columns if `is_by_row`, or else from a CSC
    /// matrix with `minor_count` rows.
    #[staticmethod]
    fn from_compressed(
        py: Python<'_>,
        indptr: &Bound<'_, PyAny>,
        indices: &Bound<'_, PyAny>,
        minor_count: usize,
        is_by_row: bool,
    ) -> Result<Self> {
        let (indptr, indices) =
            (Indices::new("indptr", indptr)?, Indices::new("indices", indices)?);
        if let Some(kind) =
            device_structure::from_compressed([&indptr, &indices], minor_count, is_by_row)?
        {
            return Ok(kind.into());
        }
        let (indptr, indices) = (indptr.into_host()?, indices.into_host()?);
        build_structure(py, &indices, || {
            with_index_type!("indptr", indptr, I => {
                // `into_owned` validates its copy of `indices`, so those can be borrowed.
                let (indptr, indices) = (indptr.copy_1d::<I>("indptr")?, indices.to_slice::<I>("indices")?);
                let make_graph = if is_by_row { Graph::from_csr } else { Graph::from_csc };
                Ok(Kind::Graph(make_graph(&indptr, &indices, minor_count)?.into_owned()?.into()))
            })
        })
    }

    /// The graph from the minor to the major axis of `pattern`. `None` unless that is CSR or CSC, and on
    /// the host.
    #[cfg(feature = "reduce")]
    #[staticmethod]
    fn from_pattern(py: Python<'_>, pattern: &crate::reduce::Pattern) -> Result<Option<Self>> {
        let Some((offsets, indices, minor_count)) = pattern.get_compressed_arrays() else {
            return Ok(None);
        };
        threads::run(py, Library::NumPy, indices.shape()[0], || {
            let graph = Graph::from_csr_views(&offsets.view(), &indices.view(), minor_count)?;
            Ok(Some(Kind::Graph(graph.into_owned()?.into()).into()))
        })
    }

    #[staticmethod]
    fn from_lengths(py: Python<'_>, lengths: &Bound<'_, PyAny>) -> Result<Self> {
        let lengths = Array::new_on_host("lengths", lengths)?;
        build_structure(
            py,
            &lengths,
            || with_indices!(lengths => Kind::Segments(Segments::from_lengths(lengths)?.into())),
        )
    }

    /// With `row_count`, which must be the last offset, a CUDA tensor is not read on the host.
    #[staticmethod]
    #[pyo3(signature = (offsets, row_count = None))]
    fn from_offsets(
        py: Python<'_>,
        offsets: &Bound<'_, PyAny>,
        row_count: Option<usize>,
    ) -> Result<Self> {
        let offsets = Indices::new("offsets", offsets)?;
        if let Some(kind) = device_structure::from_offsets(&offsets, row_count)? {
            return Ok(kind.into());
        }
        let offsets = offsets.into_host()?;
        build_structure(py, &offsets, || {
            with_indices!(offsets => {
                Kind::Segments(Segments::from_offsets(offsets)?.into_owned()?.into())
            })
        })
    }

    #[staticmethod]
    fn from_index(
        py: Python<'_>,
        index: &Bound<'_, PyAny>,
        group_count: Option<i128>,
    ) -> Result<Self> {
        let index = Indices::new("index", index)?;
        let group_count = group_count.map(|count| parse_count("dim_size", count)).transpose()?;
        if let Some(kind) = device_structure::from_index(&index, group_count)? {
            return Ok(kind.into());
        }
        let index = index.into_host()?;
        build_structure(py, &index, || Ok(Kind::Segments(copy_groups(&index, group_count)?.into())))
    }

    fn edge_subgraph(&self, py: Python<'_>, eids: &Bound<'_, PyAny>) -> Result<Self> {
        let (graph, eids) = (self.graph()?, Array::new_on_host("eids", eids)?);
        build_structure(
            py,
            &eids,
            || with_indices!(eids => Kind::Graph(graph.edge_subgraph(eids)?.into())),
        )
    }

    fn reversed(&self) -> Result<Self> {
        let kind = Kind::Graph(self.graph()?.reversed().into());
        Ok(Self { kind, mappings: [None, None], out_mapping: None })
    }

    /// Returns this graph with row mappings for lhs, rhs and the output, in that order.
    fn mapped(
        &self,
        mappings: [Option<Bound<'_, PyAny>>; 3],
        num_out: Option<i128>,
    ) -> Result<Self> {
        let copy_mapping = |argument, mapping: &Bound<'_, PyAny>| {
            let mapping = Array::new_on_host(argument, mapping)?;
            with_index_type!(argument, mapping, I => {
                let ids = mapping.to_slice::<I>(argument)?;
                Ok(Tensor::from_fn(&[ids.len()], |index| widen_index(ids[index]))?)
            }, I32 i32, I64 i64, U32 u32)
        };
        let [lhs, rhs, out] = std::array::from_fn(|index| {
            let argument = MAPPING_NAMES[index];
            mappings[index].as_ref().map(|mapping| copy_mapping(argument, mapping)).transpose()
        });
        let out_mapping = match out? {
            Some(mapping) => resolve_count("num_out", num_out, &mapping)
                .map(|row_count| Some((mapping, row_count)))?,
            None => None,
        };
        Ok(Self { kind: Kind::Graph(self.graph()?.clone()), mappings: [lhs?, rhs?], out_mapping })
    }

    /// The graph with only its operands' mappings, for per-edge results.
    fn without_out_mapping(&self) -> Result<Self> {
        let [lhs, rhs] =
            self.mappings.each_ref().map(|mapping| mapping.as_ref().map(Tensor::from_view));
        let mappings = [lhs.transpose()?, rhs.transpose()?];
        Ok(Self { kind: Kind::Graph(self.graph()?.clone()), mappings, out_mapping: None })
    }

    fn presort(&self, py: Python<'_>) -> Result<()> {
        threads::run(py, Library::NumPy, self.work_size(), || Ok(self.graph()?.presort()?))
    }

    fn edges(&self, py: Python<'_>) -> Result<(Py<PyAny>, Py<PyAny>)> {
        let edges = || self.graph().and_then(|graph| Ok(graph.edges()?));
        Ok((to_numpy(py, edges()?.map(|edge| edge.0))?, to_numpy(py, edges()?.map(|edge| edge.1))?))
    }

    /// The name and a copy of each index array that defines it: `src` and `dst` with any mappings,
    /// or the `index` of each row's segment.
    fn list_ids(&self, py: Python<'_>) -> Result<Vec<(&'static str, Py<PyAny>)>> {
        if let Kind::Segments(segments) = &self.kind {
            return Ok(vec![("index", to_numpy(py, segments.segment_ids()?)?)]);
        }
        let (src, dst) = self.edges(py)?;
        let mut ids = vec![("src", src), ("dst", dst)];
        let ([lhs, rhs], out) = (&self.mappings, self.out_mapping.as_ref().map(|(ids, _)| ids));
        for (name, mapping) in MAPPING_NAMES.into_iter().zip([lhs.as_ref(), rhs.as_ref(), out]) {
            if let Some(mapping) = mapping {
                ids.push((name, to_numpy(py, mapping.iter().map(|&row| row as usize))?));
            }
        }
        Ok(ids)
    }

    #[getter]
    fn has_mappings(&self) -> bool {
        self.mappings.iter().any(Option::is_some) || self.out_mapping.is_some()
    }

    /// The row count of the output mapping, or 0 without one.
    #[getter]
    fn num_out(&self) -> usize {
        self.out_mapping.as_ref().map_or(0, |&(_, row_count)| row_count)
    }

    fn degrees(&self, py: Python<'_>, incoming: bool) -> Result<Py<PyAny>> {
        let degrees = if incoming { Graph::in_degrees } else { Graph::out_degrees };
        let degrees =
            threads::run(py, Library::NumPy, self.work_size(), || Ok(degrees(self.graph()?)?))?;
        to_numpy(py, degrees.into_iter())
    }

    /// The source, destination and edge counts. For segments: 0, the segment count and the row
    /// count.
    #[getter]
    fn counts(&self) -> (usize, usize, usize) {
        match &self.kind {
            Kind::Graph(graph) => (graph.num_src(), graph.num_dst(), graph.num_edges()),
            Kind::Segments(segments) => (0, segments.count(), segments.rows()),
        }
    }
}

impl Structure {
    fn graph(&self) -> Result<&Arc<Graph<'static>>> {
        match &self.kind {
            Kind::Graph(graph) => Ok(graph),
            Kind::Segments(_) => Err(Error::type_error("g", "a graph", "segments")),
        }
    }

    /// The number of destinations and edges that a call traverses, regardless of its operands.
    pub fn work_size(&self) -> usize {
        let (_, dst_count, edge_count) = self.counts();
        dst_count + edge_count
    }
}

fn widen_index(row: impl Into<i64>) -> i64 {
    row.into()
}
