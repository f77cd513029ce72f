// A lane's accumulator for a reduction over the edges of a row. accumulator.rs emits `Methods`,
// which `start` a state, `update` it with a message, `merge` it with a later state, `average` it
// for a mean, and `finish` it.

constexpr u32 NO_ARGMAX = 0xffffffff;

// `Methods` only select edge ids, and never compute with them, so an id is bit-cast to a `C`.
using Bits = Conditional<sizeof(C) == 4, u32, u64>;
DEVICE C edge_id_to_value(u32 edge_id) { return bit_cast<C>(Bits(edge_id)); }
DEVICE u32 value_to_edge_id(C value) { return u32(bit_cast<Bits>(value)); }

template <class Methods, int N> struct Accumulator {
    static constexpr int PART_COUNT = Methods::PART_COUNT, LAST_PART = PART_COUNT - 1;
    using State = Pack<C, PART_COUNT>;
    State states[N];

    DEVICE void start(const Edge& first) {
        UNROLL for (int i = 0; i < N; i++) {
            states[i] = Methods().start(Pack<C, 1>{{edge_id_to_value(first.ids[0])}});
        }
    }

    template <int MESSAGE_LEN, int KEY_LEN>
    DEVICE void update(const Edge& edge, const Pack<C, MESSAGE_LEN>& message, const Pack<C, KEY_LEN>& key) {
        // With a scalar key, the parts that depend only on it are equal in all states. Copying
        // them lets the compiler compute them once.
        UNROLL for (int i = 1; i < (KEY_LEN == 1 ? N : 1); i++) {
            UNROLL for (int part = 0; part < Methods::KEY_PART_COUNT; part++) {
                states[i][part] = states[0][part];
            }
        }
        UNROLL for (int i = 0; i < N; i++) {
            const Pack<C, 4> inputs = {
                {get_broadcast(message, i), get_broadcast(key, i),
                 edge_id_to_value(edge.ids[0]), cast<C>(edge.count)}};
            const State next = Methods().update(states[i], inputs);
            UNROLL for (int part = 0; part < PART_COUNT; part++) {
                states[i][part] = select_eager(edge.is_valid, next[part], states[i][part]);
            }
        }
    }

    // Edges are interleaved across lanes, so the argmax edge ids determine which state is earlier.
    DEVICE void merge(const Accumulator& other, u32 edge_count, u32 other_edge_count) {
        const Pack<C, 2> counts = {{cast<C>(edge_count), cast<C>(other_edge_count)}};
        UNROLL for (int i = 0; i < N; i++) {
            const State own_state = states[i], other_state = other.states[i];
            const bool is_later = Methods::HAS_ARGMAX &&
                value_to_edge_id(own_state[LAST_PART]) > value_to_edge_id(other_state[LAST_PART]);
            states[i] = Methods().merge(select_eager(is_later, other_state, own_state),
                                        select_eager(is_later, own_state, other_state), counts);
        }
    }

    DEVICE void finish(u32 edge_count, const Epilogue& epilogue) {
        const Pack<C, 2> inputs = {{cast<C>(edge_count), constant<C>(epilogue.parameter)}};
        UNROLL for (int i = 0; i < N; i++) {
            if (edge_count > 0) {
                if (epilogue.is_mean) states[i] = Methods().average(states[i], Pack<C, 1>{{inputs[0]}});
                states[i] = Methods().finish(states[i], inputs);
            } else {
                UNROLL for (int part = 0; part < PART_COUNT; part++) {
                    states[i][part] = constant<C>(epilogue.empty_value);
                }
                if (Methods::HAS_ARGMAX) states[i][LAST_PART] = edge_id_to_value(NO_ARGMAX);
            }
        }
    }

    DEVICE Pack<C, N> get_part(int part) const {
        Pack<C, N> values;
        UNROLL for (int i = 0; i < N; i++) values[i] = states[i][part];
        return values;
    }

    DEVICE Pack<u32, N> get_argmax() const {
        Pack<u32, N> edge_ids;
        UNROLL for (int i = 0; i < N; i++) edge_ids[i] = value_to_edge_id(states[i][LAST_PART]);
        return edge_ids;
    }
};

// Applies `formula` to what `row` of the output holds, the row's `results` and the scales.
template <class S, int N, class Formula>
DEVICE Pack<C, N> combine_with_output(const Args& args, const Array& array, u32 row,
                                      const FeatureIndex& feature, const Epilogue& epilogue,
                                      Formula formula, const Pack<C, N>& results) {
    Fragment<S, N> old;
    old.read(args, array, row, feature);
    const Pack<C, 1> alpha = {{constant<C>(epilogue.alpha)}}, beta = {{constant<C>(epilogue.beta)}};
    return map_formula(formula, 0.0, old.values(), results, alpha, beta);
}

// Reduces a thread group's accumulators into edge lane 0, pairwise in a fixed order. An edge lane
// has edges only if all lower edge lanes do.
template <class Accumulators>
DEVICE void merge_edge_lanes(const Args& args, Accumulators& accumulators, u32 edge_count) {
    for (u32 lane_mask = 1u << args.log2_feature_lanes;
         lane_mask < 1u << (args.log2_feature_lanes + args.log2_edge_lanes); lane_mask *= 2) {
        const Accumulators others = shuffle_xor(accumulators, lane_mask);
        const u32 other_edge_count = shuffle_xor(edge_count, lane_mask);
        if (other_edge_count > 0) accumulators.merge(others, edge_count, other_edge_count);
        edge_count += other_edge_count;
    }
}

template <class Accumulators>
DEVICE Accumulators& get_partial_state(const Args& args, u32 chunk, u32 feature_lane) {
    return static_cast<Accumulators*>(args.partial_states)[u64(chunk) * args.lanes_per_edge + feature_lane];
}
