//! Scans along one axis, into a row-major output.

use kernels_spec::Absent;

use super::buffers::SharedPtr;
use super::casts::CastChain;
use super::engine::{Engine, MAX_SEGMENTS, OutputConversion};
use super::matrix::RawMatrix;
use super::staging::{Region, Source, StagingBuffer};
use crate::parallel::sizes::{LLC_BYTES, MAX_ROW_BYTES, TASK_BYTES};
use crate::reduce::cpu::loops::{ScanLoops, ScanTile, Tile};
use crate::reduce::matrix::{Direction, LABEL_BATCH_SIZE, MatrixOutputs};
use crate::shape::{Axes, Axis, Grid, copy_raw, copy_tile};
use crate::simd::CACHE_LINE_BYTES;
use crate::tensor::scratch::Scratch;
use crate::tensor::strided::RawView;
use crate::{DType, Result, parallel};

/// The three strides of an axis: in the input, in the output, and along the tile's own axis.
const INPUT: usize = 0;
const OUTPUT: usize = 1;
const TILE_AXIS: usize = 2;

/// With fewer groups, the scanned axis is split into segments, whose prefixes take an extra pass.
const MIN_PARALLEL_GROUPS: usize = 2;

/// Up to this many columns, a vector loop over each row costs more than scalar loops over the columns.
const MAX_NARROW_COLUMNS: usize = 12;

struct Scan<'a> {
    engine: &'a Engine,
    scans: &'a ScanLoops,
    source: Source<'a>,
    out: SharedPtr,
    output_axis: Axis<3>,
    reduced_axis: Axis<3>,
    output_tile_len: usize,
    reduces_inner: bool,
    non_temporal: bool,
}

impl Engine {
    /// With no `axis`, scans the elements in row-major order.
    pub unsafe fn scan_dense(
        &self,
        view: &RawView,
        axis: Option<usize>,
        out: *mut u8,
    ) -> Result<()> {
        let flatten = |origin| RawView::row_major(origin, view.element_size, &[view.len()]);
        // SAFETY: the caller guarantees the `Engine` contract. A flattened view covers contiguous
        // elements: those of `view`, or their copy in `scratch`.
        unsafe {
            match axis {
                Some(axis) => self.scan_view(view, axis, out),
                None if view.is_contiguous_from(0) => self.scan_view(&flatten(view.origin), 0, out),
                None => {
                    let scratch = Scratch::new(view.len(), view.element_size)?;
                    let copy = RawView::row_major(scratch.start(), view.element_size, &view.shape);
                    copy_raw(self.cpu, self.serial, view, &copy)?;
                    self.scan_view(&flatten(copy.origin), 0, out)
                }
            }
        }
    }

