// Asserts that the minor indices of a compressed matrix are distinct within each major index.
//
// A first launch finds whether they ascend within each. If not, they are sorted, which makes any
// duplicates adjacent, and a second launch looks for those.

struct Args {
    Rows rows;
    const u32* indices;
    // The storage position of each of the sorted `indices`. Null in the first launch.
    const u32* positions;
    // Both start at 0.
    u32 *is_unsorted, *has_failed;
};

KERNEL(Args, BLOCK_SIZE) {
    const u64 entry = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x;
    const bool has_pair = entry > 0 && entry < args.rows.entry_count;
    if (!args.positions) {
        const bool is_unsorted = has_pair && args.indices[entry - 1] >= args.indices[entry] &&
                                 args.rows.get_offset(args.rows.get_row(entry)) != entry;
        if (__ballot_sync(~0u, is_unsorted) && threadIdx.x % WARP == 0) atomicMax(args.is_unsorted, 1u);
        return;
    }
    if (!has_pair || !*args.is_unsorted || args.indices[entry - 1] != args.indices[entry]) return;
    const u32 major = args.rows.get_row(args.positions[entry]);
    if (major != args.rows.get_row(args.positions[entry - 1]) || atomicMax(args.has_failed, 1u) != 0) return;
    printf("kernels: indices: expected each at most once per major index, found %u twice at major index %u\n",
           args.indices[entry], major);
    assert(!"indices: duplicate entry");
}
