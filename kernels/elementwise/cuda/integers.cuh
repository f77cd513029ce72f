// The methods of `Arithmetic` on integers.

template <class V> DEVICE V floor(V x) { return x; }
template <class V> DEVICE V ceil(V x) { return x; }
template <class V> DEVICE V round(V x) { return x; }

template <class V> DEVICE V remainder(V x, V divisor) {
    return divisor == 0 ? V(0) : sub(x, mul(div(x, divisor), divisor));
}

template <class V> DEVICE V floor_div(V x, V divisor) {
    const bool was_rounded_up = remainder(x, divisor) != 0 && is_signed<V> && i64(x ^ divisor) < 0;
    return sub(div(x, divisor), V(was_rounded_up));
}

template <class V> DEVICE V power(V x, V exponent) {
    // Under a negative exponent, only its parity matters to the bases whose power is not 0.
    const bool is_negative = is_signed<V> && i64(exponent) < 0;
    V product = is_negative && abs(x) != 1 ? 0 : 1;
    for (V bits = is_negative ? exponent & 1 : exponent; bits != 0; bits >>= 1) {
        if (bits & 1) product = mul(product, x);
        x = mul(x, x);
    }
    return product;
}
