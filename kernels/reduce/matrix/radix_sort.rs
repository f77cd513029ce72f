//! A stable sort of positions by an integer key, in linear time.

#![forbid(unsafe_code)]

use crate::parallel::buckets::{Buckets, MAX_BUCKET_BITS, try_for_each_item};
use crate::reduce::fallible::{create_zeros, try_filled};
use crate::{Result, Tensor, parallel};

const MAX_DIGIT_BITS: u32 = 11;
/// The length of a bucket if keys are uniform. It and its scratch buffer stay in L2.
const BUCKET_LEN: usize = 1 << 12;
const MAX_INSERTION_SORT_LEN: usize = 16;

/// A key and its position in the input, in `N` words. One word has the position in its lowest bits,
/// and as many of the key's low bits as fit above them. Three words are the position and the key.
pub type Record<const N: usize> = [u64; N];

/// How the records of one sort are packed and partitioned.
#[derive(Clone, Copy)]
pub struct RecordFormat<const N: usize> {
    position_bits: u32,
    bucket_bits: u32,
    /// The bits of a key below those that select its bucket.
    low_bits: u32,
}

impl<const N: usize> RecordFormat<N> {
    /// For `len` keys of `key_bits < 128` bits. `None` if a record of `N` words cannot hold them.
    pub fn new(len: usize, key_bits: u32) -> Option<Self> {
        let bucket_bits = (len / BUCKET_LEN).max(1).ilog2().min(MAX_BUCKET_BITS).min(key_bits);
        let (position_bits, low_bits) = (len.bit_width(), key_bits - bucket_bits);
        (N == 3 || key_bits < 64 && position_bits + low_bits < 64).then_some(Self {
            position_bits,
            bucket_bits,
            low_bits,
        })
    }

    /// `key >> shift`, in 64 bits.
    #[inline(always)]
    pub fn shift_key(key: u128, shift: u32) -> usize {
        if N == 1 { (key as u64 >> shift) as usize } else { (key >> shift) as usize }
    }

    #[inline(always)]
    fn pack(self, key: u128, position: usize) -> Record<N> {
        std::array::from_fn(|word| match (N, word) {
            (1, _) => (key as u64) << self.position_bits | position as u64,
            (_, 0) => position as u64,
            _ => (key >> (64 * (word - 1))) as u64,
        })
    }

    /// The key, which may lack bits of its bucket.
    #[inline(always)]
    fn get_partial_key(self, record: &Record<N>) -> u128 {
        match &record[..] {
            &[_, low, high] => u128::from(high) << 64 | u128::from(low),
            _ => (record[0] >> self.position_bits).into(),
        }
    }

    #[inline(always)]
    pub fn get_key(self, bucket: usize, record: &Record<N>) -> u128 {
        let bucket_key = if N == 1 { (bucket as u64) << self.low_bits } else { 0 };
        self.get_partial_key(record) | u128::from(bucket_key)
    }

    #[inline(always)]
    pub fn get_position(self, record: &Record<N>) -> usize {
        (record[0] & ((1 << self.position_bits) - 1)) as usize
    }

    /// The runs of sorted `records` that have one key.
    #[inline(always)]
    pub fn split_runs(self, records: &[Record<N>]) -> impl Iterator<Item = &[Record<N>]> {
        records.chunk_by(move |a, b| self.get_partial_key(a) == self.get_partial_key(b))
    }

