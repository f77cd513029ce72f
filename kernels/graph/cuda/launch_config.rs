//! The feature axes of one launch and their mapping to lanes, as `thread_group.cuh` describes.

use std::iter::repeat_n;

use smallvec::SmallVec;

use super::program::{DeviceArray, DeviceProgram, Node, NodeId, Output};
use crate::shape::{LoopNest, StridedAxis, get_axis_len, get_broadcast_stride};
use crate::tensor::strided::PerAxis;

pub const WARP: usize = 32;

/// The size of the widest vector load.
const MAX_VECTOR_BYTES: usize = 16;

/// The maximum size of a lane's fragment of one value, which must stay in registers.
const MAX_BYTES_PER_LANE: usize = 64;

/// Each lane adds this many terms of a sum before the warp shuffles, provided that enough adjacent
/// lanes remain to read whole cache lines.
const TERMS_PER_LANE: usize = 8;
const LANES_PER_CACHE_LINE: usize = 8;

/// One or more coalesced feature axes, along which every array has a constant stride, in
/// elements.
type Axis = StridedAxis<SmallVec<isize, 8>>;

/// The compile-time part of a [`LaunchConfig`]. Each field is a constant of `thread_group.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneLayout {
    pub sum_rank: usize,
    pub free_rank: usize,
    pub vector_width: usize,
    pub vectors_per_lane: usize,
}

/// The arrays, axes and lane layout of outputs that one launch computes.
pub struct LaunchConfig<'p> {
    pub program: &'p DeviceProgram,
    pub outputs: &'p [Output],
    pub nodes: Vec<NodeId>,
    /// The written arrays, followed by the read arrays.
    pub arrays: Vec<&'p DeviceArray>,
    /// The sum axes followed by the free axes, each innermost first.
    pub axes: SmallVec<Axis, 4>,
    /// Each array's total length along the sum axes.
    pub sum_lens: SmallVec<usize, 8>,
    /// The number of adjacent lanes that partition the sum axes.
    pub sum_lanes: usize,
    pub lane_layout: LaneLayout,
}

impl<'p> LaunchConfig<'p> {
    /// `None` if `outputs` sum along different axes, have incompatible shapes, or exceed
    /// `MAX_BYTES_PER_LANE`. A single sum that is written per edge always has a config.
    pub fn new(program: &'p DeviceProgram, outputs: &'p [Output]) -> Option<Self> {
        let nodes = program.collect_dependencies(outputs);
        let read = nodes.iter().filter_map(|&id| match program.node(id) {
            Node::Read(array) => Some(array),
            _ => None,
        });
        let arrays: Vec<_> = outputs.iter().flat_map(Output::written_arrays).chain(read).collect();
        let rank = arrays.iter().map(|array| array.shape.len()).max().unwrap_or(0);

        let sums = nodes.iter().filter_map(|&id| match *program.node(id) {
            Node::Sum(terms) => Some([terms, id].map(|id| program.shape(id))),
            _ => None,
        });
        let mut axes_per_sum = sums.map(|[terms, sum]| {
            (0..rank)
                .filter(|&axis| get_axis_len(terms, axis) != get_axis_len(sum, axis))
                .collect::<PerAxis>()
        });
        let (sum_axes, mut sum_count) = (axes_per_sum.next().unwrap_or_default(), 1);
        if !axes_per_sum.inspect(|_| sum_count += 1).all(|axes| axes == sum_axes) {
            return None;
        }

        // Attention's scores and values may differ in length, but only along a single sum axis.
        let lens_along = |axis| arrays.iter().map(move |array| get_axis_len(&array.shape, axis));
        let max_len = |axis| lens_along(axis).max().unwrap_or(1);
        let is_broadcastable = |axis| lens_along(axis).all(|len| len == 1 || len == max_len(axis));
        if !(0..rank).all(|axis| is_broadcastable(axis) || *sum_axes == [axis]) {
            return None;
        }
        let axis = |axis| Axis {
            len: max_len(axis),
            strides: arrays.iter().map(|array| get_broadcast_stride(&array.shape, axis)).collect(),
        };
        let LoopNest(mut axes) = sum_axes.iter().copied().map(axis).collect();
        let LoopNest(mut free_axes) =
            (0..rank).filter(|axis| !sum_axes.contains(axis)).map(axis).collect();
        if free_axes.is_empty() {
            free_axes.push(Axis { len: 1, strides: repeat_n(0, arrays.len()).collect() });
        }
        let sum_lens = arrays.iter().map(|array| match sum_axes[..] {
            [only] => get_axis_len(&array.shape, only),
            _ if sum_axes.iter().all(|&axis| get_axis_len(&array.shape, axis) == 1) => 1,
            _ => sum_axes.iter().copied().map(max_len).product(),
        });

        let lane_layout = LaneLayout {
            sum_rank: axes.len(),
            free_rank: free_axes.len(),
            vector_width: 1,
            vectors_per_lane: 1,
        };
        axes.append(&mut free_axes);
        let mut config = Self {
            program,
            outputs,
            nodes,
            sum_lens: sum_lens.collect(),
            arrays,
            axes,
            sum_lanes: 1,
            lane_layout,
        };
        config.choose_lane_layout();
        let is_single_sum = match outputs {
            [Output { value, reduction: None, .. }] => {
                sum_count == 1 && matches!(program.node(*value), Node::Sum(_))
            }
            _ => false,
        };
        (is_single_sum || !config.is_blocked_sum()).then_some(config)
    }

