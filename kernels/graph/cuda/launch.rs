//! Builds the kernels, arguments and grids of a [`LaunchConfig`], and launches them.

use smallvec::SmallVec;

use super::codegen::{
    ArrayAccess, EdgeLoopKernel, Instruction, MAX_ARRAYS, MAX_AXES, MAX_EXPRESSION_ARRAYS,
    MAX_ID_ARRAYS, MAX_PARAMETERS, MAX_REDUCTIONS, MergeKernel, ReductionVariant,
    THREADS_PER_BLOCK,
};
use super::launch_config::{LaunchConfig, WARP};
use super::program::{ElementKind, Node, NodeId};
use crate::cuda::{Grid, Stream};
use crate::graph::topology::{IndexSource, Topology};
use crate::{Error, Result};

/// A lane loads up to this many edges at once, limited by `MAX_BATCH_BYTES`.
const MAX_BATCH_SIZE: usize = 4;
const MAX_BATCH_BYTES: usize = 192;

/// The edges per lane in COO order, where edges are not grouped into rows.
const COO_EDGES_PER_LANE: usize = 2 * MAX_BATCH_SIZE;

/// An SDDMM dot product groups its edges by row if that saves reading this many bytes per edge.
const MIN_GROUPING_ROW_BYTES: usize = 64;

// `Array`, `Epilogue` and `Args` mirror the structs of `thread_group.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Array {
    base: u64,
    row_bytes: i64,
    len: u32,
    strides: [u32; MAX_AXES],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Epilogue {
    empty_value: f64,
    parameter: f64,
    is_mean: u64,
    alpha: f64,
    beta: f64,
}

#[repr(transparent)]
struct Arrays<const N: usize>([Array; N]);

impl<const N: usize> Default for Arrays<N> {
    fn default() -> Self {
        Self([Array::default(); N])
    }
}

#[derive(Default)]
#[repr(C)]
struct Args<const N: usize> {
    arrays: Arrays<N>,
    epilogues: [Epilogue; MAX_REDUCTIONS],
    parameters: [f64; MAX_PARAMETERS],
    id_arrays: [u64; MAX_ID_ARRAYS],
    tasks: u64,
    partial_states: u64,
    lens: [u32; MAX_AXES],
    edge_count: u32,
    task_count: u32,
    chunk_count: u32,
    chunk_size: u32,
    lanes_per_edge: u32,
    blocks_per_tile: u32,
    log2_feature_lanes: u32,
    log2_edge_lanes: u32,
    log2_sum_lanes: u32,
}

impl<const N: usize> Args<N> {
    /// Computes the grid: each task gets `feature_lanes * edge_lanes` threads per feature tile.
    fn configure_grid(
        &mut self,
        task_count: usize,
        feature_lanes: usize,
        edge_lanes: usize,
    ) -> Grid {
        let blocks_per_tile = (task_count * feature_lanes * edge_lanes).div_ceil(THREADS_PER_BLOCK);
        (self.task_count, self.blocks_per_tile) = (task_count as u32, blocks_per_tile as u32);
        (self.log2_feature_lanes, self.log2_edge_lanes) =
            (feature_lanes.ilog2(), edge_lanes.ilog2());
        Grid::new(
            blocks_per_tile * (self.lanes_per_edge as usize).div_ceil(feature_lanes),
            THREADS_PER_BLOCK as u32,
        )
    }
}

/// Clamps `value` to `1..=max`, and rounds it down to a power of two.
fn floor_power_of_two(value: usize, max: usize) -> usize {
    1 << value.clamp(1, max).ilog2()
}

