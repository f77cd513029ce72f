// Maps row-major linear indices to offsets in a strided array. `indexer.rs` mirrors these structs.

struct Divisor {
    u64 value;
    u64 reciprocal;
    u64 shift;

    // Exact for `n` < 2^63. A 64-bit division would take dozens of instructions.
    DEVICE u64 quotient(u64 n) const { return __umul64hi(reciprocal, 2 * n) >> (shift & 63); }
};

struct Indexer {
    static constexpr int MAX_INNER_AXES = 7;

    // Innermost first. The last quotient indexes the outermost axis: no division if contiguous.
    struct {
        Divisor len;
        i64 stride;
    } inner[MAX_INNER_AXES];
    i64 inner_count;
    i64 outer_step;

    // Uses unsigned arithmetic, since the offset of an out-of-range `linear_index` may overflow.
    DEVICE i64 offset(u64 linear_index) const {
        u64 element_offset = 0;
#pragma unroll 1
        for (int axis = 0; axis < int(inner_count); axis++) {
            const u64 quotient = inner[axis].len.quotient(linear_index);
            element_offset += (linear_index - quotient * inner[axis].len.value) * inner[axis].stride;
            linear_index = quotient;
        }
        return element_offset + linear_index * outer_step;
    }
};
