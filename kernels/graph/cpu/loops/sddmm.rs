//! Elementwise SDDMM: writes a formula's value for each edge.

use std::marker::PhantomData;

use super::arguments::{ACCESSES, Access, DRAM_PREFETCH_DISTANCE, Inputs, Outputs, RowView};
use super::tile::{Tile, TileLoop, for_each_tile};
use crate::ops::formula::Formula;
use crate::simd::{Cpu, Isa, Stored, prefetch_l2, with_simd};

/// Evaluates `F` on features stored as `T`. The output must not alias an operand.
pub unsafe fn sddmm<F: Formula, T: Stored, const ACCESS: usize>(
    cpu: Cpu,
    inputs: &Inputs,
    outputs: &Outputs,
) {
    with_simd!(cpu, simd => unsafe {
        for_each_tile::<T, _, _>(simd, &{ *inputs }, Sddmm::<F, ACCESS>(outputs.arrays[0], PhantomData));
    })
}

struct Sddmm<F, const ACCESS: usize>(RowView, PhantomData<F>);

impl<F: Formula, T: Stored, const ACCESS: usize> TileLoop<T> for Sddmm<F, ACCESS> {
    type Formula = F;
    const ACCESS: Access = ACCESSES[ACCESS];
    const MAX_TILE_SIZE: (usize, usize) = (256, 4);

    #[inline(always)]
    unsafe fn run<S: Isa, const N: usize>(&self, tile: &Tile<T, S, N>, inputs: &Inputs) {
        let output = tile.offset_output(self.0);
        for position in 0..inputs.edge_count {
            unsafe {
                tile.prefetch_ahead::<Self>(position);
                tile.store(output, output.row(position), tile.evaluate::<Self>(inputs, position));
            }
        }
    }
}

/// Copies rows of exactly `BYTES` bytes, which is faster than a masked vector for each.
pub unsafe fn copy_rows<const BYTES: usize>(edge_count: usize, from: RowView, to: RowView) {
    // Contiguous rows need no multiplication by the stride, which halves the work per edge.
    let is_contiguous = |rows: RowView| rows.stride == BYTES as isize;
    let (from_base, to_base) = (from.base.cast::<[u8; BYTES]>(), to.base.cast::<[u8; BYTES]>());
    let id = |rows: RowView, position: usize| unsafe { rows.ids.add(position).read() as usize };
    let is_scattered = to.exceeds_l2 && !to.is_sequential();
    if from.exceeds_llc || is_scattered {
        let prefetched = if from.exceeds_llc { from } else { to };
        (0..edge_count).for_each(|position| unsafe {
            prefetch_l2(prefetched.row(position + DRAM_PREFETCH_DISTANCE));
            to.row(position)
                .cast::<[u8; BYTES]>()
                .write(from.row(position).cast::<[u8; BYTES]>().read())
        });
    } else if is_contiguous(from) && is_contiguous(to) && to.is_sequential() {
        (0..edge_count).for_each(|position| unsafe {
            to_base.add(position).write(from_base.add(id(from, position)).read())
        });
    } else {
        (0..edge_count).for_each(|position| unsafe {
            to.row(position)
                .cast::<[u8; BYTES]>()
                .write(from.row(position).cast::<[u8; BYTES]>().read())
        });
    }
}
