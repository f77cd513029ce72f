//! Loop nests over several strided arrays, with axis coalescing.

use std::iter::repeat_n;
use std::ops::Range;

use smallvec::SmallVec;

use crate::tensor::strided::PerAxis;

/// The length of an axis, and the stride of each array along it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StridedAxis<Strides> {
    pub len: usize,
    /// 0 where an array is broadcast.
    pub strides: Strides,
}

/// An axis of `N` arrays.
pub(crate) type Axis<const N: usize> = StridedAxis<[isize; N]>;

impl<Strides: AsRef<[isize]>> StridedAxis<Strides> {
    /// Whether the stride of `outer` equals this axis's stride times its length, in every array.
    #[inline]
    fn can_coalesce_with(&self, outer: &Self) -> bool {
        let mut strides = self.strides.as_ref().iter().zip(outer.strides.as_ref());
        strides.all(|(inner, &outer)| inner.checked_mul(self.len as isize) == Some(outer))
    }
}

impl<const N: usize> Axis<N> {
    pub const SINGLE: Self = Self { len: 1, strides: [0; N] };

    /// Reverses the axis, and moves `offsets` to its new first element.
    pub fn flip(&mut self, offsets: &mut [isize; N]) {
        for (offset, stride) in offsets.iter_mut().zip(&mut self.strides) {
            *offset += *stride * (self.len as isize - 1);
            *stride = -*stride;
        }
    }
}

/// Returns the offset of each array at iteration `linear_index` of `axes`, innermost first.
#[inline]
pub(crate) fn get_offsets<const N: usize>(axes: &[Axis<N>], mut linear_index: usize) -> [isize; N] {
    let mut offsets = [0; N];
    for axis in axes {
        let index = linear_index % axis.len;
        linear_index /= axis.len;
        (0..N).for_each(|array| offsets[array] += index as isize * axis.strides[array]);
    }
    offsets
}

/// Nested loops, innermost first.
#[derive(Clone, Debug)]
pub(crate) struct LoopNest<Strides>(pub SmallVec<StridedAxis<Strides>, 4>);

/// A loop nest over `N` arrays.
pub(crate) type Axes<const N: usize> = LoopNest<[isize; N]>;

impl<Strides> Default for LoopNest<Strides> {
    #[inline]
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<Strides: AsRef<[isize]>> FromIterator<StridedAxis<Strides>> for LoopNest<Strides> {
    /// Coalesces `axes`, which are ordered innermost first.
    #[inline]
    fn from_iter<I: IntoIterator<Item = StridedAxis<Strides>>>(axes: I) -> Self {
        let mut coalesced = Self::default();
        axes.into_iter().for_each(|axis| coalesced.push(axis));
        coalesced
    }
}

impl<Strides: AsRef<[isize]>> LoopNest<Strides> {
    /// Adds an outermost axis, coalescing it with the previous one if possible. Drops an axis of
    /// length 1.
    #[inline]
    pub fn push(&mut self, axis: StridedAxis<Strides>) {
        match self.0.last_mut() {
            _ if axis.len == 1 => {}
            Some(last) if last.can_coalesce_with(&axis) => last.len *= axis.len,
            _ => self.0.push(axis),
        }
    }
}

impl<const N: usize> Axes<N> {
    /// Sorts the axes by the absolute stride of `array`, smallest innermost, and coalesces them
    /// again. Broadcast axes (stride 0) go outermost.
    #[inline]
    pub fn order_by(&mut self, array: usize) {
        let sort_key = |axis: &Axis<N>| axis.strides[array].unsigned_abs().wrapping_sub(1);
        if self.0.len() > 1 {
            let mut axes = std::mem::take(&mut self.0);
            axes.sort_by_key(sort_key);
            axes.into_iter().for_each(|axis| self.push(axis));
        }
    }

    /// Removes and returns the innermost axis, or [`Axis::SINGLE`] if there is none.
    #[inline]
    pub fn take_inner(&mut self) -> Axis<N> {
        if self.0.is_empty() { Axis::SINGLE } else { self.0.remove(0) }
    }

    /// The total iteration count.
    #[inline]
    pub fn count(&self) -> usize {
        self.0.iter().map(|axis| axis.len).product()
    }

    /// The offset of each array at iteration `linear_index`.
    #[inline]
    pub fn offsets(&self, linear_index: usize) -> [isize; N] {
        get_offsets(&self.0, linear_index)
    }

    /// Calls `visit` with the per-axis indices and per-array offsets of each iteration in `range`.
    #[inline]
    pub fn for_each(&self, range: Range<usize>, mut visit: impl FnMut(&[usize], [isize; N])) {
        self.try_for_each(range, |indices, offsets| {
            visit(indices, offsets);
            true
        });
    }

    /// As [`for_each`](Self::for_each), but stops when `visit` returns false.
    #[inline]
    pub fn try_for_each(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(&[usize], [isize; N]) -> bool,
    ) {
        if range.is_empty() {
            return;
        }
        let mut indices: PerAxis = repeat_n(0, self.0.len()).collect();
        let mut quotient = range.start;
        for (index, axis) in indices.iter_mut().zip(&self.0) {
            (*index, quotient) = (quotient % axis.len, quotient / axis.len);
        }
        let mut offsets = self.offsets(range.start);
        for _ in range {
            if !visit(&indices, offsets) {
                return;
            }
            for (index, axis) in indices.iter_mut().zip(&self.0) {
                let delta = if *index + 1 < axis.len { 1 } else { -(*index as isize) };
                *index = index.wrapping_add_signed(delta);
                (0..N).for_each(|array| offsets[array] += delta * axis.strides[array]);
                if delta == 1 {
                    break;
                }
            }
        }
    }
}
