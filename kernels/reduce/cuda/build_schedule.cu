// Builds the schedule of a compressed matrix, whose outputs are `rows`.

struct Range {
    u64 output_index, begin, end;
};

struct Args {
    Rows rows;
    // The storage position of each entry, or null if the entries are stored grouped by output.
    const u32* positions;
    u64 *offsets, *permutation;
    // An unused chunk is empty, and an unused split output has the index 2^64 - 1.
    Range *chunks, *split_outputs;
    u32 chunk_size, chunk_count, split_output_count;
};

KERNEL(Args, BLOCK_SIZE) {
    const u64 index = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x;
    if (index <= args.rows.row_count) args.offsets[index] = args.rows.get_offset(index);
    if (args.positions && index < args.rows.entry_count) args.permutation[index] = args.positions[index];
    if (index >= args.chunk_count) return;
    const Chunk chunk(args.rows, args.chunk_size, index);
    args.chunks[index] = {chunk.row, chunk.begin, chunk.end};
    if (index % 2 == 0 || index / 2 >= args.split_output_count) return;
    const u64 chunk_count = div_ceil(u64(chunk.row_end - chunk.row_begin), args.chunk_size);
    const Range split_output = {chunk.row, chunk.first_chunk, chunk.first_chunk + chunk_count};
    args.split_outputs[index / 2] = chunk.is_split_row ? split_output : Range{~u64(0), 0, 0};
}
