//! Splits a program into kernel launches.

use super::codegen::{MAX_ARRAYS, MAX_REDUCTIONS};
use super::launch_config::LaunchConfig;
use super::program::{DeviceArray, DeviceProgram, ElementKind, Node, Output};
use crate::cuda::{Buffer, Stream};
use crate::graph::topology::{IndexSource, Topology};
use crate::{Error, Result};

impl DeviceProgram {
    /// Enqueues all outputs, in as few launches as their dependencies and shapes allow.
    ///
    /// # Safety
    /// Every array of the program must meet the requirements of [`LaunchConfig::launch`].
    pub unsafe fn run(mut self, stream: &Stream, topology: &Topology<'_>) -> Result<()> {
        self.outputs
            .retain(|output| output.written_arrays().all(|array| !array.shape.contains(&0)));
        for reduction in self.outputs.iter_mut().filter_map(|output| output.reduction.as_mut()) {
            reduction.accumulator = reduction.accumulator.with_extended_range(self.dtype);
        }
        let _temporaries = self.materialize_incompatible_sums(stream, topology.edge_count)?;

        let mut outputs = &self.outputs[..];
        while !outputs.is_empty() {
            let fused_configs =
                (2..=outputs.len()).map_while(|count| self.try_fuse_outputs(&outputs[..count]));
            let single_config = || {
                LaunchConfig::new(&self, &outputs[..1]).expect("incompatible sums are materialized")
            };
            let config = fused_configs.last().unwrap_or_else(single_config);
            // SAFETY: the caller guarantees the device, row counts and disjointness of its arrays.
            // Each temporary is a new allocation on `stream` with one row per edge.
            unsafe { config.launch(stream, topology) }?;
            outputs = &outputs[config.outputs.len()..];
        }
        Ok(())
    }

    /// Returns one config for all `outputs`, if none reads another and they fit in one kernel.
    fn try_fuse_outputs<'p>(&'p self, outputs: &'p [Output]) -> Option<LaunchConfig<'p>> {
        let config = LaunchConfig::new(self, outputs)?;
        let (written_arrays, read_arrays) =
            config.arrays.split_at(outputs.iter().flat_map(Output::written_arrays).count());
        let has_dependency = read_arrays
            .iter()
            .any(|read| written_arrays.iter().any(|written| written.address == read.address));
        let reduction_count = outputs.iter().filter(|output| output.reduction.is_some()).count();
        (!has_dependency && reduction_count <= MAX_REDUCTIONS && config.arrays.len() <= MAX_ARRAYS)
            .then_some(config)
    }

    /// For each output that has no [`LaunchConfig`], first writes its innermost sums to per-edge
    /// temporaries. Returns their buffers.
    fn materialize_incompatible_sums(
        &mut self,
        stream: &Stream,
        edge_count: usize,
    ) -> Result<Vec<Buffer>> {
        let (mut buffers, mut output_index) = (Vec::new(), 0);
        while let Some(output) = self.outputs.get(output_index..=output_index) {
            if LaunchConfig::new(self, output).is_none() {
                let sum = self
                    .collect_dependencies(output)
                    .into_iter()
                    .find(|&id| matches!(self.node(id), Node::Sum(_)));
                let sum = sum.expect("an output without sums has a launch config");
                let shape = self.shape(sum).into();
                let out_of_memory =
                    || Error::OutOfMemory { shape: [&[edge_count], self.shape(sum)].concat() };
                let row_bytes =
                    self.shape(sum).iter().product::<usize>().saturating_mul(self.compute_size);
                let buffer = stream
                    .allocate(edge_count.checked_mul(row_bytes).ok_or_else(out_of_memory)?)?;
                let (address, row_bytes) = (buffer.address(), row_bytes as i64);
                let sum_output = self.materialize(
                    sum,
                    DeviceArray {
                        address,
                        row_bytes,
                        element_kind: ElementKind::Computed,
                        index_source: IndexSource::Edge,
                        shape,
                    },
                );
                let reads_sum =
                    |output| self.collect_dependencies(std::slice::from_ref(output)).contains(&sum);
                let first_reader = self.outputs.iter().position(reads_sum).unwrap_or(output_index);
                self.outputs.insert(first_reader, sum_output);
                buffers.push(buffer);
            }
            output_index += 1;
        }
        Ok(buffers)
    }
}
