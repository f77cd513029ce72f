//! Expressions as users write them: values, gradients, dispatch and errors.

use std::assert_matches;

use kernels::graph::{
    Graph, Message, Mode, Operation, Reduce, Score, Selector, dst, edge, shared, src,
};
use kernels::registry::Field;
use kernels::{Error, Expression, Result, Tensor, View};

fn create_graph() -> Graph<'static> {
    Graph::from_edges(&[0, 1, 2, 2], &[0, 0, 1, 0], 3, 3).unwrap()
}

fn create_features(seed: u64, shape: &[usize]) -> Tensor<f64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| rng.f64() - 0.5).unwrap()
}

fn assert_close(actual: &[f64], expected: &[f64]) {
    assert_eq!(actual.len(), expected.len());
    assert!(
        actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-13),
        "{actual:?} != {expected:?}"
    );
}

#[test]
fn constants_work_on_either_side() -> Result<()> {
    let (graph, x) = (create_graph(), [1.0f32, 2.0, 4.0]);
    let message = 8.0 / src(&x) - (1.0 - dst(&x)) * 2.0 + (-edge(&[1.0, 2.0, 3.0, 4.0])).pow(2.0);
    assert_eq!(*graph.per_edge(message).run()?, [9.0, 8.0, 13.0, 18.0]);
    assert_eq!(*graph.sum(src(&x).gt(1.5).select(src(&x), -1.0)).run()?, [5.0, 4.0, 0.0]);
    Ok(())
}

#[test]
fn clones_are_one_input_and_aliases_are_not() -> Result<()> {
    let (graph, x) = (create_graph(), [1.0f32, 2.0, 4.0]);
    let operand = src(&x);
    let gradients = graph.sum(operand.clone().relu() * operand).backward(&[1.0; 3]).all()?;
    assert_eq!(
        Vec::from_iter(gradients.iter().map(|gradient| gradient.to_vec())),
        [[2.0, 4.0, 16.0]]
    );
    let gradients = graph.sum(src(&x).relu() * src(&x)).backward(&[1.0; 3]).all()?;
    assert_eq!(
        Vec::from_iter(gradients.iter().map(|gradient| gradient.to_vec())),
        [[1.0, 2.0, 8.0]; 2]
    );
    Ok(())
}

#[test]
fn attention_over_expressions_matches_gatv2() -> Result<()> {
    let graph = create_graph();
    let [u, v, values, g] = [0, 1, 2, 3].map(|seed| create_features(seed, &[3, 2, 5]));
    let weight = create_features(4, &[2, 5]);
    let built_in = graph.attention(Score::gatv2(&u, &v, &weight, 0.2), &values);
    let (attended, weights) = built_in.run_with_weights()?;
    let expected = built_in.backward(&attended, &g)?;

    let score = (src(&u) + dst(&v)).leaky_relu(0.2).dot(shared(&weight)).squeeze();
    let call = graph.attention(score, src(&values));
    let outputs = call.run_with_weights()?;
    assert_close(&outputs.out, attended.out());
    assert_eq!(outputs.weights.as_ref().unwrap().shape(), [4, 2]);
    assert_close(&outputs.weights.unwrap(), &weights);
    let expected = [expected.src, expected.dst, expected.weight.unwrap(), expected.values];
    call.backward(&g)
        .all()?
        .iter()
        .zip(expected)
        .for_each(|(actual, expected)| assert_close(actual, &expected));
    Ok(())
}

#[test]
fn one_op_expressions_take_the_tuples_of_built_in_ops() -> Result<()> {
    let (graph, x) = (create_graph(), create_features(0, &[3, 4]));
    for (formula, op) in [
        ("x0 * x1", "mul"),
        ("x0 - x1", "sub"),
        ("sum(x0 * x1)", "dot"),
        ("x0 * x1 * 2", "expression"),
    ] {
        let call = graph.sum(Message::from_expression(formula.parse()?, [src(&x), dst(&x)]));
        assert!(call.explain()?.key.has(Field::Op, op), "{formula}");
    }
    Ok(())
}

#[test]
fn repeated_tangents_give_the_fourth_derivative() -> Result<()> {
    let (graph, x, ones) = (Graph::from_edges(&[0], &[0], 1, 1)?, [0.5f64], [1.0]);
    let (mut expression, mut has_direction): (Expression, _) =
        ("exp(2 * x0) + x0 ** 5".parse()?, vec![true]);
    for _ in 0..3 {
        expression = expression.tangent(&has_direction)?;
        has_direction.push(false);
    }
    let message = Message::from_expression(expression, [&x, &ones, &ones, &ones].map(src));
    assert_close(&graph.sum(message).backward(&ones).lhs()?, &[16.0 * 1f64.exp() + 120.0 * 0.5]);
    Ok(())
}

#[test]
fn max_backward_ignores_infinite_derivatives_of_other_edges() -> Result<()> {
    let graph = create_graph();
    let gradient = graph.max(src(&[0.0f32, 16.0, 4.0]).sqrt()).backward(&[1.0; 3]).lhs()?;
    assert_eq!(*gradient, [0.0, 0.125, 0.25]);
    Ok(())
}

#[test]
fn empty_graphs_give_zero_gradients() -> Result<()> {
    for node_count in [0, 2] {
        let graph = Graph::from_edges::<i32>(&[], &[], node_count, node_count)?;
        let (x, weight) = (create_features(0, &[node_count, 3]), create_features(1, &[3]));
        let message = (src(&x) * shared(&weight)).tanh().sum() * dst(&x);
        for call in [graph.mean(message.clone()), graph.attention(message.clone().sum(), message)] {
            assert_eq!(*call.run()?, *vec![0.0; node_count * 3]);
            let gradients = call.backward(&x).all()?;
            assert_eq!(gradients[1].shape(), [3]);
            assert!(gradients.iter().all(|gradient| gradient.iter().all(|&value| value == 0.0)));
        }
    }
    Ok(())
}

