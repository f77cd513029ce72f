// Maps each lane (thread) to its edges and features, and loads, stores and sums those features.
//
// A task is a row's edges, a chunk of a split row, or a range of edges in COO order. Its thread
// group has `feature_lanes * edge_lanes` lanes: `feature_lanes` adjacent lanes share the features
// of one edge, and `edge_lanes` edges are processed in parallel. Features that exceed one thread
// group are split into tiles.
//
// The feature axes are the SUM_RANK sum axes, which a dot product contracts, and then the FREE_RANK
// free axes, each innermost first. `sum_lanes` adjacent lanes partition the sum axes, at the same
// free indices. A lane holds VECTORS_PER_LANE vectors of VECTOR_WIDTH values along the first axis.

using C = Compute<T>;
constexpr int VALUES_PER_LANE = VECTOR_WIDTH * VECTORS_PER_LANE;

struct Array {
    char* base;
    i64 row_bytes;
    u32 len;                // total length of the sum axes; 1 if broadcast along them
    u32 strides[MAX_AXES];  // in elements; 0 on broadcast axes
};

struct Epilogue {
    f64 empty_value;  // the value of a row with no edges
    f64 parameter;
    u64 is_mean;
    f64 alpha, beta;  // the scales of the result and of the old output, if the call accumulates
};

struct Task {
    u32 row;    // NO_ROW if the task is unused
    u32 first;  // first edge position in the launch's order; for a split row, its first chunk
    u32 edge_count;
};

struct Args {
    Array arrays[MAX_ARRAYS];
    Epilogue epilogues[MAX_REDUCTIONS];
    f64 parameters[MAX_PARAMETERS];
    // Indexed by edge position; null is the identity. Array 0 holds the edge ids.
    const u32* id_arrays[MAX_ID_ARRAYS];
    const Task* tasks;     // null if the tasks are consecutive chunks in COO order
    void* partial_states;  // of the split rows' chunks, which are the first `chunk_count` tasks
    u32 lens[MAX_AXES];
    u32 edge_count, task_count, chunk_count, chunk_size;
    u32 lanes_per_edge;  // over all feature tiles
    u32 blocks_per_tile, log2_feature_lanes, log2_edge_lanes, log2_sum_lanes;
};

struct FeatureIndex {
    u32 sum_index;
    u32 free_indices[FREE_RANK];
    bool is_in_bounds;
};

// Only a whole warp returns early, since shuffles need all lanes. An inactive lane reads the values of
// row 0 or of free index 0, and writes nothing.
struct Lane {
    u32 task_index, edge_lane, feature_lane;
    bool has_task;
    FeatureIndex feature;
};

struct Edge {
    u32 ids[MAX_ID_ARRAYS];
    u32 count;  // the number of this lane's edges so far, including this one
    bool is_valid;
};

// It is an argument, so that a kernel serves sums of many lengths.
DEVICE u32 get_log2_sum_lanes(const Args& args) { return SUM_RANK == 0 ? 0 : args.log2_sum_lanes; }

// The distance along the sum axes from a lane's first vector to its vector `vector`.
DEVICE u32 get_vector_offset(const Args& args, int vector) {
    return u32(vector * VECTOR_WIDTH) << get_log2_sum_lanes(args);
}

DEVICE Lane locate_lane(const Args& args) {
    const u32 tile = blockIdx.x / args.blocks_per_tile;
    const u64 thread = u64(blockIdx.x % args.blocks_per_tile) * THREADS_PER_BLOCK + threadIdx.x;
    const u64 task = thread >> (args.log2_feature_lanes + args.log2_edge_lanes);

    Lane lane;
    lane.has_task = task < args.task_count;
    lane.task_index = lane.has_task ? u32(task) : 0;
    lane.edge_lane = (threadIdx.x >> args.log2_feature_lanes) & ((1u << args.log2_edge_lanes) - 1);
    lane.feature_lane =
        (tile << args.log2_feature_lanes) + (threadIdx.x & ((1u << args.log2_feature_lanes) - 1));
    lane.feature.is_in_bounds = lane.feature_lane < args.lanes_per_edge;
    const u32 free_lane = lane.feature_lane >> get_log2_sum_lanes(args);
    lane.feature.sum_index = (lane.feature_lane - (free_lane << get_log2_sum_lanes(args))) * VECTOR_WIDTH;
    u32 remaining = lane.feature.is_in_bounds ? free_lane * (SUM_RANK == 0 ? VECTOR_WIDTH : 1) : 0;
    UNROLL for (int axis = 0; axis + 1 < FREE_RANK; axis++) {
        lane.feature.free_indices[axis] = remaining % args.lens[SUM_RANK + axis];
        remaining /= args.lens[SUM_RANK + axis];
    }
    lane.feature.free_indices[FREE_RANK - 1] = remaining;
    return lane;
}

template <class S> struct VectorRef {
    S* address;
    bool is_writer;  // true for only one of the lanes that share a broadcast element
};

// Returns the address of the lane's vector `vector` in `row`. An out-of-range sum index becomes 0.
template <class S>
DEVICE VectorRef<S> locate_vector(const Args& args, const Array& array, u32 row,
                                  const FeatureIndex& feature, int vector) {
    u32 sum_index = SUM_RANK == 0 ? 0 : feature.sum_index + get_vector_offset(args, vector), offset = 0;
    bool is_writer = feature.is_in_bounds && sum_index < array.len;
    sum_index = sum_index < array.len ? sum_index : 0;
    UNROLL for (int axis = 0; axis < SUM_RANK + FREE_RANK; axis++) {
        u32 index =
            axis < SUM_RANK ? sum_index : feature.free_indices[axis < SUM_RANK ? 0 : axis - SUM_RANK];
        if (axis + 1 < SUM_RANK) {
            index %= args.lens[axis];
            sum_index /= args.lens[axis];
        }
        offset += index * array.strides[axis];
        is_writer &= index == 0 || array.strides[axis] != 0;
    }
    char* const in_first_row = array.base + u64(offset) * sizeof(S);
    return {reinterpret_cast<S*>(in_first_row + i64(row) * array.row_bytes), is_writer};
}

