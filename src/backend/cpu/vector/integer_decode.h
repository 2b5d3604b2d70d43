/* A tile of an integer format as f32. Its unpacker fills a small panel, whose lanes turn back into
 * rows while they are still bytes. */
#pragma once

#ifdef CPU_HAS_VBMI
#include "backend/cpu/avx512/permuted_formats.h"
#else
#include "backend/cpu/vector/integer_formats.h"
#endif

/* 16 columns of VEC_LANES rows, whose weights are scale * value - offset. */
typedef struct {
    vec_bits values[4]; /* [row % 4][row / 4][16], signed bytes */
    vec_float scale, offset;
} plain_run;

/* The first half of decode_group in format/format.c. */
CPU_INLINE void make_plain(const lane_group *group, int half, code_kind kind, int zero_point,
                           plain_run *out)
{
    vec_bits values[4];
    CPU_UNROLL
    for (int i = 0; i < 4; i++) {
        const vec_bits codes = group->codes[4 * half + i];
        values[i] = is_signed(kind)
                        ? vec_signed_weights(codes)
                        : (vec_bits)((vec_bytes)codes - (int8_t)(zero_code(kind) + zero_point));
    }
    vec_transpose_words(values, out->values);
    out->scale = group->scale;
    if (has_multipliers(kind) || kind == CODES_SIGNED_TIMES)
        out->scale *= multiplier_as_float(group->multiplier[half]);
    out->offset = kind == CODES_2BIT ? group->offset * multiplier_as_float(group->minimum[half])
                  : has_offset(kind) && !zero_point ? group->offset
                                                    : (vec_float){0};
}

CPU_INLINE void store_rows(const plain_run *runs, size_t n_runs, bool with_offset, size_t columns,
                           float *out)
{
    ROLLED
    for (size_t lane = 0; lane < VEC_LANES; lane++, out += columns) {
#pragma GCC unroll 2
        for (size_t i = 0; i < n_runs; i++) {
            const uint8_t *values = (const uint8_t *)&runs[i].values[lane % 4] + lane / 4 * 16;
            const vec_float scale = vec_splat(runs[i].scale[lane]),
                            offset = vec_splat(with_offset ? runs[i].offset[lane] : 0);
            CPU_UNROLL
            for (size_t at = 0; at < 16; at += VEC_LANES) {
                const vec_float scaled = scale * vec_to_float(vec_bytes_to_int(values + at));
                vec_store(out + 16 * i + at, with_offset ? scaled - offset : scaled);
            }
        }
    }
}

static void decode(const cpu_tile *tile, float *out)
{
    enum { GROUPS = FORMAT_MAX_GROUPS };
    lane_group panel[GROUPS * MAX_VECTORS];
    plain_run runs[2 * GROUPS];
    const int zero_point = tile->format->zero_point;
    const size_t columns = tile->n_blocks * FORMAT_GROUP;
    for (size_t row = 0; row < CPU_TILE; row += VEC_LANES) {
        panel_span span = {.row = row,
                           .groups = panel,
                           .prefetch = tile->weights + (row + VEC_LANES) * tile->row_bytes};
        for (; span.first < tile->n_blocks; span.first += GROUPS) {
            span.count = size_min(tile->n_blocks - span.first, GROUPS);
            walkers[tile->format->id].walk(tile, &span);
            /* The walk fetched half as much as it read. */
            prefetch_step(&span.prefetch,
                          VEC_LANES / 2 * format_bytes(tile->format, span.count * FORMAT_GROUP));
            for (size_t g = 0; g < span.count; g++) {
                make_plain(&panel[g * MAX_VECTORS], 0, span.kind, zero_point, &runs[2 * g]);
                make_plain(&panel[g * MAX_VECTORS], 1, span.kind, zero_point, &runs[2 * g + 1]);
            }
            float *first = out + row * columns + span.first * FORMAT_GROUP;
            if ((tile->format->has_offset && !zero_point) || tile->format->has_minimums)
                store_rows(runs, 2 * span.count, true, columns, first);
            else
                store_rows(runs, 2 * span.count, false, columns, first);
        }
    }
}

/* int4 is in column order and needs no panel. Latent attention decodes it for every token. */
static void decode_int4(const cpu_tile *shared, float *out)
{
    const cpu_tile tile = *shared; /* stores cannot alias a copy */
    const size_t lanes = tile.interleaved ? VEC_LANES : 1, word_step = 4 * lanes;
    vec_bits shifts;
    CPU_UNROLL
    for (uint32_t lane = 0; lane < VEC_LANES; lane++)
        shifts[lane] = lane % 8 * 4;
    const uint8_t *prefetch = tile.weights + lanes * tile.row_bytes + READ_AHEAD;
    for (size_t row = 0; row < CPU_TILE; row++) {
        const uint8_t *word =
            tile.weights + (row & ~(lanes - 1)) * tile.row_bytes + (row & (lanes - 1)) * 4;
        const uint8_t *scales = tile.row_scales + row * tile.scale_row_bytes;
        vec_float scale = {0};
        prefetch_step(&prefetch, tile.row_bytes);
        for (size_t block = 0, next_scale = 0; block < tile.n_blocks; block++) {
            if (block == next_scale) {
                scale = (vec_float)vec_splat_word(scales);
                scales += sizeof(float);
                next_scale += tile.blocks_per_scale;
            }
            CPU_UNROLL
            for (uint32_t i = 0; i < FORMAT_GROUP; i += VEC_LANES, out += VEC_LANES) {
                const vec_bits words = vec_splat_for_eights(word + i / 8 * word_step, word_step);
                const vec_bits codes = words >> (shifts + i % 8 * 4) & 15;
                vec_store(out, vec_to_float((vec_int)codes - 8) * scale);
            }
            word += FORMAT_GROUP / 8 * word_step;
        }
    }
}
