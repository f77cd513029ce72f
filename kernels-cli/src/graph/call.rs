//! Builds and runs the library call for a graph tuple.

use anyhow::{Context, Result};
use kernels::graph::{Call, Graph, Operation, Outputs, ScoreKind, Segments};
use kernels::{Dyn, Explanation, Options, Processor};
use kernels_spec::{Key, Mode};

use super::data::GRAD_OUT_FLAG;
use super::edges;
use super::operands::{LHS, Operand};
use crate::files::{EdgeList, Ids};

pub type NamedTensors<P> = Vec<(&'static str, <P as Processor>::Tensor<Dyn>)>;

/// The part of a call that is the same for every processor.
pub struct GraphContext {
    pub edges: EdgeList,
    pub graph: Graph<'static>,
    mode: Mode,
    operation: Operation,
    segment_source: Option<SegmentSource>,
}

/// The source of the segments of scatter and the segment ops.
enum SegmentSource {
    Destinations,
    Lengths(Ids),
    /// CUDA calls share one `Segments`, which is sorted on the host and uploaded once.
    Cached(Box<Segments<'static>>),
}

impl GraphContext {
    pub fn new(key: Key, mode: Mode, operation: Operation, edges: EdgeList) -> Result<Self> {
        let graph = edges::build(&edges)?;
        let segment_source = match operation {
            Operation::Scatter(_) => Some(SegmentSource::Destinations),
            Operation::SegmentReduce(_) | Operation::SegmentSoftmax => {
                let mut lengths: Ids =
                    graph.in_degrees()?.into_iter().map(|degree| degree as i64).collect();
                if matches!(edges.dst, Ids::I64(_)) {
                    lengths.widen();
                }
                Some(SegmentSource::Lengths(lengths))
            }
            _ => None,
        };
        let mut context = Self { edges, graph, mode, operation, segment_source };
        if key.is_cuda() {
            let cached = context.build_segments()?.map(Segments::into_owned).transpose()?;
            context.segment_source = cached.map(Box::new).map(SegmentSource::Cached);
        }
        Ok(context)
    }

    /// CPU calls rebuild their segments each time, as typical callers do. `None` if cached or
    /// unused.
    fn build_segments(&self) -> Result<Option<Segments<'_>>> {
        let count = self.edges.num_dst;
        Ok(Some(match (&self.segment_source, &self.edges.dst) {
            (Some(SegmentSource::Destinations), Ids::I32(index)) => {
                Segments::from_index(index, count)?
            }
            (Some(SegmentSource::Destinations), Ids::I64(index)) => {
                Segments::from_index(index, count)?
            }
            (Some(SegmentSource::Lengths(Ids::I32(lengths))), _) => {
                Segments::from_lengths(lengths)?
            }
            (Some(SegmentSource::Lengths(Ids::I64(lengths))), _) => {
                Segments::from_lengths(lengths)?
            }
            (Some(SegmentSource::Cached(_)) | None, _) => return Ok(None),
        }))
    }
}

pub struct Inputs<P: Processor> {
    pub processor: P,
    pub context: GraphContext,
    /// The operands that the operation reads, in the order of its inputs.
    pub arrays: Vec<(Operand, P::Tensor<Dyn>)>,
    pub grad_out: Option<P::Tensor<Dyn>>,
}

impl<P: Processor> Inputs<P> {
    pub fn new(
        processor: P,
        mut context: GraphContext,
        arrays: Vec<(Operand, P::Tensor<Dyn>)>,
    ) -> Self {
        if let Operation::Attention { score: ScoreKind::Dot, parameter: scale, .. } =
            &mut context.operation
        {
            let head_dim = P::shape(&arrays[LHS].1).last();
            *scale = (*head_dim.unwrap_or(&1) as f64).powf(-0.5);
        }
        Self { processor, context, arrays, grad_out: None }
    }

    /// Builds the call on `graph`, or on the segments, and passes it to `run`.
    fn with_call<T>(
        &self,
        graph: &Graph<'_>,
        options: Options,
        run: impl FnOnce(Call<'_, '_, Dyn, P>) -> kernels::Result<T>,
    ) -> Result<T> {
        let uncached_segments = self.context.build_segments()?;
        let segments = match &self.context.segment_source {
            Some(SegmentSource::Cached(cached)) => Some(&**cached),
            _ => uncached_segments.as_ref(),
        };
        let (operation, inputs) =
            (self.context.operation.clone(), self.arrays.iter().map(|(_, array)| P::view(array)));
        let call = match segments {
            Some(segments) => segments.on(&self.processor).call(operation, inputs),
            None => graph.on(&self.processor).call(operation, inputs),
        };
        Ok(run(call.options(options))?)
    }

    fn get_grad_out(&self) -> Result<&P::Tensor<Dyn>> {
        self.grad_out.as_ref().with_context(|| format!("this op needs --{GRAD_OUT_FLAG}"))
    }

    pub fn explain(&self, options: Options) -> Result<Explanation> {
        let GraphContext { ref graph, mode, .. } = self.context;
        if mode == Mode::Forward {
            return self.with_call(graph, options, |call| call.explain());
        }
        let grad_out = self.get_grad_out()?;
        self.with_call(graph, options, |call| call.backward(P::view(grad_out)).explain(mode))
    }

    pub fn forward(&self, graph: &Graph<'_>, options: Options) -> Result<P::Tensor<Dyn>> {
        self.with_call(graph, options, |call| call.run())
    }

    pub fn forward_into(&self, options: Options, out: &mut P::Tensor<Dyn>) -> Result<()> {
        self.with_call(&self.context.graph, options, |call| call.run_into(P::view_mut(out)))
    }

    /// Runs the forward call, and keeps what the backward call takes.
    pub fn forward_with_state(
        &self,
        graph: &Graph<'_>,
        options: Options,
    ) -> Result<Outputs<Dyn, P>> {
        self.with_call(graph, options, |call| call.run_with_state())
    }

    /// Overwrites the buffers in `gradients`, or allocates them if it is empty.
    pub fn backward(
        &self,
        graph: &Graph<'_>,
        options: Options,
        forward: &Outputs<Dyn, P>,
        gradients: &mut NamedTensors<P>,
    ) -> Result<()> {
        let (operation, grad_out) = (&self.context.operation, self.get_grad_out()?);
        let needs_grad = operation.select_gradients(self.context.mode)?;
        let state = forward.state.as_ref().or(operation.is_softmax().then_some(&forward.out));
        self.with_call(graph, options, |call| {
            let backward = call.backward(P::view(grad_out));
            let backward =
                state.into_iter().fold(backward, |backward, state| backward.state(P::view(state)));
            if !gradients.is_empty() {
                let mut buffers = gradients.iter_mut().map(|(_, gradient)| P::view_mut(gradient));
                return backward.gradients_into(
                    needs_grad.iter().map(|&is_needed| is_needed.then(|| buffers.next())?),
                );
            }
            let names = self.arrays.iter().map(|(operand, _)| operand.get_gradient_name());
            let named = names.zip(backward.gradients(&needs_grad)?);
            gradients.extend(named.filter_map(|(name, gradient)| Some((name, gradient?))));
            Ok(())
        })
    }
}
