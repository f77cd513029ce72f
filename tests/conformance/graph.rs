//! Outputs, winners and gradients, as DGL computes them.

mod vector;

use kernels::Host;

use self::vector::Vector;
use crate::vectors::{HAS_SHIPPED_SPECS, Served, Vectors};

#[test]
fn graph_vectors() {
    let Some(vectors) = Vectors::read("graph") else { return };
    let mut served = Served::default();
    for case in &vectors.cases {
        served
            .check(case, |options| Vector { vectors: &vectors, case, on: &Host, options }.check());
    }

    let total = vectors.cases.len();
    let mapped =
        vectors.cases.iter().filter(|case| case["tensors"].to_string().contains("mapping")).count();
    println!("{total} graph vectors, {mapped} with mappings: {served:?}");
    assert_eq!(served.generic, total);
    assert!(!HAS_SHIPPED_SPECS || served.specialized == total - mapped, "{served:?}");
    assert!(!vectors.are_ours || (total, mapped) == (480, 30));
}
