//! Weakly connected components: each node takes the least label of its neighbours, in both directions.

use kernels::Result;
use kernels::graph::{Graph, src};

/// Returns the lowest node id of each node's component.
fn label_components(graph: &Graph<'_>) -> Result<Vec<u32>> {
    let reversed = graph.reversed();
    let mut labels = Vec::from_iter(0..graph.num_dst() as u32);
    let mut previous = Vec::new();
    while labels != previous {
        previous.clone_from(&labels);
        graph.min(src(&previous)).accumulate_into(&mut labels)?;
        reversed.min(src(&previous)).accumulate_into(&mut labels)?;
    }
    Ok(labels)
}

fn label_example_components() -> Result<Vec<u32>> {
    label_components(&Graph::from_edges(&[4, 4, 2, 6], &[0, 2, 5, 1], 7, 7)?)
}

fn main() -> Result<()> {
    println!("{:?}", label_example_components()?);
    Ok(())
}

#[test]
fn joins_nodes_against_edge_direction_and_keeps_isolated_node() -> Result<()> {
    assert_eq!(label_example_components()?, [0, 1, 0, 3, 0, 0, 1]);
    Ok(())
}