#[test]
fn prepared_expressions_take_new_inputs() -> Result<()> {
    let graph = create_graph();
    let prepared = graph.sum(src(&[0.0f32; 3]).relu() * shared(&[0.0])).prepare()?;
    assert_eq!(*prepared.run(&[(&[-1.0, 2.0, 3.0]).into(), (&[2.0]).into()])?, [10.0, 6.0, 0.0]);
    Ok(())
}

#[test]
fn the_largest_expressions_run() -> Result<()> {
    let (graph, x) = (create_graph(), create_features(0, &[3, 2]));
    let operands = Vec::from_iter((0..Expression::MAX_OPERANDS).map(|_| src(&x)));
    let mut message = Message::from(0.0);
    for operand in operands.iter().cycle().take(Expression::MAX_NODES / 2 - 20) {
        message = (message + operand.clone()).tanh();
    }
    let gradients = graph.sum(message.clone()).backward(&x).all()?;
    assert!(
        gradients.len() == Expression::MAX_OPERANDS
            && gradients.iter().all(|gradient| gradient[0] != 0.0)
    );

    assert_matches!(graph.sum(message.clone() + src(&x)).run(), Err(Error::Expression(_)));
    let too_long = (0..100_000).fold(message, |message, _| message.exp());
    assert_eq!(
        graph.sum(too_long).run().unwrap_err().to_string(),
        "expression: expected at most 1024 operations; split it"
    );
    Ok(())
}

#[test]
fn invalid_expressions_name_their_cause() -> Result<()> {
    kernels::ops! { Halved { value: |a, b| (a + b) * 0.5 } }
    let (graph, x, y) = (create_graph(), create_features(0, &[3, 2]), create_features(0, &[3, 5]));
    let attention = Expression::attention(Expression::operand(0), Expression::operand(0));
    let cases = [
        (
            src(&x).relu() + dst(&y),
            "expected arguments of `add` that broadcast, found features of shape [2] and [5]",
        ),
        (src(&[1.0; 3]).sum(), "expected a feature axis to sum along, found features of shape []"),
        (
            src(&x).squeeze(),
            "expected a last axis of length 1 to squeeze, found features of shape [2]",
        ),
        (src(&x).relu() + edge(&x), "operand 1: expected 4 rows, one per edge, found shape [3, 2]"),
        (src(&x).mapping(&[0, 1, 2]).relu(), "expression does not support a mapping"),
        (
            Message::new(Halved, src(&x), dst(&x)).relu(),
            "expression does not support an op from `ops!`",
        ),
        (Message::from(1.0), "expected 1 to 32 operands, found 0"),
        (Message::from(1.0).sum() * src(&x), "an argument of `sum` must read an operand"),
        (Message::from_expression("x0 + x1".parse()?, [src(&x)]), "fewer operands than it reads"),
        (
            Message::from_expression(attention.clone().relu(), [src(&x)]),
            "`attention` must be the outermost operation",
        ),
    ];
    for (message, expected) in cases {
        let error = graph.sum(message).run().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let error = graph.max(Message::from_expression(attention, [src(&x)])).run().unwrap_err();
    assert_eq!(error.to_string(), "reducer: expected sum for attention, found max");
    assert_matches!(graph.sum(src(&[1, 2, 3]).relu()).run(), Err(Error::Dtype { .. }));
    assert_matches!(graph.sum(src(&x).relu()).backward(&x).both(), Err(Error::Unsupported { .. }));
    assert_matches!(
        graph.sum(src(&x).relu()).backward(&x).explain(Mode::GradRhs),
        Err(Error::Unsupported { .. })
    );

    let operation = Operation::Expression {
        expression: "x0 + x1".parse()?,
        selectors: vec![Selector::Src],
        reduce: Reduce::SUM,
    };
    assert_matches!(
        graph.call(operation, [View::from(&x)]).run(),
        Err(Error::Invalid { argument: "selectors", .. })
    );
    Ok(())
}

#[test]
fn ops_without_gradients_derive_them() -> Result<()> {
    kernels::ops! {
        Mixed { value: |a, b| (a * b).gelu() + a.tanh().max(b.silu()) / (b.abs() + 1.0).pow(a.sigmoid()) }
        RootOfRhs { value: |a, b| a.leaky_relu(a.constant(0.25)) + b.sqrt() }
    }
    let (graph, [x, y, g]) = (create_graph(), [0, 1, 2].map(|seed| create_features(seed, &[3, 9])));
    let formula = "gelu(x0 * x1) + max(tanh(x0), silu(x1)) / pow(abs(x1) + 1, sigmoid(x0))";
    let expected = graph
        .sum(Message::from_expression(formula.parse()?, [src(&x), dst(&y)]))
        .backward(&g)
        .all()?;
    let actual = graph.sum(Message::new(Mixed, src(&x), dst(&y))).backward(&g).all()?;
    actual.iter().zip(expected).for_each(|(actual, expected)| assert_close(actual, &expected));

    // The infinite derivative of the square root at 0 does not reach the other operand.
    let message = Message::new(RootOfRhs, src(&[-1.0f32, 1.0, 1.0]), dst(&[0.0; 3]));
    assert_eq!(*graph.sum(message).backward(&[1.0; 3]).lhs()?, [0.25, 1.0, 2.0]);
    Ok(())
}
