//! The graph family's specializations of spec ops.

use kernels::graph::{Call, Graph, Mode, Operation, Selector, Selectors, dst, edge, src};
use kernels::registry::{self, Field, Key};
use kernels::{Options, Path, Result, SimdLevel, Tensor};

const NODE_COUNT: usize = 23;
const EDGE_COUNT: usize = 150;

fn generate_graph() -> Graph<'static> {
    let mut rng = fastrand::Rng::with_seed(1);
    // The last node has no edges.
    let mut generate_ids =
        || Vec::from_iter((0..EDGE_COUNT).map(|_| rng.i32(0..NODE_COUNT as i32 - 1)));
    Graph::from_edges(&generate_ids(), &generate_ids(), NODE_COUNT, NODE_COUNT).unwrap()
}

/// Multiples of 1/64, so that sums are exact and both paths select the same argmax.
fn generate_tensor(shape: &[usize], seed: u64) -> Tensor<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| f32::from(rng.i8(-64..=64)) / 64.0).unwrap()
}

fn generate_operand(selector: Selector, features: &[usize], seed: u64) -> Tensor<f32> {
    let rows: &[usize] = match selector {
        Selector::Src | Selector::Dst => &[NODE_COUNT],
        Selector::Edge => &[EDGE_COUNT],
        Selector::Shared => &[],
    };
    generate_tensor(&[rows, features].concat(), seed)
}

#[track_caller]
fn assert_close(actual: &Tensor<f32>, expected: &Tensor<f32>, context: &str) {
    assert_eq!(actual.shape(), expected.shape(), "{context}");
    let scale = expected.iter().fold(1.0f32, |scale, value| scale.max(value.abs()));
    for (actual, expected) in actual.iter().zip(expected.iter()) {
        assert!((actual - expected).abs() <= 1e-5 * scale, "{context}: {actual} != {expected}");
    }
}

/// The result of `call` in the forward mode. Otherwise all of its gradients, then each by itself.
fn run_in_mode(
    call: Call<'_, '_, f32>,
    mode: Mode,
    operand_count: usize,
) -> Result<Vec<Tensor<f32>>> {
    if mode == Mode::Forward {
        return Ok(vec![call.run()?, call.run_with_state()?.out]);
    }
    let grad_out = generate_tensor(&call.shape()?, 99);
    let backward = call.backward(&grad_out);
    let mut gradients = backward.all()?;
    for operand in 0..operand_count {
        let needs_grad = Vec::from_iter((0..operand_count).map(|index| index == operand));
        gradients.extend(backward.gradients(&needs_grad)?.into_iter().flatten());
    }
    Ok(gradients)
}

/// Runs the tuple `key` on both paths, with the feature shape `get_features(index)` for each operand.
fn assert_paths_agree<'s>(key: Key, get_features: impl Fn(usize) -> &'s [usize]) {
    let (graph, mode) = (generate_graph(), Mode::from_code(key.code(Field::Mode)).unwrap());
    let selectors = Selectors::from_code(key.code(Field::Selectors)).unwrap().to_vec();
    let generate =
        |(index, &selector)| generate_operand(selector, get_features(index), index as u64);
    let operands = Vec::from_iter(selectors.iter().enumerate().map(generate));
    let context = format!("{key} {:?}", Vec::from_iter(operands.iter().map(Tensor::shape)));
    let run = |path, simd| {
        let call = graph.call(Operation::from_key(key).unwrap(), operands.iter().map(Tensor::view));
        let options = Options { path: Some(path), simd, serial: false };
        run_in_mode(call.options(options), mode, operands.len())
            .unwrap_or_else(|error| panic!("{context}: {error}"))
    };
    let expected = run(Path::Generic, None);
    for level in SimdLevel::available() {
        for (actual, expected) in run(Path::Specialized, Some(level)).iter().zip(&expected) {
            assert_close(actual, expected, &context);
        }
    }
}

fn list_cpu_keys() -> Vec<Key> {
    let listed =
        registry::all().into_iter().filter(|listed| listed.file().ends_with("spec_ops/graph.toml"));
    listed.map(|listed| listed.key()).filter(|key| !key.is_cuda()).collect()
}

