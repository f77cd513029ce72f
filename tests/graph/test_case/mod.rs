//! A registry key with a graph and inputs, computed by both the library and the oracle.

mod expression;
mod library;
mod oracle;
mod tape;

pub use expression::ExpressionCase;
use fastrand::Rng;
use kernels::graph::{Aggregator, Mode, Selector};
use kernels::registry::{Field, Key};
use kernels::{DType, Host, Options, Path, SimdLevel, bf16, f16};
use kernels_spec::{Selectors, SymbolTable};
pub use library::PaddedOutput;

const SLOPE: f64 = 0.25;
const AGGREGATORS: [(&str, Aggregator); 6] = [
    ("std", Aggregator::Std),
    ("max", Aggregator::Max),
    ("sum", Aggregator::Sum),
    ("var", Aggregator::Var),
    ("min", Aggregator::Min),
    ("mean", Aggregator::Mean),
];

#[derive(Clone, Debug)]
pub struct EdgeList {
    pub src: Vec<usize>,
    pub dst: Vec<usize>,
    pub num_src: usize,
    pub num_dst: usize,
}

impl EdgeList {
    /// Destinations with these in-degrees, in random order.
    pub fn with_degrees(num_src: usize, degrees: &[usize], rng: &mut Rng) -> Self {
        let mut dst: Vec<_> =
            degrees.iter().enumerate().flat_map(|(node, &degree)| vec![node; degree]).collect();
        rng.shuffle(&mut dst);
        Self {
            src: dst.iter().map(|_| rng.usize(..num_src)).collect(),
            dst,
            num_src,
            num_dst: degrees.len(),
        }
    }

    fn row(&self, selector: Selector, edge: usize) -> usize {
        [self.src[edge], self.dst[edge], edge][selector as usize]
    }

    fn row_count(&self, selector: Selector) -> usize {
        [self.num_src, self.num_dst, self.src.len()][selector as usize]
    }

    /// The edges of each row.
    fn group_edges(&self, selector: Selector) -> Vec<Vec<usize>> {
        let mut groups = vec![Vec::new(); self.row_count(selector)];
        (0..self.src.len()).for_each(|edge| groups[self.row(selector, edge)].push(edge));
        groups
    }
}

#[derive(Clone, Debug)]
pub struct Input {
    /// `None` for GATv2's weight, which all edges share.
    selector: Option<Selector>,
    features: Vec<usize>,
    pub values: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct TestCase {
    pub key: Key,
    pub edges: EdgeList,
    pub inputs: Vec<Input>,
    pub seed: u64,
}

/// Values with few significant bits, so that every dtype is exact and messages have no near-ties.
pub fn generate_coarse_values(count: usize, dtype: DType, rng: &mut Rng) -> Vec<f64> {
    if dtype == DType::Bool {
        return (0..count).map(|_| rng.bool().into()).collect();
    }
    let step = if dtype.is_float() { 0.125 } else { 1.0 };
    let is_signed = !matches!(dtype, DType::U8 | DType::U16 | DType::U32);
    (0..count)
        .map(|_| f64::from(rng.u8(1..=12)) * if is_signed && rng.bool() { -step } else { step })
        .collect()
}

/// Each of `paths` at each SIMD level.
pub fn list_options(paths: &[Path]) -> impl Iterator<Item = Options> {
    let at_each_level = |&path| {
        SimdLevel::available().map(move |level| Options {
            path: Some(path),
            simd: Some(level),
            serial: false,
        })
    };
    paths.iter().flat_map(at_each_level)
}

impl TestCase {
    /// `shapes` holds the feature shapes of the two operands. Attention takes its head count and
    /// dimension from the first.
    pub fn new(key: Key, mut edges: EdgeList, shapes: [&[usize]; 2], seed: u64) -> Self {
        use Selector::*;
        let get_field = |field| SymbolTable::linked().get_name(key, field).unwrap_or_default();
        let selectors = Selectors::from_code(key.code(Field::Selectors)).map(Selectors::split);
        let (shape, heads) = (shapes[0], &shapes[0][..shapes[0].len().saturating_sub(1)]);
        let score_shape = if get_field(Field::Op) == "gat" { heads } else { shape };
        let mut inputs = match (get_field(Field::Op), selectors) {
            ("gat" | "gatv2" | "dot_attention", _) => vec![
                (Some(Src), score_shape),
                (Some(Dst), score_shape),
                (Some(Src), shape),
                (Some(Edge), heads),
                (Some(Edge), heads),
            ],
            ("edge_softmax", _) | (_, None) => vec![(Some(Edge), shape)],
            (_, Some((only, None))) => vec![(Some(only), shape)],
            (_, Some((lhs, rhs))) => vec![(Some(lhs), shape), (rhs, shapes[1])],
        };
        if get_field(Field::Op) == "gatv2" {
            inputs.push((None, shape));
        }
        if get_field(Field::Op).starts_with("segment") {
            edges.dst.sort_unstable();
        }
        let (dtype, mut rng) =
            (DType::from_code(key.code(Field::Dtype)).unwrap(), Rng::with_seed(seed));
        let input = |(selector, features): (Option<Selector>, &[usize])| {
            let count = selector.map_or(1, |selector| edges.row_count(selector))
                * features.iter().product::<usize>();
            Input {
                selector,
                features: features.to_vec(),
                values: generate_coarse_values(count, dtype, &mut rng),
            }
        };
        Self { key, inputs: inputs.into_iter().map(input).collect(), edges, seed }
    }

