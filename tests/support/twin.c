#include "support/twin.h"

#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "base/clock.h"
#include "format/scalar.h"

/* Either host memory or a buffer on each side. */
struct twin_holding {
    twin_holding *next;
    void *host;
    twin_buffer buffer;
};

static void hold(twin *pair, twin_holding held)
{
    held.next = pair->holdings;
    pair->holdings = testing_alloc(1, sizeof held);
    *pair->holdings = held;
}

static void finish(twin *pair, int side)
{
    weir_error why;
    REQUIRE_OK(backend_finish(pair->on[side], &why), why);
}

const char *twin_device_name(void)
{
    const char *name = getenv("WEIR_TEST_DEVICE");
    return name ? name : "emulated";
}

bool twin_is_real(void)
{
    return strcmp(twin_device_name(), "emulated") != 0;
}

static void open_cpu(twin *pair, bool exact)
{
    weir_error why;
    REQUIRE_OK(team_open(&pair->team, NULL, twin_is_real() ? 4 : 1, &why), why);
    cpu_options options = {.team = pair->team, .tier = CPU_TIER_COUNT - 1, .exact = exact};
    while (!cpu_tier_present(options.tier))
        options.tier--;
    REQUIRE_OK(cpu_open(&pair->on[TWIN_CPU], NULL, &options, &why), why);
}

