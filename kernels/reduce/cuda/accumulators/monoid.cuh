// A monoid: `combine`, with the identity IDENTITY.

using Accumulator = Value;

DEVICE Accumulator empty() { return cast<Value>(IDENTITY); }

DEVICE Accumulator merge(Accumulator a, Accumulator b) { return combine(a, b); }

template <class B> DEVICE Accumulator reduce_batch(const B& batch) {
    return batch.reduce(empty(), [](Value a, Value b) { return combine(a, b); });
}

template <class V> DEVICE bool are_equal(V a, V b) {
    if constexpr (is_complex<V>) return a.re == b.re && a.im == b.im;
    else return a == b;
}

// By doubling, in O(log `repeat_count`) steps.
DEVICE Accumulator repeat(Value value, Count repeat_count, u64) {
    if (are_equal(combine(value, value), value)) return value;
    Accumulator acc = empty();
    for (; !repeat_count.is_zero();
         repeat_count = repeat_count.half(), value = combine(value, value)) {
        if (repeat_count.low & 1) acc = combine(acc, value);
    }
    return acc;
}

// Bools are reduced with bitwise operations, so only the lowest bit is meaningful.
template <class V> DEVICE V get_result(V acc, int, Epilogue) {
    if constexpr (is_same<ComputeType, bool>) return acc & 1;
    else return acc;
}
