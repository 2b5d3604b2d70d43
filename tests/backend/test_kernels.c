/* Every tier must equal the baseline build of the portable kernels, bit for bit. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "backend/cpu/interleave.h"
#include "base/float_mode.h"
#include "format/scalar.h"
#include "support/testing.h"

cpu_installer cpu_install_products_baseline, cpu_install_rowwise_baseline;

/* ANY_SCALE lets a block's scales be huge, infinite or NaN. MATCHED gives each block one byte, and
 * each input the signs of a row, for the largest sums that a code can make. */
typedef enum {
    RANDOM,
    ANY_SCALE,
    WIDE_RANGE,
    ALL_HIGHEST,
    ALL_LOWEST,
    OPPOSED,
    MATCHED,
    N_FILLS
} fill;

static cpu_kernels baseline(void)
{
    cpu_kernels kernels = {0};
    cpu_install_products_baseline(&kernels);
    cpu_install_rowwise_baseline(&kernels);
    return kernels;
}

static void require_same(const float *expected, const float *found, size_t n, const char *what)
{
    for (size_t i = 0; i < n; i++)
        if (float_bits(expected[i]) != float_bits(found[i]) &&
            !(isnan(expected[i]) && isnan(found[i])))
            fail_msg("%s: output %zu is %a, not %a", what, i, found[i], expected[i]);
}

static float *make_floats(size_t n, fill how, uint64_t *seed)
{
    float *values = testing_alloc(n, sizeof *values);
    for (size_t i = 0; i < n; i++) {
        values[i] = how <= WIDE_RANGE ? random_float(seed) : how == OPPOSED ? -3 : 3;
        if (how == WIDE_RANGE) /* whole blocks are zero, denormal or large */
            values[i] = ldexpf(values[i], (int)(i / NUMERICS_BLOCK * 37 % 170) - 155);
    }
    return values;
}

static void make_float_weights(const format *kind, uint8_t *bytes, size_t n, uint64_t *seed)
{
    if (kind->id == FORMAT_FP8) { /* every finite code, and both NaNs in the last row */
        for (size_t i = 0; i < n; i++)
            while (((bytes[i] = (uint8_t)(random_bits(seed) >> 24)) & 0x7f) == 0x7f)
                continue;
        bytes[n - 2] = 0x7f;
        bytes[n - 1] = 0xff;
        return;
    }
    for (size_t i = 0; i < n; i++) {
        const float value = ldexpf(random_float(seed), -(int)(random_bits(seed) % 24));
        const uint16_t narrow =
            kind->id == FORMAT_F16 ? half_from_float(value) : bf16_from_float(value);
        memcpy(bytes + i * kind->block_bytes,
               kind->block_bytes == 2 ? (void *)&narrow : (void *)&value, kind->block_bytes);
    }
}

/* MXFP4's largest scales are finite, but overflow in a sum. */
static bool has_usable_scales(const format *kind, const uint8_t *block)
{
    format_group groups[FORMAT_MAX_GROUPS];
    kind->unpack(block, groups);
    return fabsf(groups[0].scale) < 0x1p64f && isfinite(groups[0].offset);
}

static bool is_scale_byte(const format *kind, size_t at)
{
    if (kind->has_scale_plane)
        return false;
    if (kind->scale_at)
        return at >= (kind->id == FORMAT_Q6_K ? 192 : kind->scale_at);
    if (kind->id == FORMAT_Q4_K || kind->id == FORMAT_Q5_K || kind->id == FORMAT_IQ4_XS)
        return at < (kind->has_offset ? 16u : 8u);
    return at < (kind->id == FORMAT_MXFP4 ? 1u : kind->has_offset && !kind->zero_point ? 4u : 2u);
}

/* The extreme fills give every code its highest or its lowest value, or a grid's last or first. */
static void make_integer_weights(const format *kind, uint8_t *block, size_t n, fill how,
                                 uint64_t *seed)
{
    const bool is_signed_byte = kind->max_value == INT8_MAX;
    const size_t extreme = how == ALL_LOWEST ? (is_signed_byte ? 0x80 : 0)
                           : is_signed_byte  ? 0x7f
                                             : 0xff;
    for (size_t i = 0; i < n / kind->block_weights; i++, block += kind->block_bytes) {
        do {
            for (size_t at = 0; at < kind->block_bytes; at++)
                block[at] =
                    (uint8_t)(how <= WIDE_RANGE || is_scale_byte(kind, at) ? random_bits(seed) >> 24
                              : how == MATCHED                             ? i
                                                                           : extreme);
        } while (how != ANY_SCALE && !has_usable_scales(kind, block));
    }
}

