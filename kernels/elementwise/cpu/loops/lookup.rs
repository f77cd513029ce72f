//! Lookup table loops.
//!
//! # Safety of the functions
//! The pointers of `chunk` must be valid for `chunk.len` elements, and every key must be a valid
//! index into `table`.
#![expect(clippy::undocumented_unsafe_blocks, reason = "stated above")]

use fearless_simd::prelude::*;

use crate::SimdLevel;
use crate::shape::Chunk;
use crate::simd::{Cpu, Isa, Vector, with_simd};

/// The inputs that form the index of a lookup table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// One input of 4 bits, unpacked.
    Nibble,
    /// One input of 8 bits.
    Byte,
    /// Two inputs of 4 bits. The second gives the high bits.
    TwoNibbles,
    /// Two inputs of 8 bits. The second gives the high bits.
    TwoBytes,
    /// One input of 16 bits.
    U16,
}

impl KeyKind {
    /// The number of distinct keys.
    pub fn count(self) -> usize {
        match self {
            Self::Nibble => 16,
            Self::Byte | Self::TwoNibbles => 256,
            Self::TwoBytes | Self::U16 => 65536,
        }
    }

    /// Whether a table with entries of `entry_size` bytes is looked up with byte shuffles.
    pub fn fits_in_registers(self, entry_size: usize) -> bool {
        entry_size == 1 && self.count() <= 256
    }
}

/// `table` must be valid for at least 256 entries of `entry_size` bytes.
pub unsafe fn look_up(
    cpu: Cpu,
    key_kind: KeyKind,
    table: *const u8,
    entry_size: usize,
    chunk: &Chunk,
) {
    let chunk = *chunk;
    unsafe {
        match entry_size {
            // SSE2 has no byte shuffle.
            _ if key_kind.fits_in_registers(entry_size) && cpu.level() != SimdLevel::Baseline => {
                with_simd!(cpu, simd => match key_kind {
                    KeyKind::Nibble => shuffle::<_, 16, false>(simd, table, chunk),
                    KeyKind::Byte => shuffle::<_, 256, false>(simd, table, chunk),
                    _ => shuffle::<_, 256, true>(simd, table, chunk),
                })
            }
            1 => gather::<u8>(key_kind, table.cast(), chunk),
            2 => gather::<u16>(key_kind, table.cast(), chunk),
            _ => gather::<u32>(key_kind, table.cast(), chunk),
        }
    }
}

/// Scalar lookups, which on most CPUs are as fast as a gather instruction.
unsafe fn gather<T: Copy>(key_kind: KeyKind, table: *const T, chunk: Chunk) {
    #[inline(always)]
    unsafe fn gather_by_key<T: Copy>(
        table: *const T,
        chunk: Chunk,
        get_key: impl Fn(usize) -> usize,
    ) {
        for index in 0..chunk.len {
            unsafe { chunk.output.cast::<T>().add(index).write(*table.add(get_key(index))) };
        }
    }

    unsafe {
        let read_byte = |input: usize, index| usize::from(*chunk.inputs[input].add(index));
        match key_kind {
            KeyKind::Nibble | KeyKind::Byte => {
                gather_by_key(table, chunk, |index| read_byte(0, index))
            }
            KeyKind::TwoNibbles => {
                gather_by_key(table, chunk, |index| read_byte(0, index) | read_byte(1, index) << 4)
            }
            // Joining the keys in a vectorized pass leaves one key load per lookup.
            KeyKind::TwoBytes => {
                let mut joined_keys = [0u16; 256];
                for start in (0..chunk.len).step_by(joined_keys.len()) {
                    let len = joined_keys.len().min(chunk.len - start);
                    for (index, key) in (start..).zip(&mut joined_keys[..len]) {
                        *key = (read_byte(0, index) | read_byte(1, index) << 8) as u16;
                    }
                    let output = chunk.output.add(start * size_of::<T>());
                    gather_by_key(table, Chunk { output, len, ..chunk }, |index| {
                        usize::from(*joined_keys.as_ptr().add(index))
                    });
                }
            }
            KeyKind::U16 => gather_by_key(table, chunk, |index| {
                usize::from(*chunk.inputs[0].cast::<u16>().add(index))
            }),
        }
    }
}

