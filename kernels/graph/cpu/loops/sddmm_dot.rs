//! Dot-product SDDMM: sums a formula over groups of consecutive features, such as heads.
//!
//! Each group is first summed to one vector, for several edges at a time whatever their rows.
//! [`lane_sums`](super::lane_sums) then sums the lanes of those vectors.

use super::arguments::{DRAM_PREFETCH_DISTANCE, Inputs, LLC_PREFETCH_DISTANCE, Outputs, RowView};
use super::tile::{ComputeVector, is_sse2, load};
use crate::ops::formula::{Formula, Loaded, MAX_OPERANDS};
use crate::simd::{
    CACHE_LINE_BYTES, Cpu, Isa, Lanes, Number, PREFETCH_LINES, Stored, Vector, prefetch,
    prefetch_l2, prevent_unrolling, with_simd,
};

/// The vector count of one subtotal. Blocked summation keeps very long groups accurate.
const SUBTOTAL_VECTORS: usize = 256;

/// The most edges of one iteration. The output must have room for at least this many.
pub const MAX_BATCH_EDGES: usize = 4;

/// Writes a vector of partial sums for each group of `inputs.repeat` columns, in edge and group
/// order.
pub unsafe fn sddmm_dot<F: Formula, T: Stored>(cpu: Cpu, inputs: &Inputs, outputs: &Outputs) {
    let destination = outputs.arrays[0].base.cast();
    with_simd!(cpu, simd => unsafe {
        match inputs.repeat < get_lane_count::<T, _>(simd) {
            true => sum_groups::<F, T, _, true>(simd, &{ *inputs }, destination),
            false => sum_groups::<F, T, _, false>(simd, &{ *inputs }, destination),
        }
    })
}

#[inline(always)]
fn get_lane_count<T: Stored, S: Isa>(_: S) -> usize {
    ComputeVector::<T, S>::LEN
}

/// The edges of one iteration: as many as have their operands' addresses in registers.
const fn get_batch_size<F: Formula, S: Isa>() -> usize {
    match F::ARITY {
        _ if is_sse2::<S>() => 1,
        ..=2 => MAX_BATCH_EDGES,
        _ => MAX_BATCH_EDGES / 2,
    }
}

