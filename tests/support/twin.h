/* The CPU and a device side by side, to run an op on both and compare the bits, or to time it.
 * WEIR_TEST_DEVICE names the device's plug-in; without it, that is the emulation.
 *
 * Every function finishes its work before it returns, and fails the test if it cannot. What it
 * returns belongs to the twin, until twin_close. */
#pragma once

#include "backend/plugin.h"
#include "base/team.h"
#include "support/testing.h"

enum { TWIN_CPU, TWIN_DEVICE, TWIN_SIDES };

typedef struct twin_holding twin_holding;

typedef struct {
    backend *on[TWIN_SIDES];
    plugin_facts facts;
    uint64_t seed; /* of all that is random here; tests may draw from it too */
    thread_team *team;
    twin_holding *holdings;
    uint8_t *random_blocks[FORMAT_COUNT];
} twin;

typedef struct {
    backend_limits limits;
    bool exact, native;
    size_t memory_bytes; /* the device's ceiling, or 0 */
    const char *device;  /* or NULL for twin_device_name */
} twin_options;

twin *twin_open(const twin_options *options);
void twin_close(twin *pair);

const char *twin_device_name(void);
const char *twin_plugin_folder(void);

/* False for the emulation, which is too slow for a real model's widths. */
bool twin_is_real(void);

/* Queues an op on both sides. Its fields are written in terms of `side`:
 * TWIN_RUN(pair, gate, .values = values.on[side], .gates = gates.on[side], .n_rows = 3, ...); */
#define TWIN_RUN(pair, op, ...) TWIN_RUN_FROM(TWIN_CPU, pair, op, __VA_ARGS__)
#define TWIN_RUN_ON_DEVICE(pair, op, ...) TWIN_RUN_FROM(TWIN_DEVICE, pair, op, __VA_ARGS__)
#define TWIN_RUN_FROM(first, pair, op, ...)                                                        \
    for (int side = (first); side < TWIN_SIDES; side++)                                            \
    (pair)->on[side]->ops->op((pair)->on[side], &(op_##op){__VA_ARGS__})

/* ---- Buffers. A zeroed one means "none" on both sides. ---- */

typedef struct {
    backend_ref on[TWIN_SIDES];
    size_t bytes;
} twin_buffer;

twin_buffer twin_zeros(twin *pair, size_t bytes);
twin_buffer twin_copy(twin *pair, const void *host, size_t bytes);
twin_buffer twin_floats(twin *pair, size_t count, float bound); /* random, within the bound */
twin_buffer twin_part(twin_buffer whole, size_t offset, size_t bytes);

void twin_write(twin *pair, twin_buffer buffer, const void *host);
void twin_write_side(twin *pair, twin_buffer buffer, int side, const void *host);
void *twin_read(twin *pair, twin_buffer buffer, int side);

/* Zeroed host memory, on a page. */
void *twin_host(twin *pair, size_t bytes);

/* Both report the first difference. Among floats, any NaN equals any other. */
#define REQUIRE_SAME_FLOATS(pair, buffer) twin_compare(pair, buffer, true, __FILE__, __LINE__)
#define REQUIRE_SAME_BYTES(pair, buffer) twin_compare(pair, buffer, false, __FILE__, __LINE__)
void twin_compare(twin *pair, twin_buffer buffer, bool as_floats, const char *file, int line);

/* ---- Tables that hold each side's own pointers ---- */

twin_buffer twin_page_table(twin *pair, const twin_buffer *pages, size_t n_pages);

typedef struct {
    twin_buffer page_table;
    int32_t position, in_batch;
    twin_buffer state_before, state_after;
} twin_row;

twin_buffer twin_rows(twin *pair, const twin_row *rows, size_t n_rows); /* of backend_row */

/* ---- Matrices ---- */

typedef struct {
    backend_matrix on[TWIN_SIDES];
} twin_matrix;

/* As a file holds them: finite, and below 1 once any scale plane is applied. */
void *twin_random_weights(twin *pair, const format *kind, size_t n_weights);
void *twin_random_scales(twin *pair, const backend_matrix *shape);
size_t twin_scales_bytes(const backend_matrix *shape);

/* A shape is a matrix without references. This one has the format's usual scale plane, if any. */
backend_matrix twin_shape(format_id id, size_t rows, size_t columns);

/* Makes a resident matrix, through load_rows. It has no bias. */
twin_matrix twin_load(twin *pair, backend_matrix shape, const void *weights, const void *scales);
twin_matrix twin_random_matrix(twin *pair, backend_matrix shape);

/* ---- Timing ---- */

/* The seconds that the device takes for what one call of `queue` gives it: a median, after enough
 * rounds for graphs to form. A round is `n_calls` calls and one wait, of about 10 us on a card. */
double twin_time(twin *pair, void (*queue)(twin *pair, void *context), void *context,
                 size_t n_calls);
