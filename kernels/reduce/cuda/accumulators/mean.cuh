// A mean. It counts its values itself, as some may be skipped.

struct Accumulator {
    f64 count;
    Precise sum;
};

DEVICE Accumulator empty() { return {}; }

DEVICE Accumulator merge(Accumulator a, Accumulator b) {
    return {a.count + b.count, merge(a.sum, b.sum)};
}

template <class B> DEVICE Accumulator reduce_batch(const B& batch) {
    return {f64(__popc(batch.live)), {{batch.sum()}}};
}

DEVICE Accumulator repeat(Value value, Count repeat_count, u64) {
    return {repeat_count.to_f64(), {{value * repeat_count.to_f64()}}};
}

DEVICE Accumulator scale(Accumulator acc, f64 power) { return {acc.count, scale(acc.sum, power)}; }

// Adding 0 makes a mean of negative zeros +0, as on the CPU.
DEVICE f64 get_result(Accumulator acc, int, Epilogue) { return (round_sum(acc.sum) + 0.0) / acc.count; }
