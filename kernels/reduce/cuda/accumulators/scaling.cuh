// Exact scaling by powers of two, for the extended-range accumulators.

template <class V> DEVICE auto get_magnitude(V x) {
    if constexpr (is_complex<V>) return greatest(abs(x.re), abs(x.im));
    else return abs(x);
}

// `x * 2^power`, rounded once.
template <class V> DEVICE V scale(V x, f64 power) {
    if constexpr (is_complex<V>) return {scale(x.re, power), scale(x.im, power)};
    else return scale_by_exponent(x, V(power));
}
