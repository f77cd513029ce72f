//! What every graph operation has in common, through the erased entry.

use kernels::graph::{
    Aggregator, Call, Graph, Mode, Operation, Prepared, Reduce, ScoreKind, Segments, Selector,
    edge, scatter, src,
};
use kernels::registry::{self, Field, Key};
use kernels::{
    DType, DTypeVisitor, Dyn, Element, Error, Host, Path, Result, Tensor, View, visit_dtype,
};
use kernels_spec::Family;

use crate::tuples::list_valid_tuples;

const SOURCES: [i32; 6] = [2, 0, 1, 1, 0, 2];
const DESTINATIONS: [i32; 6] = [1, 0, 1, 0, 1, 1];
/// The last destination has no edges.
const NODE_COUNT: usize = 3;

/// A graph and segments with the same groups, in the index type of `key`.
struct Structures(Graph<'static>, Segments<'static>);

impl Structures {
    fn new(key: Key) -> Result<Self> {
        let [sources, destinations] = [SOURCES, DESTINATIONS].map(|ids| ids.map(i64::from));
        Ok(match key.code(Field::Index) == kernels_spec::IndexType::I32.code() {
            true => Self(
                Graph::from_edges(&SOURCES, &DESTINATIONS, NODE_COUNT, NODE_COUNT)?,
                Segments::from_index(&DESTINATIONS, NODE_COUNT)?,
            ),
            false => Self(
                Graph::from_edges(&sources, &destinations, NODE_COUNT, NODE_COUNT)?,
                Segments::from_index(&destinations, NODE_COUNT)?.into_owned()?,
            ),
        })
    }

    fn call<'a>(
        &'a self,
        operation: &Operation,
        inputs: &'a [Tensor<Dyn>],
    ) -> Call<'static, 'a, Dyn> {
        let (operation, inputs) = (operation.clone(), inputs.iter().map(Tensor::view));
        match operation.takes_segments() {
            true => self.1.on(&Host).call(operation, inputs),
            false => self.0.call(operation, inputs),
        }
    }
}

/// Positive multiples of 1/4, or their integer parts.
fn generate_tensor(dtype: DType, shape: &[usize], seed: usize) -> Tensor<Dyn> {
    struct Generate<'a>(&'a [usize], usize);
    impl DTypeVisitor for Generate<'_> {
        type Output = Tensor<Dyn>;

        fn visit<T: Element>(self) -> Tensor<Dyn> {
            let get_value =
                |index| Element::cast(1.0 + ((index * 7 + self.1 * 3) % 11) as f64 / 4.0);
            Tensor::<T>::from_fn(self.0, get_value).unwrap().into_dyn()
        }
    }
    visit_dtype(dtype, Generate(shape, seed)).unwrap()
}

/// The inputs of `operation`. The second operand of a message has the features `shapes[1]`.
fn generate_inputs(operation: &Operation, dtype: DType, shapes: [&[usize]; 2]) -> Vec<Tensor<Dyn>> {
    let with_rows = |selector, features: &[usize]| {
        [&[if selector == Selector::Edge { SOURCES.len() } else { NODE_COUNT }], features].concat()
    };
    let (features, heads) = (shapes[0], &shapes[0][..shapes[0].len().saturating_sub(1)]);
    let get_shape = |(index, name)| match (operation, name) {
        (Operation::Message { selectors, .. }, _) => {
            let (lhs, rhs) = selectors.split();
            with_rows(if index == 0 { lhs } else { rhs.unwrap() }, shapes[index])
        }
        (Operation::Expression { selectors, .. }, _) => match selectors[index] {
            Selector::Shared => features.to_vec(),
            selector => with_rows(selector, features),
        },
        (&Operation::Aggregate { selector, .. }, _) => with_rows(selector, features),
        (Operation::Attention { score: ScoreKind::Gat, .. }, "src" | "dst") => {
            with_rows(Selector::Src, heads)
        }
        (Operation::Attention { .. }, "weight") => features.to_vec(),
        (Operation::Attention { .. }, "bias" | "multiplier") => with_rows(Selector::Edge, heads),
        (Operation::Attention { .. }, _) => with_rows(Selector::Src, features),
        _ => with_rows(Selector::Edge, features),
    };
    let shapes = operation.input_names().enumerate().map(get_shape);
    shapes.enumerate().map(|(seed, shape)| generate_tensor(dtype, &shape, seed)).collect()
}