    unsafe fn scan_view(&self, view: &RawView, axis: usize, out: *mut u8) -> Result<()> {
        if view.len() == 0 {
            return Ok(());
        }
        let (mut groups, mut reduced_axis, mut output_stride) = (Axes::default(), Axis::SINGLE, 1);
        for (axis_index, (&len, &stride)) in view.shape.iter().zip(&view.strides).enumerate().rev()
        {
            let current = Axis { len, strides: [stride, output_stride, 0] };
            if axis_index == axis {
                reduced_axis = current
            } else {
                groups.push(current)
            }
            output_stride *= len as isize;
        }
        let (output_axis, size) = (groups.take_inner(), self.loops.value_size);
        let reduces_inner = reduced_axis.strides[OUTPUT] == 1;
        let output_tile_len = match reduces_inner {
            true => (TASK_BYTES / size / reduced_axis.len).clamp(1, 1024),
            false => (output_axis.len / 4)
                .next_multiple_of(CACHE_LINE_BYTES)
                .clamp(MAX_ROW_BYTES / 8 / size, MAX_ROW_BYTES / size),
        }
        .min(output_axis.len);
        let strides = [output_axis.strides[INPUT], output_axis.strides[OUTPUT], 1]
            .map(|stride| stride.wrapping_mul(output_tile_len as isize));
        groups.0.insert(0, Axis { len: output_axis.len.div_ceil(output_tile_len), strides });
        let source = Source::new(view.origin);
        let non_temporal =
            view.len() >= LLC_BYTES / size && output_tile_len * size >= 16 * CACHE_LINE_BYTES;
        let scan = Scan {
            engine: self,
            scans: self.scans.expect("the reducer was checked"),
            source,
            out: SharedPtr(out),
            output_axis,
            reduced_axis,
            output_tile_len,
            reduces_inner,
            non_temporal,
        };

        let (group_count, group_bytes) =
            (groups.count(), (output_tile_len * reduced_axis.len).saturating_mul(size));
        let segment_count = (group_bytes / TASK_BYTES).min(MAX_SEGMENTS);
        if group_count < MIN_PARALLEL_GROUPS && segment_count >= 4 {
            // SAFETY: `scan` describes `view` and `out`, which the `Engine` contract makes valid.
            return unsafe { scan.scan_in_segments(segment_count) };
        }
        let groups_per_task = (TASK_BYTES / group_bytes).max(1);
        let task_count = group_count.div_ceil(groups_per_task);
        parallel::try_for_each(
            task_count,
            parallel::get_thread_count(self.serial || task_count < 2),
            |task| {
                let (accumulators, buffers) = (
                    Scratch::new(output_tile_len, self.loops.accumulator_size)?,
                    scan.allocate_buffers()?,
                );
                groups.for_each(
                    task * groups_per_task..group_count.min((task + 1) * groups_per_task),
                    |_, group| {
                        // SAFETY: `scan` describes `view` and `out`, which the `Engine` contract
                        // makes valid. Groups are disjoint, and `accumulators` holds
                        // `output_tile_len` items.
                        unsafe {
                            (self.loops.clear)(accumulators.start(), output_tile_len);
                            scan.run(
                                &buffers,
                                group,
                                0..reduced_axis.len,
                                accumulators.start(),
                                true,
                            );
                        }
                    },
                );
                Ok(())
            },
        )
    }

    /// The bits of `dtype` that replace a skipped entry. They appear in the results before the
    /// first stored entry.
    fn get_fill_bits(&self, dtype: DType) -> u128 {
        let mut bits = self.neutral().unwrap_or(0);
        // A narrow integer that is accumulated in a wider dtype keeps its own identity.
        if let Some(OutputConversion { identity: Some(identity), compute, .. }) = &self.conversion
            && !compute.is_float()
        {
            let mut casts = CastChain::identity(DType::F64);
            casts.push(*compute);
            casts.push(dtype);
            // SAFETY: a numeric value has at most 16 bytes, the size of `bits`.
            unsafe { casts.apply(self.cpu, identity.as_ptr().cast(), (&raw mut bits).cast(), 1) };
        }
        bits
    }

    /// Converts `matrix` to a dense array of the loop dtype, and scans that.
    pub unsafe fn scan_matrix(
        &self,
        matrix: &RawMatrix<'_>,
        axis: Option<usize>,
        out: *mut u8,
    ) -> Result<()> {
        let (pattern, size, dtype) = (matrix.pattern, self.loops.value_size, self.loop_dtype);
        let (outputs, len) =
            (MatrixOutputs::new(pattern, Direction::All)?, pattern.shape[0] * pattern.shape[1]);
        let (dense, source) = (
            Scratch::new(len, size)?,
            Source { is_iso: matrix.is_iso, ..Source::new(matrix.values) },
        );
        let mut fill = if self.absent == Absent::Skip { self.get_fill_bits(dtype) } else { 0 };
        let (staging, mut output_indices, mut indices) =
            (StagingBuffer::new(self, &source)?, [0; LABEL_BATCH_SIZE], [0; LABEL_BATCH_SIZE]);
        // SAFETY: the caller guarantees the `Engine` contract. `dense` holds `len` values, and
        // every flat index is below `len`.
        unsafe {
            let fill = Grid { start: (&raw mut fill).cast(), row_stride: 0, column_stride: 0 };
            copy_tile(self.cpu, size, fill, Grid::contiguous(dense.start(), len, size), 1, len);
            for first in (0..pattern.value_count()).step_by(LABEL_BATCH_SIZE) {
                let output_indices =
                    &mut output_indices[..LABEL_BATCH_SIZE.min(pattern.value_count() - first)];
                outputs.label_positions(self.cpu, first, output_indices, Some(&mut indices));
                let values = staging.load(Region::contiguous(first, output_indices.len()));
                for entry in (0..output_indices.len()).filter(|&entry| output_indices[entry] == 0) {
                    let to = dense.start().add(indices[entry] as usize * size);
                    values.add(entry * size).copy_to_nonoverlapping(to, size);
                }
            }
            let view = RawView {
                element_size: size,
                ..RawView::contiguous(dense.start(), &pattern.shape)
            };
            Self { input_size: size, load: CastChain::identity(dtype), ..self.clone() }
                .scan_dense(&view, axis, out)
        }
    }
}

