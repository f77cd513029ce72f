//! Conversion between bytes with two 4-bit values and byte pairs with one value per byte.
//!
//! # Safety of the functions
//! The pointers of `chunk` must be valid for `chunk.len` elements: `u8` on the packed side and
//! `u16` on the unpacked side.

use crate::shape::Chunk;
use crate::simd::{Cpu, with_simd};

pub unsafe fn unpack(cpu: Cpu, chunk: &Chunk) {
    let (source, destination, len) = (chunk.inputs[0], chunk.output.cast::<u16>(), chunk.len);
    with_simd!(cpu, _simd => for index in 0..len {
        // SAFETY: `index < len`, and the caller guarantees `len` elements on each side.
        unsafe {
            let byte = u16::from(*source.add(index));
            destination.add(index).write(((byte | byte << 4) & 0x0f0f).to_le());
        }
    })
}

pub unsafe fn pack(cpu: Cpu, chunk: &Chunk) {
    let (source, destination, len) = (chunk.inputs[0].cast::<u16>(), chunk.output, chunk.len);
    with_simd!(cpu, _simd => for index in 0..len {
        // SAFETY: `index < len`, and the caller guarantees `len` elements on each side.
        unsafe {
            let pair = u16::from_le(*source.add(index)) & 0x0f0f;
            destination.add(index).write((pair | pair >> 4) as u8);
        }
    })
}
