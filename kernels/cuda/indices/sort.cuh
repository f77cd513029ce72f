// One pass of a stable LSD radix sort of keys and their positions. Each block takes a contiguous
// range of the keys: count_digits.cu counts its digits, and then scatter_keys.cu moves them. No
// block waits for another.

constexpr int RADIX = 256;
static_assert(BLOCK_SIZE == RADIX, "each thread takes one digit");

struct Args {
    const u32* keys;
    // Null in the first pass, where each key's position is its index.
    const u32* positions;
    u32 *sorted_keys, *sorted_positions;
    // RADIX counts for each block.
    u32* digit_counts;
    // If this is 0, the first pass writes the result, and the others do nothing.
    const u32* is_unsorted;
    u32 *result_keys, *result_positions;
    u64 len, keys_per_block;
    u32 first_bit, bit_count;

    DEVICE u32 get_digit(u32 key) const { return key >> first_bit & ((1u << bit_count) - 1); }
    DEVICE u64 get_block_begin() const { return blockIdx.x * keys_per_block; }
    DEVICE u64 get_block_end() const { return least(get_block_begin() + keys_per_block, len); }
};