// A lane's N values of an array, in registers. N is VALUES_PER_LANE, or 1 for a broadcast value.
template <class S, int N> struct Fragment {
    static constexpr int ACCESS_WIDTH = N == 1 ? 1 : VECTOR_WIDTH;
    Pack<S, ACCESS_WIDTH> vectors[N / ACCESS_WIDTH];

    DEVICE void read(const Args& args, const Array& array, u32 row, const FeatureIndex& feature) {
        UNROLL for (int vector = 0; vector < N / ACCESS_WIDTH; vector++) {
            vectors[vector] =
                load<ACCESS_WIDTH>(locate_vector<const S>(args, array, row, feature, vector).address);
        }
    }

    DEVICE Pack<C, N> values() const {
        Pack<C, N> values;
        UNROLL for (int i = 0; i < N; i++) {
            values[i] = cast<C>(vectors[i / ACCESS_WIDTH][i % ACCESS_WIDTH]);
        }
        return values;
    }

    // For an argmax array: 1 where the stored id is that of `edge`, and 0 elsewhere.
    DEVICE Pack<C, N> get_argmax_mask(const Edge& edge) const {
        Pack<C, N> mask;
        UNROLL for (int i = 0; i < N; i++) {
            mask[i] = vectors[i / ACCESS_WIDTH][i % ACCESS_WIDTH] == edge.ids[0] ? C(1) : C(0);
        }
        return mask;
    }
};

template <class V, int N> DEVICE V get_broadcast(const Pack<V, N>& values, int index) {
    return values[N == 1 ? 0 : index];
}

template <class S, int N, class V, int VALUE_COUNT>
DEVICE void write_values(const Args& args, const Array& array, u32 row,
                         const FeatureIndex& feature, bool is_valid,
                         const Pack<V, VALUE_COUNT>& values) {
    constexpr int ACCESS_WIDTH = N == 1 ? 1 : VECTOR_WIDTH;
    UNROLL for (int vector = 0; vector < N / ACCESS_WIDTH; vector++) {
        Pack<S, ACCESS_WIDTH> stored;
        UNROLL for (int i = 0; i < ACCESS_WIDTH; i++) {
            stored[i] = cast<S>(get_broadcast(values, vector * ACCESS_WIDTH + i));
        }
        const VectorRef<S> target = locate_vector<S>(args, array, row, feature, vector);
        if (is_valid & target.is_writer) store(target.address, stored);
    }
}

// Evaluates both operands. A branch would let the compiler defer their loads until it is taken.
template <class V> DEVICE V select_eager(bool condition, V if_true, V if_false) {
    return condition ? if_true : if_false;
}

// Applies `formula` elementwise, broadcasting operands of length 1.
template <class Formula, int... N>
DEVICE auto map_formula(Formula formula, f64 parameter, const Pack<C, N>&... operands) {
    constexpr int WIDTH = ((N > 1) || ...) ? VALUES_PER_LANE : 1;
    Pack<C, WIDTH> results;
    UNROLL for (int i = 0; i < WIDTH; i++) {
        results[i] = formula(get_broadcast(operands, i)..., constant<C>(parameter));
    }
    return results;
}

DEVICE C sum_within_lane(const Args& args, const Pack<C, VALUES_PER_LANE>& terms, u32 len,
                         const FeatureIndex& feature) {
    C total = C(0);
    UNROLL for (int vector = 0; vector < VECTORS_PER_LANE; vector++) {
        C partial_sum = terms[vector * VECTOR_WIDTH];
        UNROLL for (int i = 1; i < VECTOR_WIDTH; i++) {
            partial_sum = add(partial_sum, terms[vector * VECTOR_WIDTH + i]);
        }
        partial_sum =
            select_eager(feature.sum_index + get_vector_offset(args, vector) < len, partial_sum, C(0));
        total = vector == 0 ? partial_sum : add(total, partial_sum);
    }
    return total;
}

// A butterfly all-reduce. Addition commutes, so all lanes get bit-identical results.
DEVICE Pack<C, 1> sum_across_lanes(const Args& args, C total) {
    UNROLL for (int step = 0; 1 << step < WARP; step++) {
        if (step < get_log2_sum_lanes(args)) total = add(total, shuffle_xor(total, 1 << step));
    }
    return {{total}};
}

DEVICE Pack<C, 1> sum_in_registers(const Args& args, const Pack<C, VALUES_PER_LANE>& terms, u32 len,
                                   const FeatureIndex& feature) {
    return sum_across_lanes(args, sum_within_lane(args, terms, len, feature));
}

// Sums more terms than fit in the lanes' registers. Blocked summation limits the rounding error.
template <class Terms>
DEVICE Pack<C, 1> sum_blocked(const Args& args, u32 len, FeatureIndex feature, Terms terms) {
    constexpr int STEPS_PER_BLOCK = 64;
    C total = C(0);
    while (feature.sum_index < len) {
        C partial_sum = C(0);
        for (int step = 0; step < STEPS_PER_BLOCK && feature.sum_index < len;
             step++, feature.sum_index += get_vector_offset(args, VECTORS_PER_LANE)) {
            partial_sum = add(partial_sum, sum_within_lane(args, terms(feature), len, feature));
        }
        total = add(total, partial_sum);
    }
    return sum_across_lanes(args, total);
}
