/* The specification of every dot product. */
#include <math.h>
#include <string.h>

#include "backend/cpu/portable/lanes.h"
#include "format/scalar.h"

/* Inputs that share one unpacking of a row. It decides only speed. */
enum { BATCH = 16 };

/* An exact integer sum, then one FMA for the scale and one for the offset. */
static float add_group(float sum, const format *kind, const format_group *w,
                       const cpu_int8_block *x)
{
    int32_t dot = 0;
    for (int half = 0; half < 2; half++) {
        int32_t part = 0;
        for (int i = 16 * half; i < 16 * half + 16; i++)
            part += w->values[i] * x->values[i];
        dot += part * w->multiplier[half];
    }
    sum = fmaf((float)dot, w->scale * x->scale, sum);
    if (kind->has_minimums) { /* a second exact sum, of the inputs under each minimum */
        int32_t under = 0;
        for (int i = 0; i < FORMAT_GROUP; i++)
            under += w->minimum[i / 16] * x->values[i];
        return fmaf(-(float)under, w->offset * x->scale, sum);
    }
    return kind->has_offset ? fmaf(-w->offset, x->total, sum) : sum;
}

/* One chain for each output, over the blocks in ascending order. */
static void multiply_integer(const cpu_tile *tile)
{
    const format *kind = tile->format;
    const size_t n_groups = kind->block_weights / FORMAT_GROUP;
    memset(tile->out, 0, tile->n_inputs * CPU_TILE * sizeof(float));
    for (size_t row = 0; row < CPU_TILE; row++) {
        const uint8_t *stored = tile->weights + row * tile->row_bytes;
        for (size_t block = 0; block < tile->n_blocks; block += n_groups) {
            format_group groups[FORMAT_MAX_GROUPS];
            kind->unpack(stored + format_bytes(kind, block * FORMAT_GROUP), groups);
            for (size_t g = 0; kind->has_scale_plane && g < n_groups; g++)
                groups[g].scale = cpu_plane_scale(tile, row, block + g);
            for (size_t input = 0; input < tile->n_inputs; input++) {
                const cpu_int8_block *x = (const void *)(tile->inputs + input * tile->input_bytes);
                float *sum = &tile->out[input * CPU_TILE + row];
                for (size_t g = 0; g < n_groups; g++)
                    *sum = add_group(*sum, kind, &groups[g], &x[block + g]);
            }
        }
    }
}

/* Lane i takes columns 2i + 1 and then 2i of each block, as vdpbf16ps does. */
static void add_pairs(float *restrict lanes, const float *restrict w, const cpu_float_block *x)
{
#pragma GCC unroll 1 /* or the loop is unrolled before it can be vectorised */
    for (int i = 0; i < NUMERICS_LANES; i++)
        lanes[i] = fmaf(w[2 * i], x->even[i], fmaf(w[2 * i + 1], x->odd[i], lanes[i]));
}

/* Adds blocks [first, end) of one row to the lanes of `count` inputs. */
static void add_blocks(const cpu_tile *tile, const uint8_t *row, size_t first, size_t end,
                       const uint8_t *inputs, size_t count, float lanes[][NUMERICS_LANES])
{
    const size_t block_bytes = format_bytes(tile->format, NUMERICS_BLOCK);
    for (size_t block = first; block < end && block < tile->n_blocks; block++) {
        float w[NUMERICS_BLOCK];
        tile->format->widen(row + block * block_bytes, NUMERICS_BLOCK, w);
        for (size_t i = 0; i < count; i++)
            add_pairs(lanes[i], w,
                      (const cpu_float_block *)(inputs + i * tile->input_bytes) + block);
    }
}

/* The blocks under each scale are summed from zero, and one FMA adds each lane of that. */
static void add_scaled_blocks(const cpu_tile *tile, const uint8_t *row, const uint8_t *inputs,
                              size_t count, float lanes[][NUMERICS_LANES])
{
    const float *scale = tile->scales;
    for (size_t first = 0; first < tile->n_blocks; first += tile->blocks_per_scale, scale++) {
        float part[BATCH][NUMERICS_LANES] = {0};
        add_blocks(tile, row, first, first + tile->blocks_per_scale, inputs, count, part);
        for (size_t i = 0; i < count; i++)
            for (size_t lane = 0; lane < NUMERICS_LANES; lane++)
                lanes[i][lane] = fmaf(part[i][lane], *scale, lanes[i][lane]);
    }
}

