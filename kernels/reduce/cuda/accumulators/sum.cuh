// A sum of floats.

using Accumulator = Precise;

DEVICE Accumulator empty() { return {}; }

template <class B> DEVICE Accumulator reduce_batch(const B& batch) { return {{batch.sum()}}; }

DEVICE Accumulator repeat(Value value, Count repeat_count, u64) {
    return {{value * repeat_count.to_f64()}};
}

// As on the CPU, a sum of negative zeros is +0 and their cumulative sum is -0.
DEVICE f64 get_result(Accumulator acc, int, Epilogue) { return IS_SCAN ? round_sum(acc) : round_sum(acc) + 0.0; }
