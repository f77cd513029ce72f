// Copies an array of any strides to a contiguous row-major array.

struct Args {
    const T* source;
    T* destination;
    u64 len, rank;
    u64 lens[MAX_AXES];  // innermost first
    i64 strides[MAX_AXES];
};

KERNEL(Args, THREADS_PER_BLOCK) {
    const u64 index = u64(blockIdx.x) * THREADS_PER_BLOCK + threadIdx.x;
    if (index >= args.len) return;
    u64 remaining = index;
    i64 offset = 0;
    for (u32 axis = 0; axis < args.rank; axis++) {
        offset += i64(remaining % args.lens[axis]) * args.strides[axis];
        remaining /= args.lens[axis];
    }
    args.destination[index] = args.source[offset];
}