/* The folder above the test programs. */
const char *twin_plugin_folder(void)
{
    static char program[4096];
    memset(program, 0, sizeof program);
    REQUIRE(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    return dirname(dirname(program));
}

static void open_device(twin *pair, const char *name, const plugin_options *options)
{
    weir_error why;
    REQUIRE_OK(plugin_open(&pair->on[TWIN_DEVICE], &pair->facts, twin_plugin_folder(), name,
                           options, &why),
               why);
}

twin *twin_open(const twin_options *options)
{
    weir_error why;
    twin *pair = testing_alloc(1, sizeof *pair);
    pair->seed = 1;
    open_cpu(pair, options->exact);
    open_device(pair, options->device ? options->device : twin_device_name(),
                &(plugin_options){.memory_bytes = options->memory_bytes,
                                  .exact = options->exact,
                                  .native = options->native});
    for (int side = 0; side < TWIN_SIDES; side++)
        REQUIRE_OK(pair->on[side]->ops->reserve(pair->on[side], &options->limits, &why), why);
    return pair;
}

void twin_close(twin *pair)
{
    backend_finish(pair->on[TWIN_DEVICE], NULL); /* a test may have meant it to fail */
    for (twin_holding *held = pair->holdings, *next; held; held = next) {
        next = held->next;
        for (int side = 0; side < TWIN_SIDES; side++)
            pair->on[side]->ops->release(pair->on[side], held->buffer.on[side].buffer);
        free(held->host);
        free(held);
    }
    for (int side = 0; side < TWIN_SIDES; side++)
        pair->on[side]->ops->close(pair->on[side]);
    team_close(pair->team);
    free(pair);
}

/* ---- Buffers ---- */

void *twin_host(twin *pair, size_t bytes)
{
    void *host;
    REQUIRE(posix_memalign(&host, MEM_PAGE, size_max(bytes, 1)) == 0);
    hold(pair, (twin_holding){.host = host});
    return memset(host, 0, bytes);
}

twin_buffer twin_zeros(twin *pair, size_t bytes)
{
    twin_buffer buffer = {.bytes = bytes};
    for (int side = 0; side < TWIN_SIDES; side++) {
        buffer.on[side].buffer = pair->on[side]->ops->allocate(pair->on[side], bytes);
        REQUIRE(buffer.on[side].buffer);
    }
    hold(pair, (twin_holding){.buffer = buffer});
    return buffer;
}

twin_buffer twin_copy(twin *pair, const void *host, size_t bytes)
{
    const twin_buffer buffer = twin_zeros(pair, bytes);
    twin_write(pair, buffer, host);
    return buffer;
}

twin_buffer twin_floats(twin *pair, size_t count, float bound)
{
    float *values = testing_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = bound * random_float(&pair->seed);
    const twin_buffer buffer = twin_copy(pair, values, count * sizeof *values);
    free(values);
    return buffer;
}

twin_buffer twin_part(twin_buffer whole, size_t offset, size_t bytes)
{
    REQUIRE(offset + bytes <= whole.bytes);
    return (twin_buffer){
        {backend_at(whole.on[TWIN_CPU], offset), backend_at(whole.on[TWIN_DEVICE], offset)}, bytes};
}

void twin_write_side(twin *pair, twin_buffer buffer, int side, const void *host)
{
    backend *self = pair->on[side];
    self->ops->upload(self, &(op_copy){buffer.on[side], (void *)host, buffer.bytes});
    finish(pair, side);
}

void twin_write(twin *pair, twin_buffer buffer, const void *host)
{
    for (int side = 0; side < TWIN_SIDES; side++)
        twin_write_side(pair, buffer, side, host);
}

static void *download(twin *pair, twin_buffer buffer, int side, void *host)
{
    pair->on[side]->ops->download(pair->on[side], &(op_copy){buffer.on[side], host, buffer.bytes});
    finish(pair, side);
    return host;
}

void *twin_read(twin *pair, twin_buffer buffer, int side)
{
    return download(pair, buffer, side, twin_host(pair, buffer.bytes));
}

static bool floats_differ(const uint8_t *cpu, const uint8_t *device, size_t count, weir_error *how)
{
    size_t n_different = 0;
    for (size_t i = count; i-- > 0;) {
        const uint32_t a = load_u32(cpu + i * sizeof a), b = load_u32(device + i * sizeof b);
        if (a != b && !(isnan(float_from_bits(a)) && isnan(float_from_bits(b))))
            status_write(how, "%zu of %zu floats differ; [%zu] is %.9g (%08x), not %.9g (%08x)",
                         ++n_different, count, i, float_from_bits(b), b, float_from_bits(a), a);
    }
    return n_different > 0;
}

static bool bytes_differ(const uint8_t *cpu, const uint8_t *device, size_t count, weir_error *how)
{
    for (size_t i = 0; i < count; i++)
        if (cpu[i] != device[i]) {
            status_write(how, "byte %zu of %zu is %02x, not %02x", i, count, device[i], cpu[i]);
            return true;
        }
    return false;
}

void twin_compare(twin *pair, twin_buffer buffer, bool as_floats, const char *file, int line)
{
    weir_error how;
    uint8_t *cpu = download(pair, buffer, TWIN_CPU, testing_alloc(buffer.bytes, 1));
    uint8_t *device = download(pair, buffer, TWIN_DEVICE, testing_alloc(buffer.bytes, 1));
    const bool differ = as_floats ? floats_differ(cpu, device, buffer.bytes / sizeof(float), &how)
                                  : bytes_differ(cpu, device, buffer.bytes, &how);
    free(cpu);
    free(device);
    if (differ)
        testing_fail(how.message, file, line);
}

/* ---- Tables ---- */

twin_buffer twin_page_table(twin *pair, const twin_buffer *pages, size_t n_pages)
{
    const twin_buffer table = twin_zeros(pair, n_pages * sizeof(backend_buffer *));
    backend_buffer **entries = twin_host(pair, table.bytes);
    for (int side = 0; side < TWIN_SIDES; side++) {
        for (size_t i = 0; i < n_pages; i++)
            entries[i] = pages[i].on[side].buffer;
        twin_write_side(pair, table, side, entries);
    }
    return table;
}

twin_buffer twin_rows(twin *pair, const twin_row *rows, size_t n_rows)
{
    const twin_buffer table = twin_zeros(pair, n_rows * sizeof(backend_row));
    backend_row *entries = twin_host(pair, table.bytes);
    for (int side = 0; side < TWIN_SIDES; side++) {
        for (size_t i = 0; i < n_rows; i++)
            entries[i] = (backend_row){rows[i].page_table.on[side].buffer, rows[i].position,
                                       rows[i].in_batch, rows[i].state_before.on[side].buffer,
                                       rows[i].state_after.on[side].buffer};
        twin_write_side(pair, table, side, entries);
    }
    return table;
}

/* ---- Matrices ---- */

/* Matrices are drawn from this many blocks of each format, since most random bytes are refused. */
enum { RANDOM_BLOCKS = 509, MAX_BLOCK_WEIGHTS = FORMAT_MAX_GROUPS * FORMAT_GROUP };

static void store_float(const format *kind, float value, uint8_t *place)
{
    const uint32_t bits = kind->id == FORMAT_F16    ? half_from_float(value)
                          : kind->id == FORMAT_BF16 ? bf16_from_float(value)
                                                    : float_bits(value);
    memcpy(place, &bits, kind->block_bytes);
}

static bool is_usable(const format *kind, const uint8_t *block)
{
    float weights[MAX_BLOCK_WEIGHTS], largest = 0;
    format_decode(kind, block, kind->block_weights, weights);
    for (size_t i = 0; i < kind->block_weights; i++) {
        if (!isfinite(weights[i]))
            return false;
        largest = fmaxf(largest, fabsf(weights[i]));
    }
    return kind->has_scale_plane || (largest > 0x1p-6f && largest < 0.5f);
}

static void make_block(const format *kind, uint8_t *block, uint64_t *seed)
{
    if (format_is_plain_float(kind)) {
        store_float(kind, random_float(seed) / 6, block);
        return;
    }
    do
        for (size_t i = 0; i < kind->block_bytes; i++)
            block[i] = (uint8_t)(random_bits(seed) >> 24);
    while (!is_usable(kind, block));
}

static void fill_weights(twin *pair, const format *kind, uint8_t *weights, size_t bytes)
{
    const size_t unit = format_bytes(kind, size_max(kind->block_weights, FORMAT_GROUP));
    uint8_t **blocks = &pair->random_blocks[kind->id];
    if (!*blocks) {
        *blocks = twin_host(pair, RANDOM_BLOCKS * unit);
        for (size_t at = 0; at < RANDOM_BLOCKS * unit; at += kind->block_bytes)
            make_block(kind, *blocks + at, &pair->seed);
    }
    for (size_t at = 0; at < bytes; at += unit)
        memcpy(weights + at, *blocks + random_bits(&pair->seed) % RANDOM_BLOCKS * unit,
               size_min(unit, bytes - at));
}

void *twin_random_weights(twin *pair, const format *kind, size_t n_weights)
{
    uint8_t *weights = twin_host(pair, format_bytes(kind, n_weights));
    fill_weights(pair, kind, weights, format_bytes(kind, n_weights));
    return weights;
}

size_t twin_scales_bytes(const backend_matrix *shape)
{
    const backend_scales *scales = &shape->scales;
    if (!scales->format)
        return 0;
    return format_bytes(scales->format, size_divide_up(shape->rows, scales->block_rows) *
                                            size_divide_up(shape->columns, scales->block_columns));
}

void *twin_random_scales(twin *pair, const backend_matrix *shape)
{
    const size_t bytes = twin_scales_bytes(shape);
    const format *kind = shape->scales.format;
    const float largest_code = shape->format->widen ? 448 : (float)-shape->format->min_value;
    uint8_t *scales = twin_host(pair, bytes);
    for (size_t at = 0; at < bytes; at += kind->block_bytes)
        store_float(kind, (2 + random_float(&pair->seed)) / 8 / largest_code, scales + at);
    return scales;
}

backend_matrix twin_shape(format_id id, size_t rows, size_t columns)
{
    backend_matrix shape = {.format = format_get(id), .rows = rows, .columns = columns};
    if (shape.format->has_scale_plane)
        shape.scales = (backend_scales){.format = format_get(FORMAT_F32),
                                        .block_rows = shape.format->widen ? 128 : 1,
                                        .block_columns = shape.format->widen ? 128 : 64};
    return shape;
}

twin_matrix twin_load(twin *pair, backend_matrix shape, const void *weights, const void *scales)
{
    const twin_buffer resident =
        twin_zeros(pair, shape.rows * format_bytes(shape.format, shape.columns));
    const twin_buffer plane =
        shape.scales.format ? twin_copy(pair, scales, twin_scales_bytes(&shape)) : (twin_buffer){0};
    twin_matrix matrix = {{shape, shape}};
    for (int side = 0; side < TWIN_SIDES; side++) {
        matrix.on[side].weights = resident.on[side];
        matrix.on[side].scales.values = plane.on[side];
        pair->on[side]->ops->load_rows(pair->on[side], &matrix.on[side], 0, shape.rows, weights);
    }
    return matrix;
}

twin_matrix twin_random_matrix(twin *pair, backend_matrix shape)
{
    const size_t bytes = shape.rows * format_bytes(shape.format, shape.columns);
    uint8_t *weights = testing_alloc(bytes, 1);
    fill_weights(pair, shape.format, weights, bytes);
    const twin_matrix matrix = twin_load(pair, shape, weights, twin_random_scales(pair, &shape));
    free(weights);
    return matrix;
}

/* ---- Timing ---- */

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double twin_time(twin *pair, void (*queue)(twin *pair, void *context), void *context,
                 size_t n_calls)
{
    enum { WARM_ROUNDS = 4, TIMED_ROUNDS = 9 };
    double seconds[WARM_ROUNDS + TIMED_ROUNDS], *timed = seconds + WARM_ROUNDS;
    finish(pair, TWIN_DEVICE);
    for (size_t round = 0; round < COUNT_OF(seconds); round++) {
        const double start = clock_seconds();
        for (size_t call = 0; call < n_calls; call++)
            queue(pair, context);
        finish(pair, TWIN_DEVICE);
        seconds[round] = clock_seconds() - start;
    }
    qsort(timed, TIMED_ROUNDS, sizeof *timed, compare_doubles);
    return timed[TIMED_ROUNDS / 2] / (double)n_calls;
}
