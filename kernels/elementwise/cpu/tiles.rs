//! Calls with arrays that strides cannot address: packed 4-bit values, and the parameters of blocks.
//!
//! The output is split into cache-sized tiles, and each such array passes through a buffer with one
//! element per value. A tile is a contiguous range of the row-major indices of every array.

use smallvec::SmallVec;

use super::loops::nibbles;
use super::traversal::{ChunkFn, Traversal};
use crate::elementwise::arrays::{ArrayRef, Storage};
use crate::elementwise::quantization::{Blocks, Packing};
use crate::shape::{Chunk, MAX_INPUTS, StridedIter};
use crate::simd::Cpu;
use crate::tensor::scratch::Scratch;
use crate::tensor::strided::{PerAxis, RawView};
use crate::{Result, parallel};

/// The maximum number of elements in a tile. It is even, so that no byte of a packed row straddles two tiles.
const MAX_TILE_LEN: usize = 1 << 16;
/// The same with blocks, whose buffers have up to 8 bytes per element.
const MAX_BLOCKED_TILE_LEN: usize = 1 << 14;

/// The start and the length of a tile on each axis of the output.
type Ranges = [(usize, usize)];

/// [`Traversal::run`] for arrays of any storage. `out` must not be empty.
///
/// # Safety
/// Same contract as [`Traversal::run`], where `process_chunk` sees one byte per packed value.
pub(super) unsafe fn run(
    traversal: Traversal,
    out: ArrayRef<'_>,
    inputs: &[ArrayRef<'_>],
    process_chunk: ChunkFn<'_>,
) -> Result<()> {
    let shape: &[usize] = if out.view.shape.is_empty() { &[1] } else { &out.view.shape };
    // A tile has one index on each axis before `split_axis`, and spans every axis after it.
    let (mut split_axis, mut inner_len) = (shape.len() - 1, 1);
    let has_blocks = inputs.iter().any(|input| matches!(input.storage, Storage::Blocks(_)));
    let max_len = if has_blocks { MAX_BLOCKED_TILE_LEN } else { MAX_TILE_LEN };
    while split_axis > 0 && inner_len * shape[split_axis] <= max_len {
        (inner_len, split_axis) = (inner_len * shape[split_axis], split_axis - 1);
    }
    let split_len = max_len / inner_len;
    let split_count = shape[split_axis].div_ceil(split_len);
    let task_count = shape[..split_axis].iter().product::<usize>() * split_count;

    parallel::try_for_each(
        task_count,
        parallel::get_thread_count(traversal.serial || task_count == 1),
        |task_index| {
            let mut ranges: PerAxis<(usize, usize)> = shape.iter().map(|&len| (0, len)).collect();
            let start = task_index % split_count * split_len;
            ranges[split_axis] = (start, split_len.min(shape[split_axis] - start));
            let mut outer_index = task_index / split_count;
            for axis in (0..split_axis).rev() {
                (ranges[axis], outer_index) =
                    ((outer_index % shape[axis], 1), outer_index / shape[axis]);
            }
            // SAFETY: the caller guarantees valid arrays. `ranges` lies inside `shape`, and
            // `max_len` is even, so a range of a row starts on a byte boundary.
            unsafe { run_tile(traversal.cpu, out, inputs, process_chunk, &ranges) }
        },
    )
}

/// # Safety
/// Same contract as [`run`]. Each `(start, len)` of `ranges` must lie inside `out`, and the last
/// must start on a byte boundary.
unsafe fn run_tile(
    cpu: Cpu,
    out: ArrayRef<'_>,
    inputs: &[ArrayRef<'_>],
    process_chunk: ChunkFn<'_>,
    ranges: &Ranges,
) -> Result<()> {
    // SAFETY: the caller guarantees valid arrays and in-bounds `ranges`. Each buffer outlives its
    // views, and is written before it is read.
    unsafe {
        let fill = |destination: &RawView, ranges: &Ranges| {
            let tiles = inputs.iter().map(|&input| load_tile(cpu, input, ranges));
            let tiles: SmallVec<_, 3> = tiles.collect::<Result<_>>()?;
            let views: SmallVec<_, MAX_INPUTS> = tiles.iter().map(|(view, _)| view).collect();
            StridedIter::new(destination, &views)?.for_each_chunk(
                cpu,
                true,
                MAX_TILE_LEN,
                process_chunk,
            )
        };
        let (view, start) = slice_tile(out, ranges);
        match out.storage {
            Storage::Packed(Packing::Rows) => {
                let buffer = UnpackBuffer::new(&view)?;
                if buffer.row_len % 2 == 1 {
                    // Zero the padding nibble in the last byte of each row.
                    buffer.pairs.origin.write_bytes(0, 2 * buffer.pairs.len());
                }
                fill(&buffer.as_value_view(), ranges)?;
                convert_view(cpu, &buffer.pairs, &buffer.bytes, nibbles::pack)
            }
            // A tile writes the bytes whose first value it has, so it may compute one value of the next tile.
            Storage::Packed(Packing::Flat) => {
                let (end, buffer) = (start + view.len(), Scratch::new(view.len() + 2, 1)?);
                let get_address = |index: usize| buffer.start().add(index - start / 2 * 2);
                fill(&RawView::row_major(get_address(start), 1, &view.shape), ranges)?;
                get_address(end).write(0);
                if end % 2 == 1 && end < out.view.len() {
                    let axes = out.view.shape.iter().zip(&out.view.strides);
                    let next: PerAxis<_> =
                        axes.map(|(len, &stride)| (end / stride as usize % len, 1)).collect();
                    let shape: PerAxis = next.iter().map(|_| 1).collect();
                    fill(&RawView::row_major(get_address(end), 1, &shape), &next)?;
                }
                let (first_byte, end_byte) = (start.div_ceil(2), end.div_ceil(2));
                let (output, inputs) =
                    (view.origin.add(first_byte), [get_address(2 * first_byte).cast_const(); _]);
                nibbles::pack(cpu, &Chunk { output, inputs, len: end_byte - first_byte });
                Ok(())
            }
            _ => fill(&view, ranges),
        }
    }
}

/// The part of `input` inside `ranges` as an addressable view, with the buffer that holds it if it needs one.
///
/// # Safety
/// `input` must be valid, and `ranges` as for [`run_tile`].
unsafe fn load_tile(
    cpu: Cpu,
    input: ArrayRef<'_>,
    ranges: &Ranges,
) -> Result<(RawView, Option<Scratch>)> {
    let (view, start) = slice_tile(input, ranges);
    // SAFETY: the caller guarantees that the tile lies inside `input`, and each buffer has room for it.
    unsafe {
        Ok(match input.storage {
            Storage::Elements | Storage::Scalar => (view, None),
            Storage::Packed(Packing::Rows) => {
                let buffer = UnpackBuffer::new(&view)?;
                convert_view(cpu, &buffer.bytes, &buffer.pairs, nibbles::unpack)?;
                (buffer.as_value_view(), Some(buffer.memory))
            }
            Storage::Packed(Packing::Flat) => {
                let len = (start + view.len()).div_ceil(2) - start / 2;
                let (buffer, inputs) =
                    (Scratch::new(len, 2)?, [view.origin.add(start / 2).cast_const(); _]);
                nibbles::unpack(cpu, &Chunk { output: buffer.start(), inputs, len });
                (RawView::row_major(buffer.start().add(start % 2), 1, &view.shape), Some(buffer))
            }
            Storage::Blocks(blocks) => {
                let (len, buffer) = (view.len(), Scratch::new(view.len(), view.element_size)?);
                match view.element_size {
                    4 => expand_blocks::<u32>(
                        view.origin.cast(),
                        blocks,
                        start,
                        buffer.start().cast(),
                        len,
                    ),
                    _ => expand_blocks::<[u32; 2]>(
                        view.origin.cast(),
                        blocks,
                        start,
                        buffer.start().cast(),
                        len,
                    ),
                }
                (RawView::row_major(buffer.start(), view.element_size, &view.shape), Some(buffer))
            }
        })
    }
}

/// Writes the parameters of the `len` elements from the row-major index `start` on.
///
/// # Safety
/// `params` must have an entry for each block of those elements, and `destination` be initialized and valid
/// for `len`.
unsafe fn expand_blocks<P: Copy>(
    params: *const P,
    blocks: Blocks,
    start: usize,
    destination: *mut P,
    len: usize,
) {
    let Blocks { axis_len, block_size, inner_len } = blocks;
    let (row, mut column) = (start / inner_len, start % inner_len);
    let mut index = row % axis_len;
    let mut block = row / axis_len * blocks.count() + index / block_size;
    let mut block_end = (index + 1).next_multiple_of(block_size).min(axis_len);
    // SAFETY: the caller guarantees `len` elements.
    let mut rest = unsafe { std::slice::from_raw_parts_mut(destination, len) };
    while !rest.is_empty() {
        let run_len = if inner_len == 1 { block_end - index } else { inner_len - column };
        let run;
        (run, rest) = rest.split_at_mut(run_len.min(rest.len()));
        // SAFETY: these are the parameters of the elements of `run`, which the caller guarantees.
        unsafe {
            match inner_len {
                1 => run.fill(*params.add(block)),
                _ => run
                    .as_mut_ptr()
                    .copy_from_nonoverlapping(params.add(block * inner_len + column), run.len()),
            }
        }
        (index, column) = (if inner_len == 1 { block_end } else { index + 1 }, 0);
        if index == block_end {
            index = if index == axis_len { 0 } else { index };
            (block, block_end) = (block + 1, (index + block_size).min(axis_len));
        }
    }
}

/// The view of `array` inside `ranges`, with at least one axis. Broadcast axes keep length 1.
///
/// With flat packing or blocks, the view keeps its origin, and the row-major index of its first element is
/// returned beside it.
fn slice_tile(array: ArrayRef<'_>, ranges: &Ranges) -> (RawView, usize) {
    let mut view = if array.view.shape.is_empty() {
        RawView::row_major(array.view.origin, array.view.element_size, &[1])
    } else {
        array.view.clone()
    };
    let (mut offset, has_packed_rows) =
        (0, matches!(array.storage, Storage::Packed(Packing::Rows)));
    let axes = view.shape.iter_mut().zip(&view.strides).rev().zip(ranges.iter().rev());
    for (axis_from_end, ((len, stride), &(start, range_len))) in
        axes.enumerate().filter(|(_, ((len, _), _))| **len > 1)
    {
        let start = if has_packed_rows && axis_from_end == 0 { start / 2 } else { start };
        (offset, *len) = (offset + start as isize * stride, range_len);
    }
    if has_packed_rows || array.is_addressable() {
        view.origin = view.origin.wrapping_offset(offset * view.element_size as isize);
        offset = 0;
    }
    (view, offset as usize)
}

/// A packed tile (`bytes`), and a buffer (`pairs`) with two bytes for each packed byte.
struct UnpackBuffer {
    bytes: RawView,
    pairs: RawView,
    row_len: usize,
    memory: Scratch,
}

impl UnpackBuffer {
    fn new(tile: &RawView) -> Result<Self> {
        let (mut bytes, last_axis) = (tile.clone(), tile.shape.len() - 1);
        bytes.shape[last_axis] = tile.shape[last_axis].div_ceil(2);
        let memory = Scratch::new(bytes.len(), 2)?;
        let pairs = RawView::contiguous(memory.start().cast::<u16>(), &bytes.shape);
        Ok(Self { bytes, pairs, row_len: tile.shape[last_axis], memory })
    }

    /// The buffer as an array with one byte per value.
    fn as_value_view(&self) -> RawView {
        let (mut values, last_axis) = (self.pairs.clone(), self.pairs.shape.len() - 1);
        values.strides[..last_axis].iter_mut().for_each(|stride| *stride *= 2);
        (values.shape[last_axis], values.element_size) = (self.row_len, 1);
        values
    }
}

/// # Safety
/// The views must be valid and disjoint, with the element types that `function` reads and writes.
unsafe fn convert_view(
    cpu: Cpu,
    source: &RawView,
    destination: &RawView,
    function: unsafe fn(Cpu, &Chunk),
) -> Result<()> {
    // SAFETY: the caller guarantees valid, disjoint views, and each chunk lies inside them.
    unsafe {
        StridedIter::new(destination, &[source])?.for_each_chunk(
            cpu,
            true,
            MAX_TILE_LEN,
            &|chunk| function(cpu, chunk),
        )
    }
}
