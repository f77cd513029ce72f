//! An expression with a graph and inputs, computed by both the library and the oracle.

mod generate;
mod oracle;

use fastrand::Rng;
use kernels::graph::{Graph, Operation, Selector};
use kernels::{DType, Dyn, Expression, Options, Processor, Result, Tensor, bf16, f16};
use kernels_spec::expression::Node;

use self::generate::Generator;
use self::oracle::Term;
use super::EdgeList;

/// The step of central finite differences, and their relative error.
const STEP: f64 = 1e-6;
const DIFFERENCE_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Debug)]
pub struct ExpressionCase {
    /// The last is the root.
    terms: Vec<Term>,
    /// The selector and the feature shape of each.
    pub operands: Vec<(Selector, Vec<usize>)>,
    /// It must have an edge.
    pub edges: EdgeList,
    pub reducer: &'static str,
    pub dtype: DType,
    /// Whether the index type is i32.
    pub has_narrow_ids: bool,
    /// Whether inputs are positive, for a formula whose domain is not known.
    is_positive: bool,
    seed: u64,
}

impl ExpressionCase {
    /// A random expression on features of `shape`. `reducer` may be `attention`. With `is_irregular`,
    /// operands are broadcast and values are reshaped.
    pub fn generate(
        seed: u64,
        shape: &[usize],
        is_irregular: bool,
        reducer: &'static str,
        dtype: DType,
    ) -> Self {
        let mut rng = Rng::with_seed(seed);
        let edges = EdgeList::with_degrees(4, &[3, 0, 1, 2], &mut rng);
        let (operand_count, operation_count) = (rng.usize(1..=7), rng.usize(1..=12));
        let mut generator = Generator::new(&mut rng, operand_count, shape, is_irregular);
        let root = generator.generate(operation_count, is_irregular);
        match reducer {
            "attention" => generator.add_attention(root),
            _ => generator.terms.truncate(root + 1),
        }
        let (Generator { terms, operands, .. }, reducer) =
            (generator, if reducer == "attention" { "sum" } else { reducer });
        Self {
            terms,
            operands,
            edges,
            reducer,
            dtype,
            has_narrow_ids: false,
            is_positive: false,
            seed,
        }
    }

    /// A case of `expression`, on positive inputs.
    pub fn new(
        expression: &Expression,
        operands: Vec<(Selector, Vec<usize>)>,
        reducer: &'static str,
        dtype: DType,
    ) -> Self {
        let convert = |node: &Node| match *node {
            Node::Operand(index) => Term::Operand(index),
            Node::Constant(bits) => Term::Constant(f64::from_bits(bits)),
            _ => Term::Call(node.name().unwrap(), node.arguments().to_vec()),
        };
        let (terms, edges) = (
            expression.nodes().iter().map(convert).collect(),
            EdgeList::with_degrees(4, &[3, 0, 1, 2], &mut Rng::with_seed(0)),
        );
        Self {
            terms,
            operands,
            edges,
            reducer,
            dtype,
            has_narrow_ids: false,
            is_positive: true,
            seed: 0,
        }
    }

    pub fn build_expression(&self) -> Expression {
        let mut expressions: Vec<Expression> = Vec::new();
        for term in &self.terms {
            expressions.push(match *term {
                Term::Operand(index) => Expression::operand(index),
                Term::Constant(value) => value.into(),
                Term::Call(name, ref arguments) => Expression::call(
                    name,
                    &Vec::from_iter(arguments.iter().map(|&id| &expressions[id])),
                )
                .unwrap(),
            });
        }
        expressions.pop().unwrap()
    }

    /// Checks the result and every gradient against the oracle, with each of `option_list`.
    pub fn check_on(
        &self,
        processor: &impl Processor,
        option_list: impl IntoIterator<Item = Options>,
    ) {
        let (expression, inputs) = (self.build_expression(), self.generate_inputs(self.seed));
        let expected = self.compute_expected(&inputs);
        let tolerance = if self.dtype == DType::F64 { 1e-11 } else { 5e-5 };
        for options in option_list {
            self.compare(
                &self.run(processor, &expression, &inputs, options),
                &expected,
                tolerance,
                options,
            );
        }
    }

