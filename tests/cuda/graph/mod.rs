//! The graph family on CUDA, against the golden vectors, the oracle and the CPU.

mod accumulation;
#[path = "../../graph/accumulation_checks.rs"]
mod accumulation_checks;
mod calls;
mod cases;
mod compiled;
#[path = "../../graph/conditioning.rs"]
mod conditioning;
mod device_indices;
mod expressions;
mod numerics;
#[path = "../../graph/test_case/mod.rs"]
#[allow(dead_code, reason = "the CPU's tests use the rest")]
mod test_case;
mod tuples;
#[path = "../../conformance/graph/vector.rs"]
mod vector;

use kernels::cuda::{Stream, Tensor, ViewMut};
use kernels::registry::Key;
use kernels::{Element, Options, Result};
use kernels_spec::{Family, SymbolTable};
use rayon::prelude::*;

use self::vector::Vector;
use crate::harness;
use crate::vectors::Vectors;

kernels::ops! {
    SquaredDistance {
        value: |a, b| (a - b) * (a - b),
        grad_lhs: |g, a, b| g * (a - b) * 2.0,
        grad_rhs: |g, a, b| g * (b - a) * 2.0,
    }
}

kernels::reducers! {
    Euclidean { identity: 0.0, combine: |x, y| (x * x + y * y).sqrt(), grad: |g, x, norm| g * x / norm }
}

impl test_case::PaddedOutput for Stream {
    fn with_row_stride<'a, T: Element>(
        tensor: &'a mut Tensor<T>,
        shape: &[usize],
        stride: usize,
    ) -> Result<ViewMut<'a, T>> {
        let inner = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let strides =
            (0..shape.len()).map(|axis| if axis == 0 { stride } else { inner(axis) } as isize);
        tensor.strided_mut(shape, &strides.collect::<Vec<_>>(), 0)
    }
}

/// The CUDA tuples of the built-in ops and reducers that match `selection`.
fn list_valid_tuples(selection: &str) -> Vec<Key> {
    let symbols = SymbolTable::default();
    let filter = symbols.filter(selection.split_whitespace().chain(["device=cuda"])).unwrap();
    symbols.tuples(Family::Graph, &filter)
}

/// Calls `check` with each item and its index. The emulator compiles each kernel with the C++
/// compiler, so it checks a seeded sample of `sample_size` items unless `KERNELS_EMULATE_ALL` is
/// set.
fn check_each<I: Sync>(
    stream: &Stream,
    items: &[I],
    sample_size: usize,
    check: impl Fn(usize, &I) + Sync,
) {
    assert!(!items.is_empty());
    let mut positions = Vec::from_iter(0..items.len());
    if harness::is_emulated(stream) && std::env::var_os("KERNELS_EMULATE_ALL").is_none() {
        fastrand::Rng::with_seed(0).shuffle(&mut positions);
        positions.truncate(sample_size);
    }
    // A private pool, so that the test harness captures its panic messages.
    let pool = rayon::ThreadPoolBuilder::new().build().unwrap();
    pool.install(|| positions.par_iter().for_each(|&position| check(position, &items[position])));
    println!("checked {} of {}", positions.len(), items.len());
}

on_each_device! {
    fn matches_golden_vectors(stream: &Stream) {
        let Some(vectors) = Vectors::read("graph") else { return };
        assert!(!vectors.are_checked_in || vectors.cases.len() == 480);
        check_each(stream, &vectors.cases, 16, |_, case| {
            let vector =
                Vector { vectors: &vectors, case, on: stream, options: Options::default() };
            vector.check().unwrap_or_else(|error| panic!("{}: {error}", case["id"]));
        });
    }
}
