// The accumulator of namespace `unscaled`, with an exponent factored out so that it stays in range.
// That namespace also defines:
//   scale(acc, power)           the accumulator of its values times 2^power
//   choose_exponent(magnitude)  the exponent to factor out of values up to 2^magnitude

struct Accumulator {
    unscaled::Accumulator scaled;
    f64 exponent;
};

// Zeros have the lowest exponent, so they never force other accumulators out of range.
DEVICE f64 choose_exponent(decltype(get_magnitude(Value())) magnitude) {
    return unscaled::choose_exponent(exponent(magnitude));
}

DEVICE Accumulator empty() { return {unscaled::empty(), choose_exponent(0)}; }

DEVICE Accumulator merge(Accumulator a, Accumulator b) {
    if (a.exponent < b.exponent) a.scaled = scale(a.scaled, a.exponent - b.exponent);
    if (b.exponent < a.exponent) b.scaled = scale(b.scaled, b.exponent - a.exponent);
    return {unscaled::merge(a.scaled, b.scaled), greatest(a.exponent, b.exponent)};
}

template <int N, int RUN> DEVICE Accumulator reduce_batch(Batch<N, RUN> batch) {
    auto magnitude = get_magnitude(Value());
    UNROLL for (int i = 0; i < N; i++) {
        if (batch.has(i)) magnitude = greatest(magnitude, get_magnitude(batch.values[i]));
    }
    const f64 power = choose_exponent(magnitude);
    if (power != 0) {
        UNROLL for (int i = 0; i < N; i++) batch.values[i] = scale(batch.values[i], -power);
    }
    return {unscaled::reduce_batch(batch), power};
}

DEVICE Accumulator repeat(Value value, Count repeat_count, u64 index) {
    const f64 power = choose_exponent(get_magnitude(value));
    return {unscaled::repeat(scale(value, -power), repeat_count, index), power};
}

DEVICE auto get_result(Accumulator acc, int part, Epilogue epilogue) {
    const f64 degree = IS_VARIANCE && !epilogue.takes_sqrt ? 2 : 1;
    return scale(unscaled::get_result(acc.scaled, part, epilogue), degree * acc.exponent);
}