impl LaunchConfig<'_> {
    /// Enqueues the kernels that compute `self.outputs`.
    ///
    /// # Safety
    /// Each array must be on the stream's device and have the row count that `topology` gives its
    /// index source. A written array must not overlap any other array.
    pub unsafe fn launch(&self, stream: &Stream, topology: &Topology<'_>) -> Result<()> {
        let launch = match self.arrays.len() {
            ..=MAX_ARRAYS => Self::launch_with::<MAX_ARRAYS>,
            _ => Self::launch_with::<MAX_EXPRESSION_ARRAYS>,
        };
        // SAFETY: the caller guarantees the arrays' device, row counts and disjointness.
        unsafe { launch(self, stream, topology) }
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn launch_with<const N: usize>(
        &self,
        stream: &Stream,
        topology: &Topology<'_>,
    ) -> Result<()> {
        let group_by = self.choose_group_by(topology);
        let (mut args, mut id_arrays) =
            (self.build_args::<N>(topology)?, SmallVec::from([IndexSource::Edge]));
        let kernel = self.build_kernel(N, group_by, topology, &mut id_arrays);
        let needs_edge_ids =
            self.arrays.iter().any(|array| array.element_kind == ElementKind::Argmax);
        for (id_array, &index_source) in args.id_arrays.iter_mut().zip(&id_arrays) {
            if needs_edge_ids
                || self
                    .arrays
                    .iter()
                    .any(|array| array.index_source == index_source && array.row_bytes != 0)
            {
                *id_array = topology.get_device_ids(stream, group_by, index_source)?;
            }
        }

        let feature_lanes = self.lanes_per_edge().next_power_of_two().min(WARP);
        let Some(schedule) = topology.get_device_schedule(stream, group_by)? else {
            let edge_lanes = WARP / feature_lanes;
            args.chunk_size = (edge_lanes * COO_EDGES_PER_LANE) as u32;
            let grid = args.configure_grid(
                topology.edge_count.div_ceil(edge_lanes * COO_EDGES_PER_LANE),
                feature_lanes,
                edge_lanes,
            );
            // SAFETY: the caller guarantees the arrays' device, row counts and disjointness, and
            // the ids were validated when the graph was built.
            return unsafe { stream.launch(&kernel, grid, &args) };
        };
        // A row of mean degree gives each edge lane about one batch.
        let mean_degree = topology.edge_count / topology.row_count(group_by).max(1);
        let grid = args.configure_grid(
            schedule.task_count,
            feature_lanes,
            floor_power_of_two(mean_degree / MAX_BATCH_SIZE, WARP / feature_lanes),
        );
        let partial_states = stream
            .allocate(schedule.chunk_count.saturating_mul(self.state_bytes(&kernel.merge)))?;
        (args.tasks, args.partial_states) =
            (schedule.tasks.get_device_address(stream)?, partial_states.address());
        (args.chunk_count, args.chunk_size) =
            (schedule.chunk_count as u32, schedule.chunk_size as u32);
        // SAFETY: the caller guarantees the arrays' device, row counts and disjointness, the ids
        // were validated when the graph was built, and `partial_states` has one state per chunk.
        unsafe { stream.launch(&kernel, grid, &args) }?;

        if kernel.merge.reductions.is_empty() {
            return Ok(());
        }
        let edge_lanes = floor_power_of_two(schedule.max_chunk_count / MAX_BATCH_SIZE, WARP);
        let grid = args.configure_grid(
            schedule.split_row_count,
            feature_lanes.min(WARP / edge_lanes),
            edge_lanes,
        );
        args.tasks = schedule.split_rows.get_device_address(stream)?;
        // SAFETY: the arrays are those of the previous launch, which writes every chunk's state.
        unsafe { stream.launch(&kernel.merge, grid, &args) }
    }

    /// Chooses the index array that groups the edges. Without reductions, COO order
    /// (`IndexSource::Edge`) usually has the best write locality.
    fn choose_group_by(&self, topology: &Topology<'_>) -> IndexSource {
        if self.outputs.iter().any(|output| output.reduction.is_some()) {
            return self.program.group_by;
        }
        let row_bytes = |index_source| -> usize {
            let arrays = self.arrays.iter().filter(|array| array.index_source == index_source);
            arrays
                .map(|array| {
                    array.shape.iter().product::<usize>() * self.program.size_of(array.element_kind)
                })
                .sum()
        };
        let benefits_from_grouping = |&index_source: &IndexSource| {
            self.lane_layout.sum_rank > 0
                && !self.is_blocked_sum()
                && row_bytes(index_source)
                    >= MIN_GROUPING_ROW_BYTES.max(2 * row_bytes(IndexSource::Edge))
        };
        let is_sorted = |&index_source: &IndexSource| {
            topology.index_array(index_source).is_some_and(|index_array| index_array.is_sorted())
        };
        (0..MAX_ID_ARRAYS - 1)
            .map(IndexSource::Array)
            .filter(benefits_from_grouping)
            .max_by_key(is_sorted)
            .unwrap_or(IndexSource::Edge)
    }

    /// Builds the kernel arguments that do not depend on the edge order.
    fn build_args<const N: usize>(&self, topology: &Topology<'_>) -> Result<Args<N>> {
        let widths = self.arrays.iter().map(|array| array.shape.iter().product());
        let max_width =
            widths.chain(self.sum_lens.iter().copied()).fold(self.lanes_per_edge(), usize::max);
        let limits = [
            ("axes that broadcast differently", MAX_AXES, self.axes.len()),
            ("arrays of one kernel", N, self.arrays.len()),
            ("scalar parameters of one pass", MAX_PARAMETERS, self.program.parameters.len()),
            ("features in a row", i32::MAX as usize, max_width),
        ];
        if let Some((argument, limit, found)) =
            limits.into_iter().find(|(_, limit, found)| found > limit)
        {
            return Err(Error::Limit { argument, limit, found });
        }

        let (edge_count, lanes_per_edge) =
            (topology.edge_count as u32, self.lanes_per_edge() as u32);
        let mut args = Args {
            edge_count,
            lanes_per_edge,
            log2_sum_lanes: self.sum_lanes.ilog2(),
            ..Args::default()
        };
        args.parameters[..self.program.parameters.len()].copy_from_slice(&self.program.parameters);
        let per_axis = |value: &dyn Fn(usize) -> usize| {
            std::array::from_fn(|axis| if axis < self.axes.len() { value(axis) as u32 } else { 0 })
        };
        args.lens = per_axis(&|axis| self.axes[axis].len);
        for (index, array) in self.arrays.iter().enumerate() {
            args.arrays.0[index] = Array {
                base: array.address,
                row_bytes: array.row_bytes,
                len: self.sum_lens[index] as u32,
                strides: per_axis(&|axis| self.axes[axis].strides[index].cast_unsigned()),
            };
        }
        for (index, reduction) in
            self.outputs.iter().filter_map(|output| output.reduction).enumerate()
        {
            let (alpha, beta) = reduction
                .accumulation
                .map_or((0.0, 0.0), |accumulation| (accumulation.alpha, accumulation.beta));
            args.epilogues[index] = Epilogue {
                empty_value: reduction.empty_value,
                parameter: reduction.parameter,
                is_mean: reduction.is_mean.into(),
                alpha,
                beta,
            };
        }
        Ok(args)
    }

    /// Describes the kernel, and appends each index source that it reads to `id_arrays`.
    fn build_kernel(
        &self,
        max_arrays: usize,
        group_by: IndexSource,
        topology: &Topology<'_>,
        id_arrays: &mut SmallVec<IndexSource, MAX_ID_ARRAYS>,
    ) -> EdgeLoopKernel {
        let mut array_indices = 0..;
        let mut next_access = |is_read: bool| {
            let array_index = array_indices.next().expect("the range is unbounded");
            let array = self.arrays[array_index];
            let is_broadcast = is_read && array.row_bytes == 0 && topology.edge_count > 0;
            let is_row_operand = !self.is_blocked_sum()
                && (is_broadcast
                    || array.index_source == group_by && group_by != IndexSource::Edge);
            let id_array = (!is_row_operand).then(|| {
                id_arrays
                    .iter()
                    .position(|&index_source| index_source == array.index_source)
                    .unwrap_or_else(|| {
                        id_arrays.push(array.index_source);
                        id_arrays.len() - 1
                    })
            });
            ArrayAccess {
                array_index,
                element_kind: array.element_kind,
                is_per_element: self.is_per_element(array_index),
                id_array,
            }
        };
        let instruction_index = |id: NodeId| {
            self.nodes.iter().position(|&node| node == id).expect("the node is a dependency")
        };

        let (mut reductions, mut reduction_inputs, mut writes) =
            (SmallVec::new(), SmallVec::new(), SmallVec::new());
        for output in self.outputs {
            let parts =
                output.arrays.iter().map(|array| array.as_ref().map(|_| next_access(false)));
            if let Some(reduction) = output.reduction {
                reductions.push(ReductionVariant {
                    accumulator: reduction.accumulator,
                    parts: parts.collect(),
                    accumulated: reduction
                        .accumulation
                        .map(|accumulation| accumulation.formula.expression),
                });
                reduction_inputs.push([output.value, reduction.key].map(instruction_index));
            } else {
                writes.extend(
                    parts.flatten().map(|access| (instruction_index(output.value), access)),
                );
            }
        }

        // `len_arrays`: for each instruction that varies along the sum axes, an array as long.
        let (mut instructions, mut len_arrays, mut bytes_per_edge) =
            (Vec::new(), Vec::<Option<usize>>::new(), 0);
        for &id in &self.nodes {
            let (instruction, len_array) = match self.program.node(id) {
                Node::Read(_) => {
                    let access = next_access(true);
                    let value_count =
                        if access.is_per_element { self.values_per_lane() } else { 1 };
                    bytes_per_edge += access
                        .id_array
                        .map_or(0, |_| value_count * self.program.size_of(access.element_kind));
                    (Instruction::Read(access), access.is_per_element.then_some(access.array_index))
                }
                Node::Apply(formula, operands, parameter_index) => {
                    let operands: SmallVec<_, _> =
                        operands.iter().copied().map(instruction_index).collect();
                    let len_array =
                        operands.iter().find_map(|&instruction: &usize| len_arrays[instruction]);
                    (Instruction::Apply(*formula, operands, *parameter_index), len_array)
                }
                &Node::Sum(terms) => {
                    let len_array = len_arrays[instruction_index(terms)]
                        .expect("some array has the length of the terms");
                    (Instruction::Sum(instruction_index(terms), len_array), None)
                }
                &Node::Constant(bits) => (Instruction::Constant(bits), None),
            };
            instructions.push(instruction);
            len_arrays.push(len_array);
        }
        let batch_size = if self.is_blocked_sum() {
            1
        } else {
            floor_power_of_two(MAX_BATCH_BYTES / bytes_per_edge.max(1), MAX_BATCH_SIZE)
        };
        let merge = MergeKernel {
            dtype: self.program.dtype,
            max_arrays,
            lane_layout: self.lane_layout,
            reductions,
        };
        EdgeLoopKernel {
            merge,
            batch_size,
            is_blocked_sum: self.is_blocked_sum(),
            instructions,
            writes,
            reduction_inputs,
        }
    }

    fn values_per_lane(&self) -> usize {
        self.lane_layout.vector_width * self.lane_layout.vectors_per_lane
    }

    /// An upper bound on the size of one chunk's `Accumulators`, over all lanes, including padding.
    fn state_bytes(&self, merge: &MergeKernel) -> usize {
        let state_size = |reduction: &ReductionVariant| {
            reduction.accumulator.part_count() * self.values_per_lane() * self.program.compute_size
        };
        self.lanes_per_edge()
            * merge
                .reductions
                .iter()
                .map(|reduction| state_size(reduction).next_multiple_of(16))
                .sum::<usize>()
    }
}
