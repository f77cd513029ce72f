// Conversion between element bits and the compute type, as in `cpu/loops/codec.rs`. A codec is
// constructed for one chunk, and converts its element `i`.

// Maps the row-major index of an element to that of its block's parameters.
struct Blocks {
    Divisor axis_len, block_size, inner_len;
    u64 count;

    DEVICE u64 get_index(u64 element) const {
        const u64 row = inner_len.quotient(element), outer = axis_len.quotient(row);
        const u64 block = outer * count + block_size.quotient(row - outer * axis_len.value);
        return block * inner_len.value + (element - row * inner_len.value);
    }
};

// The quantization parameters of an array.
struct CodecParams {
    // The per-channel zero points, if any. They have the same layout as the scales.
    const u8* zero_points;
    Blocks blocks;
    f32 scale;
    i32 zero_point;
    // The sign bit of a quantized value, or 0 if the dtype is unsigned.
    u32 sign_bit;
};

// How results are clamped and rounded: the remaining fields of `Encoder`.
struct EncodeParams {
    // The limits of the formula's result, if HAS_RESULT_LIMITS.
    f64 result_limits[2];
    u32 rounding_bit;
    f32 bounds[2];
    i32 integer_range[2];
    // The reciprocal of the output scale.
    f32 reciprocal;
};

// In [2^23, 2^24), consecutive f32 values differ by 1, so the significand holds an integer.
constexpr f32 TWO_POW_23 = 8388608.0f;

// NaN becomes the lower bound.
DEVICE f32 saturate(f32 value, const f32 (&bounds)[2]) {
    value = value > bounds[0] ? value : bounds[0];
    return value < bounds[1] ? value : bounds[1];
}

// This operand order propagates NaN.
template <class V> DEVICE V clamp(V value, V low, V high) {
    value = low > value ? low : value;
    return high < value ? high : value;
}

DEVICE f32 round_to_integer(const EncodeParams& encoder, f32 scaled) {
    return encoder.rounding_bit == 0 ? rintf(scaled) : roundf(scaled);
}

// Values that are not quantized.
template <class T> struct Plain {
    static constexpr int BITS = 8 * sizeof(T);

    DEVICE Plain(const CodecParams&, const Array*, Chunk) {}

    DEVICE Number decode(int, Register<BITS> bits) const {
        return cast<Number>(bit_cast<Conditional<is_same<T, bool>, u8, T>>(Unsigned<BITS>(bits)));
    }

    // `V` is `Number`, as a parameter so that only one branch is instantiated.
    template <class V> DEVICE Register<BITS> encode(int, V value, const EncodeParams& encoder) const {
        if constexpr (HAS_RESULT_LIMITS) {
            const V low = cast<V>(encoder.result_limits[0]), high = cast<V>(encoder.result_limits[1]);
            value = !is_float<T> && value != value ? low : clamp(value, low, high);
        }
        if constexpr (IS_SATURATING && is_same<V, f32>) {
            return bit_cast<u32>(saturate(value, encoder.bounds) + 1.5f * TWO_POW_23);
        } else if constexpr (IS_SATURATING) {
            return least(greatest(i32(value), encoder.integer_range[0]), encoder.integer_range[1]);
        } else if constexpr (is_any_of<T, f32, f16, bf16>) {
            // An integer is rounded once, to f32.
            const Conditional<is_float<V>, V, f32> real = value;
            return bit_cast<Unsigned<BITS>>(cast<T>(clamp<decltype(+real)>(real, encoder.bounds[0], encoder.bounds[1])));
        } else {
            return bit_cast<Unsigned<BITS>>(cast<T>(value));
        }
    }
};

