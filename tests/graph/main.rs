//! The graph family against an oracle that shares no code with it.
#![cfg(feature = "graph")]

mod accumulation;
mod accumulation_checks;
mod bounds;
mod calls;
mod cases;
mod conditioning;
mod determinism;
mod errors;
mod expressions;
mod extension;
#[path = "../support/guarded.rs"]
mod guarded;
#[path = "../support/ill_conditioned.rs"]
#[expect(dead_code, reason = "the reductions use the rest")]
mod ill_conditioned;
mod interop;
mod layouts;
mod numerics;
mod properties;
mod random_expressions;
mod scatter;
mod sizes;
mod structure;
mod test_case;
mod tuples;
