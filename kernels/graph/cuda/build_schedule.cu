// Builds a row schedule from sorted ids or CSR offsets, in arrays whose lengths the host knows.
// Unused tasks and split rows have the row NO_ROW.

struct Task {
    u32 row, first, edge_count;
};

struct Args {
    Rows rows;
    // The output offsets, or null if `rows` has them.
    u32* offsets;
    Task *tasks, *split_rows;
    u32 chunk_size, chunk_count, row_block_count;
};

// The block's rows, by descending degree so that the rows of a warp take about equally long.
DEVICE void schedule_rows(const Args& args) {
    __shared__ u32 offsets[BLOCK_SIZE + 1];
    __shared__ u32 degrees[BLOCK_SIZE];
    const u32 first_row = blockIdx.x * BLOCK_SIZE, row = first_row + threadIdx.x;
    const u32 row_count = least(args.rows.row_count - first_row, u32(BLOCK_SIZE));
    for (u32 index = threadIdx.x; index <= row_count; index += BLOCK_SIZE) {
        offsets[index] = args.rows.get_offset(first_row + index);
        const bool is_owned = index < row_count || first_row + index == args.rows.row_count;
        if (args.offsets && is_owned) args.offsets[first_row + index] = offsets[index];
    }
    __syncthreads();

    Task task = {NO_ROW, 0, 0};
    if (threadIdx.x < row_count) {
        const u32 first = offsets[threadIdx.x], degree = offsets[threadIdx.x + 1] - first;
        if (degree <= least(args.chunk_size, args.rows.entry_count - first)) task = {row, first, degree};
    }
    degrees[threadIdx.x] = task.edge_count;
    __syncthreads();

    if (threadIdx.x >= row_count) return;
    u32 rank = 0;
    for (u32 other = 0; other < row_count; other++) {
        rank += degrees[other] + (other < threadIdx.x) > task.edge_count;
    }
    args.tasks[args.chunk_count + first_row + rank] = task;
}

DEVICE void schedule_chunk(const Args& args, u32 index) {
    const Chunk chunk(args.rows, args.chunk_size, index);
    args.tasks[index] = {chunk.begin < chunk.end ? chunk.row : NO_ROW, chunk.begin, chunk.end - chunk.begin};
    if (index % 2 == 0) return;
    const Task split_row = {chunk.row, chunk.first_chunk, chunk.row_end - chunk.row_begin};
    args.split_rows[index / 2] = chunk.is_split_row ? split_row : Task{NO_ROW, 0, 0};
}

KERNEL(Args, BLOCK_SIZE) {
    if (blockIdx.x < args.row_block_count) return schedule_rows(args);
    const u32 chunk = (blockIdx.x - args.row_block_count) * BLOCK_SIZE + threadIdx.x;
    if (chunk < args.chunk_count) schedule_chunk(args, chunk);
}