static void multiply_float(const cpu_tile *tile)
{
    for (size_t row = 0; row < CPU_TILE; row++) {
        const uint8_t *weights = tile->weights + row * tile->row_bytes;
        for (size_t first = 0; first < tile->n_inputs; first += BATCH) {
            const size_t count = tile->n_inputs - first < BATCH ? tile->n_inputs - first : BATCH;
            const uint8_t *inputs = tile->inputs + first * tile->input_bytes;
            float lanes[BATCH][NUMERICS_LANES] = {0};
            if (tile->format->has_scale_plane)
                add_scaled_blocks(tile, weights, inputs, count, lanes);
            else
                add_blocks(tile, weights, 0, tile->n_blocks, inputs, count, lanes);
            for (size_t i = 0; i < count; i++)
                tile->out[(first + i) * CPU_TILE + row] = lanes_sum(lanes[i]);
        }
    }
}

static void decode(const cpu_tile *tile, float *out)
{
    format_decode(tile->format, tile->weights, CPU_TILE * tile->n_blocks * NUMERICS_BLOCK, out);
    for (size_t row = 0; tile->format->has_scale_plane && row < CPU_TILE; row++) {
        for (size_t block = 0; block < tile->n_blocks; block++, out += NUMERICS_BLOCK) {
            const float scale = cpu_plane_scale(tile, row, block);
            for (size_t i = 0; i < NUMERICS_BLOCK; i++)
                out[i] *= scale;
        }
    }
}

static float scaled_byte(const cpu_product *p, size_t k, size_t j)
{
    const size_t scale = p->b_kind == CPU_BYTES_IN_COLUMNS ? k / NUMERICS_BLOCK * NUMERICS_PAGE + j
                                                           : j / NUMERICS_BLOCK * NUMERICS_PAGE + k;
    return (float)((const int8_t *)p->b)[k * p->b_stride + j] * p->b_scales[scale];
}

static void accumulate(const cpu_product *p)
{
    for (size_t i = 0; i < p->m; i++) {
        float *restrict c = p->c + i * p->c_stride;
        if (p->from_zero)
            memset(c, 0, p->n * sizeof *c);
        for (size_t k = 0; k < p->k; k++) {
            const float a = p->a[i * p->a_stride + k];
            const size_t row = k * p->b_stride;
            if (p->b_kind == CPU_FLOATS)
                for (size_t j = 0; j < p->n; j++)
                    c[j] = fmaf(a, ((const float *)p->b)[row + j], c[j]);
            else if (p->b_kind == CPU_HALVES)
                for (size_t j = 0; j < p->n; j++)
                    c[j] = fmaf(a, half_to_float(((const uint16_t *)p->b)[row + j]), c[j]);
            else
                for (size_t j = 0; j < p->n; j++)
                    c[j] = fmaf(a, scaled_byte(p, k, j), c[j]);
        }
    }
}

static void widen_halves(const uint16_t *in, size_t n, float *out)
{
    format_get(FORMAT_F16)->widen((const uint8_t *)in, n, out);
}

cpu_installer CPU_INSTALL(products);
void CPU_INSTALL(products)(cpu_kernels *kernels)
{
    static const cpu_input inputs[] = {[ACTIVATION_F32] = CPU_INPUT_F32,
                                       [ACTIVATION_BF16] = CPU_INPUT_BF16,
                                       [ACTIVATION_INT8] = CPU_INPUT_INT8};
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
        const format *kind = format_get(id);
        kernels->fast[id] = (cpu_matmul){inputs[kind->activation],
                                         kind->unpack ? multiply_integer : multiply_float, 0};
        kernels->exact[id] = kind->unpack || kind->has_scale_plane ? NULL : multiply_float;
        kernels->decode[id] = decode;
    }
    kernels->accumulate = accumulate;
    kernels->widen_halves = widen_halves;
}
