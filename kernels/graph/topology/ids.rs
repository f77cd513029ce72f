//! Arrays of node and edge ids, and the bounds checks that the inner loops rely on.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use kernels_spec::IndexType;
use num_traits::{AsPrimitive, PrimInt};

use crate::parallel::sizes::TASK_BYTES;
use crate::simd::{Cpu, with_simd};
use crate::tensor::index::{IndexBits, IndexSlice};
use crate::tensor::owned::UninitTensor;
use crate::{Error, Result, Tensor, parallel};

/// A graph has two index arrays. A call with mappings has one for each operand and one for its output.
pub(super) const MAX_INDEX_ARRAYS: usize = 3;

/// The maximum number of source nodes, of destination nodes, and of edges.
///
/// Loops read ids as 32 bits whatever the index type. Offsets into features are always 64 bits.
pub const MAX_COUNT: usize = u32::MAX as usize;

const IDS_PER_TASK: usize = TASK_BYTES / size_of::<u64>();

pub(crate) fn check_count(argument: &'static str, found: usize) -> Result<()> {
    if found <= MAX_COUNT {
        Ok(())
    } else {
        Err(Error::Limit { argument, limit: MAX_COUNT, found })
    }
}

impl<'a> IndexSlice<'a> {
    /// Checks that every index is below `bound`. Returns the ids and whether they are sorted.
    pub fn check(self, argument: &'static str, bound: usize) -> Result<(Ids<'a>, bool)> {
        let (max_value, is_sorted) = scan_in_parallel(self.len(), &|range| {
            // It overlaps the previous range, to compare the ids at their boundary.
            let range = range.start.saturating_sub(1)..range.end;
            with_simd!(Cpu::best(), _simd => match self.bits {
                Ids::U32(bits) => scan_indices(&bits[range]),
                Ids::U64(bits) => scan_indices(&bits[range]),
            })
        });
        // Read as unsigned, a negative `i32` has bit 31 set and could still be below `bound`.
        let has_negative =
            self.is_signed && self.index_type() == IndexType::I32 && max_value >> 31 == 1;
        if max_value < bound as u64 && !has_negative {
            return Ok((self.bits, is_sorted));
        }
        match (0..self.len())
            .find(|&position| !(0..bound as i128).contains(&self.get_exact(position)))
        {
            Some(position) => {
                Err(Error::Index { argument, position, bound, found: self.get_exact(position) })
            }
            None => Ok((self.bits, is_sorted)),
        }
    }

    /// As [`check`](Self::check), but validates and returns a copy, which stays in range even if
    /// foreign code mutates the original concurrently. Also returns `bound`, whose default is the
    /// largest index plus one.
    pub fn copy_checked(
        self,
        argument: &'static str,
        bound: Option<usize>,
    ) -> Result<(Tensor<u32>, bool, usize)> {
        let (copy, max_value, is_sorted) = self.copy_and_scan()?;
        let is_signed = self.is_signed && self.index_type() == IndexType::I32;
        if copy.is_empty() || max_value < self.get_unsigned_bound(bound.unwrap_or(MAX_COUNT)) {
            let inferred_bound = if copy.is_empty() { 0 } else { max_value + 1 };
            return Ok((copy, is_sorted, bound.unwrap_or(inferred_bound)));
        }
        let bound = bound.unwrap_or_else(|| {
            let max_index =
                (0..self.len()).map(|position| self.get_exact(position)).fold(-1, i128::max);
            usize::try_from(max_index + 1).unwrap_or(usize::MAX)
        });
        check_count(argument, bound)?;
        // The error has the value from the original array, where it is not saturated.
        self.check(argument, bound)?;
        let (_, is_sorted) =
            IndexSlice { bits: Ids::U32(&copy), is_signed }.check(argument, bound)?;
        Ok((copy, is_sorted, bound))
    }

    /// An index is in `0..bound` if its bits, read as unsigned, are below the result.
    pub fn get_unsigned_bound(self, bound: usize) -> usize {
        if self.is_signed && self.index_type() == IndexType::I32 {
            bound.min(1 << 31)
        } else {
            bound
        }
    }

    /// Returns a copy in 32 bits, its maximum, and whether it is sorted. Wider values saturate to
    /// [`MAX_COUNT`], which fails every bounds check.
    fn copy_and_scan(self) -> Result<(Tensor<u32>, usize, bool)> {
        let mut copy = UninitTensor::<u32>::new(&[self.len()])?;
        let destination = AtomicPtr::new(copy.raw().origin.cast::<u32>());
        let (max_value, is_sorted) = scan_in_parallel(self.len(), &|range| {
            let destination = destination.load(Relaxed).wrapping_add(range.start);
            // SAFETY: `copy` has `self.len()` elements. Only this task accesses those in `range`, and it
            // writes each before it reads them.
            with_simd!(Cpu::best(), _simd => unsafe {
                match self.bits {
                    Ids::U32(ids) => destination.copy_from_nonoverlapping(ids[range.clone()].as_ptr(), range.len()),
                    Ids::U64(ids) => for (position, &id) in ids[range.clone()].iter().enumerate() {
                        destination.add(position).write(id.min(MAX_COUNT as u64) as u32);
                    },
                }
                scan_indices(std::slice::from_raw_parts(destination, range.len()))
            })
        });
        // SAFETY: the tasks wrote every element.
        let copy = unsafe { copy.assume_init() };
        let mut boundaries = (IDS_PER_TASK..self.len()).step_by(IDS_PER_TASK);
        let is_sorted = is_sorted && boundaries.all(|start| copy[start - 1] <= copy[start]);
        Ok((copy, max_value as usize, is_sorted))
    }

