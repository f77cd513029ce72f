//! A graph call with its data loaded.

use anyhow::Result;
use kernels::cuda::Stream;
use kernels::graph::{Graph, Outputs};
use kernels::{DType, Dyn, Explanation, Options, Tensor};
use kernels_spec::Mode;

use super::call::{GraphContext, Inputs, NamedTensors};
use super::data::{Data, GRAD_OUT_FLAG, Origin, Origins};
use super::{Arguments, edges};
use crate::execute::{ExtraBenchmark, InputReport, Job, Output, TimedProcessor};
use crate::files::EdgeList;

pub struct GraphJob<P: TimedProcessor> {
    inputs: Inputs<P>,
    dtype: DType,
    /// In a gradient mode, the outputs of the forward call, which is not timed.
    saved: Option<Outputs<Dyn, P>>,
    outputs: NamedTensors<P>,
    /// The host tensors that `fetch` moved out of `outputs`.
    fetched: Vec<(&'static str, Tensor<Dyn>)>,
    origins: Origins,
    times_end_to_end: bool,
}

impl<P: TimedProcessor> GraphJob<P> {
    pub fn new(processor: P, mut data: Data, arguments: &Arguments) -> Result<Self> {
        let (key, mut arrays) = (data.key, Vec::new());
        for (array_index, shape) in data.shapes(arguments)? {
            let array = processor.upload(data.take_array(array_index, &shape)?)?;
            arrays.push((data.operands[array_index], array));
        }
        let context =
            GraphContext::new(key, data.mode, data.operation.clone(), data.take_edges()?)?;
        let (mut inputs, mut saved) = (Inputs::new(processor, context, arrays), None);
        if data.mode != Mode::Forward {
            let forward =
                saved.insert(inputs.forward_with_state(&inputs.context.graph, Options::default())?);
            let grad_out = data.take_grad_out(P::shape(&forward.out))?;
            inputs.grad_out = Some(inputs.processor.upload(grad_out)?);
        }
        let times_end_to_end = arguments.whole;
        Ok(Self {
            inputs,
            dtype: data.dtype,
            saved,
            outputs: Vec::new(),
            fetched: Vec::new(),
            origins: data.origins,
            times_end_to_end,
        })
    }

    /// The name and the shape of each array that the call reads.
    fn iterate_shapes(&self) -> impl Iterator<Item = (&'static str, &[usize])> {
        let operands = self.inputs.arrays.iter().map(|(operand, array)| (operand.name, array));
        let grad_out = self.inputs.grad_out.iter().map(|array| (GRAD_OUT_FLAG, array));
        operands.chain(grad_out).map(|(name, array)| (name, P::shape(array)))
    }

    /// Runs the forward call and, in a gradient mode, the backward call.
    fn run_step(&self, graph: &Graph<'_>, options: Options) -> Result<()> {
        if self.saved.is_none() {
            return self.inputs.forward(graph, options).map(drop);
        }
        let saved = self.inputs.forward_with_state(graph, options)?;
        self.inputs.backward(graph, options, &saved, &mut Vec::new())
    }
}

impl<P: TimedProcessor> Job for GraphJob<P> {
    fn explain(&self, options: Options) -> Result<Explanation> {
        self.inputs.explain(options)
    }

    fn run(&mut self, options: Options) -> Result<()> {
        self.outputs.clear();
        self.rerun(options)
    }

    fn rerun(&mut self, options: Options) -> Result<()> {
        let (inputs, graph) = (&self.inputs, &self.inputs.context.graph);
        match (&self.saved, &mut self.outputs[..]) {
            (Some(saved), _) => inputs.backward(graph, options, saved, &mut self.outputs),
            (None, [out]) => inputs.forward_into(options, &mut out.1),
            (None, _) => inputs.forward(graph, options).map(|out| self.outputs.push(("out", out))),
        }
    }

    fn stream(&self) -> Option<&Stream> {
        self.inputs.processor.stream()
    }

    fn fetch(&mut self) -> Result<()> {
        self.fetched.clear();
        for (name, tensor) in std::mem::take(&mut self.outputs) {
            self.fetched.push((name, P::download(tensor)?));
        }
        Ok(())
    }

    fn outputs(&self) -> Vec<(&'static str, &dyn Output)> {
        self.fetched.iter().map(|(name, output)| (*name, output as &dyn Output)).collect()
    }

    fn describe_inputs(&self) -> InputReport {
        describe_inputs(
            &self.inputs.context.edges,
            &self.origins,
            self.dtype,
            &Vec::from_iter(self.iterate_shapes()),
        )
    }

    fn input_bytes(&self) -> usize {
        let graph = &self.inputs.context.graph;
        let elements = self.iterate_shapes().map(|(_, shape)| shape.iter().product::<usize>());
        size_of::<u32>() * (graph.num_edges() + graph.num_dst())
            + self.dtype.size() * elements.sum::<usize>()
    }

    fn extra_benchmarks(&self) -> Vec<ExtraBenchmark<'_>> {
        if !self.times_end_to_end {
            return Vec::new();
        }
        let GraphContext { graph, edges, .. } = &self.inputs.context;
        vec![
            ("step", Box::new(|options| self.run_step(graph, options))),
            ("building both orders", Box::new(|_| Ok(edges::build(edges)?.presort()?))),
            ("graph used once", Box::new(|options| self.run_step(&edges::build(edges)?, options))),
        ]
    }
}

fn describe_inputs(
    edges: &EdgeList,
    origins: &Origins,
    dtype: DType,
    shapes: &[(&'static str, &[usize])],
) -> InputReport {
    let EdgeList { num_src, num_dst, src, added_edge_count, unused, .. } = edges;
    let mut counts = format!("{num_src} sources, {num_dst} destinations, {} edges", src.len());
    if *added_edge_count > 0 {
        counts += &format!(" ({added_edge_count} added as reverse edges)");
    }
    let mut report = InputReport::default();
    report.unused.clone_from(unused);
    report.add_input("graph", counts, origins.graph == Origin::Generated);
    for (&(name, shape), &origin) in shapes.iter().zip(&origins.arrays) {
        let suffix = if origin == Origin::GraphWeights { ", the graph's weights" } else { "" };
        report.add_input(name, format!("{dtype} {shape:?}{suffix}"), origin == Origin::Generated);
    }
    report
}
