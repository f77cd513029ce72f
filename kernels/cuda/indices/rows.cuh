// The rows of sorted ids or CSR offsets. Each search stays inside its array, sorted or not.

// The number of `values` that are below `value`.
DEVICE u32 lower_bound(const u32* values, u32 len, u32 value) {
    u32 low = 0;
    while (low < len) {
        const u32 middle = low + (len - low) / 2;
        if (values[middle] < value) low = middle + 1;
        else len = middle;
    }
    return low;
}

// The row of CSR `offsets` that contains `position`. `row_count` must not be 0.
DEVICE u32 find_row(const u32* offsets, u32 row_count, u32 position) {
    return lower_bound(offsets + 1, row_count - 1, position + 1);
}

// With neither array, all entries are in row 0.
struct Rows {
    const u32 *offsets, *sorted_ids;
    u32 row_count, entry_count;

    DEVICE u32 get_offset(u32 row) const {
        if (offsets) return offsets[row];
        return sorted_ids ? lower_bound(sorted_ids, entry_count, row) : row == 0 ? 0 : entry_count;
    }

    DEVICE u32 get_row(u32 position) const {
        return offsets ? find_row(offsets, row_count, position) : sorted_ids ? sorted_ids[position] : 0;
    }
};

// A row of more than `chunk_size` entries is split. If its first position is p, its chunks have the
// indices from 2 p / chunk_size on, and it is split row p / chunk_size. No two rows share an index,
// so these need no prefix sum, and the host knows their counts. Some indices are unused.
struct Chunk {
    u32 row, row_begin, row_end, first_chunk;
    // The positions of the chunk's entries. They are equal if its index is unused.
    u32 begin, end;
    // Whether `row` is split row `index / 2`. It is valid if `index` is odd.
    bool is_split_row;

    // If `index` belongs to a row, that row contains the last position that maps to `index`.
    DEVICE Chunk(const Rows& rows, u32 chunk_size, u32 index) {
        const u32 step = chunk_size / 2;
        row = rows.get_row((index + 1) * step - 1);
        row_begin = rows.get_offset(row), row_end = rows.get_offset(row + 1);
        first_chunk = row_begin / step;
        const bool is_split = row_begin < row_end && row_end - row_begin > chunk_size;
        const u64 start = row_begin + u64(index - first_chunk) * chunk_size;
        const bool is_used = is_split && start < row_end;
        begin = is_used ? u32(start) : 0;
        end = is_used ? u32(least(start + chunk_size, u64(row_end))) : 0;
        is_split_row = is_split && first_chunk / 2 == index / 2;
    }
};