/* A tile in the file's order, with its scales. Both start at an odd address and end where their
 * memory does, so that a sanitizer sees any read beyond them. */
static cpu_tile make_tile(const format *kind, size_t columns, size_t blocks_per_scale, fill how,
                          uint64_t *seed)
{
    const size_t n_scales = size_divide_up(columns / NUMERICS_BLOCK, blocks_per_scale);
    cpu_tile tile = {.format = kind,
                     .row_bytes = format_bytes(kind, columns),
                     .n_blocks = columns / NUMERICS_BLOCK};
    uint8_t *weights = (uint8_t *)testing_alloc(CPU_TILE * tile.row_bytes + 1, 1) + 1;
    tile.weights = tile.next = weights;
    if (kind->unpack)
        make_integer_weights(kind, weights, CPU_TILE * columns, how, seed);
    else
        make_float_weights(kind, weights, CPU_TILE * columns, seed);
    if (!kind->has_scale_plane)
        return tile;
    tile.blocks_per_scale = blocks_per_scale;
    float *scales = make_floats(kind->unpack ? CPU_TILE * n_scales : n_scales, RANDOM, seed);
    if (!kind->unpack) {
        tile.scales = scales;
        return tile;
    }
    tile.scale_row_bytes = n_scales * sizeof(float);
    uint8_t *room = testing_alloc(CPU_TILE * tile.scale_row_bytes + 1, 1);
    tile.row_scales = memcpy(room + 1, scales, CPU_TILE * tile.scale_row_bytes);
    free(scales);
    return tile;
}

static void free_tile(const cpu_tile *tile)
{
    free((void *)(tile->weights - 1));
    free((void *)tile->scales);
    if (tile->row_scales)
        free((void *)(tile->row_scales - 1));
}

static float *make_outputs(size_t n)
{
    return memset(testing_alloc(n, sizeof(float)), 0x7f, n * sizeof(float));
}

static float *decode(const cpu_kernels *kernels, const cpu_tile *tile)
{
    float *out = make_outputs(CPU_TILE * tile->n_blocks * NUMERICS_BLOCK);
    kernels->decode[tile->format->id](tile, out);
    return out;
}

static float *multiply(const cpu_kernels *kernels, bool exact, cpu_tile tile, const float *inputs)
{
    const format_id id = tile.format->id;
    const cpu_matmul matmul =
        exact ? (cpu_matmul){CPU_INPUT_F32, kernels->exact[id], 0} : kernels->fast[id];
    tile.input_bytes = tile.n_blocks * cpu_input_block_bytes(matmul.input);
    uint8_t *prepared = testing_alloc(tile.n_inputs, tile.input_bytes);
    kernels->prepare[matmul.input](inputs, tile.n_inputs * tile.n_blocks, prepared);
    tile.inputs = prepared;
    tile.out = make_outputs(tile.n_inputs * CPU_TILE);
    tile.panel = testing_alloc(cpu_panel_bytes(tile.n_blocks), 1);
    matmul.multiply(&tile);
    free(tile.panel);
    free(prepared);
    return tile.out;
}

static void require_and_free(const float *expected, float *found, size_t n, const cpu_tile *tile)
{
    char what[80];
    snprintf(what, sizeof what, "%s%s, %zu blocks by %zu inputs", tile->format->name,
             tile->interleaved ? " interleaved" : "", tile->n_blocks, tile->n_inputs);
    require_same(expected, found, n, what);
    free(found);
}

