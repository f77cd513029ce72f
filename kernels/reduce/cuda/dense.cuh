// Shared by inner.cu and outer.cu. A task is one segment of a group of outputs.

struct Args {
    Input input;
    // The input offset of each output's first element, and of each element relative to that.
    Indexer output_axes, reduced_axes;
    u64 is_vectorized;
    ThreadGroup thread_group;
    Divisor group_count;
    u64 segment_count, segment_len, reduction_len;
    // For outer.cu: the length of the innermost output axis, its group count, and its input stride.
    u64 row_len;
    Divisor groups_per_row;
    i64 output_stride;
    // The accumulator of each segment of each output, if `segment_count` > 1.
    Accumulator* partials;
    OutputArgs output;
};

struct Task {
    u64 group, segment, begin, end;
    bool exists;

    DEVICE Task(const Args& args) {
        const u64 task = args.thread_group.task();
        segment = args.group_count.quotient(task);
        group = task - segment * args.group_count.value;
        exists = segment < args.segment_count;
        begin = segment * args.segment_len;
        end = exists ? least(begin + args.segment_len, args.reduction_len) : 0;
    }

    DEVICE void store_accumulator(const Args& args, u64 output_index, Accumulator acc) const {
        if (args.segment_count > 1) {
            args.partials[output_index * args.segment_count + segment] = acc;
        } else {
            finish(args.output, output_index, acc);
        }
    }
};
