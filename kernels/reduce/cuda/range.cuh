// A ThreadGroup's loop over a range of one output's elements.

// Reduces this thread's part of `range`. With `is_vectorized`, each WIDTH elements from
// `range.begin` on are contiguous. The grouping of values never depends on their addresses, so
// neither does the result.
template <class Locator>
DEVICE Accumulator reduce_range(
    const Input& input, Locator locator, bool is_vectorized, Range range, ThreadGroup thread_group
) {
    Accumulator acc = empty();
    const u32 stride = thread_group.size * WIDTH;
    u64 cursor = range.begin;
    for (; is_vectorized && cursor + DEPTH * stride <= range.end; cursor += DEPTH * stride) {
        using FullBatch = Batch<DEPTH * WIDTH, WIDTH>;
        FullBatch batch = {{}, FullBatch::ALL, cursor + thread_group.rank() * WIDTH, stride};
        i64 offsets[DEPTH];
        locator.locate(offsets, batch.first, stride, range.end);
        const InputTile tile(input, offsets);
        UNROLL for (int i = 0; i < DEPTH * WIDTH; i++) {
            tile.copy_to_batch(batch, i, input, i / WIDTH, i % WIDTH);
        }
        acc = merge(acc, reduce_batch(batch));
    }
    return reduce_scalars(acc, input, locator, cursor + thread_group.rank(), thread_group.size,
                          range.end);
}
