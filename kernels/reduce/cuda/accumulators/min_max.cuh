// The minimum and the maximum, in one pass.

struct Accumulator {
    Value low, high;
};

DEVICE Accumulator empty() { return {cast<Value>(LOW_IDENTITY), cast<Value>(HIGH_IDENTITY)}; }

DEVICE Accumulator merge(Accumulator a, Accumulator b) {
    return {lower(a.low, b.low), higher(a.high, b.high)};
}

template <class B> DEVICE Accumulator reduce_batch(const B& batch) {
    return {batch.reduce(empty().low, [](Value a, Value b) { return lower(a, b); }),
            batch.reduce(empty().high, [](Value a, Value b) { return higher(a, b); })};
}

DEVICE Accumulator repeat(Value value, Count, u64) { return {value, value}; }

DEVICE Value get_result(Accumulator acc, int part, Epilogue) {
    return part == 0 ? acc.low : acc.high;
}
