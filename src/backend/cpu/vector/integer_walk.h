/* The loops around an unpacker, and the table that gives each integer format its copy of them. */
#pragma once

#include "backend/cpu/vector/spread_codes.h"
#include "backend/cpu/vector/spread_grids.h"
#include "backend/cpu/vector/spread_plain.h"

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

CPU_INLINE void spread_groups(const cpu_tile *tile, block_unpacker *spread, size_t row,
                              size_t first, size_t count, group_sink *sink)
{
    const size_t per_block = tile->format->block_weights / FORMAT_GROUP;
    const size_t block_bytes = tile->format->block_bytes * (sink->interleaved ? VEC_LANES : 1);
    const uint8_t *block = tile->weights + row * tile->row_bytes + first / per_block * block_bytes;
    if (tile->format->has_scale_plane)
        sink->plane = find_plane(tile, row, first);
    for (size_t done = 0; done < count; done += per_block, block += block_bytes)
        spread(block, sink);
}

CPU_INLINE void multiply_one(const cpu_tile *tile, block_unpacker *spread, bool interleaved)
{
    for (size_t row = 0; row < CPU_TILE; row += VEC_LANES) {
        group_sink sink = {.row_bytes = tile->row_bytes,
                           .interleaved = interleaved,
                           .input = (const cpu_int8_block *)tile->inputs,
                           .prefetch = interleaved
                                           ? tile->weights + row * tile->row_bytes + READ_AHEAD
                                           : rows_after(tile, row, VEC_LANES)};
        spread_groups(tile, spread, row, 0, tile->n_blocks, &sink);
        vec_store(tile->out + row, sink.sums[0][0]);
    }
    if (interleaved)
        prefetch_next_if_apart(tile);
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
    spread_groups(tile, spread, span->row, span->first, span->count, &sink);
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

static void walk_q8_0(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q8_0);
}

static void walk_q4_0(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q4_0);
}

static void walk_q5_0(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q5_0);
}

static void walk_q4_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q4_k);
}

static void walk_q5_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q5_k);
}

static void walk_q6_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q6_k);
}

static void walk_q4_1(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q4_1);
}

static void walk_q5_1(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q5_1);
}

static void walk_q2_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q2_k);
}

static void walk_q3_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q3_k);
}

static void walk_mxfp4(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_mxfp4, false);
}

static void walk_iq4_nl(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_iq4_nl);
}

static void walk_iq4_xs(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_iq4_xs);
}

static void walk_iq3_s(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq3_s, false);
}

static void walk_iq3_xxs(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq3_xxs, false);
}

static void walk_iq2_s(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq2_s, false);
}

static void walk_iq2_xs(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq2_xs, false);
}

static void walk_iq2_xxs(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq2_xxs, false);
}

static void walk_iq1_s(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq1_s, false);
}

static void walk_iq1_m(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq1_m, false);
}

static void walk_int8(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_int8);
}

static void walk_int4(const cpu_tile *tile, panel_span *span)
{
    cpu_tile dealt = *tile;
    if (!span)
        deal_input(&dealt);
    walk_either(&dealt, span, spread_int4);
}

static void walk_int3(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_int3, false);
}

static void walk_int2(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_int2, false);
}

static void walk_e8(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_e8, false);
}

static const struct {
    void (*walk)(const cpu_tile *tile, panel_span *span);
    bool interleaves;
} walkers[FORMAT_COUNT] = {
    [FORMAT_Q8_0] = {walk_q8_0, true},        [FORMAT_Q4_0] = {walk_q4_0, true},
    [FORMAT_Q5_0] = {walk_q5_0, true},        [FORMAT_Q4_K] = {walk_q4_k, true},
    [FORMAT_Q5_K] = {walk_q5_k, true},        [FORMAT_Q6_K] = {walk_q6_k, true},
    [FORMAT_Q4_1] = {walk_q4_1, true},        [FORMAT_Q5_1] = {walk_q5_1, true},
    [FORMAT_Q2_K] = {walk_q2_k, true},        [FORMAT_Q3_K] = {walk_q3_k, true},
    [FORMAT_MXFP4] = {walk_mxfp4, false},     [FORMAT_IQ4_NL] = {walk_iq4_nl, true},
    [FORMAT_IQ4_XS] = {walk_iq4_xs, true},    [FORMAT_IQ3_S] = {walk_iq3_s, false},
    [FORMAT_IQ3_XXS] = {walk_iq3_xxs, false}, [FORMAT_IQ2_S] = {walk_iq2_s, false},
    [FORMAT_IQ2_XS] = {walk_iq2_xs, false},   [FORMAT_IQ2_XXS] = {walk_iq2_xxs, false},
    [FORMAT_IQ1_S] = {walk_iq1_s, false},     [FORMAT_IQ1_M] = {walk_iq1_m, false},
    [FORMAT_INT8] = {walk_int8, true},        [FORMAT_INT4] = {walk_int4, true},
    [FORMAT_INT3] = {walk_int3, false},       [FORMAT_INT2] = {walk_int2, false},
    [FORMAT_E8] = {walk_e8, false},
};
