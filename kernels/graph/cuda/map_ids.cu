// Computes an array from a graph's indices, with one thread for each element.

struct Args {
    const u32 *table, *positions;
    Out* out;
    u64 len, row_count;
};

KERNEL(Args, BLOCK_SIZE) {
    const u64 index = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x;
    if (index >= args.len) return;
    if constexpr (MAPPING == Gather) {
        args.out[index] = args.table[args.positions[index]];
    } else if constexpr (MAPPING == ExpandOffsets) {
        args.out[index] = find_row(args.table, args.row_count, index);
    } else {
        args.out[index] = 1.0 / greatest(args.table[index + 1] - args.table[index], 1u);
    }
}
