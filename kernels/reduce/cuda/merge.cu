// Merges each output's partial accumulators in a fixed order, with one ThreadGroup per output.

struct Args {
    const Accumulator* partials;
    // If null, there is a task for each output, and each has `segment_count` accumulators.
    // Otherwise a range whose output is NO_INDEX is unused.
    const Range* ranges;
    u64 task_count, segment_count;
    ThreadGroup thread_group;
    OutputArgs output;
};

KERNEL(Args, BLOCK_SIZE) {
    const u64 task = args.thread_group.task();
    const bool exists = task < args.task_count;
    Range range = {};
    if (exists && args.ranges) range = args.ranges[task];
    else if (exists) range = {task, task * args.segment_count, (task + 1) * args.segment_count};

    Accumulator acc = empty();
#pragma unroll 4
    for (u64 cursor = range.begin + args.thread_group.rank(); cursor < range.end;
         cursor += args.thread_group.size) {
        acc = merge(acc, args.partials[cursor]);
    }
    acc = args.thread_group.reduce_group(acc);
    const bool is_used = exists && range.output_index != NO_INDEX;
    if (is_used && args.thread_group.rank() == 0) finish(args.output, range.output_index, acc);
}