/// Staging buffers for values and for results, or `None` if both are accessed in place.
type Buffers<'a> = Option<(StagingBuffer<'a>, Scratch)>;

impl Scan<'_> {
    fn store(&self) -> &CastChain {
        &self.engine.conversion.as_ref().expect("a scan writes results").store
    }

    fn allocate_buffers(&self) -> Result<Buffers<'_>> {
        let (engine, inner) =
            (self.engine, if self.reduces_inner { self.reduced_axis } else { self.output_axis });
        if engine.load.is_empty()
            && self.store().is_empty()
            && (inner.strides[INPUT] == 1 || inner.len == 1)
        {
            return Ok(None);
        }
        Ok(Some((
            StagingBuffer::new(engine, &self.source)?,
            Scratch::new(engine.staging_capacity(&self.source), engine.loops.result_size)?,
        )))
    }

    /// Scans a single group in two passes: reduces each segment, then scans each from its prefix.
    unsafe fn scan_in_segments(&self, segment_count: usize) -> Result<()> {
        let (loops, thread_count) =
            (self.engine.loops, parallel::get_thread_count(self.engine.serial));
        let segment_bytes =
            (self.output_tile_len * loops.accumulator_size).next_multiple_of(2 * CACHE_LINE_BYTES);
        let memory = Scratch::new(segment_count, segment_bytes)?;
        let prefix = |segment: usize| memory.start().wrapping_add(segment * segment_bytes);
        let segment_start = |segment: usize| {
            self.reduced_axis.len.min(segment * self.reduced_axis.len.div_ceil(segment_count))
        };
        let run_pass = |task_count: usize, writes: bool| {
            parallel::try_for_each(task_count, thread_count, |segment| {
                let accumulators = prefix(segment + usize::from(!writes));
                // SAFETY: each task has its own accumulators, initialized below, and its own
                // segment of the input and output that the caller guarantees.
                unsafe {
                    self.run(
                        &self.allocate_buffers()?,
                        [0; 3],
                        segment_start(segment)..segment_start(segment + 1),
                        accumulators,
                        writes,
                    )
                };
                Ok(())
            })
        };
        // SAFETY: `memory` holds `output_tile_len` accumulators for each segment.
        unsafe {
            (0..segment_count)
                .for_each(|segment| (loops.clear)(prefix(segment), self.output_tile_len));
            run_pass(segment_count - 1, false)?;
            (1..segment_count).for_each(|segment| {
                (loops.merge)(prefix(segment), prefix(segment - 1), self.output_tile_len)
            });
        }
        run_pass(segment_count, true)
    }

    /// Adds `elements` of `group` to `accumulators`, and stores the running results if `writes`.
    unsafe fn run(
        &self,
        buffers: &Buffers<'_>,
        group: [isize; 3],
        elements: std::ops::Range<usize>,
        accumulators: *mut u8,
        writes: bool,
    ) {
        let Self { engine, reduces_inner, .. } = *self;
        let output_axis = Axis {
            len: self.output_tile_len.min(self.output_axis.len - group[TILE_AXIS] as usize),
            ..self.output_axis
        };
        let start = [INPUT, OUTPUT]
            .map(|array| group[array] + elements.start as isize * self.reduced_axis.strides[array]);
        let reduced_axis = Axis { len: elements.len(), ..self.reduced_axis };
        let (rows, columns) =
            if reduces_inner { (output_axis, reduced_axis) } else { (reduced_axis, output_axis) };
        let capacity = buffers.as_ref().map_or(usize::MAX, |(staging, _)| staging.capacity);
        let max_column_count = columns.len.clamp(1, capacity);

        for row in (0..rows.len).step_by(capacity / max_column_count) {
            for column in (0..columns.len).step_by(max_column_count) {
                let [offset, output_offset] = [INPUT, OUTPUT].map(|array| {
                    start[array]
                        + row as isize * rows.strides[array]
                        + column as isize * columns.strides[array]
                });
                let out = self.out.at(output_offset as usize * engine.out_size);
                let mut tile = ScanTile {
                    values: self.source.origin.wrapping_offset(offset * engine.input_size as isize),
                    results: out,
                    accumulators: accumulators.wrapping_add(
                        if reduces_inner { row } else { column } * engine.loops.accumulator_size,
                    ),
                    row_count: (capacity / max_column_count).min(rows.len - row),
                    column_count: max_column_count.min(columns.len - column),
                    strides: [rows.strides[INPUT], rows.strides[OUTPUT]],
                    column_strides: [1; 2],
                    non_temporal: self.non_temporal && buffers.is_none(),
                };
                // SAFETY: the tile lies within the group, whose input, output and accumulators the
                // caller guarantees. A staged tile has at most `capacity` elements.
                unsafe {
                    if let Some((staging, results)) = buffers {
                        let (rows, columns) = (
                            (tile.row_count, rows.strides[INPUT]),
                            (tile.column_count, columns.strides[INPUT]),
                        );
                        tile.values = staging.load(Region { offset, rows, columns });
                        tile.strides[INPUT] = tile.column_count as isize;
                        if !self.store().is_empty() {
                            (tile.results, tile.strides[OUTPUT]) =
                                (results.start(), tile.column_count as isize);
                        }
                    }
                    match writes {
                        true => self.write(&tile, out, rows.strides[OUTPUT] as usize),
                        false => self.accumulate(&tile),
                    }
                }
            }
        }
    }

    unsafe fn write(&self, tile: &ScanTile, out: *mut u8, row_stride: usize) {
        let Engine { cpu, loops, out_size, .. } = *self.engine;
        // SAFETY: `run` passes a valid `tile`, and an `out` that holds its rows at `row_stride`.
        unsafe {
            match self.reduces_inner {
                true => (self.scans.scan_inner)(cpu, tile),
                false if tile.column_count <= MAX_NARROW_COLUMNS => self.scan_narrow_columns(tile),
                false => (self.scans.scan_outer)(cpu, tile),
            }
            if tile.results != out {
                let (row_count, column_count) = if row_stride == tile.column_count {
                    (1, tile.row_count * tile.column_count)
                } else {
                    (tile.row_count, tile.column_count)
                };
                for row in 0..row_count {
                    let results = tile.results.add(row * column_count * loops.result_size);
                    self.store().apply(
                        cpu,
                        results,
                        out.add(row * row_stride * out_size),
                        column_count,
                    );
                }
            }
        }
    }

    /// Scans the columns of `tile` as the rows of its transpose, with their accumulators in registers. A
    /// band is short enough for the CPU to overlap the dependency chains of its columns.
    unsafe fn scan_narrow_columns(&self, tile: &ScanTile) {
        const BAND_ROWS: usize = 32;
        let Engine { cpu, loops, .. } = *self.engine;
        for row in (0..tile.row_count).step_by(BAND_ROWS) {
            let get_offset =
                |array: usize, size: usize| (row * size) as isize * tile.strides[array];
            let band = ScanTile {
                values: tile.values.wrapping_offset(get_offset(INPUT, loops.value_size)),
                results: tile.results.wrapping_offset(get_offset(OUTPUT, loops.result_size)),
                row_count: tile.column_count,
                column_count: BAND_ROWS.min(tile.row_count - row),
                strides: tile.column_strides,
                column_strides: tile.strides,
                ..*tile
            };
            // SAFETY: `band` lies within `tile`, which the caller guarantees.
            unsafe { (self.scans.scan_inner)(cpu, &band) };
        }
    }

    unsafe fn accumulate(
        &self,
        &ScanTile { values, accumulators, row_count, column_count, strides, .. }: &ScanTile,
    ) {
        let Engine { cpu, loops, .. } = *self.engine;
        let (run_loop, output_count, reduction_len) = if self.reduces_inner {
            (loops.reduce_inner, row_count, column_count)
        } else {
            (loops.reduce_outer, column_count, row_count)
        };
        // SAFETY: `run` passes a valid `ScanTile`, and this `Tile` has the same values and
        // accumulators.
        unsafe {
            run_loop(
                cpu,
                &Tile::new(values, accumulators, output_count, reduction_len, strides[INPUT]),
            )
        };
    }
}
