// Loads and stores of VECTOR_WIDTH elements of a strided array.

// The memory layout of VECTOR_WIDTH elements that start at a multiple of VECTOR_WIDTH.
enum Access : i64 { STRIDED, CONTIGUOUS, BROADCAST, IMMEDIATE };

struct Array {
    // If the access is IMMEDIATE, the bits of a scalar in place of an address.
    u8* origin;
    Access access;
    // Offsets are in elements, which are nibbles for 4-bit dtypes.
    Indexer indexer;
};

// VECTOR_WIDTH output indices from `first` on. Bit i of `active_mask` is clear if index `first + i`
// is past the end of the output or is row padding.
struct Chunk {
    u64 first;
    u32 active_mask;
};

constexpr u32 FULL_MASK = (1u << VECTOR_WIDTH) - 1;

// The unsigned integer that an element is read as.
template <int BITS>
using Unsigned = Conditional<BITS == 64, u64, Conditional<BITS == 32, u32, Conditional<BITS == 16, u16, u8>>>;

// The unsigned integer that an element is held in.
template <int BITS> using Register = Conditional<BITS == 64, u64, u32>;

// Narrow elements stay packed in words, so that a load does not stall until they are used.
template <int BITS> struct Elements {
    using Word = Conditional<BITS * VECTOR_WIDTH >= 32, Register<BITS>, u16>;
    static constexpr int WORD_BITS = 8 * sizeof(Word);
    static constexpr int WORD_COUNT = BITS * VECTOR_WIDTH / WORD_BITS;
    static constexpr Register<BITS> MASK = ~0ull >> (64 - BITS);

    Pack<Word, WORD_COUNT> words;

    DEVICE Register<BITS> get(int i) const { return words[i * BITS / WORD_BITS] >> (i * BITS % WORD_BITS) & MASK; }

    // Element `i` must still be zero.
    DEVICE void set(int i, Register<BITS> bits) {
        words[i * BITS / WORD_BITS] |= (bits & MASK) << (i * BITS % WORD_BITS);
    }

    static DEVICE Elements splat(Register<BITS> bits) {
        Elements elements;
        UNROLL for (int i = 0; i < WORD_COUNT; i++) elements.words[i] = bits * (~Register<BITS>(0) / MASK);
        return elements;
    }
};

template <int BITS> DEVICE i64 get_byte_offset(i64 offset) {
    return BITS == 4 ? offset >> 1 : offset * (BITS / 8);
}

template <int BITS> DEVICE Register<BITS> load_element(const u8* origin, i64 offset) {
    const Register<BITS> raw = *reinterpret_cast<const Unsigned<BITS>*>(origin + get_byte_offset<BITS>(offset));
    return BITS == 4 ? raw >> 4 * (offset & 1) & 15 : raw;
}

// Loads one element at a time. This and `scatter` are not inlined, as a kernel has many call sites.
template <int BITS>
__device__ __noinline__ Elements<BITS> gather(const u8* origin, const Indexer& indexer, Chunk chunk) {
    Elements<BITS> elements = {};
    UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) {
        if (chunk.active_mask >> i & 1) {
            elements.set(i, load_element<BITS>(origin, indexer.offset(chunk.first + i)));
        }
    }
    return elements;
}

// 4-bit values are stored a byte at a time, with a zero padding nibble at the end of an odd row.
template <int BITS>
__device__ __noinline__ void scatter(const Array& array, Chunk chunk, Elements<BITS> elements) {
    UNROLL for (int i = 0; i < VECTOR_WIDTH; i += BITS == 4 ? 2 : 1) {
        if (!(chunk.active_mask >> i & 1)) continue;
        Register<BITS> raw = elements.get(i);
        if (BITS == 4 && (chunk.active_mask >> (i + 1) & 1)) raw |= elements.get(i + 1) << 4;
        u8* destination = array.origin + get_byte_offset<BITS>(array.indexer.offset(chunk.first + i));
        *reinterpret_cast<Unsigned<BITS>*>(destination) = raw;
    }
}

// `origin` is that of `array`, or of another array with the same layout.
template <int BITS> DEVICE Elements<BITS> load_chunk(const u8* origin, const Array& array, Chunk chunk) {
    using Packed = Elements<BITS>;
    if (array.access == IMMEDIATE) return Packed::splat(reinterpret_cast<u64>(origin));
    if (chunk.active_mask != FULL_MASK || array.access == STRIDED) {
        return gather<BITS>(origin, array.indexer, chunk);
    }
    const i64 offset = array.indexer.offset(chunk.first);
    if (array.access == CONTIGUOUS) {
        const u8* source = origin + get_byte_offset<BITS>(offset);
        return {load<Packed::WORD_COUNT>(reinterpret_cast<const typename Packed::Word*>(source))};
    }
    return Packed::splat(load_element<BITS>(origin, offset));
}

template <int BITS> DEVICE void store_chunk(const Array& array, Chunk chunk, Elements<BITS> elements) {
    if (chunk.active_mask != FULL_MASK || array.access != CONTIGUOUS) {
        return scatter(array, chunk, elements);
    }
    u8* destination = array.origin + get_byte_offset<BITS>(array.indexer.offset(chunk.first));
    store(reinterpret_cast<typename Elements<BITS>::Word*>(destination), elements.words);
}
