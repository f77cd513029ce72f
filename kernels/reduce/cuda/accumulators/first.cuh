// The value that is stored first.

struct Accumulator {
    u64 index;
    Value value;
};

DEVICE Accumulator empty() { return {NO_INDEX, {}}; }

DEVICE Accumulator merge(Accumulator a, Accumulator b) { return b.index < a.index ? b : a; }

template <int N, int RUN> DEVICE Accumulator reduce_batch(const Batch<N, RUN>& batch) {
    Accumulator acc = empty();
    UNROLL for (int i = N - 1; i >= 0; i--) {
        if (batch.has(i)) acc = {batch.index(i), batch.values[i]};
    }
    return acc;
}

DEVICE Accumulator repeat(Value value, Count, u64 index) { return {index, value}; }

DEVICE Value get_result(Accumulator acc, int, Epilogue) { return acc.value; }