    /// Checks that CSR offsets start at 0 and are non-decreasing. Returns them and the last one
    /// (nnz).
    pub fn check_offsets(self, argument: &'static str) -> Result<(Ids<'a>, usize)> {
        let Some(row_count) = self.len().checked_sub(1) else {
            return Err(Error::Missing { argument, expected: "the leading offset 0".into() });
        };
        check_count(argument, row_count)?;
        let (offsets, is_sorted) = self.check(argument, MAX_COUNT.saturating_add(1))?;
        if offsets.get(0) != 0 {
            return Err(Error::invalid(argument, "0 as the first offset", offsets.get(0)));
        }
        if !is_sorted
            && let Some(row) = (0..row_count).find(|&row| offsets.get(row) > offsets.get(row + 1))
        {
            let found = format!(
                "{} after {} at position {}",
                offsets.get(row + 1),
                offsets.get(row),
                row + 1
            );
            return Err(Error::invalid(argument, "non-decreasing offsets", found));
        }
        Ok((offsets, offsets.get(row_count)))
    }
}

/// Combines the maximum and the sortedness that `scan` finds in each range of [`IDS_PER_TASK`] positions.
fn scan_in_parallel(
    len: usize,
    scan: &(dyn Fn(Range<usize>) -> (u64, bool) + Sync),
) -> (u64, bool) {
    let task_count = len.div_ceil(IDS_PER_TASK);
    if task_count <= 1 {
        return scan(0..len);
    }
    let (max_value, is_sorted) = (AtomicU64::new(0), AtomicBool::new(true));
    parallel::for_each(task_count, parallel::get_thread_count(task_count < 4), |task| {
        let (task_max, is_task_sorted) =
            scan(task * IDS_PER_TASK..len.min((task + 1) * IDS_PER_TASK));
        max_value.fetch_max(task_max, Relaxed);
        is_sorted.fetch_and(is_task_sorted, Relaxed);
    });
    (max_value.into_inner(), is_sorted.into_inner())
}

/// Returns the maximum and whether `bits` is sorted. Has no early exit, so that it vectorizes.
#[inline(always)]
fn scan_indices<U: PrimInt + AsPrimitive<u64>>(bits: &[U]) -> (u64, bool) {
    let (mut max_value, mut descents) = (bits.first().copied().unwrap_or(U::zero()), U::zero());
    for position in 1..bits.len() {
        max_value = max_value.max(bits[position]);
        descents = descents | bits[position - 1].saturating_sub(bits[position]);
    }
    (max_value.as_(), descents.is_zero())
}

/// Bounds-checked ids. Every value fits in 32 bits.
pub(crate) type Ids<'a> = IndexBits<'a>;

impl Ids<'_> {
    /// Calls `visit` with each position in a range and its id.
    #[inline(always)]
    pub fn for_each(self, range: Range<usize>, mut visit: impl FnMut(usize, u32)) {
        match self {
            Self::U32(ids) => {
                range.clone().zip(&ids[range]).for_each(|(position, &id)| visit(position, id))
            }
            Self::U64(ids) => range
                .clone()
                .zip(&ids[range])
                .for_each(|(position, &id)| visit(position, id as u32)),
        }
    }

    /// Writes the ids in `range` as `u32`.
    ///
    /// # Safety
    /// `destination` must be valid for `range.len()` writes, and not overlap the ids.
    pub unsafe fn write_as_u32(self, cpu: Cpu, range: Range<usize>, destination: *mut u32) {
        // SAFETY: both arms write `range.len()` elements, for which the caller provides
        // `destination`.
        unsafe {
            match self {
                Self::U32(ids) => {
                    destination.copy_from_nonoverlapping(ids[range.clone()].as_ptr(), range.len())
                }
                Self::U64(ids) => with_simd!(cpu, _simd => {
                    for (position, &id) in ids[range].iter().enumerate() {
                        destination.add(position).write(id as u32);
                    }
                }),
            }
        }
    }

    pub fn to_tensor(self) -> Result<Tensor<u32>> {
        let mut copy = UninitTensor::new(&[self.len()])?;
        // SAFETY: `copy` is a new allocation of `self.len()` elements, and `write_as_u32` writes
        // all of them.
        unsafe {
            self.write_as_u32(Cpu::best(), 0..self.len(), copy.raw().origin.cast());
            Ok(copy.assume_init())
        }
    }
}

/// Bounds-checked ids, borrowed or owned.
#[derive(Clone)]
pub(crate) enum CowIds<'a> {
    Borrowed(Ids<'a>),
    Owned(Arc<Tensor<u32>>),
}

impl CowIds<'_> {
    #[inline]
    pub fn ids(&self) -> Ids<'_> {
        match self {
            Self::Borrowed(ids) => *ids,
            Self::Owned(ids) => Ids::U32(ids),
        }
    }

    pub fn into_owned(self) -> Result<CowIds<'static>> {
        Ok(CowIds::Owned(match self {
            Self::Borrowed(ids) => ids.to_tensor()?.into(),
            Self::Owned(ids) => ids,
        }))
    }
}
