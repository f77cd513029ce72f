// Reduces a sparse matrix. A ThreadGroup takes one short output, or one chunk of a long one.

struct Args {
    Input input;
    // The storage position of each entry, or null if entries are stored grouped by output.
    const i64* permutation;
    // If null, there is a task for each output, and those with nnz > `max_unsplit_len` do nothing.
    const Range* chunks;
    u64 task_count, max_unsplit_len;
    ThreadGroup thread_group;
    Accumulator* partials;
    OutputArgs output;
};

struct Permuted {
    const i64* permutation;

    template <int N> DEVICE void locate(i64 (&offsets)[N], u64 first, u32 stride, u64 end) const {
        UNROLL for (int i = 0; i < N; i++) {
            const u64 entry = first + i * stride;
            offsets[i] = permutation && entry < end ? permutation[entry] : entry;
        }
    }
};

KERNEL(Args, BLOCK_SIZE) {
    const u64 task = args.thread_group.task();
    const u64* offsets = args.output.offsets;
    bool exists = task < args.task_count;
    Range range = {};
    if (exists) {
        range = args.chunks ? args.chunks[task] : Range{task, offsets[task], offsets[task + 1]};
    }
    if (!args.chunks && range.end - range.begin > args.max_unsplit_len) exists = false, range = {};

    const bool is_vectorized = !args.permutation && !args.input.is_iso;
    const Accumulator thread_acc = reduce_range(
        args.input, Permuted{args.permutation}, is_vectorized, range, args.thread_group);
    const Accumulator acc = args.thread_group.reduce_group(thread_acc);
    if (!exists || args.thread_group.rank() != 0) return;
    if (args.chunks) args.partials[task] = acc;
    else finish(args.output, task, acc);
}