#[inline(always)]
unsafe fn shuffle<S: Isa, const ENTRY_COUNT: usize, const TWO_INPUTS: bool>(
    simd: S,
    table: *const u8,
    chunk: Chunk,
) {
    if cfg!(target_arch = "x86_64") && S::u8s::LEN == 16 {
        unreachable!("the baseline SIMD level uses `gather`");
    }
    let (lane_count, registers) =
        (S::u8s::LEN, unsafe { RegisterTable::<S, ENTRY_COUNT>::new(simd, table) });
    let mut index = 0;
    while index + lane_count <= chunk.len {
        unsafe { registers.look_up_vector::<TWO_INPUTS>(simd, chunk, index, None) };
        index += lane_count;
    }
    if index < chunk.len {
        unsafe {
            registers.look_up_vector::<TWO_INPUTS>(simd, chunk, index, Some(chunk.len - index))
        };
    }
}

/// A lookup table in SIMD registers, split into segments that one shuffle can index.
struct RegisterTable<S: Isa, const ENTRY_COUNT: usize>([S::u8s; 16]);

impl<S: Isa, const ENTRY_COUNT: usize> RegisterTable<S, ENTRY_COUNT> {
    /// AVX2 shuffles only within 16-byte blocks. The other instruction sets index two full
    /// registers.
    const IN_BLOCKS: bool = S::u8s::LEN == 32 || ENTRY_COUNT == 16;
    const SEGMENT_LEN: usize = if Self::IN_BLOCKS { 16 } else { 2 * S::u8s::LEN };

    #[inline(always)]
    unsafe fn new(simd: S, table: *const u8) -> Self {
        let register_stride = if Self::IN_BLOCKS { 16 } else { S::u8s::LEN };
        let mut registers = [S::u8s::splat(simd, 0); 16];
        for (register_index, register) in
            registers.iter_mut().enumerate().take(ENTRY_COUNT / register_stride)
        {
            let source = unsafe { table.add(register_index * register_stride) };
            *register = match Self::IN_BLOCKS {
                true => S::u8s::block_splat(unsafe { *source.cast::<[u8; 16]>() }.simd_into(simd)),
                false => unsafe { Vector::<u8, S>::load(simd, source, None) }.0,
            };
        }
        Self(registers)
    }

    #[inline(always)]
    unsafe fn look_up_vector<const TWO_INPUTS: bool>(
        &self,
        simd: S,
        chunk: Chunk,
        index: usize,
        count: Option<usize>,
    ) {
        unsafe {
            let mut keys = Vector::<u8, S>::load(simd, chunk.inputs[0].add(index), count).0;
            if TWO_INPUTS {
                let high = Vector::<u8, S>::load(simd, chunk.inputs[1].add(index), count).0;
                keys |= (high.bitcast::<S::u16s>() << 4).bitcast::<S::u8s>();
            }
            Vector::<u8, S>(self.get(keys)).store(chunk.output.add(index), count);
        }
    }

    /// Looks up the low bits of `keys` in every segment, then selects a segment by the high bits.
    #[inline(always)]
    fn get(&self, keys: S::u8s) -> S::u8s {
        let low = keys & (Self::SEGMENT_LEN - 1) as u8;
        let (mut candidates, mut count) = (self.0, ENTRY_COUNT / Self::SEGMENT_LEN);
        for (segment, candidate) in candidates.iter_mut().enumerate().take(count) {
            *candidate = match Self::IN_BLOCKS {
                true => self.0[segment].swizzle_dyn_within_blocks(low),
                false => self.0[2 * segment].concat_swizzle_dyn(self.0[2 * segment + 1], low),
            };
        }
        for bit in Self::SEGMENT_LEN.ilog2()..ENTRY_COUNT.ilog2() {
            let is_set = (keys.bitcast::<S::u16s>() << (7 - bit)).bitcast::<S::i8s>().simd_lt(0);
            count /= 2;
            for pair in 0..count {
                candidates[pair] = is_set.select(candidates[2 * pair + 1], candidates[2 * pair]);
            }
        }
        candidates[0]
    }
}