    /// Sorts by the lowest `bit_count` bits of the keys. Higher ones must be the same in all
    /// `records`. Two passes order the highest bits, which leaves few ties to sort by the others.
    fn sort_low_bits(
        self,
        records: &mut [Record<N>],
        bit_count: u32,
        scratch: &mut [Record<N>],
        cursors: &mut [[usize; 1 << MAX_DIGIT_BITS]; 2],
    ) {
        if records.len() <= MAX_INSERTION_SORT_LEN {
            return self.sort_by_insertion(records);
        }
        let digit_bits =
            (records.len().ilog2() / 2 + 3).min(MAX_DIGIT_BITS).min(bit_count.div_ceil(2));
        let shift = bit_count.saturating_sub(2 * digit_bits);
        let get_prefix = |record: &Record<N>| Self::shift_key(self.get_partial_key(record), shift);
        let mask = ((1 << digit_bits) - 1) & ((1 << MAX_DIGIT_BITS) - 1);
        cursors.iter_mut().for_each(|cursors| cursors[..=mask].fill(0));
        for prefix in records.iter().map(get_prefix) {
            cursors[0][prefix & mask] += 1;
            cursors[1][prefix >> digit_bits & mask] += 1;
        }
        let (mut source, mut destination) = (&mut *records, &mut scratch[..]);
        let len = source.len();
        for (cursors, digit_shift) in cursors.iter_mut().zip([shift, shift + digit_bits]) {
            cursors[..=mask]
                .iter_mut()
                .fold(0, |start, count| start + std::mem::replace(count, start));
            for record in &source[..len] {
                let key = self.get_partial_key(record);
                let cursor = &mut cursors[Self::shift_key(key, digit_shift) & mask];
                destination[*cursor] = *record;
                *cursor += 1;
            }
            (source, destination) = (destination, source);
        }
        if shift > 0 {
            for ties in records.chunk_by_mut(|a, b| get_prefix(a) == get_prefix(b)) {
                if ties.len() > 1 {
                    self.sort_low_bits(ties, shift, scratch, cursors);
                }
            }
        }
    }

    fn sort_by_insertion(self, records: &mut [Record<N>]) {
        for mut index in 1..records.len() {
            let record = records[index];
            let key = self.get_partial_key(&record);
            while index > 0 && self.get_partial_key(&records[index - 1]) > key {
                (records[index], index) = (records[index - 1], index - 1);
            }
            records[index] = record;
        }
    }
}

/// The records of the positions `0..len`, sorted by key.
pub struct SortedRecords<const N: usize> {
    words: Tensor<u64>,
    buckets: Buckets,
    /// For each bucket, the number of its distinct keys.
    pub key_counts: Vec<usize>,
    /// Whether the positions were in order already.
    pub was_sorted: bool,
}

impl<const N: usize> SortedRecords<N> {
    /// `compute_key` must give each position one key that fits `format`.
    pub fn new(
        len: usize,
        format: RecordFormat<N>,
        compute_key: impl Fn(usize) -> u128 + Copy + Sync,
    ) -> Result<Self> {
        let bucket_count = 1 << format.bucket_bits;
        let thread_count = parallel::get_thread_count(bucket_count < 8);
        let get_bucket = move |key| RecordFormat::<N>::shift_key(key, format.low_bits);
        let buckets = Buckets::new(len, bucket_count, thread_count, move |position| {
            get_bucket(compute_key(position))
        })?;
        let mut words = create_zeros::<u64>(len.saturating_mul(N))?;
        let records = words.as_chunks_mut::<N>().0;
        buckets.distribute(records, thread_count, move |position| {
            let key = compute_key(position);
            (get_bucket(key), format.pack(key, position))
        })?;
        let was_sorted = (0..len).map(compute_key).is_sorted();
        let mut key_counts = vec![0; bucket_count];
        let tasks = buckets.split(records).zip(&mut key_counts);
        try_for_each_item(tasks, thread_count, &|_, (records, key_count)| {
            if !was_sorted && format.low_bits > 0 {
                let scratch = &mut try_filled(records.len(), [0; N])?;
                let cursors = &mut [[0; 1 << MAX_DIGIT_BITS]; 2];
                format.sort_low_bits(records, format.low_bits, scratch, cursors);
            }
            let is_new = |[a, b]: &[_; 2]| format.get_partial_key(a) != format.get_partial_key(b);
            **key_count =
                records.len().min(1) + records.array_windows().filter(|pair| is_new(pair)).count();
            Ok(())
        })?;
        Ok(Self { words, buckets, key_counts, was_sorted })
    }

    pub fn get_bucket(&self, bucket: usize) -> &[Record<N>] {
        &self.words.as_chunks().0[self.buckets.get_range(bucket)]
    }
}
