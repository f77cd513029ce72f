//! Reduces a matrix: selects a traversal of its stored entries, then accounts for the absent ones.

use kernels_spec::Absent;

use super::buffers::SharedPtr;
use super::emit::{BATCH_SIZE, Counts, OutputRange};
use super::engine::Engine;
use super::layout::Layout;
use super::staging::{Presence, Source};
use crate::reduce::cpu::loops::count_to_f64;
use crate::reduce::matrix::{Direction, MatrixOutputs, NnzCounts, Pattern, Storage};
use crate::shape::{Grid, copy_tile};
use crate::tensor::scratch::Scratch;
use crate::tensor::strided::RawView;
use crate::{Result, parallel};

/// A matrix in host memory, without its element type.
#[derive(Clone, Copy)]
pub(super) struct RawMatrix<'a> {
    pub pattern: &'a Pattern<'a>,
    pub values: *const u8,
    pub is_iso: bool,
}

impl<'a> RawMatrix<'a> {
    pub fn from_view(pattern: &'a Pattern<'a>, values: &RawView) -> Self {
        Self { pattern, values: values.origin, is_iso: values.shape.is_empty() }
    }
}

/// The steps that remain once the stored entries are accumulated.
struct Completion<'a> {
    engine: &'a Engine,
    outputs: &'a MatrixOutputs<'a>,
    /// Whether the accumulators hold storage positions, which must be mapped to indices.
    remaps_indices: bool,
    adds_zeros: bool,
    /// Whether a result depends on its output's nnz.
    needs_nnz: bool,
    /// The nnz of each output, if `adds_zeros` or `needs_nnz`.
    nnz: NnzCounts<'a>,
    /// The index of each output's first absent entry, for argmin and argmax.
    first_absent: Vec<u64>,
    out: SharedPtr,
}

impl Engine {
    /// Writes every output, listed or not.
    pub unsafe fn reduce_matrix(
        &self,
        matrix: &RawMatrix<'_>,
        outputs: &MatrixOutputs<'_>,
        out: *mut u8,
    ) -> Result<()> {
        // SAFETY: the caller guarantees the `Engine` contract, so `out` holds `outputs.len`
        // results. The scratch buffer holds `listed_count + 1`.
        unsafe {
            if outputs.listed_count == outputs.len {
                return self.reduce_listed(matrix, outputs, out);
            }
            let size = self.out_size;
            let results = Scratch::new(outputs.listed_count + 1, size)?;
            let (results, unlisted) =
                (results.start(), results.start().add(outputs.listed_count * size));
            self.reduce_listed(matrix, outputs, results)?;
            self.write_empty_output(outputs, unlisted)?;
            let repeated = Grid { start: unlisted, row_stride: 0, column_stride: 0 };
            copy_tile(
                self.cpu,
                size,
                repeated,
                Grid::contiguous(out, outputs.len, size),
                1,
                outputs.len,
            );
            for output_index in 0..outputs.listed_count {
                results
                    .add(output_index * size)
                    .copy_to_nonoverlapping(out.add(outputs.id(output_index) * size), size);
            }
        }
        Ok(())
    }

    /// Writes the result of an output that has no stored entries.
    unsafe fn write_empty_output(&self, outputs: &MatrixOutputs<'_>, out: *mut u8) -> Result<()> {
        let accumulator = Scratch::new(1, self.loops.accumulator_size)?;
        let reduction_len = if self.absent == Absent::Zero { outputs.reduction_len } else { 0 };
        // SAFETY: `accumulator` holds one accumulator, and the caller provides one result at `out`.
        unsafe {
            (self.loops.clear)(accumulator.start(), 1);
            self.add_zeros(accumulator.start(), &[reduction_len], &[0]);
            self.emit(
                accumulator.start(),
                OutputRange::contiguous(0, 1),
                Counts::Uniform(count_to_f64(reduction_len)),
                out,
            );
        }
        Ok(())
    }

