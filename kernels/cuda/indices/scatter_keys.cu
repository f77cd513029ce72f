// Moves each block's keys and positions to their sorted indices, one tile at a time. In a tile,
// each warp has KEYS_PER_THREAD consecutive runs of WARP keys.

constexpr int WARP_COUNT = BLOCK_SIZE / WARP;

// The output index of this block's first key whose digit is `threadIdx.x`.
DEVICE u32 find_first_output(const Args& args) {
    __shared__ u32 warp_totals[WARP_COUNT];
    u32 total = 0, first_output = 0;
#pragma unroll 8
    for (u32 block = 0; block < gridDim.x; block++) {
        const u32 count = args.digit_counts[block * RADIX + threadIdx.x];
        total += count;
        first_output += block < blockIdx.x ? count : 0;
    }
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
        const u32 other_total = shuffle_xor(total, distance);
        first_output += threadIdx.x & distance ? other_total : 0;
        total += other_total;
    }
    if (threadIdx.x % WARP == 0) warp_totals[threadIdx.x / WARP] = total;
    __syncthreads();
    for (u32 warp = 0; warp < threadIdx.x / WARP; warp++) first_output += warp_totals[warp];
    return first_output;
}

// The mask of the lanes that have a key with `digit`. All lanes of the warp must call it.
DEVICE u32 match_digit(const Args& args, u32 digit, bool has_key) {
    u32 lanes = __ballot_sync(~0u, has_key);
    for (u32 bit = 0; bit < args.bit_count; bit++) {
        const bool is_set = digit >> bit & 1;
        const u32 set_lanes = __ballot_sync(~0u, is_set);
        lanes &= is_set ? set_lanes : ~set_lanes;
    }
    return lanes;
}

KERNEL(Args, BLOCK_SIZE) {
    // For each warp and digit: the count in this tile, and then the first output index.
    __shared__ u32 warp_digits[WARP_COUNT][RADIX];
    const u64 begin = args.get_block_begin(), end = args.get_block_end();
    if (!*args.is_unsorted) {
        for (u64 index = begin + threadIdx.x; !args.positions && index < end; index += BLOCK_SIZE) {
            args.result_keys[index] = args.keys[index];
            args.result_positions[index] = u32(index);
        }
        return;
    }

    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    u32 next_output = find_first_output(args);
    for (u64 tile = begin; tile < end; tile += BLOCK_SIZE * KEYS_PER_THREAD) {
        const u64 first = tile + warp * WARP * KEYS_PER_THREAD + lane;
        u32 keys[KEYS_PER_THREAD], positions[KEYS_PER_THREAD], ranks[KEYS_PER_THREAD];
        UNROLL for (int run = 0; run < KEYS_PER_THREAD; run++) {
            const u64 index = least(first + run * WARP, end - 1);
            keys[run] = args.keys[index];
            positions[run] = args.positions ? args.positions[index] : u32(index);
        }
        UNROLL for (int other = 0; other < WARP_COUNT; other++) warp_digits[other][threadIdx.x] = 0;
        __syncthreads();

        // A rank counts the warp's earlier keys with the same digit.
        UNROLL for (int run = 0; run < KEYS_PER_THREAD; run++) {
            const bool has_key = first + run * WARP < end;
            const u32 digit = args.get_digit(keys[run]), lanes = match_digit(args, digit, has_key);
            const u32 earlier_count = warp_digits[warp][digit];
            const u32 lower_lanes = lanes & ((1u << lane) - 1);
            __syncwarp();
            if (has_key && lower_lanes == 0) warp_digits[warp][digit] = earlier_count + __popc(lanes);
            __syncwarp();
            ranks[run] = earlier_count + __popc(lower_lanes);
        }
        __syncthreads();

        UNROLL for (int other = 0; other < WARP_COUNT; other++) {
            const u32 count = warp_digits[other][threadIdx.x];
            warp_digits[other][threadIdx.x] = next_output;
            next_output += count;
        }
        __syncthreads();

        UNROLL for (int run = 0; run < KEYS_PER_THREAD; run++) {
            if (first + run * WARP >= end) continue;
            const u32 output = warp_digits[warp][args.get_digit(keys[run])] + ranks[run];
            args.sorted_keys[output] = keys[run];
            args.sorted_positions[output] = positions[run];
        }
        __syncthreads();
    }
}