    pub fn get_field(&self, field: Field) -> &'static str {
        SymbolTable::linked().get_name(self.key, field).unwrap_or_default()
    }

    fn dtype(&self) -> DType {
        DType::from_code(self.key.code(Field::Dtype)).unwrap()
    }

    fn mode(&self) -> Mode {
        Mode::from_code(self.key.code(Field::Mode)).unwrap()
    }

    fn softmax_by(&self) -> Selector {
        if self.get_field(Field::Selectors) == "src" { Selector::Src } else { Selector::Dst }
    }

    pub fn grad_out(&self, count: usize) -> Vec<f64> {
        generate_coarse_values(count, self.dtype(), &mut Rng::with_seed(!self.seed))
    }

    /// The inputs whose gradients the mode computes. Attention's multiplier has none.
    pub fn list_differentiated_inputs(&self) -> Vec<usize> {
        match self.mode() {
            Mode::Forward => vec![],
            Mode::GradLhs => vec![0],
            Mode::GradRhs => vec![self.inputs.len() - 1],
            Mode::GradBoth => (0..self.inputs.len()).filter(|&input| input != 4).collect(),
        }
    }

    /// Checks each of `paths` at each SIMD level against the oracle.
    pub fn check(&self, paths: &[Path]) {
        self.check_on(&Host, list_options(paths));
    }

    pub fn check_on(
        &self,
        processor: &impl PaddedOutput,
        option_list: impl IntoIterator<Item = Options>,
    ) {
        let expected = self.compute_expected();
        let epsilon = match self.dtype() {
            DType::F16 => f16::EPSILON.to_f64(),
            DType::Bf16 => bf16::EPSILON.to_f64(),
            _ => 0.0,
        };
        let mut relative_tolerance = match self.dtype() {
            // Includes the rounding error of the oracle's own sequential sums.
            DType::F64 => 1e-13 + self.edges.src.len() as f64 * f64::EPSILON,
            dtype if dtype.is_float() => 2e-5,
            _ => 0.0,
        };
        // A softmax's gradient starts from a result that has been rounded to the dtype.
        if self.mode() != Mode::Forward && self.get_field(Field::Op).ends_with("softmax") {
            relative_tolerance += epsilon;
        }
        for options in option_list {
            let actual = self.run_on(processor, options).unwrap();
            let context = || {
                format!(
                    "{} on {:?}, {options:?}",
                    self.key,
                    self.inputs.iter().map(|input| &input.features).collect::<Vec<_>>()
                )
            };
            assert_eq!(actual.len(), expected.len(), "{}", context());
            for (actual, expected) in actual.iter().zip(&expected) {
                assert_eq!(actual.len(), expected.len(), "{}", context());
                let finite = expected.iter().filter(|value| value.is_finite());
                let scale = finite.fold(1.0, |scale: f64, value| scale.max(value.abs()));
                for (position, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                    if !expected.is_finite() {
                        assert_eq!(
                            actual.to_string(),
                            expected.to_string(),
                            "[{position}]: {}",
                            context()
                        );
                        continue;
                    }
                    if self.dtype() == DType::F16 && f16::from_f64(*expected).to_f64() == *actual {
                        continue;
                    }
                    let tolerance = relative_tolerance * scale + epsilon / 2.0 * expected.abs();
                    assert!(
                        (actual - expected).abs() <= tolerance,
                        "[{position}] is {actual}, expected {expected}: {}",
                        context()
                    );
                }
            }
        }
    }
}