/* Decodes, and multiplies by each number of inputs that has a path of its own, in each layout. */
static void compare_matmul(const cpu_kernels *kernels, const format *kind, size_t columns,
                           size_t blocks_per_scale, fill how)
{
    const cpu_kernels specification = baseline();
    const size_t most_inputs = how == MATCHED ? CPU_TILE : 19;
    uint64_t seed = columns + how;
    cpu_tile tiles[2];
    tiles[0] = tiles[1] = make_tile(kind, columns, blocks_per_scale, how, &seed);
    const cpu_interleaving layout = {kind, tiles[0].row_bytes, kernels->fast[kind->id].lanes};
    uint8_t *laid = testing_alloc(CPU_TILE, layout.row_bytes);
    for (size_t row = 0; layout.lanes && row < CPU_TILE; row += 7) /* some in fours, some not */
        cpu_interleave_rows(&layout, laid, row, size_min(7, CPU_TILE - row),
                            tiles[0].weights + row * layout.row_bytes);
    tiles[1].weights = laid;
    tiles[1].interleaved = true;
    const cpu_tile *end = tiles + (layout.lanes ? 2 : 1);

    float *weights = decode(&specification, tiles);
    for (const cpu_tile *tile = tiles; tile < end; tile++)
        require_and_free(weights, decode(kernels, tile), CPU_TILE * columns, tile);

    float *inputs = make_floats(most_inputs * columns, how, &seed);
    for (size_t i = 0; how == MATCHED && i < CPU_TILE * columns; i++)
        inputs[i] = copysignf(3, weights[i]);
    if (how == ANY_SCALE && kind->widen) /* too large to take a factor over from the weights */
        inputs[0] = 0x1p121f;
    for (int exact = 0; exact <= (specification.exact[kind->id] != NULL); exact++) {
        tiles[0].n_inputs = most_inputs;
        float *expected = multiply(&specification, exact, tiles[0], inputs);
        for (cpu_tile *tile = tiles; tile < end; tile++) {
            for (size_t n = most_inputs; n > 1; n = size_min(n - 1, 7)) {
                tile->n_inputs = n;
                require_and_free(expected, multiply(kernels, exact, *tile, inputs), n * CPU_TILE,
                                 tile);
            }
            tile->n_inputs = 1;
            for (size_t i = 0; i < (how == MATCHED ? most_inputs : 1); i++)
                require_and_free(expected + i * CPU_TILE,
                                 multiply(kernels, exact, *tile, inputs + i * columns), CPU_TILE,
                                 tile);
        }
        free(expected);
    }
    free(inputs);
    free(weights);
    free(laid);
    free_tile(tiles);
}

static void compare_format(const cpu_kernels *kernels, const format *kind, fill how)
{
    const size_t shortest = size_max(kind->block_weights, NUMERICS_BLOCK);
    compare_matmul(kernels, kind, how == MATCHED ? 8 * shortest : shortest, 2, how);
    if (how != RANDOM && how != WIDE_RANGE)
        return;
    /* More than one panel and a part of another, with scales that straddle them. */
    const size_t columns = 1024 + size_max(shortest, 3 * shortest % 256);
    compare_matmul(kernels, kind, columns, 6, how);
    const size_t blocks_per_scale[] = {1, 2, 4, columns / NUMERICS_BLOCK};
    for (size_t i = 0; kind->has_scale_plane && i < COUNT_OF(blocks_per_scale); i++)
        compare_matmul(kernels, kind, columns, blocks_per_scale[i], how);
}

static void compare_product(const cpu_kernels *kernels, cpu_product product, uint64_t *seed)
{
    product.a_stride = product.k + 3;
    product.b_stride = product.c_stride = product.n + NUMERICS_LANES;
    const size_t n_b = product.k * product.b_stride, n_c = product.m * product.c_stride;
    float *a = make_floats(product.m * product.a_stride, RANDOM, seed);
    float *b = make_floats(n_b, RANDOM, seed), *widened = testing_alloc(n_b, sizeof *widened);
    float *expected = make_floats(n_c, RANDOM, seed), *found = testing_alloc(n_c, sizeof *found);
    uint16_t *halves = testing_alloc(n_b, sizeof *halves);
    kernels->narrow_halves(b, n_b, halves);
    kernels->widen_halves(halves, n_b, widened);
    for (size_t i = 0; i < n_b; i++)
        REQUIRE(halves[i] == half_from_float(b[i]) && widened[i] == half_to_float(halves[i]));
    memcpy(found, expected, n_c * sizeof *found);
    product.a = a;
    product.b = product.b_kind == CPU_FLOATS ? (void *)b : (void *)halves; /* or any bytes */
    product.next = product.m % 2 ? b : NULL;
    product.next_bytes = n_b;
    float *scales = make_floats((product.k + product.n) * NUMERICS_PAGE, RANDOM, seed);
    product.b_scales = scales;
    product.c = expected;
    baseline().accumulate(&product);
    product.c = found;
    kernels->accumulate(&product);
    require_same(expected, found, n_c, "accumulate");
    void *blocks[] = {a, b, widened, expected, found, halves, scales};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
}

