//! Floor division of i32 by a constant, as a multiplication and a shift (Granlund and Montgomery).

use fearless_simd::prelude::*;

use crate::shape::Chunk;
use crate::simd::{Cpu, Isa, Vector, with_simd};

/// For every `n` below 2³¹, `n / divisor` is `n * multiplier >> shift`.
#[derive(Clone, Copy)]
pub struct Divisor {
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// Returns `None` unless `divisor` is positive.
    pub fn new(divisor: i32) -> Option<Self> {
        let divisor = u64::try_from(divisor).ok().filter(|&divisor| divisor > 0)?;
        let shift = 31 + divisor.next_power_of_two().ilog2();
        Some(Self { multiplier: (1u64 << shift).div_ceil(divisor) as u32, shift })
    }

    /// The floor of a negative `x / divisor` is `!(!x / divisor)`.
    #[inline(always)]
    fn divide<S: Isa>(self, x: Vector<i32, S>) -> Vector<i32, S> {
        let (sign, multiplier) = (x.0 >> 31, u64::from(self.multiplier));
        let pairs = (x.0 ^ sign).bitcast::<S::u64s>();
        let even = ((pairs & 0xffff_ffff) * multiplier) >> self.shift;
        let odd = ((pairs >> 32) * multiplier) >> self.shift;
        Vector((even | (odd << 32)).bitcast::<S::i32s>() ^ sign)
    }

    /// # Safety
    /// The output and the first input of `chunk` must be valid for `chunk.len` values of i32. They may be
    /// equal, but must not overlap otherwise.
    pub(crate) unsafe fn run(self, cpu: Cpu, chunk: &Chunk) {
        let (input, output, len) =
            (chunk.inputs[0].cast::<i32>(), chunk.output.cast::<i32>(), chunk.len);
        let lane_count = cpu.vector_bytes() / size_of::<i32>();
        let (tail_start, tail_len) = (len - len % lane_count, Some(len % lane_count));
        // SAFETY: the full vectors and the tail lie inside the chunk, which the caller guarantees.
        with_simd!(cpu, simd => unsafe {
            for start in (0..tail_start).step_by(lane_count) {
                self.divide(Vector::load(simd, input.add(start), None)).store(output.add(start), None);
            }
            let tail = Vector::load(simd, input.add(tail_start), tail_len);
            self.divide(tail).store(output.add(tail_start), tail_len);
        })
    }
}
