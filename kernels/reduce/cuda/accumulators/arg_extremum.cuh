// Argmin or argmax: the index of the first NaN, or else of the first extremum.

struct Accumulator {
    u64 index;
    Value value;
};

DEVICE Accumulator empty() { return {NO_INDEX, cast<Value>(IDENTITY)}; }

DEVICE Accumulator merge(Accumulator a, Accumulator b) {
    return replaces(b.value, a.value, b.index < a.index) ? b : a;
}

template <int N, int RUN> DEVICE Accumulator reduce_batch(const Batch<N, RUN>& batch) {
    int best_index = -1;
    Value best = empty().value;
    UNROLL for (int i = 0; i < N; i++) {
        const bool is_new_best =
            batch.has(i) && (best_index < 0 || replaces_earlier(batch.values[i], best));
        best_index = is_new_best ? i : best_index;
        best = is_new_best ? batch.values[i] : best;
    }
    return {best_index < 0 ? NO_INDEX : batch.index(best_index), best};
}

DEVICE Accumulator repeat(Value value, Count, u64 index) { return {index, value}; }

DEVICE u64 get_result(Accumulator acc, int, Epilogue) { return acc.index; }