/// The operation of `key`, with every optional input.
fn get_operation(key: Key) -> Result<Operation> {
    let mut operation = Operation::from_key(key)?;
    if let Operation::Attention { has_bias, has_multiplier, .. } = &mut operation {
        (*has_bias, *has_multiplier) = (true, true);
    }
    Ok(operation)
}

fn get_mode(key: Key) -> Mode {
    Mode::from_code(key.code(Field::Mode)).unwrap()
}

/// The backend declines a specialization that lacks the loop of any step, so this fails if a
/// kernel's list of loops drifts from the programs.
#[test]
fn every_listed_tuple_has_a_loop_for_every_step() -> Result<()> {
    const SHAPES: [[&[usize]; 2]; 9] = [
        [&[1], &[1]],
        [&[64], &[64]],
        [&[4, 8], &[4, 8]],
        [&[4, 8], &[1, 8]],
        [&[1, 8], &[4, 8]],
        [&[2, 1, 8], &[1, 3, 8]],
        [&[64], &[]],
        [&[1], &[64]],
        [&[4, 8], &[4, 1]],
    ];
    let keys = registry::all().into_iter().map(|specialization| specialization.key());
    let mut failures = Vec::new();
    for key in keys.filter(|key| key.family() == Some(Family::Graph) && !key.is_cuda()) {
        let (structures, operation) = (Structures::new(key)?, get_operation(key)?);
        let dtype = DType::from_code(key.code(Field::Dtype)).unwrap();
        // The operands of a dot product have equal last axes.
        for shapes in &SHAPES[..if key.has(Field::Op, "dot") { 6 } else { SHAPES.len() }] {
            let inputs = generate_inputs(&operation, dtype, *shapes);
            let call = structures.call(&operation, &inputs);
            let grad_out = Tensor::zeroed(dtype, &call.shape()?)?;
            let explanation = call.backward(&grad_out).explain(get_mode(key))?;
            if (explanation.key, explanation.path) != (key, Path::Specialized) {
                failures.push(format!("{explanation}, for {shapes:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
fn methods_agree_for_every_operation() -> Result<()> {
    for key in list_valid_tuples("index=i32 dtype=f64 dtype=u16") {
        let (structures, operation) = (Structures::new(key)?, get_operation(key)?);
        let dtype = DType::from_code(key.code(Field::Dtype)).unwrap();
        let inputs = generate_inputs(&operation, dtype, [&[2, 3]; 2]);
        let call = structures.call(&operation, &inputs);
        let (out, forward) = (call.run()?, call.run_with_state()?);
        assert_eq!((call.dtype()?, &call.shape()?[..]), (dtype, out.shape()), "{key}");
        assert_eq!((&forward.out, forward.state.is_some()), (&out, operation.has_state()), "{key}");

        let mut buffer = generate_tensor(dtype, out.shape(), 5);
        call.run_into(&mut buffer)?;
        let views = Vec::from_iter(inputs.iter().map(Tensor::view));
        assert_eq!([&buffer, &call.prepare()?.run(&views)?], [&out; 2], "{key}");

        if get_mode(key) == Mode::Forward {
            continue;
        }
        let (grad_out, needs_grad) =
            (generate_tensor(dtype, out.shape(), 9), operation.select_gradients(get_mode(key))?);
        let backward = call.backward(&grad_out);
        let expected = backward.gradients(&needs_grad)?;
        if let Some(state) = forward.state.as_ref().or(operation.is_softmax().then_some(&out)) {
            assert_eq!(
                backward.clone().state(state.view()).gradients(&needs_grad)?,
                expected,
                "{key}"
            );
        }
        for (index, expected) in expected.iter().enumerate() {
            let Some(expected) = expected else { continue };
            let mut buffer = generate_tensor(dtype, inputs[index].shape(), 2);
            let mut only = Some(buffer.view_mut());
            backward
                .gradients_into((0..inputs.len()).map(|other| only.take_if(|_| other == index)))?;
            assert_eq!(&buffer, expected, "{key} input {index}");
        }
    }
    Ok(())
}

#[test]
fn prepared_call_is_stored_with_its_graph() -> Result<()> {
    #[derive(Debug)]
    struct Layer {
        graph: Graph<'static>,
        sum: Prepared<'static, f32>,
    }
    fn create_layer() -> Result<Layer> {
        let graph = Graph::from_edges(&SOURCES, &DESTINATIONS, NODE_COUNT, NODE_COUNT)?;
        let (features, mapping) =
            (Tensor::zeros(&[NODE_COUNT])?, Vec::from_iter((0..NODE_COUNT).rev()));
        let sum = graph.sum(src(&features).mapping(&mapping)).prepare()?;
        Ok(Layer { graph, sum })
    }
    let layer = std::thread::spawn(create_layer).join().unwrap()?;
    assert_eq!(*layer.sum.run(&[(&[1.0, 10.0, 100.0]).into()])?, [110.0, 112.0, 0.0]);
    assert_eq!(layer.graph.in_degrees()?, [2, 4, 0]);
    assert!(format!("{layer:?}").contains("op=copy_lhs"));
    Ok(())
}

#[test]
fn invalid_erased_calls_name_their_cause() -> Result<()> {
    let structures = Structures::new("op=scatter reducer=sum index=i32 dtype=f32".parse()?)?;
    let Structures(graph, segments) = &structures;
    let [x, w, wide] =
        [(DType::F32, NODE_COUNT), (DType::F32, SOURCES.len()), (DType::F64, SOURCES.len())]
            .map(|(dtype, row_count)| generate_tensor(dtype, &[row_count], 0));
    let multiply = Operation::from_names("mul", Some("src,edge"), Some("sum"))?;
    let get_message = |call: Call<Dyn>| call.run().unwrap_err().to_string();
    let messages = [
        get_message(graph.call(multiply.clone(), [x.view()])),
        get_message(graph.call(multiply.clone(), [x.view(), wide.view()])),
        get_message(
            graph.call(Operation::from_names("mul", Some("src"), Some("sum"))?, [x.view()]),
        ),
        get_message(graph.call(Operation::SegmentSoftmax, [w.view()])),
        get_message(segments.on(&Host).call(multiply, [x.view(), w.view()])),
        get_message(graph.sum(edge(&w)).epsilon(0.5)),
        get_message(graph.sum(edge(&w)).mapping(1, &SOURCES)),
        get_message(graph.aggregate(&[Aggregator::Sum], src(&x)).out_mapping(&[0, 0, 0], 1)),
    ];
    let expected = [
        "inputs: expected lhs, rhs, found 1",
        "rhs: expected dtype f32, found f64",
        "selectors: expected two for op mul, found src",
        "segment_softmax does not support a graph, as it needs segments",
        "mul does not support segments, as it needs a graph",
        "copy_lhs does not support `epsilon`",
        "copy_lhs does not support a mapping of that input",
        "aggregate does not support a mapping",
    ];
    assert_eq!(messages, expected);

    let mut out = Tensor::zeroed(DType::I32, &[NODE_COUNT])?;
    std::assert_matches!(
        graph.sum(src(&x)).run_into(&mut out),
        Err(Error::Dtype { argument: "out", .. })
    );
    std::assert_matches!(
        Operation::from_names("mul", None, Some("sum")),
        Err(Error::Missing { argument: "selectors", .. })
    );
    std::assert_matches!(
        Operation::from_names("gat", None, Some("sum")),
        Err(Error::Unsupported { .. })
    );
    std::assert_matches!(
        graph.sum(src(&x)).backward(&x).state(x.view()).lhs(),
        Err(Error::Unsupported { .. })
    );
    Ok(())
}

#[test]
fn structures_take_erased_index_arrays() -> Result<()> {
    let [sources, destinations] = [&SOURCES, &DESTINATIONS].map(|ids| View::from(ids).into_dyn());
    let offsets = View::from(&[0u64, 2, 6]).into_dyn();
    assert_eq!(Graph::from_edge_views(&sources, &destinations, 3, 3)?.in_degrees()?, [2, 4, 0]);
    assert_eq!(Graph::from_csr_views(&offsets, &sources, 3)?.out_degrees()?, [2, 2, 2]);
    for segments in
        [Segments::from_offset_view(&offsets)?, Segments::from_index_view(&destinations, 2)?]
    {
        assert_eq!(*scatter(&segments, Reduce::SUM, &[1; 6]).run()?, [2, 4]);
    }
    let (floats, strided) = (View::from(&[0.0f32]), View::strided(&SOURCES, &[3], &[2], 0)?);
    std::assert_matches!(
        Segments::from_index_view(&floats.into_dyn(), 1),
        Err(Error::Dtype { .. })
    );
    std::assert_matches!(
        Segments::from_index_view(&strided.into_dyn(), 3),
        Err(Error::Invalid { .. })
    );
    std::assert_matches!(
        Graph::from_edge_views(&sources, &offsets, 3, 3),
        Err(Error::Dtype { .. })
    );
    Ok(())
}

/// Consecutive calls that differ in one argument must not share a cached program.
#[test]
fn similar_calls_have_their_own_results() -> Result<()> {
    let x = [1.0f32, 2.0];
    let [narrow, wide] = [2, 3].map(|count| Graph::from_edges(&[0, 1], &[0, 0], 2, count).unwrap());
    assert_eq!(*narrow.min(src(&x)).run()?, [1.0, 0.0]);
    assert_eq!(*wide.min(src(&x)).run()?, [1.0, 0.0, 0.0]);
    assert_eq!(*narrow.min(src(&x)).identity_in_empty_rows().run()?, [1.0, f32::INFINITY]);
    assert_eq!(*narrow.min(src(&x)).out_mapping(&[1, 0], 2).run()?, [0.0, 1.0]);
    assert_eq!(*narrow.min(src(&[1i32, 2])).run()?, [1, 0]);
    assert_eq!(*narrow.min(src(&x)).run_with_winners()?.1.edges()?, [0, -1]);
    assert!(Graph::from_edges(&[0, 1], &[0, 0], 3, 2)?.min(src(&x)).run().is_err());
    let get_std = |epsilon| narrow.aggregate(&[Aggregator::Std], src(&x)).epsilon(epsilon).run();
    assert_eq!([get_std(0.0)?[0], get_std(0.75)?[0]], [0.5, 1.0]);
    Ok(())
}

#[test]
fn borrows_end_at_the_last_use_of_a_call() -> Result<()> {
    let (graph, mut x) = (Graph::from_edges(&[0, 1], &[1, 0], 2, 2)?, [1.0f32, 2.0]);
    let (swap, softmax) = (graph.sum(src(&x)), graph.edge_softmax(Selector::Dst));
    let backward = swap.clone().backward(&x);
    let (swapped, gradient) = (swap.run()?, backward.lhs()?);
    assert_eq!(softmax.serial().run(&x)?, softmax.run(&x)?);
    x.copy_from_slice(&swapped);
    drop(graph);
    assert_eq!(x, *gradient);
    Ok(())
}

#[test]
fn results_of_more_than_isize_max_elements_are_errors() -> Result<()> {
    let graph = Graph::from_edges(&[0], &[0], 1, 1)?;
    let wide = View::strided(&[0f32], &[1, 1 << 62], &[0, 0], 0)?;
    std::assert_matches!(
        graph.aggregate(Aggregator::ALL, src(&wide)).shape(),
        Err(Error::OutOfMemory { .. })
    );
    std::assert_matches!(
        graph.per_edge(src(&wide) + src(&wide)).run(),
        Err(Error::OutOfMemory { .. })
    );
    std::assert_matches!(
        graph.edge_softmax(Selector::Dst).run(&wide),
        Err(Error::OutOfMemory { .. })
    );
    Ok(())
}