    unsafe fn add_zeros(&self, accumulators: *mut u8, zero_counts: &[u128], indices: &[u64]) {
        // SAFETY: the caller provides an accumulator and an index for each of `zero_counts`. All
        // zero bits are the zero of every numeric dtype.
        unsafe {
            if self.is_numeric {
                (self.loops.repeat)(
                    accumulators,
                    std::ptr::from_ref(&0u128).cast(),
                    zero_counts,
                    indices.as_ptr(),
                );
            }
        }
    }

    /// Writes the results of the listed outputs contiguously.
    pub unsafe fn reduce_listed(
        &self,
        matrix: &RawMatrix<'_>,
        outputs: &MatrixOutputs<'_>,
        out: *mut u8,
    ) -> Result<()> {
        let pattern = outputs.pattern;
        let is_full = pattern.projection.is_none() && pattern.nnz == pattern.element_count();
        let unmasked = Source { is_iso: matrix.is_iso, ..Source::new(matrix.values) };
        let completion = |remaps_indices: bool, has_zeros: bool| -> Result<_> {
            let adds_zeros =
                self.absent == Absent::Zero && !has_zeros && !is_full && !self.ignores_zeros;
            // If zeros change nothing, an empty output's accumulator is already correct.
            let needs_nnz = self.absent == Absent::Skip
                && self.conversion.as_ref().is_some_and(|conversion| {
                    conversion.epilogue.divides_by_count || !self.ignores_zeros
                });
            Ok(Completion {
                engine: self,
                outputs,
                remaps_indices,
                adds_zeros,
                needs_nnz,
                nnz: if adds_zeros || needs_nnz {
                    outputs.get_nnz_counts()?
                } else {
                    NnzCounts::Uniform(0)
                },
                first_absent: if adds_zeros && self.tracks_indices {
                    outputs.find_first_absent()?
                } else {
                    Vec::new()
                },
                out: SharedPtr(out),
            })
        };
        let masked = |presence, fill: Option<u128>| {
            let can_mask = self.is_numeric && !self.takes_first;
            fill.filter(|_| can_mask).map(|fill| Source { presence, fill, ..unmasked })
        };

        // SAFETY: the caller guarantees the `Engine` contract for `listed_count` results. The
        // constructors of `Matrix` and `Input` checked the pattern against the length of the values.
        unsafe {
            if matrix.is_iso && (is_full || !self.tracks_indices) {
                return self.reduce_iso(matrix.values, &completion(false, false)?);
            }
            match pattern.storage {
                Storage::Full | Storage::Bitmap(_) => {
                    let fill = if self.absent == Absent::Zero { Some(0) } else { self.neutral() };
                    let source = match pattern.storage {
                        Storage::Bitmap(bitmap) if !is_full => {
                            masked(Presence::Bitmap(bitmap), fill)
                        }
                        _ => Some(unmasked),
                    };
                    if let Some(source) = source.filter(|_| outputs.listed_count > 0) {
                        let layout = Layout::new(
                            self,
                            &source,
                            &pattern.shape,
                            &pattern.strides(),
                            &outputs.reduced_mask(),
                        );
                        let completion = completion(false, true)?;
                        return self.reduce_dense(
                            &layout,
                            &source,
                            None,
                            &|accumulators, range| completion.apply(accumulators, range),
                        );
                    }
                }
                Storage::Compressed(ref compressed) => {
                    let source = match compressed.has_zombies {
                        true => masked(Presence::Zombies(compressed.indices), self.neutral()),
                        false => Some(unmasked),
                    };
                    let is_ordered = !self.tracks_indices || outputs.has_ordered_entries();
                    let reduces_inner =
                        outputs.direction != Direction::Outer && outputs.listed_count > 0;
                    if let Some(source) = source.filter(|_| is_ordered && reduces_inner) {
                        let completion = completion(true, false)?;
                        let on_complete =
                            |accumulators, range| completion.apply(accumulators, range);
                        return match outputs.direction {
                            Direction::All => {
                                let layout = Layout::new(
                                    self,
                                    &source,
                                    &[pattern.value_count()],
                                    &[1],
                                    &[true],
                                );
                                self.reduce_dense(&layout, &source, None, &on_complete)
                            }
                            _ => self.reduce_rows(compressed.offsets, &source, &on_complete),
                        };
                    }
                }
            }
            if outputs.listed_count == 0 {
                return Ok(());
            }
            let completion = completion(false, false)?;
            self.reduce_scatter(outputs, &unmasked, &|accumulators, range| {
                completion.apply(accumulators, range)
            })
        }
    }

