/* The loops around an unpacker. */
#pragma once

#include "backend/cpu/vector/integer_sink.h"

/* Groups [first, first + count) of VEC_LANES rows from `row`, which are whole stored blocks. */
typedef struct {
    size_t row, first, count;
    lane_group *groups; /* where they go, MAX_VECTORS apart */
    code_kind kind;     /* what they turned out to be */
    const uint8_t *prefetch;
} panel_span;

/* Starts at group `first`, which may lie in the middle of a scale's columns. */
CPU_INLINE plane_cursor find_plane(const cpu_tile *tile, size_t row, size_t first)
{
    const size_t row_bytes = tile->scale_row_bytes, index = first / tile->blocks_per_scale;
    const uint8_t *rows = tile->row_scales + row * row_bytes;
    plane_cursor plane = {.next = rows + index * sizeof(float),
                          .prefetch = rows + VEC_LANES * (row_bytes + index * sizeof(float)),
                          .row_bytes = row_bytes,
                          .groups_per_scale = tile->blocks_per_scale};
    advance_plane(&plane);
    plane.groups_left -= first % tile->blocks_per_scale;
    return plane;
}

/* With `ahead`, it moves the sink's prefetch at each block. */
CPU_INLINE void spread_groups(const cpu_tile *tile, block_unpacker *spread, size_t row,
                              size_t first, size_t count, const read_ahead *ahead, group_sink *sink)
{
    const size_t per_block = tile->format->block_weights / FORMAT_GROUP;
    const size_t block_bytes = tile->format->block_bytes * (sink->interleaved ? VEC_LANES : 1);
    const uint8_t *block = tile->weights + row * tile->row_bytes + first / per_block * block_bytes;
    if (tile->format->has_scale_plane)
        sink->plane = find_plane(tile, row, first);
    for (size_t done = 0; done < count; done += per_block, block += block_bytes) {
        if (ahead)
            sink->prefetch = ahead_of(ahead, block);
        spread(block, sink);
    }
}

CPU_INLINE void multiply_one(const cpu_tile *tile, block_unpacker *spread, bool interleaved)
{
    const read_ahead ahead =
        interleaved ? read_ahead_by(tile, ONE_INPUT_AHEAD, VEC_LANES * tile->format->block_bytes)
                    : read_ahead_by(tile, VEC_LANES * tile->row_bytes + STREAMS_APART,
                                    VEC_LANES * tile->row_bytes);
    for (size_t row = 0; row < CPU_TILE; row += VEC_LANES) {
        group_sink sink = {.row_bytes = tile->row_bytes,
                           .interleaved = interleaved,
                           .input = (const cpu_int8_block *)tile->inputs,
                           .prefetch = ahead_of(&ahead, tile->weights + row * tile->row_bytes)};
        spread_groups(tile, spread, row, 0, tile->n_blocks, interleaved ? &ahead : NULL, &sink);
        vec_store(tile->out + row, sink.sums[0][0]);
    }
}

/* Fills a span of a panel or, given none, multiplies the whole tile by its one input. */
CPU_INLINE void walk(const cpu_tile *tile, panel_span *span, block_unpacker *spread,
                     bool interleaved)
{
    if (!span) {
        multiply_one(tile, spread, interleaved);
        return;
    }
    group_sink sink = {.row_bytes = tile->row_bytes,
                       .interleaved = interleaved,
                       .to_panel = true,
                       .panel = span->groups,
                       .prefetch = span->prefetch};
    spread_groups(tile, spread, span->row, span->first, span->count, NULL, &sink);
    span->kind = sink.kind;
    span->prefetch = sink.prefetch;
}

CPU_INLINE void walk_either(const cpu_tile *tile, panel_span *span, block_unpacker *spread)
{
    if (tile->interleaved)
        walk(tile, span, spread, true);
    else
        walk(tile, span, spread, false);
}

/* A format's copy of the loops. */
typedef struct {
    void (*walk)(const cpu_tile *tile, panel_span *span);
    bool interleaves;
} format_walker;
