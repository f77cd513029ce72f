// The threads that share a task, and the epilogue that writes their accumulator.

static_assert(sizeof(Accumulator) == ACCUMULATOR_BYTES, "the host allocates accumulators");

// Returns `acc` of thread `threadIdx.x ^ distance`. Every thread of the block must call it.
DEVICE Accumulator exchange(Accumulator acc, u32 distance) {
    __shared__ Accumulator shared[BLOCK_SIZE];
    if (distance < WARP) return shuffle_xor(acc, distance);
    shared[threadIdx.x] = acc;
    __syncthreads();
    acc = shared[threadIdx.x ^ distance];
    __syncthreads();
    return acc;
}

// `size` threads of a block, `stride` apart. Both are powers of two.
struct ThreadGroup {
    u32 size, stride;

    DEVICE u32 rank() const { return threadIdx.x >> (__ffs(stride) - 1) & (size - 1); }

    DEVICE u64 task() const {
        const u64 thread = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x;
        return (thread >> (__ffs(size) - 1) & ~u64(stride - 1)) | (thread & (stride - 1));
    }

    // Merges the group's accumulators for rank 0. Every thread of the block must call it.
    DEVICE Accumulator reduce_group(Accumulator acc) const {
        for (u32 distance = size * stride / 2; distance >= stride; distance /= 2) {
            acc = merge(acc, exchange(acc, distance));
        }
        return acc;
    }
};

// A range of one output's entries or partial accumulators.
struct Range {
    u64 output_index, begin, end;
};

// The arguments that turn an output's accumulator into its stored result.
struct OutputArgs {
    Out* out;
    Indexer indexer;
    // The stride between the two values of a minmax result.
    i64 part_stride;
    Epilogue epilogue;
    // The result of an empty reduction, if `has_identity`. Infinities saturate in integer types.
    f64 identity[2];
    Count reduction_len;
    // The exclusive prefix sum of the outputs' nnz. If null, each output has `nnz` entries.
    const u64* offsets;
    Count nnz;
    // Each listed output's index in `out`, or -1 to skip it. If null, the identity mapping.
    const i64* ids;
    // For argmin and argmax: the index of each entry, and of each output's first absent entry.
    const u64* indices;
    const u64* first_absent;
    // If not null, the value of every entry, none of which has been accumulated yet.
    const T* iso;
    bool has_identity, skips_absent, adds_zeros;
};

DEVICE Value to_value(T element) { return cast<Value>(cast<ComputeType>(element)); }

template <class Any> DEVICE Any remap_index(Any acc, const u64* indices) {
    if constexpr (TRACKS_INDICES) {
        if (indices && acc.index != NO_INDEX) acc.index = indices[acc.index];
    }
    return acc;
}

// Adds the entries that no loop visits: those of an iso matrix, and implicit zeros.
DEVICE Accumulator add_unvisited(
    const OutputArgs& output, u64 output_index, Count nnz, Accumulator acc
) {
    acc = remap_index(acc, output.indices);
    if (output.iso && !nnz.is_zero() && !is_skipped(to_value(*output.iso))) {
        acc = repeat(to_value(*output.iso), nnz, 0);
    }
    const Count zero_count = output.reduction_len.subtract(nnz);
    if (!output.adds_zeros || zero_count.is_zero()) return acc;
    return merge(acc, repeat(Value(), zero_count,
                             output.first_absent ? output.first_absent[output_index] : 0));
}

DEVICE void finish(const OutputArgs& output, u64 output_index, Accumulator acc) {
    Count nnz = output.nnz;
    i64 id = output_index;
    if constexpr (STORAGE != VIEW) {
        if (output.offsets) {
            nnz = {output.offsets[output_index + 1] - output.offsets[output_index], 0};
        }
        if (output.ids) id = output.ids[output_index];
        if (id < 0) return;
    }
    if constexpr (STORAGE == COMPRESSED) acc = add_unvisited(output, output_index, nnz, acc);

    // An accumulator of a wider type, or one that skips NaN, does not start from the identity.
    const Count included_count = output.skips_absent ? nnz : output.reduction_len;
    const bool gives_identity = output.has_identity && included_count.is_zero();
    Out* out = output.out + output.indexer.offset(id);
    UNROLL for (int part = 0; part < VALUES_PER_OUTPUT; part++) {
        using Rounded = Conditional<TRACKS_INDICES, u64, ComputeType>;
        Rounded rounded_result = cast<Rounded>(get_result(acc, part, output.epilogue));
        if (gives_identity) rounded_result = cast<Rounded>(output.identity[part]);
        out[part * output.part_stride] = cast<Out>(rounded_result);
    }
}