/// `IS_SHORT` means that a group is shorter than a vector.
#[inline(always)]
unsafe fn sum_groups<F: Formula, T: Stored, S: Isa, const IS_SHORT: bool>(
    simd: S,
    inputs: &Inputs,
    partial_sums: *mut T::Compute,
) {
    let (lane_count, batch_size) = (ComputeVector::<T, S>::LEN, const { get_batch_size::<F, S>() });
    let Inputs { mut edge_count, width, repeat: group_size, mut sources, .. } = *inputs;
    let mut padded_ids = [[0; MAX_BATCH_EDGES]; MAX_OPERANDS];
    if (1..batch_size).contains(&edge_count) {
        for operand in 0..F::ARITY {
            sources[operand] =
                unsafe { pad_ids(sources[operand], edge_count, &mut padded_ids[operand]) };
        }
        edge_count = batch_size;
    }
    let is_prefetched =
        sources[..F::ARITY].iter().any(|source| source.get_prefetch_distance(width) > 0);
    let zero: ComputeVector<T, S> = Vector::splat(simd, num_traits::zero());
    let parameter = Vector::splat(simd, T::Compute::from_f64(inputs.parameter));
    // A group's first vector overlaps its second, so that no load needs a mask.
    let head_len = (group_size - 1) % lane_count + 1;
    let (in_head, edge_stride) =
        (ComputeVector::<T, S>::first(simd, head_len), width / group_size * lane_count);

    for first in (0..edge_count).step_by(batch_size) {
        // The last batch overlaps the one before.
        let first = first.min(edge_count - batch_size);
        if is_prefetched {
            for operand in 0..F::ARITY {
                unsafe { prefetch_rows(sources[operand], first, batch_size, width) };
            }
        }
        let mut rows = [[std::ptr::null_mut(); MAX_OPERANDS]; MAX_BATCH_EDGES];
        for operand in 0..F::ARITY {
            for edge in 0..batch_size {
                rows[edge][operand] = unsafe { sources[operand].row(first + edge) };
            }
        }
        macro_rules! evaluate {
            ($edge:expr, $column:expr) => {{
                let mut loaded = Loaded { values: [parameter; MAX_OPERANDS], parameter };
                for operand in 0..F::ARITY {
                    let (row, size) = (rows[$edge][operand], sources[operand].element_size);
                    let count = IS_SHORT.then_some(group_size);
                    loaded.values[operand] =
                        unsafe { load::<T, S>(simd, row, size, $column, count) };
                }
                F::eval(&loaded)
            }};
        }

        let (mut column, mut destination) = (0, partial_sums.wrapping_add(first * edge_stride));
        while column < width {
            let (end, mut subtotals) = (column + group_size, [zero; MAX_BATCH_EDGES]);
            for edge in 0..batch_size {
                subtotals[edge] = Lanes::select(in_head, evaluate!(edge, column), zero);
            }
            column += head_len;
            // Earlier subtotals of a long group are kept in the output.
            let mut has_total = false;
            loop {
                let subtotal_end = end.min(column + SUBTOTAL_VECTORS * lane_count);
                while !IS_SHORT && column < subtotal_end {
                    for edge in 0..batch_size {
                        subtotals[edge] = subtotals[edge] + evaluate!(edge, column);
                    }
                    column += lane_count;
                    prevent_unrolling();
                }
                if has_total {
                    std::hint::cold_path();
                    for edge in 0..batch_size {
                        let total = unsafe {
                            Vector::load(simd, destination.add(edge * edge_stride), None)
                        };
                        subtotals[edge] = total + subtotals[edge];
                    }
                }
                for edge in 0..batch_size {
                    unsafe { subtotals[edge].store(destination.add(edge * edge_stride), None) };
                }
                if IS_SHORT || column >= end {
                    break;
                }
                (subtotals, has_total) = ([zero; MAX_BATCH_EDGES], true);
            }
            destination = destination.wrapping_add(lane_count);
            prevent_unrolling();
        }
    }
}

/// `source` with `ids`, which repeat the last of its `edge_count` edges.
#[cold]
unsafe fn pad_ids(source: RowView, edge_count: usize, ids: &mut [u32; MAX_BATCH_EDGES]) -> RowView {
    *ids = std::array::from_fn(|position| unsafe {
        source.ids.add(position.min(edge_count - 1)).read()
    });
    RowView { ids: ids.as_ptr(), exceeds_llc: false, exceeds_l2: false, ..source }
}

/// Prefetches `width` columns for the `batch_size` edges at the prefetch distance from `first`.
#[inline(always)]
unsafe fn prefetch_rows(source: RowView, first: usize, batch_size: usize, width: usize) {
    let bytes = (width * usize::from(source.element_size)).min(PREFETCH_LINES * CACHE_LINE_BYTES);
    macro_rules! prefetch_lines {
        ($fetch:ident, $distance:expr) => {
            let (mut rows, mut offset) = ([std::ptr::null_mut(); MAX_BATCH_EDGES], 0);
            for edge in 0..batch_size {
                rows[edge] = unsafe { source.row(first + edge + $distance) };
            }
            while offset < bytes {
                for edge in 0..batch_size {
                    $fetch(rows[edge].wrapping_add(offset));
                }
                offset += CACHE_LINE_BYTES;
                prevent_unrolling();
            }
        };
    }
    match source.get_prefetch_distance(width) {
        DRAM_PREFETCH_DISTANCE => {
            prefetch_lines!(prefetch_l2, DRAM_PREFETCH_DISTANCE);
        }
        LLC_PREFETCH_DISTANCE => {
            prefetch_lines!(prefetch, LLC_PREFETCH_DISTANCE);
        }
        _ => {}
    }
}
