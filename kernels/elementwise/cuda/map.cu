// Applies a formula to broadcast operands. Each thread processes CHUNKS_PER_THREAD chunks of
// VECTOR_WIDTH elements, and issues all of its loads before it uses any.

struct Args {
    // The output, the operands, and then the scales of the per-channel arrays.
    Array arrays[8];
    // For the output, then for each operand.
    CodecParams codec_params[7];
    EncodeParams encode_params;
    u64 len;
    // If rows of odd length are padded to whole bytes, their padded length. Otherwise 1.
    Divisor padded_row_len;
};

DEVICE Chunk make_chunk(const Args& args, u64 first) {
    if (first >= args.len) return {first, 0};
    Chunk chunk = {first, args.len - first >= VECTOR_WIDTH ? FULL_MASK : (1u << (args.len - first)) - 1};
    if (HAS_NIBBLES && args.padded_row_len.value > 1) {
        const u64 row_len = args.padded_row_len.value;
        const u64 row_end = (args.padded_row_len.quotient(first) + 1) * row_len;
        for (u64 padding = row_end - 1 - first; padding < VECTOR_WIDTH; padding += row_len) {
            chunk.active_mask &= ~(1u << padding);
        }
    }
    return chunk;
}

// The raw bits of operand N in one chunk.
template <class Codec, int N> struct Operand {
    Elements<Codec::BITS> elements;

    DEVICE void read(const Args& args, Chunk chunk) {
        elements = load_chunk<Codec::BITS>(args.arrays[1 + N].origin, args.arrays[1 + N], chunk);
    }

    DEVICE void decode(const Args& args, Chunk chunk, Number (&values)[VECTOR_WIDTH][ARITY]) const {
        const Codec codec(args.codec_params[1 + N], args.arrays, chunk);
        UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) values[i][N] = codec.decode(i, elements.get(i));
    }
};

template <class... Inputs> struct Operands : Inputs... {
    DEVICE void read(const Args& args, Chunk chunk) { (Inputs::read(args, chunk), ...); }

    DEVICE Elements<Out::BITS> compute(const Args& args, Chunk chunk) const {
        Number values[VECTOR_WIDTH][ARITY];
        (Inputs::decode(args, chunk, values), ...);
        const Out codec(args.codec_params[0], args.arrays, chunk);
        Elements<Out::BITS> results = {};
        UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) {
            results.set(i, codec.encode(i, evaluate(values[i]), args.encode_params));
        }
        return results;
    }
};

// A single operand of at most 8 bits has no more distinct values than a block has threads, so each
// thread computes one entry of a lookup table in shared memory.
struct LookupTable {
    const Unsigned<Out::BITS>* entries;

    DEVICE void fill(const Args& args) {
        __shared__ Unsigned<Out::BITS> shared[THREADS_PER_BLOCK];
        const Number values[ARITY] = {Number(First(args.codec_params[1], args.arrays, {}).decode(0, threadIdx.x))};
        const Out codec(args.codec_params[0], args.arrays, {});
        shared[threadIdx.x] = codec.encode(0, evaluate(values), args.encode_params);
        __syncthreads();
        entries = shared;
    }

    DEVICE Elements<Out::BITS> look_up(Elements<First::BITS> keys) const {
        Elements<Out::BITS> results = {};
        UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) results.set(i, entries[keys.get(i)]);
        return results;
    }
};

KERNEL(Args, THREADS_PER_BLOCK, 4) {
    Chunk chunks[CHUNKS_PER_THREAD];
    Operands<OPERANDS> operands[CHUNKS_PER_THREAD];
    UNROLL for (int c = 0; c < CHUNKS_PER_THREAD; c++) {
        chunks[c] = make_chunk(
            args,
            ((u64(blockIdx.x) * CHUNKS_PER_THREAD + c) * THREADS_PER_BLOCK + threadIdx.x) * VECTOR_WIDTH);
        if (chunks[c].active_mask) operands[c].read(args, chunks[c]);
    }
    LookupTable table;
    if constexpr (USE_LOOKUP_TABLE) table.fill(args);
    UNROLL for (int c = 0; c < CHUNKS_PER_THREAD; c++) {
        if (!chunks[c].active_mask) continue;
        if constexpr (USE_LOOKUP_TABLE) {
            store_chunk(args.arrays[0], chunks[c], table.look_up(operands[c].Operand<First, 0>::elements));
        } else {
            store_chunk(args.arrays[0], chunks[c], operands[c].compute(args, chunks[c]));
        }
    }
}