    /// Reduces an iso matrix, whose entries all equal `value`, in O(log nnz) steps per output.
    unsafe fn reduce_iso(&self, value: *const u8, completion: &Completion<'_>) -> Result<()> {
        let (outputs, mut cast) = (completion.outputs, 0u128);
        let mut value = SharedPtr(value.cast_mut());
        if !self.load.is_empty() {
            // SAFETY: the caller provides one input element at `value`, and a numeric value has at
            // most 16 bytes, the size of `cast`.
            unsafe { self.load.apply(self.cpu, value.0, (&raw mut cast).cast(), 1) };
            value.0 = (&raw mut cast).cast();
        }
        let (counts, task_count) =
            (outputs.get_nnz_counts()?, outputs.listed_count.div_ceil(BATCH_SIZE));
        parallel::try_for_each(
            task_count,
            parallel::get_thread_count(self.serial || task_count < 8),
            |task| {
                let range = OutputRange::contiguous(
                    task * BATCH_SIZE,
                    BATCH_SIZE.min(outputs.listed_count - task * BATCH_SIZE),
                );
                let (accumulators, mut nnz) =
                    (Scratch::new(range.len, self.loops.accumulator_size)?, [0; BATCH_SIZE]);
                counts.read(range.first, &mut nnz[..range.len], |count| count);
                // SAFETY: `accumulators` holds `range.len` items, `value` has the loop dtype, and
                // the tasks' ranges of listed outputs are disjoint.
                unsafe {
                    (self.loops.clear)(accumulators.start(), range.len);
                    (self.loops.repeat)(
                        accumulators.start(),
                        value.at(0),
                        &nnz[..range.len],
                        [0; BATCH_SIZE].as_ptr(),
                    );
                    completion.apply(accumulators.start(), range);
                }
                Ok(())
            },
        )
    }
}

impl Completion<'_> {
    unsafe fn apply(&self, accumulators: *mut u8, range: OutputRange) {
        let Self { engine, outputs, nnz, .. } = *self;
        for offset in (0..range.len).step_by(BATCH_SIZE) {
            let (first, len) = (range.first + offset, BATCH_SIZE.min(range.len - offset));
            let accumulators = accumulators.wrapping_add(offset * engine.loops.accumulator_size);
            // SAFETY: the caller provides initialized accumulators for `range`, which lies within
            // the listed outputs that `self.out` holds.
            unsafe {
                if self.remaps_indices {
                    engine.remap_indices(accumulators, len, |entry| {
                        outputs.get_index(entry as usize)
                    });
                }
                if self.adds_zeros {
                    let mut zero_counts = [0; BATCH_SIZE];
                    // With duplicates, a projection can have more entries than elements.
                    nnz.read(first, &mut zero_counts[..len], |nnz| {
                        outputs.reduction_len.saturating_sub(nnz)
                    });
                    let first_absent =
                        self.first_absent.get(first..first + len).unwrap_or(&[0; BATCH_SIZE]);
                    engine.add_zeros(accumulators, &zero_counts[..len], first_absent);
                }
                let range = OutputRange::contiguous(first, len);
                if self.needs_nnz {
                    let mut counts = [0.0; BATCH_SIZE];
                    nnz.read(first, &mut counts[..len], count_to_f64);
                    engine.emit(accumulators, range, Counts::PerOutput(&counts[..len]), self.out.0);
                } else {
                    engine.emit(
                        accumulators,
                        range,
                        Counts::Uniform(count_to_f64(outputs.reduction_len)),
                        self.out.0,
                    );
                }
            }
        }
    }
}