static void compare_recurrence(const cpu_kernels *kernels, size_t n_tokens, uint64_t *seed)
{
    enum { KEYS = 64, VALUES = 96, STRIDE = 2 * KEYS + VALUES, MATRIX = KEYS * VALUES };
    const size_t n = MATRIX + n_tokens * STRIDE; /* the state, and then the tokens */
    float *before = make_floats(n, RANDOM, seed), *results[2];
    for (int side = 0; side < 2; side++) {
        float *all = results[side] = memcpy(testing_alloc(n, sizeof *all), before, n * sizeof *all);
        (side ? kernels->recur : baseline().recur)(&(cpu_recurrence){
            n_tokens == 2 ? all : before, all, all + MATRIX, all + MATRIX + KEYS,
            all + MATRIX + 2 * KEYS, STRIDE, before, before + n_tokens, n_tokens, KEYS, VALUES});
    }
    require_same(results[0], results[1], n, "recur");
    free(before);
    free(results[0]);
    free(results[1]);
}

enum { ROW = 288 };

typedef struct {
    float norm[ROW], rotate[ROW], swiglu[ROW], softmax[ROW], merge[ROW], convolve[ROW / 2];
    cpu_softmax total;
} row_results;

static row_results run_rowwise(const cpu_kernels *kernels, const float *x, const float *y)
{
    row_results out;
    kernels->norm(x, y, ROW, 1e-6f, out.norm);
    for (size_t i = 0; i < ROW; i++)
        out.rotate[i] = out.swiglu[i] = out.softmax[i] = out.merge[i] = 120 * x[i];
    out.softmax[3] = -INFINITY;
    kernels->rotate(out.rotate, y, ROW, 0.3f);
    kernels->swiglu(out.swiglu, y, ROW);
    kernels->convolve(out.convolve, y, (const float *[]){x + 1, x}, 2, ROW / 2);
    out.total = kernels->softmax(out.softmax, ROW);
    kernels->merge(&out.total, out.merge, (cpu_softmax){out.total.max + y[0], 2}, y, ROW);
    return out;
}

static void compare_rowwise(const cpu_kernels *kernels, fill how)
{
    const cpu_kernels specification = baseline();
    uint64_t seed = how;
    float *x = make_floats(ROW, how, &seed), *y = make_floats(ROW, RANDOM, &seed);
    const row_results expected = run_rowwise(&specification, x, y),
                      found = run_rowwise(kernels, x, y);
    require_same((const float *)&expected, (const float *)&found, sizeof found / sizeof(float),
                 "rowwise");
    for (size_t at = 0; at < ROW; at += CPU_TILE) {
        int64_t sums[CPU_TILE] = {0};
        REQUIRE(kernels->add_fixed(sums, x + at, 1000.1f));
        for (size_t i = 0; i < CPU_TILE; i++)
            REQUIRE(sums[i] == llrint(ldexp(x[at + i] * 1000.1f, NUMERICS_FRACTION_BITS)));
    }
    const float misfits[] = {NAN, INFINITY, 0x1p26f, -0x1p26f};
    for (size_t i = 0; i < COUNT_OF(misfits); i++) {
        x[7] = misfits[i];
        REQUIRE(!kernels->add_fixed((int64_t[CPU_TILE]){0}, x, 1));
    }
    free(x);
    free(y);
}

static void compare_all(const cpu_kernels *kernels)
{
    const float_mode mode = float_mode_enter();
    for (fill how = 0; how < N_FILLS; how++) {
        for (format_id id = 0; id < FORMAT_COUNT; id++)
            compare_format(kernels, format_get(id), how);
        compare_rowwise(kernels, how);
    }
    uint64_t seed = 1;
    for (size_t m = 1; m <= 14; m++)
        for (size_t n = NUMERICS_LANES; n <= 128; n += NUMERICS_LANES)
            for (cpu_operand kind = CPU_FLOATS; kind <= CPU_BYTES_IN_ROWS; kind++)
                compare_product(kernels,
                                (cpu_product){.b_kind = kind,
                                              .from_zero = n % 48 == 0,
                                              .m = m,
                                              .n = n,
                                              /* some are deeper than any panel */
                                              .k = n % 80 == 0 || n == 48 ? 513 + m : 5 * m},
                                &seed);
    for (size_t n_tokens = 1; n_tokens <= 3; n_tokens++)
        compare_recurrence(kernels, n_tokens, &seed);
    float_mode_set(mode);
}

