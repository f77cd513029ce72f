//! The reduce family and the `shape` module, against an oracle that shares no code with them.

#![cfg(feature = "reduce")]

mod bool_search;
mod calls;
mod cases;
mod conditioning;
mod coo;
mod erased;
mod errors;
mod fuzz;
#[path = "../support/guarded.rs"]
mod guarded;
#[path = "../support/ill_conditioned.rs"]
mod ill_conditioned;
mod large_offsets;
mod memory;
mod monoids;
mod numerics;
mod oracle;
mod properties;
mod random;
mod sample;
mod shape;
mod stored_partials;
mod threads;

use proptest::test_runner::{Config, RngSeed};

/// A fixed seed. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override the case count and the seed.
fn create_proptest_config(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(1);
    Config { cases, rng_seed, failure_persistence: None, max_shrink_iters: 0, ..Config::default() }
}
