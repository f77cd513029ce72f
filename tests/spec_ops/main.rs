//! Ops that specs define by a formula: their specializations, and the lookup of run-time expressions.

#![cfg(feature = "all-families")]

mod elementwise;
mod graph;
mod opt_level;

kernels::reducers! {
    Norm {
        identity: 0.0,
        combine: |x, y| (x * x + y * y).sqrt(),
        grad: |g, value, norm| g * value * V::select(norm.eq(norm.zero()), norm, norm.constant(1.0) / norm),
    }
}

kernels::specs!(
    "tests/spec_ops/ops.toml",
    "tests/spec_ops/graph.toml",
    "tests/spec_ops/elementwise.toml"
);
