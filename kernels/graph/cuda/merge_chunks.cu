// Merges the partial states of each split row's chunks, applies the epilogue and writes the row.

KERNEL(Args, THREADS_PER_BLOCK) {
    const Lane lane = locate_lane(args);
    const Task split_row = args.tasks[lane.task_index];
    const u32 chunk_count = (split_row.edge_count - 1) / args.chunk_size + 1;
    const bool is_active = lane.has_task && split_row.row != NO_ROW && lane.feature.is_in_bounds;
    if (!__ballot_sync(~0u, is_active)) return;

    Accumulators accumulators = {};
    u32 edge_count = 0;
    for (u32 chunk = lane.edge_lane; is_active && chunk < chunk_count;
         chunk += 1u << args.log2_edge_lanes) {
        const Accumulators next =
            get_partial_state<Accumulators>(args, split_row.first + chunk, lane.feature_lane);
        const u32 next_edge_count = least(args.chunk_size, split_row.edge_count - chunk * args.chunk_size);
        if (edge_count == 0) {
            accumulators = next;
        } else {
            accumulators.merge(next, edge_count, next_edge_count);
        }
        edge_count += next_edge_count;
    }
    merge_edge_lanes(args, accumulators, edge_count);
    if (is_active && lane.edge_lane == 0) {
        accumulators.finish(args, split_row.row, split_row.edge_count, lane.feature);
    }
}
