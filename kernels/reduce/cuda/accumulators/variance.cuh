// A variance or standard deviation: two passes over each batch, and Chan's formula between batches.

using Accumulator = Moments;

DEVICE Accumulator empty() { return {}; }

template <class B> DEVICE Accumulator reduce_batch(const B& batch) {
    const auto plus = [](Value a, Value b) { return a + b; };
    const int count = __popc(batch.live);
    const Value divisor = greatest(count, 1), center = batch.sum() / divisor;
    const auto corrected = correct_deviations(Pack<Value, 3>{{
        batch.reduce(0, [=](Value x) { return x - center; }, plus),
        batch.reduce(0, [=](Value x) { return (x - center) * (x - center); }, plus), divisor}});
    return from_block(count, center, corrected[0], corrected[1]);
}

DEVICE Accumulator repeat(Value value, Count repeat_count, u64) {
    return repeat_value(value, repeat_count.to_f64());
}

DEVICE f64 get_result(Accumulator acc, int, Epilogue epilogue) {
    const f64 variance = get_variance(acc, epilogue.ddof);
    return epilogue.takes_sqrt ? sqrt(variance) : variance;
}
