//! Converts the contents of any file to a graph.

use kernels::{Complex64, Dyn, Tensor};

use super::contents::Format;
use super::error::{ParseError, bail};
use super::ids::implied_node_count;
use super::{Contents, DataFile, Entries, Ids, for_each_block, gather_rows};

/// The node count allowed on each side regardless of the edge count.
const BASE_NODE_LIMIT: usize = 1 << 24;

/// A larger graph may have this many nodes per edge. Kernels allocate per node, so without a limit
/// one mistyped id in a tiny file would exhaust memory.
const MAX_NODES_PER_EDGE: usize = 16;

/// Edge `i` goes from `src[i]` to `dst[i]`. Both id lists have the same integer type.
#[derive(Debug, Default, PartialEq)]
pub struct EdgeList {
    pub num_src: usize,
    pub num_dst: usize,
    pub src: Ids,
    pub dst: Ids,
    /// One row for each edge.
    pub weights: Option<Tensor<Dyn>>,
    /// How many of the last edges are reverse edges that the file does not list.
    pub added_edge_count: usize,
    /// As in [`Metadata`](super::Metadata).
    pub unused: Vec<String>,
    pub weight_candidates: Vec<String>,
}

impl EdgeList {
    pub(super) fn new(
        file: DataFile,
        format: Format,
        is_undirected: Option<bool>,
    ) -> Result<Self, ParseError> {
        let DataFile { contents, metadata } = file;
        let edges = match contents {
            Contents::Edges(edges) => edges,
            Contents::Matrix(matrix) => transpose(matrix),
            Contents::Coo(array) => {
                bail!("a graph needs a 2-d array, but this one has shape {:?}", array.shape)
            }
            Contents::Dense(array) if format == Format::Npy && could_be_id_pairs(&array) => {
                let shape = array.shape();
                bail!(
                    "integers of shape {shape:?} could be pairs of node ids or an adjacency \
                     matrix; save ids with numpy.savez(path, src=..., dst=...), or a matrix \
                     as floats"
                )
            }
            Contents::Dense(array) => transpose(dense_to_coo(array)?),
        };
        let Entries { shape: [num_src, num_dst], rows: src, columns: dst, values: weights } = edges;
        let (unused, weight_candidates) = (metadata.unused, metadata.weight_candidates);
        let mut graph = Self {
            num_src,
            num_dst,
            src,
            dst,
            weights,
            added_edge_count: 0,
            unused,
            weight_candidates,
        };
        graph.check_node_count()?;
        graph.apply_direction(metadata.direction, is_undirected)?;
        Ok(graph)
    }

    fn check_node_count(&self) -> Result<(), ParseError> {
        let (node_count, edge_count) = (self.num_src.max(self.num_dst), self.src.len());
        let limit = BASE_NODE_LIMIT.max(edge_count.saturating_mul(MAX_NODES_PER_EDGE));
        if node_count <= limit {
            return Ok(());
        }
        let excess =
            format!("{node_count} nodes, but an edge count of {edge_count} allows at most {limit}");
        let implied_count = implied_node_count([&self.src, &self.dst]);
        if implied_count > limit {
            bail!(
                "node id {} (counting from 0) is in a graph of {excess}; correct the id, or \
                 renumber the nodes without gaps",
                implied_count - 1
            );
        }
        bail!("the file declares {excess}; correct the declared size")
    }
}

fn transpose(matrix: Entries) -> Entries {
    let Entries { shape: [row_count, column_count], rows, columns, values } = matrix;
    Entries { shape: [column_count, row_count], rows: columns, columns: rows, values }
}

fn could_be_id_pairs(array: &Tensor<Dyn>) -> bool {
    let dtype = array.dtype();
    matches!(array.shape(), [2, _] | [_, 2]) && (dtype.is_signed() || dtype.is_unsigned())
}

fn dense_to_coo(array: Tensor<Dyn>) -> Result<Entries, ParseError> {
    let [row_count, column_count] = *array.shape() else {
        bail!("a graph needs a 2-d array, but this one has shape {:?}", array.shape())
    };
    let len = row_count * column_count;
    let (mut indices, mut start) = (Vec::new(), 0);
    for_each_block::<Complex64>(&array, 0..len, &mut |block| {
        for (index, &value) in (start..).zip(block) {
            if value != Complex64::ZERO {
                indices.push(index);
            }
        }
        start += block.len();
    });
    let values = gather_rows(&array.reshape(&[len])?, indices.len(), &|entry| indices[entry])?;
    let rows = indices.iter().map(|index| (index / column_count) as i64).collect();
    let columns = indices.iter().map(|index| (index % column_count) as i64).collect();
    Ok(Entries::new([row_count, column_count], [rows, columns], Some(values)))
}
