//! The memory bandwidth ceiling (roofline): the time to read a call's inputs and write its outputs
//! once, sequentially.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use fearless_simd::{Level, dispatch};
use kernels::{Tensor, cuda};

use super::clock::Clock;
use crate::parallel;

/// Below this size, waking other threads costs more than it saves.
const MIN_PARALLEL_BYTES: usize = 2 << 20;

/// On a GPU, times a device-to-device copy with the same total traffic.
pub fn measure(
    clock: &Clock,
    budget: Duration,
    read_bytes: usize,
    written_bytes: usize,
) -> Result<Duration> {
    let Clock::Device(stream) = clock else {
        let mut traffic = MemoryTraffic::new(read_bytes, written_bytes)?;
        return clock.measure_median(budget, || traffic.run());
    };
    let allocate_half =
        || cuda::Tensor::<u8>::zeros(stream, &[(read_bytes + written_bytes).div_ceil(2)]);
    let (source, mut destination) = (allocate_half()?, allocate_half()?);
    clock.measure_median(budget, || Ok(destination.copy_from(stream, &source)?))
}

struct MemoryTraffic {
    input: Tensor<u64>,
    output: Tensor<u64>,
}

impl MemoryTraffic {
    fn new(read_bytes: usize, written_bytes: usize) -> Result<Self> {
        let allocate = |bytes: usize| Tensor::from_fn(&[bytes.div_ceil(8)], |index| index as u64);
        Ok(Self { input: allocate(read_bytes)?, output: allocate(written_bytes)? })
    }

    fn run(&mut self) -> Result<()> {
        let is_parallel = 8 * (self.input.len() + self.output.len()) >= MIN_PARALLEL_BYTES;
        let thread_count = if is_parallel { rayon::current_num_threads() } else { 1 };
        if thread_count == 1 {
            read_buffer(&self.input);
            write_buffer(&mut self.output);
            return Ok(());
        }
        let (input_chunk_len, output_chunk_len) =
            (self.input.len() / thread_count + 1, self.output.len() / thread_count + 1);
        let mut sources: Vec<_> = self.input.chunks(input_chunk_len).collect();
        let mut destinations: Vec<_> = self.output.chunks_mut(output_chunk_len).collect();
        rayon::scope(|_| {
            parallel::for_each(&mut sources, &|_, chunk| read_buffer(chunk));
            parallel::for_each(&mut destinations, &|_, chunk| write_buffer(chunk));
        });
        Ok(())
    }
}

fn read_buffer(buffer: &[u64]) {
    black_box(
        dispatch!(Level::new(), _simd => buffer.iter().fold(0, |checksum, value| checksum ^ value)),
    );
}

fn write_buffer(buffer: &mut [u64]) {
    black_box(buffer).fill(0);
}
