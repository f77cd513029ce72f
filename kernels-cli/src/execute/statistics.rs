//! The sum, minimum and maximum of a tensor.

use std::ops::{Add, Range};

use fearless_simd::{Level, dispatch};
use kernels::{DType, Dyn, Tensor};

use crate::files::{count_elements, for_each_block};
use crate::parallel;

/// Elements per parallel task.
const TASK_LENGTH: usize = 1 << 17;
/// The number of independent accumulators, which lets the loop vectorize.
const LANES: usize = 16;

/// `min` and `max` ignore NaN.
#[derive(Clone, Copy)]
pub struct Statistics {
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    pub nan_count: usize,
}

impl Statistics {
    const EMPTY: Self = Self { sum: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY, nan_count: 0 };

    pub fn from_floats(tensor: &Tensor<Dyn>) -> Self {
        let run_task = |range| {
            let mut partial = Self::EMPTY;
            for_each_block(tensor, range, &mut |block| {
                partial = partial.merge(dispatch!(Level::new(), _simd => Self::from_block(block)));
            });
            partial
        };
        map_tasks(tensor, &run_task).fold(Self::EMPTY, Self::merge)
    }

    #[inline(always)]
    fn from_block(block: &[f64]) -> Self {
        let (chunks, remainder) = block.as_chunks::<LANES>();
        let Self { sum, min, max, .. } = Self::EMPTY;
        let [mut sum, mut min, mut max] = [[sum; LANES], [min; LANES], [max; LANES]];
        for chunk in chunks {
            for (lane, &value) in chunk.iter().enumerate() {
                sum[lane] += value;
                min[lane] = if value < min[lane] { value } else { min[lane] };
                max[lane] = if value > max[lane] { value } else { max[lane] };
            }
        }
        let lanes = (0..LANES).map(|lane| Self {
            sum: sum[lane],
            min: min[lane],
            max: max[lane],
            nan_count: 0,
        });
        let remainder = remainder.iter().map(|&value| Self {
            sum: value,
            min: value,
            max: value,
            nan_count: 0,
        });
        let merged = lanes.chain(remainder).fold(Self::EMPTY, Self::merge);
        let nan_count = if merged.sum.is_nan() {
            block.iter().filter(|value| value.is_nan()).count()
        } else {
            0
        };
        Self { nan_count, ..merged }
    }

    #[inline(always)]
    fn merge(self, next: Self) -> Self {
        Self {
            sum: self.sum + next.sum,
            min: if next.min < self.min { next.min } else { self.min },
            max: if next.max > self.max { next.max } else { self.max },
            nan_count: self.nan_count + next.nan_count,
        }
    }
}

/// The exact sum, minimum and maximum of integers or bools, unless `tensor` is empty.
pub fn compute_integer_statistics(tensor: &Tensor<Dyn>) -> Option<[i128; 3]> {
    let run_task = |range| {
        let mut partial = [0, i128::MAX, i128::MIN];
        for_each_block(tensor, range, &mut |block| {
            let next = dispatch!(Level::new(), _simd => reduce_integers(tensor.dtype(), block));
            partial = merge_integers(partial, next);
        });
        partial
    };
    map_tasks(tensor, &run_task).reduce(merge_integers)
}

/// `block` holds values of `dtype` that were cast to i64.
#[inline(always)]
fn reduce_integers(dtype: DType, block: &[i64]) -> [i128; 3] {
    // A block's sum of narrower integers fits i64, which is faster.
    if dtype.size() < 8 {
        let mut statistics = [0, i64::MAX, i64::MIN];
        for &value in block {
            statistics = merge_integers(statistics, [value; 3]);
        }
        return statistics.map(i128::from);
    }
    let widen = |&value: &i64| match dtype {
        DType::U64 => [i128::from(value.cast_unsigned()); 3],
        _ => [i128::from(value); 3],
    };
    block.iter().map(widen).fold([0, i128::MAX, i128::MIN], merge_integers)
}

#[inline(always)]
fn merge_integers<I: Copy + Ord + Add<Output = I>>(
    [sum, min, max]: [I; 3],
    next: [I; 3],
) -> [I; 3] {
    [sum + next[0], min.min(next[1]), max.max(next[2])]
}

/// The results of `run_task` for consecutive ranges of the elements of `tensor`.
fn map_tasks<T: Send>(
    tensor: &Tensor<Dyn>,
    run_task: &(dyn Fn(Range<usize>) -> T + Sync),
) -> impl Iterator<Item = T> {
    let len = count_elements(tensor);
    parallel::map(len.div_ceil(TASK_LENGTH), &|task| {
        run_task(task * TASK_LENGTH..len.min((task + 1) * TASK_LENGTH))
    })
}

/// Spans two tasks, and ends in a partial block.
#[cfg(test)]
const TEST_LENGTH: usize = TASK_LENGTH + 1027;

#[cfg(test)]
fn create_vector<T: kernels::Element>(values: &[T]) -> Tensor<Dyn> {
    Tensor::from_view(values).unwrap().into_dyn()
}

#[test]
fn statistics_cover_all_tasks_blocks_and_remainders() {
    let mut values: Vec<f32> = (0..TEST_LENGTH).map(|index| index as f32).collect();
    let (len, statistics) = (TEST_LENGTH as f64, Statistics::from_floats(&create_vector(&values)));
    assert_eq!(
        [statistics.sum, statistics.min, statistics.max],
        [len * (len - 1.0) / 2.0, 0.0, len - 1.0]
    );
    [values[0], values[TEST_LENGTH - 1]] = [f32::NAN; 2];
    let statistics = Statistics::from_floats(&create_vector(&values));
    assert_eq!((statistics.nan_count, statistics.min, statistics.max), (2, 1.0, len - 2.0));
}

#[test]
fn integer_statistics_are_exact() {
    let (len, max) = (TEST_LENGTH as i128, i128::from(u64::MAX));
    let negative: Vec<i32> = (0..TEST_LENGTH as i32).map(|index| -index).collect();
    for (tensor, expected) in [
        (create_vector(&negative), Some([-len * (len - 1) / 2, 1 - len, 0])),
        (create_vector(&[u64::MAX, 1, u64::MAX]), Some([2 * max + 1, 1, max])),
        (create_vector(&[i64::MIN; 2]), Some([-1 << 64, -1 << 63, -1 << 63])),
        (create_vector::<u8>(&[]), None),
    ] {
        assert_eq!(compute_integer_statistics(&tensor), expected);
    }
}
