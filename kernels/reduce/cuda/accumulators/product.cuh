// A product of floats or complex numbers, as a mantissa and an exponent.

struct Accumulator {
    Value mantissa;
    f64 exponent;
};

DEVICE Accumulator empty() { return {cast<Value>(1), 0}; }

// Rescales so that the product of two normalized mantissas cannot overflow or underflow.
DEVICE Accumulator normalize(Accumulator acc) {
    const auto magnitude = exponent(get_magnitude(acc.mantissa));
    if (abs(magnitude) < (is_same<Value, f32> ? 60 : 500)) return acc;
    return {scale(acc.mantissa, -magnitude), acc.exponent + magnitude};
}

DEVICE Accumulator merge(Accumulator a, Accumulator b) {
    a = normalize(a);
    b = normalize(b);
    return {mul(a.mantissa, b.mantissa), a.exponent + b.exponent};
}

template <int N, int RUN> DEVICE Accumulator reduce_batch(const Batch<N, RUN>& batch) {
    Accumulator acc = empty();
    UNROLL for (int i = 0; i < N; i++) {
        if (batch.has(i)) acc = merge(acc, {batch.values[i], 0});
    }
    return acc;
}

// By squaring, in O(log `repeat_count`) steps.
DEVICE Accumulator repeat(Value value, Count repeat_count, u64) {
    Accumulator acc = empty();
    for (Accumulator power = {value, 0}; !repeat_count.is_zero();
         repeat_count = repeat_count.half(), power = merge(power, power)) {
        if (repeat_count.low & 1) acc = merge(acc, power);
    }
    return acc;
}

DEVICE Value get_result(Accumulator acc, int, Epilogue) {
    acc = normalize(acc);
    return scale(acc.mantissa, acc.exponent);
}
