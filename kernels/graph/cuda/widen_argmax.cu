// Converts argmax edge ids from u32 to i64, with NO_ARGMAX as -1.

struct Args {
    const u32* source;
    i64* destination;
    u64 len;
};

KERNEL(Args, THREADS_PER_BLOCK) {
    const u64 index = u64(blockIdx.x) * THREADS_PER_BLOCK + threadIdx.x;
    if (index >= args.len) return;
    const u32 edge_id = args.source[index];
    args.destination[index] = edge_id == NO_ARGMAX ? -1 : i64(edge_id);
}
