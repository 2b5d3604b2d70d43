/* Matmul over any integer format, through its scalar unpacker. The groups are transposed so that
 * lanes are weight rows. integer.c then takes over the formats that have a kernel of their own. */
#include "backend/cpu/vector/common.h"

enum {
    VECTORS = 2,
    MAX_INPUTS = 4, /* in a register tile */
    PANEL_ROWS = VECTORS * VEC_LANES,
    PANEL_GROUPS = FORMAT_MAX_GROUPS,
    TAIL_AT = sizeof(format_group) - 16,
};

_Static_assert(offsetof(format_group, values) == 0 &&
                   offsetof(format_group, multiplier) == TAIL_AT + 4 &&
                   offsetof(format_group, minimum) == TAIL_AT + 6 &&
                   offsetof(format_group, scale) == TAIL_AT + 8 &&
                   offsetof(format_group, offset) == TAIL_AT + 12,
               "transpose_group reads a group as words");

/* A format_group in VEC_LANES rows. */
typedef struct {
    vec_bits codes[8]; /* [column / 4][row][column % 4], as vec_signed_weights leaves them */
    vec_int multiplier[2], minimum[2];
    vec_float scale, offset;
} wide_group;

/* Blocks [first, first + count) of PANEL_ROWS rows from `row`. */
typedef struct {
    wide_group groups[PANEL_GROUPS][VECTORS];
    size_t row, first, count;
} wide_panel;

static void transpose_group(const format_group *first, size_t row_bytes, wide_group *out)
{
    const uint8_t *bytes = (const uint8_t *)first;
    vec_bits words[8], tail[4];
    vec_transpose(bytes, row_bytes, words);
    vec_transpose(bytes + 16, row_bytes, words + 4);
    vec_transpose(bytes + TAIL_AT, row_bytes, tail);
    for (int word = 0; word < 8; word++)
        out->codes[word] = vec_signed_weights(words[word]);
    for (int half = 0; half < 2; half++) {
        out->multiplier[half] = (vec_int)(tail[1] << (24 - 8 * half)) >> 24;
        out->minimum[half] = (vec_int)(tail[1] << (8 - 8 * half)) >> 24;
    }
    out->scale = (vec_float)tail[2];
    out->offset = (vec_float)tail[3];
}

static void fill_panel(const cpu_tile *tile, wide_panel *panel)
{
    const format *kind = tile->format;
    const size_t per_block = kind->block_weights / FORMAT_GROUP;
    const uint8_t *row = tile->weights + panel->row * tile->row_bytes +
                         format_bytes(kind, panel->first * FORMAT_GROUP);
    for (size_t v = 0; v < VECTORS; v++) {
        format_group groups[VEC_LANES][PANEL_GROUPS];
        for (size_t lane = 0; lane < VEC_LANES; lane++, row += tile->row_bytes)
            for (size_t g = 0, at = 0; g < panel->count; g += per_block, at += kind->block_bytes)
                kind->unpack(row + at, &groups[lane][g]);
        for (size_t g = 0; g < panel->count; g++)
            transpose_group(&groups[0][g], sizeof groups[0], &panel->groups[g][v]);
    }
}

/* The sum of 16 inputs, which their bias holds times -32. */
CPU_INLINE int half_total(const cpu_int8_block *x, int half)
{
    return (x->bias[half][0] + x->bias[half][1]) / -32;
}

/* The vector form of add_group in portable/products.c. */
CPU_INLINE vec_float add_group(vec_float sum, const format *kind, const wide_group *w,
                               const cpu_int8_block *x)
{
    vec_int dot = {0};
    CPU_UNROLL
    for (int half = 0; half < 2; half++) {
        vec_int part = vec_signed_half_start(x->bias[half]);
        CPU_UNROLL
        for (int word = 4 * half; word < 4 * half + 4; word++)
            part = vec_signed_dot4(part, w->codes[word], vec_splat_word(x->values + 4 * word));
        dot += part * w->multiplier[half];
    }
    sum = vec_fma(vec_to_float(dot), w->scale * vec_splat(x->scale), sum);
    if (kind->has_minimums) {
        const vec_int under = w->minimum[0] * half_total(x, 0) + w->minimum[1] * half_total(x, 1);
        return vec_fnma(vec_to_float(under), w->offset * vec_splat(x->scale), sum);
    }
    return kind->has_offset ? vec_fnma(w->offset, vec_splat(x->total), sum) : sum;
}

CPU_INLINE void multiply_inputs(const cpu_tile *tile, const wide_panel *panel, size_t input,
                                int n_inputs)
{
    float *out = tile->out + input * CPU_TILE + panel->row;
    vec_float sums[MAX_INPUTS * VECTORS];
    CPU_UNROLL
    for (int i = 0; i < n_inputs * VECTORS; i++)
        sums[i] = vec_load(out + i / VECTORS * CPU_TILE + i % VECTORS * VEC_LANES);
    for (size_t g = 0; g < panel->count; g++) {
        CPU_UNROLL
        for (int i = 0; i < n_inputs * VECTORS; i++) {
            const uint8_t *row = tile->inputs + (input + (size_t)i / VECTORS) * tile->input_bytes;
            sums[i] = add_group(sums[i], tile->format, &panel->groups[g][i % VECTORS],
                                (const cpu_int8_block *)row + panel->first + g);
        }
    }
    CPU_UNROLL
    for (int i = 0; i < n_inputs * VECTORS; i++)
        vec_store(out + i / VECTORS * CPU_TILE + i % VECTORS * VEC_LANES, sums[i]);
}

static void multiply(const cpu_tile *tile)
{
    wide_panel panel;
    memset(tile->out, 0, tile->n_inputs * CPU_TILE * sizeof(float));
    for (panel.row = 0; panel.row < CPU_TILE; panel.row += PANEL_ROWS) {
        const uint8_t *prefetch = rows_after(tile, panel.row, PANEL_ROWS);
        for (panel.first = 0; panel.first < tile->n_blocks; panel.first += PANEL_GROUPS) {
            const size_t left = tile->n_blocks - panel.first;
            panel.count = left < PANEL_GROUPS ? left : PANEL_GROUPS;
            prefetch_step(&prefetch,
                          PANEL_ROWS * format_bytes(tile->format, panel.count * FORMAT_GROUP));
            fill_panel(tile, &panel);
            size_t input = 0;
            for (; input + MAX_INPUTS <= tile->n_inputs; input += MAX_INPUTS)
                multiply_inputs(tile, &panel, input, MAX_INPUTS);
            for (; input < tile->n_inputs; input++)
                multiply_inputs(tile, &panel, input, 1);
        }
    }
}

cpu_installer CPU_INSTALL(general);
void CPU_INSTALL(general)(cpu_kernels *kernels)
{
    for (format_id id = 0; id < FORMAT_COUNT; id++)
        if (format_get(id)->unpack && !format_get(id)->has_scale_plane)
            kernels->fast[id] = (cpu_matmul){CPU_INPUT_INT8, multiply, 0};
}
