//! Generates graphs, and converts a file's ids and weights for a tuple.

use anyhow::{Context, Result, bail, ensure};
use kernels::graph::{Graph, MAX_COUNT, Selector};
use kernels::{Dyn, Tensor};
use kernels_spec::IndexType;

use super::Arguments;
use crate::files::{EdgeList, Ids, gather_rows};
use crate::sort::argsort;

/// Generates an unsorted graph with a heavy-tailed degree distribution. `get_row_count` returns the
/// node or edge count that an input array requires.
pub fn generate(
    arguments: &Arguments,
    get_row_count: impl Fn(Selector) -> Option<usize>,
    rng: &mut fastrand::Rng,
) -> Result<EdgeList> {
    let num_src =
        get_row_count(Selector::Src).or(get_row_count(Selector::Dst)).unwrap_or(arguments.nodes);
    let num_dst = get_row_count(Selector::Dst).unwrap_or(num_src);
    let edge_count =
        get_row_count(Selector::Edge).or(arguments.edges).unwrap_or(num_dst.saturating_mul(10));
    ensure!(
        num_src.max(num_dst).max(edge_count) <= MAX_COUNT,
        "a graph has at most {MAX_COUNT} nodes and edges"
    );
    ensure!(edge_count == 0 || num_src.min(num_dst) > 0, "a graph with edges needs nodes");
    let mut generate_ids = |node_count: usize| {
        // Multiplying by a large prime scatters the high-degree nodes over the id range.
        let generate_id = |_| {
            ((rng.f64().powi(2) * node_count as f64) as u64 * 4_294_967_291 % node_count as u64)
                as i64
        };
        Ok::<_, kernels::Error>(Ids::I64(Tensor::from_fn(&[edge_count], generate_id)?.into_vec()))
    };
    Ok(EdgeList {
        num_src,
        num_dst,
        src: generate_ids(num_src)?,
        dst: generate_ids(num_dst)?,
        ..EdgeList::default()
    })
}

pub fn convert_ids(edges: &mut EdgeList, index: IndexType) -> Result<()> {
    for ids in [&mut edges.src, &mut edges.dst] {
        match (&*ids, index) {
            (Ids::I32(_), IndexType::I64) => _ = ids.widen(),
            (Ids::I64(i64_ids), IndexType::I32) => {
                let i32_ids = i64_ids.iter().map(|&id| i32::try_from(id)).collect::<Result<_, _>>();
                *ids = Ids::I32(i32_ids.context("a node id needs index=i64")?);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Sorts `weights` by destination, which is the order of the segments.
pub fn sort_by_destination(weights: &Tensor<Dyn>, dst: &Ids) -> Result<Tensor<Dyn>> {
    let order = argsort(dst.len(), &|edge| dst.get(edge).cast_unsigned());
    Ok(gather_rows(weights, order.len(), &|index| order[index])?)
}

pub fn build(edges: &EdgeList) -> Result<Graph<'static>> {
    Ok(match (&edges.src, &edges.dst) {
        (Ids::I32(src), Ids::I32(dst)) => {
            Graph::from_edges(src, dst, edges.num_src, edges.num_dst)?
        }
        (Ids::I64(src), Ids::I64(dst)) => {
            Graph::from_edges(src, dst, edges.num_src, edges.num_dst)?
        }
        _ => bail!("the sources and destinations have different types"),
    })
}
