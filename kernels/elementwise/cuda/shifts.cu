// Checks an array of shifts. One that is out of range fails a device-side assertion, so the kernel
// that would use it never runs. Shifts are read as u8, so negative ones exceed any limit.

struct Args {
    const u8* shifts;
    Indexer indexer;
    u64 len;
    u32 limit, bit_width;
};

KERNEL(Args, THREADS_PER_BLOCK) {
    u32 max_shift = 0;
    const u64 thread_count = u64(gridDim.x) * THREADS_PER_BLOCK;
    for (u64 index = u64(blockIdx.x) * THREADS_PER_BLOCK + threadIdx.x; index < args.len;
         index += thread_count) {
        max_shift = greatest(max_shift, u32(args.shifts[args.indexer.offset(index)]));
    }
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        max_shift = greatest(max_shift, shuffle_xor(max_shift, distance));
    }
    if (max_shift > args.limit && threadIdx.x % WARP == 0) {
        printf("kernels: shift: expected 0..=%u for %u-bit values, found %d\n",
               args.limit, args.bit_width, i32(i8(max_shift)));
        assert(!"shift: out of range");
    }
}
