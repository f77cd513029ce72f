//! Adds the reverse edges that an undirected graph does not list.

use rayon::slice::ParallelSliceMut;

use super::error::{ParseError, bail};
use super::{Direction, EdgeList, Ids, cast_to_f64, gather_rows};

impl EdgeList {
    /// `is_undirected` overrides the `declared` direction.
    pub(super) fn apply_direction(
        &mut self,
        declared: Direction,
        is_undirected: Option<bool>,
    ) -> Result<(), ParseError> {
        let all_edges = 0..self.src.len();
        let undirected_edges = match (declared, is_undirected) {
            (Direction::Mirrored { stored_count, .. }, Some(false)) => {
                return self.truncate(stored_count);
            }
            (Direction::Mirrored { stored_count, is_real_symmetric: true }, _) => {
                // Some writers store both triangles under a symmetric banner.
                let is_off_diagonal = |&edge: &usize| self.src.get(edge) != self.dst.get(edge);
                let stored = (0..stored_count).filter(is_off_diagonal);
                let lower_count =
                    stored.filter(|&edge| self.src.get(edge) < self.dst.get(edge)).count();
                if lower_count == 0 || lower_count == all_edges.len() - stored_count {
                    return Ok(());
                }
                self.truncate(stored_count)?;
                let unpaired = self.find_unpaired_by_weight((0..stored_count).collect());
                return self.append_reverse_edges(&unpaired);
            }
            (Direction::Mirrored { .. }, _)
            | (_, Some(false))
            | (Direction::Directed | Direction::Bipartite, None) => return Ok(()),
            (Direction::Bipartite, Some(true)) => bail!(
                "--undirected needs one node set, but the file is bipartite: its sources and \
                 destinations are numbered separately"
            ),
            (Direction::Contradictory, None) => bail!(
                "the file declares itself both directed and undirected; pass --directed or \
                 --undirected"
            ),
            (Direction::Mixed(flags), None) => all_edges.filter(|&edge| flags[edge]).collect(),
            (Direction::Undirected, None) | (_, Some(true)) => all_edges.collect(),
        };
        let Self { num_src, num_dst, .. } = *self;
        if num_src != num_dst {
            bail!(
                "an undirected graph needs one node set, but there are {num_src} sources and \
                 {num_dst} destinations; --directed reads the edges as listed"
            );
        }
        // Pairing equal weights first decides which of several parallel edges lacks its reverse.
        let mut unpaired = self.find_unpaired_by_weight(undirected_edges);
        if self.weights.is_some() {
            unpaired = find_unpaired([&self.src, &self.dst], unpaired, &|_| 0);
        }
        self.append_reverse_edges(&unpaired)
    }

    fn find_unpaired_by_weight(&self, edges: Vec<usize>) -> Vec<usize> {
        let weights = self.weights.as_ref().filter(|weights| weights.shape().len() == 1);
        let weights = weights.map(cast_to_f64);
        let get_bits = |edge: usize| weights.as_ref().map_or(0, |weights| weights[edge].to_bits());
        find_unpaired([&self.src, &self.dst], edges, &get_bits)
    }

    fn append_reverse_edges(&mut self, edges: &[usize]) -> Result<(), ParseError> {
        let listed_count = self.src.len();
        self.src.reserve(edges.len())?;
        self.dst.reserve(edges.len())?;
        for &edge in edges {
            self.src.push(self.dst.get(edge));
            self.dst.push(self.src.get(edge));
        }
        if let Some(weights) = &mut self.weights {
            let get_index =
                |edge: usize| edge.checked_sub(listed_count).map_or(edge, |added| edges[added]);
            *weights = gather_rows(weights, self.src.len(), &get_index)?;
        }
        self.added_edge_count = edges.len();
        Ok(())
    }

    fn truncate(&mut self, edge_count: usize) -> Result<(), ParseError> {
        (self.src, self.dst) =
            (self.src.copy_range(0..edge_count), self.dst.copy_range(0..edge_count));
        if let Some(weights) = &mut self.weights {
            *weights = gather_rows(weights, edge_count, &|edge| edge)?;
        }
        Ok(())
    }
}

/// Those of `edges` that no opposite edge with the same `get_tag` pairs with, in ascending order.
/// Parallel edges pair one to one, and a self loop is its own reverse.
fn find_unpaired(
    [src, dst]: [&Ids; 2],
    mut edges: Vec<usize>,
    get_tag: &dyn Fn(usize) -> u64,
) -> Vec<usize> {
    edges.retain(|&edge| src.get(edge) != dst.get(edge));
    let is_ascending = |edge: usize| src.get(edge) < dst.get(edge);
    // Fast path: the file lists one triangle of the adjacency matrix.
    if edges.array_windows().all(|&[edge, next]| is_ascending(edge) == is_ascending(next)) {
        return edges;
    }
    let to_sort_key = |edge| {
        let (source, destination) = (src.get(edge), dst.get(edge));
        ((source.min(destination), source.max(destination), get_tag(edge)), edge)
    };
    let mut sorted: Vec<_> = edges.into_iter().map(to_sort_key).collect();
    sorted.par_sort_unstable();

    let mut is_unpaired = vec![false; src.len()];
    for group in sorted.chunk_by(|left, right| left.0 == right.0) {
        let edges = group.iter().map(|&(_, edge)| edge);
        let ascending_count = edges.clone().filter(|&edge| is_ascending(edge)).count();
        let pair_count = ascending_count.min(group.len() - ascending_count);
        let has_ascending_excess = ascending_count > pair_count;
        let majority = edges.filter(|&edge| is_ascending(edge) == has_ascending_excess);
        majority.skip(pair_count).for_each(|edge| is_unpaired[edge] = true);
    }
    (0..src.len()).filter(|&edge| is_unpaired[edge]).collect()
}
