//! Each mode, as MegDNN's plain path computes it.

#[path = "../elementwise/array.rs"]
#[expect(dead_code, reason = "the family's own tests use the rest")]
mod array;
#[path = "elementwise_case.rs"]
mod case;

use kernels::elementwise::apply;

use self::array::Memory;
use self::case::Vector;
use crate::vectors::{HAS_SHIPPED_SPECS, Served, Vectors};

#[test]
fn elementwise_vectors() {
    let Some(vectors) = Vectors::read("elementwise") else { return };
    let mut served = Served::default();
    for case in &vectors.cases {
        let vector = Vector::read(&vectors, case);
        let Vector { mode, inputs, expected, .. } = &vector;
        let call =
            apply(*mode, inputs.iter().map(Memory::operand)).output(expected.kind.encoding());
        assert_eq!(call.shape().unwrap(), expected.shape, "{}", case["id"]);

        served.check(case, |options| {
            let mut out = vector.blank();
            out.receive(&call.clone().options(options))?;
            vector.compare(&out, options);
            Ok(())
        });
    }

    let total = vectors.cases.len();
    println!("{total} elementwise vectors: {served:?}");
    assert_eq!(served.generic, total);
    assert!(!vectors.are_ours || total == 876);
    assert!(!HAS_SHIPPED_SPECS || served.specialized == total, "{served:?}");
}
