// Writes the entries of a compressed matrix into a row-major bitmap matrix.

struct Args {
    // Null if the matrix is iso.
    const T* values;
    // The storage position of each entry, or null for the identity.
    const u64* permutation;
    const u64* flat_indices;
    u64 entry_count;
    T* dense_values;
    u8* bitmap;
};

KERNEL(Args, BLOCK_SIZE) {
    const u64 entry = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x;
    if (entry >= args.entry_count) return;
    const u64 index = args.flat_indices[entry];
    args.bitmap[index] = 1;
    if (args.values) args.dense_values[index] = args.values[args.permutation ? args.permutation[entry] : entry];
}
