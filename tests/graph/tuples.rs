//! Checks every valid tuple against the oracle, whether or not a spec lists it.

use fastrand::Rng;
use kernels::registry::{self, Field, Key};
use kernels::{Host, Options, Path};
use kernels_spec::{Family, Filter, Selectors, SymbolTable};
use rayon::prelude::*;

use crate::test_case::{EdgeList, ExpressionCase, TestCase, list_options};

/// Widths around each tile boundary, for tiles of 1 to 16 vectors of 2 to 16 lanes.
const WIDTHS: [usize; 30] = [
    1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 25, 31, 32, 33, 48, 49, 63, 64, 65, 96, 97, 127, 128,
    129, 255, 256, 257, 300,
];

/// The valid tuples of the built-in ops and reducers.
pub fn list_valid_tuples(selection: &str) -> Vec<Key> {
    let symbols = SymbolTable::default();
    let filter: Filter = symbols.filter(selection.split_whitespace()).unwrap();
    symbols.tuples(Family::Graph, &filter)
}

pub fn list_paths(key: Key) -> &'static [Path] {
    if registry::lookup(key).is_some() {
        &[Path::Specialized, Path::Generic]
    } else {
        &[Path::Generic]
    }
}

/// Uses a private pool, so that the test harness captures its panic messages.
pub fn check_each<I: Copy + Sync>(items: &[I], check: impl Fn(usize, I) + Sync) {
    let pool = rayon::ThreadPoolBuilder::new().build().unwrap();
    pool.install(|| items.par_iter().enumerate().for_each(|(seed, &item)| check(seed, item)));
}

/// A product of long dot products overflows f16 and the integer types.
fn is_in_range(key: Key, width: usize) -> bool {
    let is_f16 = key.code(Field::Dtype) == kernels::DType::F16.code();
    let is_integer = !kernels::DType::from_code(key.code(Field::Dtype)).unwrap().is_float();
    !(key.has(Field::Op, "dot")
        && key.has(Field::Reducer, "prod")
        && (is_f16 || is_integer)
        && width > 2)
}

fn is_cpu_graph_tuple(key: Key) -> bool {
    !key.is_cuda() && key.family() == Some(Family::Graph)
}

#[test]
fn every_listed_op_of_a_spec_matches_the_oracle() {
    let symbols = SymbolTable::linked();
    let mut keys = Vec::from_iter(registry::all().iter().map(|listed| listed.key()));
    keys.retain(|&key| is_cpu_graph_tuple(key) && symbols.find_op(key).is_some());
    assert!(!keys.is_empty());
    check_each(&keys, |_, key| {
        let selectors = Selectors::from_code(key.code(Field::Selectors)).unwrap().to_vec();
        let create_case = |shape: &[usize]| {
            let operands = selectors.iter().map(|&selector| (selector, shape.to_vec())).collect();
            let (reducer, dtype) =
                (symbols.get_name(key, Field::Reducer).unwrap(), key.code(Field::Dtype));
            let mut case = ExpressionCase::new(
                &symbols.find_op(key).unwrap().expression,
                operands,
                reducer,
                kernels::DType::from_code(dtype).unwrap(),
            );
            case.has_narrow_ids = symbols.get_name(key, Field::Index) == Some("i32");
            case
        };
        // A formula that reshapes its values may take only the last shapes.
        let shapes = [&[5][..], &[33], &[3, 16], &[2, 2, 2], &[1, 1, 1]];
        let cases = Vec::from_iter(
            shapes.map(create_case).into_iter().filter(ExpressionCase::has_valid_shapes),
        );
        assert!(!cases.is_empty(), "{key}");
        for case in cases {
            case.check_on(
                &Host,
                list_options(&[Path::Generic]).map(|options| Options { path: None, ..options }),
            );
        }
    });
}

#[test]
fn every_tuple_matches_the_oracle() {
    let keys = list_valid_tuples("");
    let registered = registry::all()
        .into_iter()
        .filter(|specialization| !specialization.file().ends_with("extension.toml"))
        .map(|specialization| specialization.key())
        .filter(|&key| is_cpu_graph_tuple(key) && SymbolTable::linked().find_op(key).is_none());
    let valid: std::collections::HashSet<_> = keys.iter().copied().collect();
    assert!(registered.into_iter().all(|key| valid.contains(&key)));

    check_each(&keys, |seed, key| {
        let mut rng = Rng::with_seed(seed as u64);
        // At an average degree of eight, several rows are reduced at a time.
        let is_product = key.has(Field::Reducer, "prod");
        let degrees: [&[usize]; 2] =
            [&[3, 0, 1, 2], if is_product { &[4, 4] } else { &[21, 0, 8, 3] }];
        for width in WIDTHS.into_iter().filter(|&width| is_in_range(key, width)) {
            let edges = EdgeList::with_degrees(
                3,
                degrees[usize::from(width <= 17 && rng.bool())],
                &mut rng,
            );
            let has_two_operands = key.to_string().contains(',') && !key.has(Field::Op, "dot");
            let heads = [3, width.min(65)];
            let shapes: [&[usize]; 2] = match rng.u8(..6) {
                0 if has_two_operands => [&[width], &[]],
                1 if has_two_operands => [&[1], &[width]],
                2 if has_two_operands => [&heads, &[3, 1]],
                0 => [&heads, &heads],
                _ => [&[width], &[width]],
            };
            TestCase::new(key, edges, shapes, rng.u64(..)).check(list_paths(key));
        }
    });
}

#[test]
fn hubs_match_the_oracle() {
    let mut keys = list_valid_tuples("index=i64 dtype=f64 dtype=bf16 dtype=i32 dtype=bool");
    keys.retain(|key| !key.has(Field::Reducer, "prod"));
    check_each(&keys, |seed, key| {
        let mut rng = Rng::with_seed(seed as u64);
        let edges = EdgeList::with_degrees(2, &[2, 1025, 0, 257, 1024, 2500, 1], &mut rng);
        let shape: &[usize] = [&[1][..], &[3], &[2, 2]][seed % 3];
        TestCase::new(key, edges, [shape; 2], rng.u64(..)).check(list_paths(key));
    });
}

#[test]
fn products_of_hubs_match_the_oracle() {
    for (seed, key) in list_valid_tuples("op=copy_lhs selectors=edge reducer=prod dtype=float")
        .into_iter()
        .enumerate()
    {
        let mut rng = Rng::with_seed(seed as u64);
        let mut case =
            TestCase::new(key, EdgeList::with_degrees(2, &[3000, 1100], &mut rng), [&[3]; 2], 0);
        for value in &mut case.inputs[0].values {
            *value = if rng.u16(..300) == 0 { *value * 2.0 } else { value.signum() };
        }
        case.inputs[0].values[7000] = 0.0;
        case.check(list_paths(key));
    }
}

#[test]
#[cfg(feature = "all-dtypes")]
fn shipped_specs_cover_every_float_tuple() {
    let count_registered = |selection| {
        list_valid_tuples(selection)
            .into_iter()
            .filter(|&key| registry::lookup(key).is_some())
            .count()
    };
    if option_env!("KERNELS_SPECS").is_none() {
        assert_eq!(count_registered("dtype=float"), list_valid_tuples("dtype=float").len());
        assert_eq!(
            count_registered("dtype=half") + list_valid_tuples("dtype=half reducer=prod").len(),
            list_valid_tuples("dtype=half").len()
        );
    }
}
