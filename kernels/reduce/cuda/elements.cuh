// Loads input elements into batches.

// The number of scalar loads that a thread has in flight.
constexpr int SCALAR_BATCH_SIZE = 8;

struct Input {
    const T* values;
    const u8* bitmap;
    // Whether all elements share values[0] (iso), and whether those absent from `bitmap` are zeros.
    u32 is_iso, has_zeros;
};

// Sets batch.values[i], and clears its live bit if the element is skipped.
template <class B>
DEVICE void set_element(B& batch, int i, const Input& input, T element, bool is_stored) {
    batch.values[i] = is_stored ? to_value(element) : Value();
    if ((!is_stored && !input.has_zeros) || is_skipped(batch.values[i])) batch.live &= ~(1u << i);
}

// DEPTH runs of WIDTH elements, each read by one vector load if all are aligned.
template <class E> struct Tile {
    E elements[DEPTH][WIDTH];

    DEVICE void read(const E* origin, const i64 (&offsets)[DEPTH]) {
        u64 addresses = 0;
        UNROLL for (int d = 0; d < DEPTH; d++) {
            addresses |= reinterpret_cast<u64>(origin + offsets[d]);
        }
        if (addresses % sizeof(Pack<E, WIDTH>) != 0) {
            UNROLL for (int d = 0; d < DEPTH; d++) {
                UNROLL for (int i = 0; i < WIDTH; i++) elements[d][i] = origin[offsets[d] + i];
            }
            return;
        }
        Pack<E, WIDTH> packs[DEPTH];
        UNROLL for (int d = 0; d < DEPTH; d++) packs[d] = load<WIDTH>(origin + offsets[d]);
        UNROLL for (int d = 0; d < DEPTH; d++) {
            UNROLL for (int i = 0; i < WIDTH; i++) elements[d][i] = packs[d][i];
        }
    }
};

// A tile of values, and of the bitmap that marks which are stored.
struct InputTile {
    Tile<T> values;
    Tile<u8> bitmap;

    DEVICE InputTile(const Input& input, const i64 (&offsets)[DEPTH]) {
        values.read(input.values, offsets);
        if constexpr (STORAGE == BITMAP) bitmap.read(input.bitmap, offsets);
    }

    template <class B>
    DEVICE void copy_to_batch(B& batch, int batch_index, const Input& input, int d, int i) const {
        set_element(batch, batch_index, input, values.elements[d][i],
                    STORAGE != BITMAP || bitmap.elements[d][i]);
    }
};

// Locates the elements of one output in a view or a bitmap matrix.
struct Strided {
    i64 start;
    const Indexer& reduced_axes;

    template <int N> DEVICE void locate(i64 (&offsets)[N], u64 first, u32 stride, u64) const {
        if (reduced_axes.inner_count > 0) {
            UNROLL for (int i = 0; i < N; i++) {
                offsets[i] = u64(start) + reduced_axes.offset(first + i * stride);
            }
            return;
        }
        u64 offset = start + first * reduced_axes.outer_step;
        const u64 step = u64(stride) * reduced_axes.outer_step;
        UNROLL for (int i = 0; i < N; i++, offset += step) offsets[i] = offset;
    }
};

// Reads a batch of every `stride`th element of [first, end), with scalar loads.
template <class Locator>
DEVICE Batch<SCALAR_BATCH_SIZE, 1> read_scalars(
    const Input& input, Locator locator, u64 first, u32 stride, u64 end
) {
    i64 offsets[SCALAR_BATCH_SIZE];
    locator.locate(offsets, first, stride, end);
    Batch<SCALAR_BATCH_SIZE, 1> batch = {{}, 0, first, stride};
    T elements[SCALAR_BATCH_SIZE] = {};
    u8 bitmap[SCALAR_BATCH_SIZE] = {};
    const u32 remaining = first < end ? least(end - first, u64(SCALAR_BATCH_SIZE * stride)) : 0;
    UNROLL for (int i = 0; i < SCALAR_BATCH_SIZE; i++) {
        if (i * stride >= remaining) continue;
        batch.live |= 1u << i;
        elements[i] = input.values[STORAGE != VIEW && input.is_iso ? 0 : offsets[i]];
        if constexpr (STORAGE == BITMAP) bitmap[i] = input.bitmap[offsets[i]];
    }
    UNROLL for (int i = 0; i < SCALAR_BATCH_SIZE; i++) {
        set_element(batch, i, input, elements[i], STORAGE != BITMAP || bitmap[i]);
    }
    return batch;
}

// Adds every `stride`th element of [first, end) to `acc`.
template <class Locator>
DEVICE Accumulator reduce_scalars(
    Accumulator acc, const Input& input, Locator locator, u64 first, u32 stride, u64 end
) {
    for (; first < end; first += SCALAR_BATCH_SIZE * stride) {
        acc = merge(acc, reduce_batch(read_scalars(input, locator, first, stride, end)));
    }
    return acc;
}
