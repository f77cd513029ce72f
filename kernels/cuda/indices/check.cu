// Copies indices to u32 and checks them. An invalid one fails a device-side assertion, and is
// stored as 0, so that no later kernel can be led out of bounds.

struct Args {
    const Index* source;
    i64 stride;
    u64 len, bound;
    u32* indices;
    // Both start at 0.
    u32 *is_unsorted, *has_failed;
};

// The extra macro expands ARGUMENT before `assert` turns its condition into text.
#define FAIL(message) assert(!message)

DEVICE void report_invalid_index(const Args& args, u64 position, Index index) {
    if (atomicMax(args.has_failed, 1u) != 0) return;
    if constexpr (IS_OFFSETS) {
        printf("kernels: " ARGUMENT "[%llu]: expected offsets that ascend from 0 to %llu, found %lld\n",
               position, args.bound - 1, i64(index));
        FAIL(ARGUMENT ": invalid offset");
    } else {
        printf("kernels: " ARGUMENT "[%llu]: expected an index in 0..%llu, found %lld\n",
               position, args.bound, i64(index));
        FAIL(ARGUMENT ": index out of range");
    }
}

KERNEL(Args, BLOCK_SIZE) {
    bool is_unsorted = false;
    for (u64 position = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x; position < args.len;
         position += u64(gridDim.x) * BLOCK_SIZE) {
        const Index index = args.source[i64(position) * args.stride];
        const bool is_descent = position > 0 && args.source[i64(position - 1) * args.stride] > index;
        // A negative index converts to at least 2^63.
        bool is_valid = u64(index) < args.bound;
        if constexpr (IS_OFFSETS) {
            is_valid &= !is_descent && (position > 0 || index == 0) &&
                        (position + 1 < args.len || u64(index) + 1 == args.bound);
        }
        args.indices[position] = is_valid ? u32(index) : 0;
        is_unsorted |= is_descent;
        if (!is_valid) report_invalid_index(args, position, index);
    }
    if (__ballot_sync(~0u, is_unsorted) && threadIdx.x % WARP == 0) atomicMax(args.is_unsorted, 1u);
}
