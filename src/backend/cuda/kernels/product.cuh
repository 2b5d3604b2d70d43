/* Where a product's weights, inputs and outputs are. */
#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/product.h"

struct product_part {
    uintptr_t base;     /* of its matrices' addresses */
    uint32_t first_row; /* of its matrices */
    uint32_t first;
    uint32_t count; /* of entries; 0 if there is nothing to do */
};

/* If so, find_part and the weights may be used before follow_earlier_kernels. */
DEVICE bool has_fixed_weights(const product &p)
{
    return p.batch == BATCH_DENSE || p.batch == BATCH_HEADS;
}

DEVICE product_part find_part(const product &p, uint32_t index)
{
    if (p.batch == BATCH_CHOICES) {
        /* Past the first-level cache, in case it is called before follow_earlier_kernels. */
        const auto *slot = (const unsigned long long *)&p.slots[__ldcg(&p.choices[index].index)];
        const uintptr_t buffer = __ldcg(slot), offset = __ldcg(slot + 1);
        return {buffer + offset, 0, index, buffer ? 1u : 0u};
    }
    if (p.batch == BATCH_LISTS) {
        const product_list list = p.lists[index];
        return {(uintptr_t)list.slot, 0, list.first, list.count};
    }
    return {0, p.first_row + index * p.row_stride, index, p.part_entries};
}

/* i is below part.count. */
DEVICE uint32_t part_entry(const product &p, const product_part &part, uint32_t i)
{
    return p.batch == BATCH_LISTS ? p.listed[part.first + i] : part.first + i * p.n_parts;
}

DEVICE const float *entry_input(const product &p, uint32_t entry)
{
    return p.in + (size_t)(entry / p.entries_per_input) * p.in_stride;
}

/* Here and below, `row` counts from the part's first. */
DEVICE const uint8_t *row_weights(const product_matrix &m, const product_part &part, uint32_t row)
{
    return (const uint8_t *)(part.base + m.weights) + (size_t)(part.first_row + row) * m.row_bytes;
}

/* That row's line of the scale plane, at any alignment. */
DEVICE const uint8_t *row_scales(const product_matrix &m, const product_part &part, uint32_t row)
{
    return (const uint8_t *)(part.base + m.scales) +
           (size_t)((part.first_row + row) / m.scale_rows) * m.scale_row_bytes;
}

DEVICE float add_bias(const product_matrix &m, const product_part &part, uint32_t row, float sum)
{
    return m.bias ? sum + ((const float *)(part.base + m.bias))[part.first_row + row] : sum;
}

/* The first of an entry's sums for outputs [0, NUMERICS_BLOCK). */
DEVICE unsigned long long *entry_sums(const product &p, uint32_t entry)
{
    return p.sums + (size_t)(entry / p.n_chosen) * NUMERICS_BLOCK;
}

DEVICE void add_fixed(const product &p, unsigned long long *sums, uint32_t row, float weighted)
{
    const float unit = (float)(1ull << NUMERICS_FRACTION_BITS);
    if (fabsf(weighted) < (float)(1 << NUMERICS_INTEGER_BITS))
        atomicAdd(sums + (size_t)(row / NUMERICS_BLOCK) * p.n_sum_rows * NUMERICS_BLOCK +
                      row % NUMERICS_BLOCK,
                  (unsigned long long)__float2ll_rn(weighted * unit));
    else
        *p.overflowed = 1;
}

/* `value` has its bias. For EMIT_PAIRED it is the swiglu of the two, and `m` is the first. */
DEVICE void emit_value(const product &p, const product_matrix &m, uint32_t entry, uint32_t row,
                       float value)
{
    if (p.emit == EMIT_SUMS) {
        add_fixed(p, entry_sums(p, entry), row, value * p.choices[entry].weight);
        return;
    }
    float *out = m.out + (size_t)entry * m.rows + row;
    if (p.emit == EMIT_STORE)
        *out = p.scale * value;
    else if (p.emit == EMIT_ADD) /* it rounds and flushes as + does, and waits for no load */
        atomicAdd(out, p.scale * value);
    else
        *out = p.emit == EMIT_GATED ? swiglu(*out, value) : value;
}
