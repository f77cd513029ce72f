//! Bellman-Ford: each step lowers a node's distance to the least `distance[src] + length[edge]`.

use kernels::Result;
use kernels::graph::{Graph, edge, src};

/// Under a minimum an integer sum saturates, so this distance stays as it is.
const UNREACHABLE: i32 = i32::MAX;

/// `lengths` must not be negative.
fn compute_distances(graph: &Graph<'_>, lengths: &[i32], start: usize) -> Result<Vec<i32>> {
    let mut distances = vec![UNREACHABLE; graph.num_dst()];
    distances[start] = 0;
    let mut previous = Vec::new();
    while distances != previous {
        previous.clone_from(&distances);
        graph.min(src(&previous) + edge(lengths)).accumulate_into(&mut distances)?;
    }
    Ok(distances)
}

fn compute_example_distances() -> Result<Vec<i32>> {
    let graph = Graph::from_edges(&[0, 0, 1, 2, 4, 4], &[1, 2, 3, 1, 0, 5], 6, 6)?;
    compute_distances(&graph, &[7, 2, 1, 3, 1, 9], 0)
}

fn main() -> Result<()> {
    println!("{:?}", compute_example_distances()?);
    Ok(())
}

#[test]
fn finds_multi_hop_path_and_skips_unreachable_nodes() -> Result<()> {
    assert_eq!(compute_example_distances()?, [0, 5, 2, 6, UNREACHABLE, UNREACHABLE]);
    Ok(())
}
