/* What attention's kernels share: which keys a row sees, where they are, and how spans merge. */
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/common.cuh"
#include "backend/quantised_page.h"

struct key_range {
    int start, end;
};

DEVICE key_range seen_from(const attention_layer &layer, int position)
{
    const uint32_t end = position + 1;
    return {layer.window && end > layer.window ? (int)(end - layer.window) : 0, (int)end};
}

/* The part of `keys` among the `count` from `first`, counted from there. */
DEVICE key_range within(key_range keys, int first, int count)
{
    return {min(max(keys.start - first, 0), count), min(max(keys.end - first, 0), count)};
}

DEVICE bool is_empty(key_range keys)
{
    return keys.start >= keys.end;
}

DEVICE bool holds(key_range keys, int key)
{
    return key >= keys.start && key < keys.end;
}

/* Rows and tables are read past the processor's own cache, so that a kernel may do so early. */
DEVICE int position_of(const card_row *row)
{
    return __ldcg(&row->position);
}

template <typename Target> DEVICE Target *read_pointer(Target *const *place)
{
    return (Target *)__ldcg((const unsigned long long *)place);
}

/* A run is rows of one sequence at consecutive positions. This finds the end of the one at `run`.
 */
DEVICE uint32_t end_of_run(uint8_t *const *const *tables, const int *positions, uint32_t run,
                           uint32_t n_rows)
{
    uint32_t end = run + 1;
    while (end < n_rows && tables[end] == tables[run] && positions[end] == positions[end - 1] + 1)
        end++;
    return end;
}

/* A page's elements are floats, halves as uint16_t, or the int8_t of quantised_page.h. */
template <typename Element> constexpr bool IS_QUANTISED = sizeof(Element) == 1;

/* Of the scales that follow each side's elements. */
template <typename Element> DEVICE int scale_bytes(int dim)
{
    return IS_QUANTISED<Element> ? quantised_scale_bytes(dim) : 0;
}

/* Keys [head_dim][position], and after them values [position][head_dim]. */
template <typename Element>
DEVICE Element *head_page(const attention_layer &layer, uint8_t *const *table, int page,
                          uint32_t kv_head)
{
    return (Element *)read_pointer(table + layer.first_page + page) +
           (size_t)kv_head * 2 * layer.head_dim * NUMERICS_PAGE +
           kv_head * 2 * scale_bytes<Element>(layer.head_dim);
}

/* Those of every position, for the block of a side that holds `column`. */
DEVICE uint16_t *scales_of(const int8_t *side, int dim, uint32_t column)
{
    return (uint16_t *)(side + dim * NUMERICS_PAGE) + column / NUMERICS_BLOCK * NUMERICS_PAGE;
}

/* One of a word's signed bytes. The card adds floats much faster than it converts integers. */
DEVICE float widen_byte(uint32_t word, int index)
{
    return float_from_bits(__byte_perm(word ^ 0x80808080, 0x4b000000, 0x7440 + index)) -
           0x1.0001p23f;
}

struct tile_query {
    key_range seen; /* empty if it is not in the run */
    uint32_t index; /* among the op's [row][head] */
};

DEVICE bool sees_span(const tile_query &query, int span)
{
    return !is_empty(within(query.seen, span * NUMERICS_SPAN, NUMERICS_SPAN));
}

DEVICE size_t slot_of(const attend_arguments &args, const tile_query &query, int span)
{
    return (size_t)query.index * args.n_slots + span - query.seen.start / NUMERICS_SPAN;
}

/* total = span * added + total * kept */
struct merge_factors {
    float kept, added;
};

DEVICE merge_factors factors_between(float total_max, float span_max)
{
    const float largest = fmaxf(total_max, span_max);
    return {maths_exp(total_max - largest), maths_exp(span_max - largest)};
}

DEVICE float merged(float total, float span, merge_factors factors)
{
    return fmaf(span, factors.added, total * factors.kept);
}

DEVICE void read_four(float *to, const float *from)
{
    const float4 four = *(const float4 *)from;
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

DEVICE void write_four(float *to, const float *from)
{
    *(float4 *)to = make_float4(from[0], from[1], from[2], from[3]);
}
