// Reduces an outer axis, such as down columns. A group is WIDTH adjacent outputs. Adjacent threads
// read adjacent groups, and the threads of a ThreadGroup interleave along the reduced axes.

KERNEL(Args, BLOCK_SIZE, ACCUMULATOR_BYTES > 8 ? 2 : 3) {
    const Task task(args);
    const u64 row = args.groups_per_row.quotient(task.group);
    const u64 column = (task.group - row * args.groups_per_row.value) * WIDTH;
    const u64 first_output = row * args.row_len + column;
    const bool has_outputs = task.exists && column < args.row_len;
    const int output_count = has_outputs ? least(args.row_len - column, u64(WIDTH)) : 0;
    const i64 start = args.output_axes.offset(first_output);

    Accumulator accumulators[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) accumulators[i] = empty();
    const u32 stride = args.thread_group.size;
    u64 cursor = task.begin + args.thread_group.rank();
    const bool is_vectorized = args.is_vectorized && output_count == WIDTH;
    for (; is_vectorized && cursor + (DEPTH - 1) * stride < task.end; cursor += DEPTH * stride) {
        i64 offsets[DEPTH];
        Strided{start, args.reduced_axes}.locate(offsets, cursor, stride, task.end);
        const InputTile tile(args.input, offsets);
        UNROLL for (int i = 0; i < WIDTH; i++) {
            Batch<DEPTH, 1> batch = {{}, Batch<DEPTH, 1>::ALL, cursor, stride};
            UNROLL for (int d = 0; d < DEPTH; d++) tile.copy_to_batch(batch, d, args.input, d, i);
            accumulators[i] = merge(accumulators[i], reduce_batch(batch));
        }
    }

    // The array shifts by one each iteration, so it stays in registers without unrolling this loop.
#pragma unroll 1
    for (int i = 0; i < WIDTH; i++) {
        Accumulator acc = accumulators[0];
        UNROLL for (int next = 1; next < WIDTH; next++) accumulators[next - 1] = accumulators[next];
        if (i < output_count) {
            const Strided locator = {start + i * args.output_stride, args.reduced_axes};
            acc = reduce_scalars(acc, args.input, locator, cursor, stride, task.end);
        }
        acc = args.thread_group.reduce_group(acc);
        if (i < output_count && args.thread_group.rank() == 0) {
            task.store_accumulator(args, first_output + i, acc);
        }
    }
}
