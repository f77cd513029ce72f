// What every accumulator reads: a batch of values in registers, and element counts.
//
// The functions that accumulator.rs traces and a header of `accumulators/` come next. Together they
// define `Accumulator` and these functions:
//   empty()                                  the accumulator of no values
//   reduce_batch(batch)                      that of the live values of `batch`
//   repeat(value, repeat_count, index)       that of copies of `value`, the first at `index`
//   merge(a, b)                              that of both; commutative
//   get_result(acc, part, epilogue)          value `part` of an output's VALUES_PER_OUTPUT

constexpr u64 NO_INDEX = ~u64(0);

// A 128-bit element count, since a matrix may have more than 2^64 elements.
struct Count {
    u64 low, high;

    DEVICE bool is_zero() const { return (low | high) == 0; }
    DEVICE f64 to_f64() const { return f64(high) * 18446744073709551616.0 + f64(low); }
    DEVICE Count half() const { return {low >> 1 | high << 63, high >> 1}; }
    DEVICE Count subtract(Count other) const {
        return {low - other.low, high - other.high - (low < other.low)};
    }
};

// The parameters that turn an accumulator into a variance or standard deviation.
struct Epilogue {
    f64 ddof;
    u64 takes_sqrt;
};

// N values of one output, in runs of RUN contiguous elements that start `stride` apart.
template <int N, int RUN> struct Batch {
    Value values[N];
    // Bit i is set if values[i] is included in the reduction.
    u32 live;
    u64 first;
    u32 stride;

    static constexpr u32 ALL = ~0u >> (32 - N);

    DEVICE bool has(int i) const { return live >> i & 1; }
    DEVICE u64 index(int i) const { return first + (i / RUN * stride + i % RUN); }

    // Reduces `map` of each live value pairwise, to overlap latencies and limit rounding error.
    template <class Map, class Combine>
    DEVICE Value reduce(Value identity, Map map, Combine combine) const {
        Value parts[N];
        UNROLL for (int i = 0; i < N; i++) parts[i] = has(i) ? map(values[i]) : identity;
        UNROLL for (int half = N / 2; half > 0; half /= 2) {
            UNROLL for (int i = 0; i < N / 2; i++) {
                if (i < half) parts[i] = combine(parts[i], parts[i + half]);
            }
        }
        return parts[0];
    }

    template <class Combine> DEVICE Value reduce(Value identity, Combine combine) const {
        return reduce(identity, [](Value value) { return value; }, combine);
    }

    DEVICE Value sum() const { return reduce(Value(), [](Value a, Value b) { return add(a, b); }); }
};

template <class V> DEVICE bool is_skipped(V value) {
    if constexpr (SKIPS_NAN) return value != value;
    else return false;
}