/* Only the formats whose kernels an installer replaces. */
static inline void compare_changes(cpu_kernels *kernels, cpu_installer *install)
{
    const cpu_kernels before = *kernels;
    install(kernels);
    const float_mode mode = float_mode_enter();
    size_t n_changed = 0;
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
        if (kernels->fast[id].multiply == before.fast[id].multiply)
            continue;
        n_changed++;
        for (fill how = 0; how < N_FILLS; how++)
            compare_format(kernels, format_get(id), how);
    }
    float_mode_set(mode);
    REQUIRE(n_changed > 0);
}

static void compare_tier(cpu_tier tier)
{
    if (!cpu_tier_present(tier))
        SKIP("this CPU lacks the tier");
    cpu_kernels kernels;
    cpu_kernels_init(&kernels, tier);
    compare_all(&kernels);
}

TEST(portable_with_fma)
{
    compare_tier(CPU_PORTABLE);
}

TEST(avx2)
{
    compare_tier(CPU_AVX2);
}

TEST(avxvnni)
{
    compare_tier(CPU_AVXVNNI);
}

TEST(avx512)
{
    compare_tier(CPU_AVX512);
}

TEST(neon)
{
    compare_tier(CPU_NEON);
}

#ifdef __x86_64__
cpu_installer cpu_install_integer_emulated, cpu_install_float_emulated,
    cpu_install_attention_emulated, cpu_install_integer_emulatedvbmi,
    cpu_install_float_emulatedbf16, cpu_install_integer_emulatedvnni;
#endif

TEST(avxvnni_emulated)
{
    if (!cpu_tier_present(CPU_AVX2))
        SKIP("the emulation needs AVX2");
#ifdef __x86_64__
    cpu_kernels kernels;
    cpu_kernels_init(&kernels, CPU_AVX2);
    cpu_install_integer_emulatedvnni(&kernels);
    compare_all(&kernels);
#endif
}

TEST(avx512_emulated)
{
    if (!cpu_tier_present(CPU_AVX2))
        SKIP("the emulation needs AVX2");
#ifdef __x86_64__
    cpu_kernels kernels;
    cpu_kernels_init(&kernels, CPU_AVX2);
    cpu_install_integer_emulated(&kernels);
    cpu_install_float_emulated(&kernels);
    cpu_install_attention_emulated(&kernels);
    compare_all(&kernels);

    compare_changes(&kernels, cpu_install_integer_emulatedvbmi);
    compare_changes(&kernels, cpu_install_float_emulatedbf16);
#endif
}

/* The tiers agree with the specification; this holds the specification to the maths. */
TEST(specification_is_a_dot_product)
{
    enum { COLUMNS = 512, BLOCKS_PER_SCALE = 6, N_SCALES = 3 };
    const cpu_kernels kernels = baseline();
    uint64_t seed = 5;
    float *input = make_floats(COLUMNS, RANDOM, &seed), row[COLUMNS];
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
        const format *kind = format_get(id);
        cpu_tile tile = make_tile(kind, COLUMNS, BLOCKS_PER_SCALE, RANDOM, &seed);
        tile.n_inputs = 1;
        float *found = multiply(&kernels, false, tile, input);
        for (size_t r = 0; r < CPU_TILE - (kind->id == FORMAT_FP8); r++) {
            format_decode(kind, tile.weights + r * tile.row_bytes, COLUMNS, row);
            float scales[N_SCALES] = {1, 1, 1};
            if (tile.scales)
                memcpy(scales, tile.scales, sizeof scales);
            if (tile.row_scales)
                memcpy(scales, tile.row_scales + r * sizeof scales, sizeof scales);
            double exact = 0, energy = 0;
            for (size_t i = 0; i < COLUMNS; i++) {
                row[i] *= scales[i / NUMERICS_BLOCK / BLOCKS_PER_SCALE];
                exact += (double)row[i] * input[i];
                energy += (double)row[i] * row[i];
            }
            /* An int8 input errs by 1 / (127 sqrt(12)) on average; this is 4.4 times that. */
            REQUIRE(fabs(found[r] - exact) <= (kind->activation ? 0.01 : 1e-6) * sqrt(energy));
        }
        free(found);
        free_tile(&tile);
    }
    free(input);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(portable_with_fma),
        cmocka_unit_test(avx2),
        cmocka_unit_test(avxvnni),
        cmocka_unit_test(avxvnni_emulated),
        cmocka_unit_test(avx512),
        cmocka_unit_test(avx512_emulated),
        cmocka_unit_test(neon),
        cmocka_unit_test(specification_is_a_dot_product),
    };
    return RUN_TESTS(tests, argc, argv);
}
