//! Two layers' aggregations, each fused into one loop: GINE's by an op in Rust, and a gated one by an op
//! in the spec.

use kernels::View;
use kernels::graph::{Call, Graph, Message, dst, edge, src};

kernels::ops! {
    pub ReluAdd { value: |a, b| (a + b).relu() }
}

kernels::specs!("specs/gine.toml");

/// What a GINE layer adds to each node before its perceptron.
pub fn aggregate<'a>(
    graph: &'a Graph<'_>,
    nodes: View<'a, f32>,
    edges: View<'a, f32>,
) -> Call<'a, 'a, f32> {
    graph.sum(Message::new(ReluAdd, src(nodes), edge(edges)))
}

/// The sum of `sigmoid(query + key) * value`. The expression finds the spec's op `gated` by its form.
pub fn aggregate_gated<'a>(
    graph: &'a Graph<'_>,
    [query, key, value]: [View<'a, f32>; 3],
) -> Call<'a, 'a, f32> {
    graph.sum((dst(query) + src(key)).sigmoid() * src(value))
}
