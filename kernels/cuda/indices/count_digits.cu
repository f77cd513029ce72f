// Counts the digits of each block's keys.

KERNEL(Args, BLOCK_SIZE) {
    __shared__ u32 counts[RADIX];
    if (!*args.is_unsorted) return;
    counts[threadIdx.x] = 0;
    __syncthreads();
    const u64 end = args.get_block_end();
#pragma unroll 8
    for (u64 index = args.get_block_begin() + threadIdx.x; index < end; index += BLOCK_SIZE) {
        atomicAdd(&counts[args.get_digit(args.keys[index])], 1u);
    }
    __syncthreads();
    args.digit_counts[blockIdx.x * RADIX + threadIdx.x] = counts[threadIdx.x];
}