// Per-tensor quantized values. For 32 bits, the zero point must be 0.
template <int VALUE_BITS> struct Quantized {
    static constexpr int BITS = VALUE_BITS;
    const CodecParams& params;

    DEVICE Quantized(const CodecParams& params, const Array*, Chunk) : params(params) {}

    DEVICE f32 decode(int, u32 bits) const {
        if (BITS == 32) return f32(i32(bits)) * params.scale;
        // The XOR biases a signed value by `sign_bit` and puts it in the significand of 2^23, so
        // both terms become floats without a conversion instruction.
        const u32 bias = bit_cast<u32>(TWO_POW_23) | params.sign_bit;
        return (bit_cast<f32>(bits ^ bias) - bit_cast<f32>(params.zero_point + bias)) * params.scale;
    }

    DEVICE u32 encode(int, f32 value, const EncodeParams& encoder) const {
        const f32 bounded = saturate(divide_by_scale(value, encoder), encoder.bounds);
        if (BITS == 32) return i32(round_to_integer(encoder, bounded));
        const f32 adjusted = bit_cast<f32>(bit_cast<u32>(bounded) | encoder.rounding_bit);
        return bit_cast<u32>(adjusted + 1.5f * TWO_POW_23) + params.zero_point;
    }

    // `value / scale`, correctly rounded wherever that affects the quantized value. Multiplying by
    // the reciprocal and correcting by the exact remainder takes 3 instructions, and division 10 or
    // more.
    DEVICE f32 divide_by_scale(f32 value, const EncodeParams& encoder) const {
        if (!USE_FAST_DIVISION) return value / params.scale;
        // Overflow would give NaN, which saturates to the lower bound: correct only if negative.
        const f32 max_value = params.scale * 4294967296.0f;
        value = value > max_value ? max_value : value;
        const f32 estimate = value * encoder.reciprocal;
        return fma(fma(-estimate, params.scale, value), encoder.reciprocal, estimate);
    }
};

// Loads the scales or zero points of a chunk. With blocks, `array` gives the row-major index of each element.
template <bool IS_PER_BLOCK>
DEVICE Elements<32> load_params(const u8* origin, const Array& array, const Blocks& blocks, Chunk chunk) {
    if (!IS_PER_BLOCK) return load_chunk<32>(origin, array, chunk);
    Elements<32> params = {};
    UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) {
        if (chunk.active_mask >> i & 1) {
            params.set(i, load_element<32>(origin, blocks.get_index(array.indexer.offset(chunk.first + i))));
        }
    }
    return params;
}

// Quantized values with parameters for each channel or block, with scales in `arrays[SCALES_INDEX]`. The
// bounds apply to the real value, before scaling.
template <int VALUE_BITS, int SCALES_INDEX, bool IS_PER_BLOCK> struct PerChannel {
    static constexpr int BITS = VALUE_BITS;
    Elements<32> scales, zero_points;
    u32 sign_bit;

    DEVICE PerChannel(const CodecParams& params, const Array* arrays, Chunk chunk)
        : scales(load_params<IS_PER_BLOCK>(arrays[SCALES_INDEX].origin, arrays[SCALES_INDEX], params.blocks, chunk)),
          zero_points(load_params<IS_PER_BLOCK>(params.zero_points, arrays[SCALES_INDEX], params.blocks, chunk)),
          sign_bit(params.sign_bit) {}

    // The difference of two i32 needs 33 bits.
    using WideInt = Conditional<BITS == 32, i64, i32>;

    DEVICE f32 decode(int i, u32 bits) const {
        const WideInt quantized = i32((bits ^ sign_bit) - sign_bit);
        return f32(quantized - i32(zero_points.get(i))) * bit_cast<f32>(scales.get(i));
    }

    DEVICE u32 encode(int i, f32 value, const EncodeParams& encoder) const {
        constexpr f32 MAX_MAGNITUDE = BITS == 32 ? 4294967296.0f : 65536.0f;
        const f32 range[2] = {-MAX_MAGNITUDE, MAX_MAGNITUDE};
        const f32 scaled = saturate(value, encoder.bounds) / bit_cast<f32>(scales.get(i));
        const WideInt quantized =
            WideInt(round_to_integer(encoder, saturate(scaled, range))) + i32(zero_points.get(i));
        return least(greatest(quantized, WideInt(encoder.integer_range[0])),
                     WideInt(encoder.integer_range[1]));
    }
};
