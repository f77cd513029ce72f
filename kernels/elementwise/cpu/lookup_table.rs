//! Lookup tables of a call's results for low-bit operands. Its own program computes the entries.

use std::iter::repeat_n;
use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::loops::lookup::{KeyKind, look_up};
use super::program::Program;
use crate::elementwise::formula::MAX_ARITY;
use crate::elementwise::quantization::get_bit_width;
use crate::shape::{Chunk, MAX_INPUTS};
use crate::simd::Cpu;

/// The number of entries that one run of the program computes.
const BLOCK_LEN: usize = 256;

/// For each operand, its bit pattern if it is a scalar of at most 32 bits, or a broadcast of one.
pub(super) type ScalarOperands = [Option<u32>; MAX_ARITY];

pub(super) struct LookupTable {
    key_kind: KeyKind,
    entry_size: usize,
    /// Stored as `u32`, so that entries of 1, 2 or 4 bytes are aligned.
    entries: SmallVec<u32, { BLOCK_LEN / 4 }>,
}

impl LookupTable {
    /// The key kind of a table over the non-scalar operands, if their bit widths allow one.
    #[inline]
    pub fn find_key_kind(program: &Program<'_>, scalars: &ScalarOperands) -> Option<KeyKind> {
        let varying =
            program.plan.inputs.iter().zip(scalars).filter(|(_, scalar)| scalar.is_none());
        if program.plan.output.element_size() > size_of::<u32>() {
            return None;
        }
        let mut bit_widths = varying.map(|(format, _)| get_bit_width(format.dtype));
        Some(match (bit_widths.next()?, bit_widths.next(), bit_widths.next()) {
            (4, None, _) => KeyKind::Nibble,
            (8, None, _) => KeyKind::Byte,
            (16, None, _) => KeyKind::U16,
            (4, Some(4), None) => KeyKind::TwoNibbles,
            (8, Some(8), None) => KeyKind::TwoBytes,
            _ => return None,
        })
    }

    /// A table that `fill` writes, given a pointer to its first entry.
    pub fn with_entries(key_kind: KeyKind, entry_size: usize, fill: impl FnOnce(*mut u8)) -> Self {
        let mut entries: SmallVec<u32, { BLOCK_LEN / 4 }> =
            repeat_n(0, key_kind.count().max(BLOCK_LEN) * entry_size / 4).collect();
        fill(entries.as_mut_ptr().cast());
        Self { key_kind, entry_size, entries }
    }

    /// Builds the table of the results of `program` for every key.
    pub fn new(program: &Program<'_>, scalars: &ScalarOperands, key_kind: KeyKind) -> Self {
        let (element_size, len) =
            (program.plan.output.element_size(), key_kind.count().min(BLOCK_LEN));
        let mut blocks = [const { KeyBlock([MaybeUninit::uninit(); _]) }; MAX_ARITY];
        Self::with_entries(key_kind, element_size, |entries| {
            for first_key in (0..key_kind.count()).step_by(BLOCK_LEN) {
                let (mut inputs, mut shift) = ([std::ptr::null(); MAX_INPUTS], 0);
                for (operand_index, format) in program.plan.inputs.iter().enumerate() {
                    let (block, bit_width) =
                        (&mut blocks[operand_index], get_bit_width(format.dtype));
                    match scalars[operand_index] {
                        Some(scalar) => block.fill(format.element_size(), |_| scalar),
                        None => {
                            block.fill(format.element_size(), |index| {
                                (first_key as u32 + index) >> shift & ((1 << bit_width) - 1)
                            });
                            shift += bit_width;
                        }
                    }
                }
                inputs
                    .iter_mut()
                    .zip(&blocks)
                    .for_each(|(input, block)| *input = block.0.as_ptr().cast());
                // SAFETY: each operand's block is initialized, and the table has `len` entries from
                // `first_key` on.
                unsafe {
                    program.run(&Chunk {
                        output: entries.add(first_key * element_size),
                        inputs,
                        len,
                    })
                };
            }
        })
    }

    /// The entries of a table whose `entry_size` is 4.
    pub fn as_u32_slice(&self) -> &[u32] {
        &self.entries
    }

    /// Looks up each element of `chunk`, whose inputs are the non-scalar operands.
    ///
    /// # Safety
    /// Same contract as [`Program::run`].
    #[inline]
    pub unsafe fn run(&self, cpu: Cpu, chunk: &Chunk) {
        // SAFETY: the caller guarantees that `chunk` is valid. Every key has an entry, since
        // unpacked 4-bit values are below 16.
        unsafe { look_up(cpu, self.key_kind, self.entries.as_ptr().cast(), self.entry_size, chunk) }
    }
}

/// A buffer for one operand's values in a block of entries.
#[repr(align(64))]
struct KeyBlock([MaybeUninit<u8>; 4 * BLOCK_LEN]);

impl KeyBlock {
    #[inline(always)]
    fn fill(&mut self, element_size: usize, element: impl Fn(u32) -> u32) {
        match element_size {
            1 => self.write(|index| [element(index) as u8]),
            2 => self.write(|index| (element(index) as u16).to_ne_bytes()),
            _ => self.write(|index| element(index).to_ne_bytes()),
        }
    }

    #[inline(always)]
    fn write<const SIZE: usize>(&mut self, bytes: impl Fn(u32) -> [u8; SIZE]) {
        for (index, element) in self.0.as_chunks_mut().0[..BLOCK_LEN].iter_mut().enumerate() {
            *element = bytes(index as u32).map(MaybeUninit::new);
        }
    }
}