#[test]
fn every_listed_tuple_is_specialized_and_agrees_with_the_generic_path() {
    let keys = list_cpu_keys();
    assert_eq!(keys.len(), 40);
    for key in keys {
        for features in [&[1][..], &[19], &[64], &[3, 8]] {
            assert_paths_agree(key, |_| features);
        }
    }
}

#[test]
fn broadcast_operands_are_specialized() {
    for key in list_cpu_keys() {
        let broadcast_operands: &[usize] = match () {
            _ if key.has(Field::Op, "gated") || key.has(Field::Op, "radial") => &[2],
            _ if key.has(Field::Op, "six_operands") => &[0, 2, 4, 5],
            _ => &[0, 1],
        };
        for &operand in broadcast_operands {
            assert_paths_agree(key, |index| if index == operand { &[3, 1] } else { &[3, 8] });
        }
    }
}

#[test]
fn run_time_expression_finds_the_op_of_its_form() -> Result<()> {
    let graph = generate_graph();
    let [query, key, value] = [0, 1, 2].map(|seed| generate_tensor(&[NODE_COUNT, 16], seed));
    let gate = || (dst(&query) + src(&key)).sigmoid();
    let expected: Key = "op=gated selectors=dst,src,src reducer=sum index=i32 dtype=f32".parse()?;
    for message in [gate() * src(&value), src(&value) * gate()] {
        let explanation = graph.sum(message).explain()?;
        assert_eq!((explanation.key, explanation.path), (expected, Path::Specialized));
    }
    let unnamed = graph.sum(gate() - src(&value)).explain()?;
    assert_eq!(unnamed.path, Path::Generic);
    assert!(
        unnamed.key.to_string().contains("op=expression index=i32 dtype=f32 selectors=dst,src,src")
    );
    assert_eq!(unnamed.key.to_string().parse(), Ok(unnamed.key));
    Ok(())
}

#[test]
fn op_that_is_listed_only_for_cuda_does_not_hide_a_cpu_kernel() -> Result<()> {
    let graph = generate_graph();
    let (x, margin) = (generate_tensor(&[NODE_COUNT, 4], 0), generate_tensor(&[EDGE_COUNT, 4], 1));
    let explanation = graph.sum((src(&x) - edge(&margin)).relu() * 0.5).explain()?;
    assert!(explanation.key.has(Field::Op, "hinge"), "{explanation}");
    assert_eq!(explanation.path, Path::Specialized);
    Ok(())
}

#[test]
fn built_in_op_rejects_three_selectors() -> Result<()> {
    let (graph, x) = (generate_graph(), generate_tensor(&[NODE_COUNT], 0));
    let operation = Operation::from_names("mul", Some("src,dst,src"), Some("sum"))?;
    let error = graph.call(operation, [x.view(), x.view()]).run().unwrap_err().to_string();
    assert!(error.contains("two for op mul") && error.contains("src,dst,src"), "{error}");
    Ok(())
}

#[test]
fn record_has_the_formula_of_each_miss() -> Result<()> {
    let (graph, x) = (generate_graph(), generate_tensor(&[NODE_COUNT, 4], 0));
    registry::start_recording();
    graph.min(src(&x).tanh() * 2.0).run()?;
    graph.min(2.0 * src(&x).tanh()).run()?;
    graph.min(src(&x).tanh() * 3.0).run()?;
    graph.min((dst(&x) + src(&x)).sigmoid() * src(&x)).run()?;
    // The other tests run concurrently, and none of them uses `min`.
    let misses =
        registry::take_record().into_iter().filter(|miss| miss.key.has(Field::Reducer, "min"));
    let format_miss =
        |miss| registry::Missed { time: std::time::Duration::ZERO, ..miss }.to_string();
    let mut lines = Vec::from_iter(misses.map(format_miss));
    lines.sort();
    let format_line = |calls, op, selectors, formula| {
        format!(
            "calls={calls} ns=0 family=graph device=cpu op={op} index=i32 dtype=f32 \
             selectors={selectors} reducer=min mode=forward formula={formula}"
        )
    };
    let expected = [
        format_line(1, "expression", "src", "tanh(x0) * 3.0"),
        format_line(1, "gated", "dst,src,src", "sigmoid(x0 + x1) * x2"),
        format_line(2, "expression", "src", "tanh(x0) * 2.0"),
    ];
    assert_eq!(lines, expected);
    Ok(())
}
