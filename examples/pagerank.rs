//! PageRank by power iteration: each page divides its rank among its outgoing links.

use kernels::Result;
use kernels::graph::{Graph, src};

fn compute_pagerank(graph: &Graph<'_>, damping: f64) -> Result<Vec<f64>> {
    let out_degrees: Vec<f64> = graph.out_degrees()?.iter().map(|&count| count as f64).collect();
    let mut ranks = vec![1.0 / out_degrees.len() as f64; out_degrees.len()];
    for _ in 0..100 {
        let received = graph.sum(src(&ranks) / src(&out_degrees)).run()?;
        // The remaining rank (teleportation and dangling pages) is distributed uniformly.
        let base_rank = (1.0 - damping * received.iter().sum::<f64>()) / out_degrees.len() as f64;
        ranks = received.iter().map(|incoming_rank| damping * incoming_rank + base_rank).collect();
    }
    Ok(ranks)
}

fn main() -> Result<()> {
    let web = Graph::from_edges(&[0, 0, 1, 2, 3, 3], &[1, 2, 2, 0, 2, 4], 5, 5)?;
    println!("{:.4?}", compute_pagerank(&web, 0.85)?);
    Ok(())
}

#[test]
fn dangling_page_preserves_total_rank() -> Result<()> {
    let ranks = compute_pagerank(&Graph::from_edges(&[0], &[1], 2, 2)?, 0.5)?;
    assert!((ranks[0] - 0.4).abs() < 1e-12 && (ranks[1] - 0.6).abs() < 1e-12, "{ranks:?}");
    Ok(())
}