    /// Checks the first and, unless the reducer is nonlinear, the second derivatives of an f64 case
    /// against finite differences of the oracle.
    pub fn check_derivatives_on(&self, processor: &impl Processor, options: Options) {
        let (expression, inputs) = (self.build_expression(), self.generate_inputs(self.seed));
        let mut directions = self.generate_inputs(!self.seed);
        let has_direction = Vec::from_iter(
            (0..inputs.len()).map(|index| !(self.seed + index as u64).is_multiple_of(4)),
        );
        for (direction, _) in directions.iter_mut().zip(&has_direction).filter(|(_, flag)| !**flag)
        {
            direction.fill(0.0);
        }
        let [after, before] = [STEP, -STEP].map(|step| {
            self.compute_expected(&zip_elements(&inputs, &directions, |x, direction| {
                x + step * direction
            }))
        });
        let differences =
            zip_elements(&after, &before, |after, before| (after - before) / (2.0 * STEP));

        let gradients = self.run(processor, &expression, &inputs, options).split_off(1);
        let grad_out = [self.generate_grad_out(differences[0].len())];
        let dot = |a: &[Vec<f64>], b: &[Vec<f64>]| {
            [vec![zip_elements(a, b, |a, b| a * b).concat().iter().sum()]]
        };
        self.compare(
            &dot(&gradients, &directions),
            &dot(&differences[..1], &grad_out),
            DIFFERENCE_TOLERANCE,
            options,
        );

        if ["sum", "mean", "none"].contains(&self.reducer) && !expression.is_attention() {
            let (mut extended, mut extended_inputs) = (self.clone(), inputs.clone());
            for index in (0..inputs.len()).filter(|&index| has_direction[index]) {
                extended.operands.push(self.operands[index].clone());
                extended_inputs.push(directions[index].clone());
            }
            // No spec lists the tangent.
            let (tangent, options) =
                (expression.tangent(&has_direction).unwrap(), Options { path: None, ..options });
            let actual = extended.run(processor, &tangent, &extended_inputs, options);
            self.compare(&actual[..differences.len()], &differences, DIFFERENCE_TOLERANCE, options);
        }
    }

    pub fn has_valid_shapes(&self) -> bool {
        let create_input = |operand| Tensor::<f32>::zeros(&self.get_shape(operand)).unwrap();
        let inputs = Vec::from_iter((0..self.operands.len()).map(create_input));
        let operation = self.create_operation(&self.build_expression());
        self.create_graph().call(operation, inputs.iter().map(Tensor::view)).shape().is_ok()
    }

