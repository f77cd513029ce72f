//! Copies of a 2-D tile between any two layouts.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8};

use crate::simd::{Cpu, Isa, Vector, with_simd};

/// A 2-D strided layout. Strides are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub start: *mut u8,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl Grid {
    /// A contiguous row-major layout.
    #[inline]
    pub fn contiguous(start: *mut u8, column_count: usize, element_size: usize) -> Self {
        Self {
            start,
            row_stride: (column_count * element_size) as isize,
            column_stride: element_size as isize,
        }
    }

    #[inline]
    pub fn is_contiguous(self, row_count: usize, column_count: usize, element_size: usize) -> bool {
        (column_count == 1 || self.column_stride == element_size as isize)
            && (row_count == 1 || self.row_stride == (column_count * element_size) as isize)
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut u8 {
        self.start
            .wrapping_offset(row as isize * self.row_stride + column as isize * self.column_stride)
    }

    #[inline(always)]
    pub fn offset_by(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

/// Copies `row_count` by `column_count` elements of `element_size` bytes.
///
/// # Safety
/// Both grids must be valid for that many rows and columns, and must not overlap.
pub(crate) unsafe fn copy_tile(
    cpu: Cpu,
    element_size: usize,
    source: Grid,
    destination: Grid,
    row_count: usize,
    column_count: usize,
) {
    let unit_stride = element_size as isize;
    let copy = TileCopy { source, destination, row_count, column_count };
    let should_transpose = row_count > 1
        && (column_count == 1
            || destination.column_stride != unit_stride && destination.row_stride == unit_stride);
    let copy = if should_transpose { copy.transposed() } else { copy };
    // SAFETY: the caller guarantees that both grids are valid and disjoint over the tile, and each
    // arm uses an element type of `element_size` bytes.
    unsafe {
        match element_size {
            _ if copy.source.column_stride == unit_stride
                && copy.destination.column_stride == unit_stride =>
            {
                with_simd!(cpu, simd => copy.copy_rows(simd, copy.column_count * element_size));
            }
            1 => with_simd!(cpu, simd => copy.copy_strided::<_, u8x16<_>>(simd)),
            2 => with_simd!(cpu, simd => copy.copy_strided::<_, u16x8<_>>(simd)),
            4 => with_simd!(cpu, simd => copy.copy_strided_32(simd)),
            8 => with_simd!(cpu, simd => copy.copy_strided_64(simd)),
            16 => copy.copy_scalar::<[u8; 16]>(),
            _ => copy.for_each(|source, destination| {
                source.copy_to_nonoverlapping(destination, element_size)
            }),
        }
    }
}

/// The arguments of [`copy_tile`], whose safety contract applies to each unsafe method.
#[derive(Clone, Copy)]
struct TileCopy {
    source: Grid,
    destination: Grid,
    row_count: usize,
    column_count: usize,
}

#[expect(clippy::undocumented_unsafe_blocks, reason = "every access is within the tile")]
impl TileCopy {
    #[inline(always)]
    fn transposed(self) -> Self {
        let Self { source, destination, row_count, column_count } = self;
        Self {
            source: source.transposed(),
            destination: destination.transposed(),
            row_count: column_count,
            column_count: row_count,
        }
    }

    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(*mut u8, *mut u8)) {
        for row in 0..self.row_count {
            for column in 0..self.column_count {
                visit(self.source.at(row, column), self.destination.at(row, column));
            }
        }
    }

    #[inline(never)]
    unsafe fn copy_scalar<T>(self) {
        let copy = if self.column_count < 4 { self.transposed() } else { self };
        copy.for_each(|source, destination| unsafe {
            destination.cast::<T>().write_unaligned(source.cast::<T>().read_unaligned());
        });
    }

    /// Copies rows of `row_bytes` contiguous bytes.
    #[inline(always)]
    unsafe fn copy_rows<S: Isa>(self, simd: S, row_bytes: usize) {
        let lane_count = Vector::<u8, S>::LEN;
        let Self { source, destination, row_count, .. } = self;
        unsafe {
            if row_count == 1 || row_bytes >= 2048 {
                return (0..row_count).for_each(|row| {
                    source.at(row, 0).copy_to_nonoverlapping(destination.at(row, 0), row_bytes);
                });
            }
            match row_bytes {
                0 => {}
                1 => self.copy_short_rows::<1>(row_bytes),
                2..4 => self.copy_short_rows::<2>(row_bytes),
                4..8 => self.copy_short_rows::<4>(row_bytes),
                8..16 => self.copy_short_rows::<8>(row_bytes),
                16..32 => self.copy_short_rows::<16>(row_bytes),
                32..64 => self.copy_short_rows::<32>(row_bytes),
                _ => {
                    for row in 0..row_count {
                        let (source, destination) = (source.at(row, 0), destination.at(row, 0));
                        for offset in (0..row_bytes).step_by(lane_count) {
                            let offset = offset.min(row_bytes - lane_count);
                            Vector::<u8, S>::load(simd, source.add(offset), None)
                                .store(destination.add(offset), None);
                        }
                    }
                }
            }
        }
    }

    /// Copies rows of `N` to `2 * N` bytes, as two moves of `N` bytes that may overlap.
    #[inline(always)]
    unsafe fn copy_short_rows<const N: usize>(self, row_bytes: usize) {
        for row in 0..self.row_count {
            let (source, destination) = (self.source.at(row, 0), self.destination.at(row, 0));
            unsafe {
                source.copy_to_nonoverlapping(destination, N);
                source.add(row_bytes - N).copy_to_nonoverlapping(destination.add(row_bytes - N), N);
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_strided_32<S: Isa>(self, simd: S) {
        unsafe { self.copy_strided::<S, S::u32s>(simd) }
    }

    #[inline(always)]
    unsafe fn copy_strided_64<S: Isa>(self, simd: S) {
        unsafe { self.copy_strided::<S, S::u64s>(simd) }
    }

    /// Copies rows that are not contiguous in both grids. `V` has at most 16 lanes.
    #[inline(always)]
    unsafe fn copy_strided<S: Isa, V: SimdBase<S>>(self, simd: S) {
        let unit_stride = size_of::<V::Element>() as isize;
        let Self { source, destination, row_count, column_count } = self;
        let is_transposed = source.row_stride == unit_stride;
        unsafe {
            match (row_count, column_count) {
                _ if destination.column_stride != unit_stride => self.copy_scalar::<V::Element>(),
                _ if source.column_stride == 0 && column_count >= 4 => self.fill_rows::<S, V>(simd),
                _ if source.column_stride == -unit_stride && column_count >= V::LEN => {
                    self.reverse_rows::<S, V>()
                }
                (2, _) if is_transposed && source.column_stride == 2 * unit_stride => {
                    self.deinterleave_planes::<V::Element, 2>()
                }
                (3, _) if is_transposed && source.column_stride == 3 * unit_stride => {
                    self.deinterleave_planes::<V::Element, 3>()
                }
                (4, _) if is_transposed && source.column_stride == 4 * unit_stride => {
                    self.deinterleave_planes::<V::Element, 4>()
                }
                (_, 2) if is_transposed && destination.row_stride == 2 * unit_stride => {
                    self.interleave_planes::<V::Element, 2>()
                }
                (_, 3) if is_transposed && destination.row_stride == 3 * unit_stride => {
                    self.interleave_planes::<V::Element, 3>()
                }
                (_, 4) if is_transposed && destination.row_stride == 4 * unit_stride => {
                    self.interleave_planes::<V::Element, 4>()
                }
                _ if is_transposed && row_count >= V::LEN && column_count >= V::LEN => {
                    self.transpose::<S, V>(simd)
                }
                _ => self.copy_scalar::<V::Element>(),
            }
        }
    }

    /// Broadcasts one value along each row. Requires at least 4 columns.
    #[inline(always)]
    unsafe fn fill_rows<S: Isa, V: SimdBase<S>>(self, simd: S) {
        for row in 0..self.row_count {
            let destination = self.destination.at(row, 0).cast::<V::Element>();
            unsafe {
                let value = self.source.at(row, 0).cast::<V::Element>().read_unaligned();
                if self.column_count < V::LEN {
                    for column in block_starts(self.column_count, 4) {
                        destination
                            .add(column)
                            .cast::<[V::Element; 4]>()
                            .write_unaligned([value; 4]);
                    }
                } else {
                    for column in block_starts(self.column_count, V::LEN) {
                        destination.add(column).cast::<V>().write_unaligned(V::splat(simd, value));
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn reverse_rows<S: Isa, V: SimdBase<S>>(self) {
        for row in 0..self.row_count {
            for column in block_starts(self.column_count, V::LEN) {
                unsafe {
                    let vector =
                        self.source.at(row, column + V::LEN - 1).cast::<V>().read_unaligned();
                    self.destination.at(row, column).cast::<V>().write_unaligned(vector.reverse());
                }
            }
        }
    }

    /// Converts interleaved channels to `N` planes. A constant `N` lets the compiler emit shuffles.
    #[inline(always)]
    unsafe fn deinterleave_planes<T: Copy, const N: usize>(self) {
        let planes: [*mut T; N] = std::array::from_fn(|row| self.destination.at(row, 0).cast());
        let source = self.source.start.cast::<T>();
        for column in 0..self.column_count {
            for (row, plane) in planes.iter().enumerate() {
                unsafe {
                    plane.add(column).write_unaligned(source.add(column * N + row).read_unaligned())
                };
            }
        }
    }

    /// The inverse of [`deinterleave_planes`](Self::deinterleave_planes).
    #[inline(always)]
    unsafe fn interleave_planes<T: Copy, const N: usize>(self) {
        let planes: [*mut T; N] = std::array::from_fn(|column| self.source.at(0, column).cast());
        let destination = self.destination.start.cast::<T>();
        for row in 0..self.row_count {
            for (column, plane) in planes.iter().enumerate() {
                unsafe {
                    destination
                        .add(row * N + column)
                        .write_unaligned(plane.add(row).read_unaligned())
                };
            }
        }
    }

    /// Transposes blocks of `V::LEN` by `V::LEN` elements in registers.
    #[inline(always)]
    unsafe fn transpose<S: Isa, V: SimdBase<S>>(self, simd: S) {
        let half = V::LEN / 2;
        for row in block_starts(self.row_count, V::LEN) {
            for column in block_starts(self.column_count, V::LEN) {
                let mut block = [V::splat(simd, Default::default()); 16];
                for (index, vector) in block.iter_mut().enumerate().take(V::LEN) {
                    *vector =
                        unsafe { self.source.at(row, column + index).cast::<V>().read_unaligned() };
                }
                // Each round of interleaving moves one bit of the vector index into the lane index.
                for _ in 0..V::LEN.ilog2() {
                    let previous = block;
                    for index in 0..half {
                        (block[2 * index], block[2 * index + 1]) =
                            previous[index].interleave(previous[half + index]);
                    }
                }
                for (index, &vector) in block.iter().enumerate().take(V::LEN) {
                    unsafe {
                        self.destination.at(row + index, column).cast::<V>().write_unaligned(vector)
                    };
                }
            }
        }
    }
}

/// The offsets of blocks of `block_len` that cover `0..len`. The last may overlap its predecessor.
#[inline(always)]
fn block_starts(len: usize, block_len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(block_len)).map(move |index| (index * block_len).min(len - block_len))
}
