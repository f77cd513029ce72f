// Inclusive scans. A ThreadGroup takes one segment of a sequence, tile by tile, and each of its
// threads SCALAR_BATCH_SIZE consecutive elements of a tile.
//
// If the sequences are split, a first launch stores the total of each segment, and a second one
// scans. So no block waits for another, and the order of the merges is fixed.

struct Args {
    Input input;
    // The input offset of each sequence's first element, and of each element relative to that.
    Indexer sequence_axes, scanned_axes;
    ThreadGroup thread_group;
    Divisor sequence_count;
    u64 segment_count, segment_len, sequence_len;
    // The accumulator of each segment of each sequence, if `segment_count` > 1.
    Accumulator* totals;
    // Null in the launch that stores `totals`.
    Out* out;
    Indexer out_sequence_axes;
    i64 out_stride;
    f64 identity;
};

using ScanBatch = Batch<SCALAR_BATCH_SIZE, 1>;

// A sum starts from -0, so that a prefix of negative zeros keeps its sign.
template <class V = Value> DEVICE Accumulator start_scan() {
    if constexpr (!IS_SUM) return empty();
    else if constexpr (is_complex<V>) return repeat(V{-0.0, -0.0}, {1, 0}, 0);
    else return repeat(cast<V>(-0.0), {1, 0}, 0);
}

DEVICE ScanBatch read_scan_batch(const Args& args, Strided locator, u64 first, u64 end) {
    ScanBatch batch = read_scalars(args.input, locator, first, 1, end);
    // A narrow integer has its own identity, which is not that of the register type.
    if constexpr (is_integer<Value>) {
        const Value identity = cast<Value>(cast<ComputeType>(args.identity));
        UNROLL for (int i = 0; i < SCALAR_BATCH_SIZE; i++) {
            if (!batch.has(i)) batch.values[i] = identity;
        }
        batch.live = ScanBatch::ALL;
    }
    return batch;
}

// Returns the accumulator of the group's lower ranks, and makes `acc` that of all ranks. Every
// thread of the block must call it.
DEVICE Accumulator scan_group(ThreadGroup group, Accumulator& acc) {
    Accumulator prefix = start_scan();
    for (u32 distance = group.stride; distance < group.size * group.stride; distance *= 2) {
        const Accumulator other = exchange(acc, distance);
        const bool is_later = threadIdx.x & distance;
        if (is_later) prefix = merge(other, prefix);
        acc = merge(is_later ? other : acc, is_later ? acc : other);
    }
    return prefix;
}

KERNEL(Args, BLOCK_SIZE) {
    const ThreadGroup group = args.thread_group;
    const u64 segment = args.sequence_count.quotient(group.task());
    const u64 sequence = group.task() - segment * args.sequence_count.value;
    const bool exists = segment < args.segment_count;
    const u64 begin = segment * args.segment_len + group.rank() * SCALAR_BATCH_SIZE;
    const u64 end = exists ? least((segment + 1) * args.segment_len, args.sequence_len) : 0;
    const u32 tile_len = group.size * SCALAR_BATCH_SIZE;
    const Strided locator = {args.sequence_axes.offset(sequence), args.scanned_axes};

    Accumulator carry = start_scan();
    if (!args.out) {
        for (u64 first = begin; first < end; first += tile_len) {
            carry = merge(carry, reduce_batch(read_scan_batch(args, locator, first, end)));
        }
        scan_group(group, carry);
        if (exists && group.rank() == 0) args.totals[sequence * args.segment_count + segment] = carry;
        return;
    }

    if (args.segment_count > 1) {
        for (u64 earlier = group.rank(); exists && earlier < segment; earlier += group.size) {
            carry = merge(carry, args.totals[sequence * args.segment_count + earlier]);
        }
        scan_group(group, carry);
    }
    Out* const out = args.out + args.out_sequence_axes.offset(sequence);
    // Every thread of the block loops equally often.
    for (u64 first = begin; first < begin + args.segment_len; first += tile_len) {
        const ScanBatch batch = read_scan_batch(args, locator, first, end);
        Accumulator total = reduce_batch(batch);
        Accumulator acc = merge(carry, scan_group(group, total));
        carry = merge(carry, total);
        UNROLL for (int i = 0; i < SCALAR_BATCH_SIZE; i++) {
            if (first + i >= end) continue;
            acc = merge(acc, reduce_batch(Batch<1, 1>{{batch.values[i]}, batch.has(i), 0, 1}));
            out[i64(first + i) * args.out_stride] = cast<Out>(cast<ComputeType>(get_result(acc, 0, {})));
        }
    }
}