    /// Whether the sum axes exceed the lanes' registers, so that the sum needs a loop.
    pub fn is_blocked_sum(&self) -> bool {
        let LaneLayout { vector_width, vectors_per_lane, .. } = self.lane_layout;
        self.sum_len() > self.sum_lanes * vector_width * vectors_per_lane
    }

    /// Whether a lane holds `VALUES_PER_LANE` values of the array, rather than one broadcast value.
    pub fn is_per_element(&self, array_index: usize) -> bool {
        if self.lane_layout.sum_rank > 0 {
            self.sum_lens[array_index] > 1
        } else {
            self.axes[0].strides[array_index] != 0
        }
    }

    /// The number of lanes that cover all features of one edge.
    pub fn lanes_per_edge(&self) -> usize {
        let LaneLayout { sum_rank, vector_width, .. } = self.lane_layout;
        let free_len: usize = self.axes[sum_rank..].iter().map(|axis| axis.len).product();
        if sum_rank > 0 { free_len.saturating_mul(self.sum_lanes) } else { free_len / vector_width }
    }

    fn sum_len(&self) -> usize {
        self.sum_lens.iter().copied().max().unwrap_or(1)
    }

    fn choose_lane_layout(&mut self) {
        let max_width = (MAX_VECTOR_BYTES / self.program.dtype.size()).min(TERMS_PER_LANE);
        let mut widths = (1..=max_width.ilog2()).rev().map(|log2_width| 1 << log2_width);
        let vector_width = widths.find(|&width| self.supports_vector_width(width)).unwrap_or(1);
        let vector_count = self.sum_len().div_ceil(vector_width).next_power_of_two();
        let sum_lanes = (vector_count * vector_width / TERMS_PER_LANE)
            .clamp(LANES_PER_CACHE_LINE, WARP)
            .min(vector_count);
        let vectors_per_lane = (vector_count / sum_lanes)
            .min(MAX_BYTES_PER_LANE / self.program.compute_size / vector_width);
        self.sum_lanes = sum_lanes;
        self.lane_layout = LaneLayout { vector_width, vectors_per_lane, ..self.lane_layout };
    }

    /// Whether every array that varies along the first axis allows accesses of `width` elements.
    fn supports_vector_width(&self, width: usize) -> bool {
        let (first, others) = (&self.axes[0], &self.axes[1..]);
        let is_vectorizable = |(array_index, array): (usize, &&DeviceArray)| {
            let element_size = self.program.size_of(array.element_kind);
            let alignment = (width * element_size).min(MAX_VECTOR_BYTES);
            let byte_strides =
                others.iter().map(|axis| axis.strides[array_index].cast_unsigned() * element_size);
            let mut offsets =
                byte_strides.chain([array.address as usize, array.row_bytes as usize]);
            !self.is_per_element(array_index)
                || first.strides[array_index] == 1
                    && (self.lane_layout.sum_rank == 0
                        || self.sum_lens[array_index].is_multiple_of(width))
                    && offsets.all(|offset| offset.is_multiple_of(alignment))
        };
        self.lane_layout.sum_rank <= 1
            && first.len.is_multiple_of(width)
            && self.arrays.iter().enumerate().all(is_vectorizable)
    }
}
