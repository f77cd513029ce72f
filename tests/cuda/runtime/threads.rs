//! The prelude's shuffles, barriers and vector accesses, and the faults that the emulator detects.

use kernels::Result;
use kernels::cuda::{Grid, Source, Stream};

use super::TestKernel;
use crate::harness;

const BLOCK_SUM: &str = "
    __shared__ i64 partial[8];
    i64 total = in[tid];
    UNROLL for (int step = WARP / 2; step > 0; step /= 2) total += shuffle_xor(total, step);
    if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP] = total;
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    total = partial[threadIdx.x % 8];
    for (int step = 4; step > 0; step /= 2) total += shuffle_xor(total, step);
    if (threadIdx.x == 0) out[tid / blockDim.x] = total;";

const EXCHANGES: &str = "
    Pack<i64, 2> pair = shuffle_xor(load<2>(in + tid / 2 * 2), 6);
    store(out + tid * 4, Pack<i64, 4>{{pair[0], pair[1], load<4>(in + tid / 4 * 4)[3], in[tid]}});";

fn create_kernel(body: &str) -> TestKernel {
    TestKernel::new::<i64, i64>(Source::new("probe"), body)
}

fn run(stream: &Stream, body: &str, grid: Grid, output_len: usize) -> Result<Vec<i64>> {
    let count = grid.blocks * grid.threads as usize;
    create_kernel(body).run(
        stream,
        grid,
        &Vec::from_iter((0..count as i64).map(encode_index)),
        output_len,
    )
}

/// A value whose 32-bit halves are both unique to `tid`.
fn encode_index(tid: i64) -> i64 {
    tid << 33 | tid
}

fn compute_block_sums(blocks: i64) -> Vec<i64> {
    (0..blocks)
        .map(|block| (0..256).map(|thread| encode_index(block * 256 + thread)).sum())
        .collect()
}

on_each_device! {
    fn blocks_sum_through_shuffles_and_shared_memory(stream: &Stream) {
        assert_eq!(run(stream, BLOCK_SUM, Grid::new(15, 256), 15).unwrap(), compute_block_sums(15));
    }

    fn shuffle_exchanges_vectors_between_lanes(stream: &Stream) {
        let actual = run(stream, EXCHANGES, Grid::new(1, 64), 64 * 4).unwrap();
        for (tid, actual) in (0..).zip(actual.chunks(4)) {
            let expected = [(tid ^ 6) & !1, (tid ^ 6) | 1, tid | 3, tid].map(encode_index);
            assert_eq!(actual, expected, "thread {tid}");
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_prelude() {
    harness::compile_sources([BLOCK_SUM, EXCHANGES].map(|body| create_kernel(body).0));
}

#[test]
fn emulator_exposes_missing_barrier() {
    let racy = BLOCK_SUM.replace("__syncthreads();", "").replace("i64 total", "u64 total");
    let actual = run(&harness::emulator(0), &racy, Grid::new(2, 256), 2).unwrap();
    assert_ne!(actual, compute_block_sums(2));
}

#[test]
fn emulator_reports_undefined_behavior() {
    for (body, fault) in [
        ("out[tid] = load<2>(in + tid % 2)[0];", "a misaligned access"),
        ("__shared__ i64 few[8]; few[tid] = 1; out[tid] = few[0];", "out of an array's bounds"),
        ("if (tid % 2) out[tid] = shuffle_xor(tid, 2); else __syncthreads();", "only 16 lanes"),
        ("if (tid > 0) out[tid] = shuffle_xor(tid, 2);", "only 31 lanes"),
        ("out[tid] = shuffle_xor(tid, 32);", "not of one whole warp"),
        ("if (tid % 2) __syncthreads();\n else __syncthreads();", "at the barriers of lines"),
        ("out[tid] = tid * 0x7000000;", "a signed overflow"),
    ] {
        let error = run(&harness::emulator(0), body, Grid::new(1, 64), 64).unwrap_err().to_string();
        assert!(error.contains(fault), "{body}: {error}");
    }
}

#[test]
#[should_panic = "a kernel wrote outside a buffer of 8 bytes"]
fn emulator_detects_out_of_bounds_write() {
    run(&harness::emulator(0), "out[tid] = 1;", Grid::new(1, 2), 1).unwrap();
}