    fn create_graph(&self) -> Graph<'static> {
        let EdgeList { src, dst, num_src, num_dst } = &self.edges;
        let narrow = |ids: &[usize]| Vec::from_iter(ids.iter().map(|&id| id as i32));
        match self.has_narrow_ids {
            true => Graph::from_edges(&narrow(src), &narrow(dst), *num_src, *num_dst).unwrap(),
            false => Graph::from_edges(src, dst, *num_src, *num_dst).unwrap(),
        }
    }

    fn create_operation(&self, expression: &Expression) -> Operation {
        let (selectors, reduce) = (
            self.operands.iter().map(|operand| operand.0).collect(),
            self.reducer.parse().unwrap(),
        );
        Operation::Expression { expression: expression.clone(), selectors, reduce }
    }

    fn get_shape(&self, operand: usize) -> Vec<usize> {
        let (selector, features) = &self.operands[operand];
        let row_count = (*selector != Selector::Shared).then(|| self.edges.row_count(*selector));
        [row_count.as_slice(), features].concat()
    }

    /// Values from -1.5 to 1.5 that the dtype represents.
    fn generate_values(&self, count: usize, rng: &mut Rng) -> Vec<f64> {
        let generate_value =
            |_| if self.is_positive { rng.f64() + 0.25 } else { 3.0 * rng.f64() - 1.5 };
        let values = Vec::from_iter((0..count).map(generate_value));
        decode(&encode(self.dtype, &values, &[count]))
    }

    fn generate_inputs(&self, seed: u64) -> Vec<Vec<f64>> {
        let mut rng = Rng::with_seed(seed);
        (0..self.operands.len())
            .map(|operand| self.generate_values(self.get_shape(operand).iter().product(), &mut rng))
            .collect()
    }

    fn generate_grad_out(&self, count: usize) -> Vec<f64> {
        self.generate_values(count, &mut Rng::with_seed(self.seed + 1))
    }

    /// The result of `expression`, followed by the gradient of each input.
    fn run<P: Processor>(
        &self,
        processor: &P,
        expression: &Expression,
        inputs: &[Vec<f64>],
        options: Options,
    ) -> Vec<Vec<f64>> {
        let try_run = || -> Result<_> {
            let upload = |values: &[f64], shape: &[usize]| {
                processor.upload(encode(self.dtype, values, shape))
            };
            let x = inputs
                .iter()
                .enumerate()
                .map(|(operand, values)| upload(values, &self.get_shape(operand)));
            let x = x.collect::<Result<Vec<_>>>()?;
            let (graph, operation) = (self.create_graph(), self.create_operation(expression));
            let call =
                graph.on(processor).call::<Dyn>(operation, x.iter().map(P::view)).options(options);

            // Every other case passes its state on, and the rest recompute it.
            let (out, state) = match self.seed.is_multiple_of(2) {
                true => call.run_with_state().map(|outputs| (outputs.out, outputs.state))?,
                false => (call.run()?, None),
            };
            let shape = call.shape()?;
            let grad_out = upload(&self.generate_grad_out(shape.iter().product()), &shape)?;
            let backward = call.backward(P::view(&grad_out));
            let backward =
                state.iter().fold(backward, |backward, state| backward.state(P::view(state)));
            let results = [out].into_iter().chain(backward.all()?);
            results.map(|result| Ok(decode(&P::download::<Dyn>(result)?))).collect()
        };
        try_run().unwrap_or_else(|error| panic!("{error}: {}", self.describe(options)))
    }

    fn compare(
        &self,
        actual: &[Vec<f64>],
        expected: &[Vec<f64>],
        tolerance: f64,
        options: Options,
    ) {
        let rounding = match self.dtype {
            DType::F16 => f16::EPSILON.to_f64() / 2.0,
            DType::Bf16 => bf16::EPSILON.to_f64() / 2.0,
            _ => 0.0,
        };
        let get_lens = |arrays: &[Vec<f64>]| Vec::from_iter(arrays.iter().map(Vec::len));
        assert_eq!(get_lens(actual), get_lens(expected), "{}", self.describe(options));
        for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let finite = expected.iter().filter(|value| value.is_finite());
            let scale = finite.fold(1.0, |scale: f64, value| scale.max(value.abs()));
            let rounded = decode(&encode(self.dtype, expected, &[expected.len()]));
            for (position, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
                let is_equal = actual == rounded[position] || actual.is_nan() && expected.is_nan();
                assert!(
                    is_equal
                        || (actual - expected).abs()
                            <= tolerance * scale + rounding * expected.abs(),
                    "output {index}[{position}] is {actual}, expected {expected}: {}",
                    self.describe(options)
                );
            }
        }
    }

    fn describe(&self, options: Options) -> String {
        let Self { operands, reducer, dtype, seed, .. } = self;
        format!(
            "seed {seed}, {reducer} of `{}` on {dtype} {operands:?}, {options:?}",
            self.build_expression()
        )
    }
}

fn zip_elements(
    a: &[Vec<f64>],
    b: &[Vec<f64>],
    combine: impl Fn(f64, f64) -> f64,
) -> Vec<Vec<f64>> {
    a.iter().zip(b).map(|(a, b)| a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect()).collect()
}

fn encode(dtype: DType, values: &[f64], shape: &[usize]) -> Tensor<Dyn> {
    let encode_value = |&value: &f64| match dtype {
        DType::F16 => f16::from_f64(value).to_ne_bytes().to_vec(),
        DType::Bf16 => bf16::from_f64(value).to_ne_bytes().to_vec(),
        DType::F32 => (value as f32).to_ne_bytes().to_vec(),
        _ => value.to_ne_bytes().to_vec(),
    };
    Tensor::from_bytes(dtype, &Vec::from_iter(values.iter().flat_map(encode_value)), shape).unwrap()
}

fn decode(tensor: &Tensor<Dyn>) -> Vec<f64> {
    let decode_value = |bytes: &[u8]| match tensor.dtype() {
        DType::F16 => f16::from_ne_bytes(bytes.try_into().unwrap()).to_f64(),
        DType::Bf16 => bf16::from_ne_bytes(bytes.try_into().unwrap()).to_f64(),
        DType::F32 => f32::from_ne_bytes(bytes.try_into().unwrap()).into(),
        _ => f64::from_ne_bytes(bytes.try_into().unwrap()),
    };
    tensor.as_bytes().chunks(tensor.dtype().size()).map(decode_value).collect()
}
