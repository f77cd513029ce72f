//! Lists the CUDA kernels of a tuple, by running its calls on a stream that only records launches.

#![forbid(unsafe_code)]

use std::sync::LazyLock;

use kernels_spec::{Family, Field, Key, Mode, Selector};

use super::operation::{Aggregator, Operation, ScoreKind};
use super::topology::{Graph, Segments};
use crate::cuda::{self, Source, Stream, Tensor};
use crate::{DType, Dyn, Result};

inventory::submit!(cuda::Templates { family: Family::Graph, sources });

/// Kernels that sum along the features differ for each of these widths. The others do not.
const WIDTHS: [usize; 5] = [16, 32, 64, 128, 256];
const HEADS: usize = 8;
const HEAD_WIDTHS: [usize; 4] = [8, 16, 32, 64];

const NODE_COUNT: usize = 2;
/// All edges join node 0 to itself, so that each side has a split row.
const IDS: [i32; 256] = [0; 256];

static STRUCTURES: LazyLock<(Graph<'static>, Segments<'static>)> = LazyLock::new(|| {
    let graph = Graph::from_edges(&IDS, &IDS, NODE_COUNT, NODE_COUNT);
    (graph.expect("ids in range"), Segments::from_index(&IDS, NODE_COUNT).expect("ids in range"))
});

fn sources(key: Key) -> Result<Vec<Source>> {
    let dtype = DType::from_code(key.code(Field::Dtype)).unwrap_or(DType::F32);
    let mode = Mode::from_code(key.code(Field::Mode)).unwrap_or(Mode::Forward);
    let mut operation = Operation::from_key(key)?;
    if let Operation::Aggregate { aggregators, .. } = &mut operation {
        // Those of PNA.
        *aggregators = vec![Aggregator::Mean, Aggregator::Min, Aggregator::Max, Aggregator::Std];
    }
    cuda::record(|stream| {
        list_input_shapes(&operation).iter().try_for_each(|shapes| {
            let inputs = shapes.iter().map(|shape| Tensor::allocate_uninit(stream, dtype, shape));
            run_call(stream, &operation, mode, &inputs.collect::<Result<Vec<_>>>()?)
        })
    })
}

/// The shapes of the inputs, for each typical call.
fn list_input_shapes(operation: &Operation) -> Vec<Vec<Vec<usize>>> {
    let get_shape = |selector, width| {
        vec![if selector == Selector::Edge { IDS.len() } else { NODE_COUNT }, width]
    };
    match *operation {
        Operation::Message { op, selectors, .. } => {
            let (lhs, rhs) = selectors.split();
            // With node features, edge features come both at the same width and as a scalar weight.
            let has_weights = !op.0.contracts
                && rhs.is_some_and(|rhs| (lhs == Selector::Edge) != (rhs == Selector::Edge));
            let widths = WIDTHS.into_iter().flat_map(|width| [(width, width), (width, 1)]);
            let get_shapes = |(node_width, edge_width)| {
                let get_width =
                    |selector| if selector == Selector::Edge { edge_width } else { node_width };
                [lhs]
                    .into_iter()
                    .chain(rhs)
                    .map(|selector| get_shape(selector, get_width(selector)))
                    .collect()
            };
            widths.filter(|widths| widths.1 > 1 || has_weights).map(get_shapes).collect()
        }
        Operation::Expression { ref expression, ref selectors, .. } => {
            let features = match expression.is_attention() {
                true => Vec::from(HEAD_WIDTHS.map(|width| vec![HEADS, width])),
                false => Vec::from(WIDTHS.map(|width| vec![width])),
            };
            let get_shapes = |features: Vec<usize>| {
                let get_rows =
                    |&selector| (selector != Selector::Shared).then(|| get_shape(selector, 0)[0]);
                selectors
                    .iter()
                    .map(|selector| {
                        get_rows(selector).into_iter().chain(features.clone()).collect()
                    })
                    .collect()
            };
            features.into_iter().map(get_shapes).collect()
        }
        Operation::SegmentReduce(_) | Operation::Scatter(_) => {
            WIDTHS.map(|width| vec![get_shape(Selector::Edge, width)]).into()
        }
        Operation::EdgeSoftmax(_) | Operation::SegmentSoftmax => {
            [1, HEADS].map(|heads| vec![get_shape(Selector::Edge, heads)]).into()
        }
        Operation::Aggregate { selector, .. } => vec![vec![get_shape(selector, WIDTHS[0])]],
        Operation::Attention { score, .. } => HEAD_WIDTHS
            .map(|width| {
                let (features, scores) = (vec![NODE_COUNT, HEADS, width], vec![NODE_COUNT, HEADS]);
                match score {
                    ScoreKind::Gat => vec![scores.clone(), scores, features],
                    ScoreKind::Gatv2 => [vec![features; 3], vec![vec![HEADS, width]]].concat(),
                    ScoreKind::Dot => vec![features; 3],
                }
            })
            .into(),
    }
}

/// A backward call takes the state of the forward call, so the call that computes it is run too.
fn run_call(
    stream: &Stream,
    operation: &Operation,
    mode: Mode,
    inputs: &[Tensor<Dyn>],
) -> Result<()> {
    let ((graph, segments), views) = (&*STRUCTURES, inputs.iter().map(Tensor::view));
    let call = match operation.takes_segments() {
        true => segments.on(stream).call(operation.clone(), views),
        false => graph.on(stream).call(operation.clone(), views),
    };
    if mode == Mode::Forward {
        return call.run().map(drop);
    }
    let grad_out = Tensor::<Dyn>::allocate_uninit(stream, call.dtype()?, &call.shape()?)?;
    let state = if operation.has_state() { call.run_with_state()?.state } else { None };
    let state = state.as_ref().or(operation.is_softmax().then_some(&grad_out));
    let backward = state
        .into_iter()
        .fold(call.backward(&grad_out), |backward, state| backward.state(state.view()));
    backward.gradients(&operation.select_gradients(mode)?).map(drop)
}
