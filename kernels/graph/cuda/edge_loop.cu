// The fused SpMM and SDDMM kernel, which visits each edge once. codegen.rs emits `RowOperands`,
// `EdgeOperands`, `Accumulators` and `process_edge` from the edge program.

// Clears `lane.has_task` if the task is unused.
DEVICE Task get_task(const Args& args, Lane& lane) {
    const u32 first = lane.task_index * args.chunk_size;
    const Task coo_task = {0, first, least(args.chunk_size, args.edge_count - first)};
    Task task = args.tasks ? args.tasks[lane.task_index] : coo_task;
    lane.has_task &= task.row != NO_ROW;
    return lane.has_task ? task : Task{};
}

// Returns edge `edge_index` of this lane. An out-of-range index reads edge position 0 instead, so
// that the loads are unconditional.
DEVICE Edge get_edge(const Args& args, u32 first_position, u32 lane_edge_count, u32 edge_index) {
    Edge edge;
    edge.count = edge_index + 1;
    edge.is_valid = edge_index < lane_edge_count;
    const u32 edge_position = edge.is_valid ? first_position + (edge_index << args.log2_edge_lanes) : 0;
    UNROLL for (int id_array = 0; id_array < MAX_ID_ARRAYS; id_array++) {
        edge.ids[id_array] =
            args.id_arrays[id_array] ? args.id_arrays[id_array][edge_position] : edge_position;
    }
    return edge;
}

KERNEL(Args, THREADS_PER_BLOCK, 1) {
    Lane lane = locate_lane(args);
    const Task task = get_task(args, lane);
    if (!__ballot_sync(~0u, lane.has_task)) return;
    const u32 first_position = task.first + lane.edge_lane;
    const u32 lane_edge_count =
        (task.edge_count + (1u << args.log2_edge_lanes) - 1 - lane.edge_lane) >> args.log2_edge_lanes;

    // All lanes of a warp loop equally often. Tasks are sorted by length, so few iterations idle.
    u32 max_edge_count = lane_edge_count;
    for (u32 lane_mask = 1u << args.log2_feature_lanes; lane_mask < WARP; lane_mask *= 2) {
        max_edge_count = greatest(max_edge_count, shuffle_xor(max_edge_count, lane_mask));
    }

    RowOperands row_operands;
    row_operands.read(args, task.row, lane.feature);
    Accumulators accumulators;
    accumulators.start(get_edge(args, first_position, lane_edge_count, 0));
    for (u32 batch_start = 0; batch_start < max_edge_count; batch_start += BATCH_SIZE) {
        // Issue all loads of the batch before the first use, to hide their latency.
        Edge batch[BATCH_SIZE];
        EdgeOperands edge_operands[BATCH_SIZE];
        UNROLL for (int i = 0; i < BATCH_SIZE; i++) {
            batch[i] = get_edge(args, first_position, lane_edge_count, batch_start + i);
        }
        UNROLL for (int i = 0; i < BATCH_SIZE; i++) edge_operands[i].read(args, batch[i], lane.feature);
        UNROLL for (int i = 0; i < BATCH_SIZE; i++) {
            process_edge(args, batch[i], lane.feature, row_operands, edge_operands[i], accumulators);
        }
    }

    if constexpr (REDUCTION_COUNT > 0) {
        merge_edge_lanes(args, accumulators, lane_edge_count);
        if (!lane.has_task || lane.edge_lane > 0 || !lane.feature.is_in_bounds) return;
        if (lane.task_index < args.chunk_count) {
            get_partial_state<Accumulators>(args, lane.task_index, lane.feature_lane) = accumulators;
        } else {
            accumulators.finish(args, task.row, task.edge_count, lane.feature);
        }
    }
}
