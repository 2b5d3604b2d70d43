/* Matmul over the float formats, from the file's bytes or from a panel. */
#include "backend/cpu/vector/float_dot.h"

cpu_installer CPU_INSTALL(float);

#ifdef CPU_HAS_BF16

static void multiply_native_bf16(const cpu_tile *tile)
{
    multiply(tile, WEIGHTS_NATIVE_BF16);
}

void CPU_INSTALL(float)(cpu_kernels *kernels)
{
    kernels->fast[FORMAT_BF16] = (cpu_matmul){CPU_INPUT_PACKED_BF16, multiply_native_bf16, 0};
}

#else

/* The inputs for which widening the weights once pays. */
enum { PANEL_FROM = 16, FP8_PANEL_FROM = 20 };

static void multiply_panel(const cpu_tile *tile)
{
    cpu_tile panel = *tile;
    panel.weights = tile->panel;
    panel.row_bytes = tile->n_blocks * NUMERICS_BLOCK * sizeof(float);
    if (tile->format->has_scale_plane)
        multiply_tall(&panel, WEIGHTS_SCALED_PANEL, CPU_TILE * tile->row_bytes);
    else
        multiply_tall(&panel, WEIGHTS_PANEL, CPU_TILE * tile->row_bytes);
}

CPU_INLINE void multiply_through_panel(const cpu_tile *shared, weight_kind kind)
{
    const cpu_tile tile = *shared;
    float *out = (float *)tile.panel;
    for (size_t row = 0; row < CPU_TILE; row += PANEL_ROWS) {
        for (size_t at = 0; at < tile.row_bytes; at += part_bytes(kind)) {
            CPU_UNROLL
            for (size_t r = 0; r < PANEL_ROWS; r++, out += 2 * VEC_LANES) {
                const uint8_t *pairs = tile.weights + (row + r) * tile.row_bytes + at;
                const vec_float odd = load_weights(kind, pairs, true),
                                even = load_weights(kind, pairs, false);
                vec_store(out, odd);
                vec_store(out + VEC_LANES, even);
            }
        }
    }
    multiply_panel(shared);
}

CPU_INLINE void multiply_either_way(const cpu_tile *tile, weight_kind kind)
{
    if (tile->n_inputs < PANEL_FROM)
        multiply(tile, kind);
    else
        multiply_through_panel(tile, kind);
}

static void multiply_f32(const cpu_tile *tile)
{
    multiply_either_way(tile, WEIGHTS_F32);
}

static void multiply_f16(const cpu_tile *tile)
{
    multiply_either_way(tile, WEIGHTS_F16);
}

static void multiply_bf16(const cpu_tile *tile)
{
    multiply(tile, WEIGHTS_BF16);
}

/* Gives the tile a copy of its one input times 256, in its panel. False if that is not finite. */
static bool enlarge_input(cpu_tile *tile)
{
    const float *in = (const float *)tile->inputs;
    float *out = (float *)tile->panel;
    const size_t n = tile->n_blocks * NUMERICS_BLOCK;
    vec_bits carries = {0}; /* out of the exponent */
    for (size_t i = 0; i < n; i += VEC_LANES) {
        const vec_float enlarged = 256 * vec_load(in + i);
        carries |= ((vec_bits)enlarged & 0x7f800000) + 0x00800000;
        vec_store(out + i, enlarged);
    }
    tile->inputs = tile->panel;
    uint32_t any = 0;
    for (int lane = 0; lane < VEC_LANES; lane++)
        any |= carries[lane];
    return !(any >> 31);
}

/* Moving a power of two from the weights to the input changes no product. */
static void multiply_fp8_by_one(const cpu_tile *tile)
{
    cpu_tile enlarged = *tile;
    if (enlarge_input(&enlarged))
        multiply_one(&enlarged, WEIGHTS_SMALL_FP8);
    else
        multiply_one(tile, WEIGHTS_FP8);
}

/* Widening FP8 costs as much as four inputs, so every count has a register tile of its own. */
static void multiply_fp8_by_few(const cpu_tile *tile, size_t first, size_t count)
{
#define WITH_INPUTS(n)                                                                             \
    case n:                                                                                        \
        multiply_inputs(tile, WEIGHTS_FP8, CPU_TILE * tile->row_bytes, first, n);                  \
        break;
    switch (count) {
        WITH_INPUTS(2)
        WITH_INPUTS(3)
        WITH_INPUTS(4)
        WITH_INPUTS(5)
        WITH_INPUTS(6)
        WITH_INPUTS(7)
        WITH_INPUTS(8)
        WITH_INPUTS(9)
        WITH_INPUTS(10)
        WITH_INPUTS(11)
        WITH_INPUTS(MAX_INPUTS)
    default:
        break;
    }
#undef WITH_INPUTS
}

static void multiply_fp8(const cpu_tile *tile)
{
    const size_t n = tile->n_inputs;
    if (n == 1) {
        multiply_fp8_by_one(tile);
    } else if (n <= MAX_INPUTS) {
        multiply_fp8_by_few(tile, 0, n);
    } else if (n < FP8_PANEL_FROM) {
        multiply_fp8_by_few(tile, 0, n / 2);
        multiply_fp8_by_few(tile, n / 2, n - n / 2);
    } else {
        multiply_through_panel(tile, WEIGHTS_FP8);
    }
}

CPU_INLINE void decode(const cpu_tile *shared, weight_kind kind, float *out)
{
    const cpu_tile tile = *shared;
    const uint8_t *weights = tile.weights;
    const size_t stretch = is_scaled(kind) ? tile.blocks_per_scale : tile.n_blocks;
    for (size_t row = 0; row < CPU_TILE; row++) {
        for (size_t i = 0, at = 0; at < tile.n_blocks; i++, at += stretch) {
            const float scale = is_scaled(kind) ? tile.scales[i] : 1;
            for (size_t n = size_min(stretch, tile.n_blocks - at) * PARTS; n > 0; n--) {
                __builtin_prefetch(weights + READ_AHEAD, 0, 2);
                const vec_float first = load_in_order(kind, weights, false);
                const vec_float second = load_in_order(kind, weights, true);
                vec_store(out, is_scaled(kind) ? first * scale : first);
                vec_store(out + VEC_LANES, is_scaled(kind) ? second * scale : second);
                weights += part_bytes(kind);
                out += 2 * VEC_LANES;
            }
        }
    }
}

static void decode_f16(const cpu_tile *tile, float *out)
{
    decode(tile, WEIGHTS_F16, out);
}

static void decode_bf16(const cpu_tile *tile, float *out)
{
    decode(tile, WEIGHTS_BF16, out);
}

static void decode_fp8(const cpu_tile *tile, float *out)
{
    decode(tile, WEIGHTS_FP8, out);
}

void CPU_INSTALL(float)(cpu_kernels *kernels)
{
    kernels->decode[FORMAT_F16] = decode_f16;
    kernels->decode[FORMAT_BF16] = decode_bf16;
    kernels->decode[FORMAT_FP8] = decode_fp8;
    kernels->fast[FORMAT_FP8].multiply = multiply_fp8;
    kernels->exact[FORMAT_F32] = kernels->fast[FORMAT_F32].multiply = multiply_f32;
    kernels->exact[FORMAT_F16] = kernels->fast[FORMAT_F16].multiply = multiply_f16;
    kernels->exact[FORMAT_BF16] = kernels->fast[FORMAT_BF16].multiply = multiply_bf16;
}

#endif
