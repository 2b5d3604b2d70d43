/* Stores one sequence's keys and values on the CPU and attends to them, a chunk at a time. Reads q,
 * k and v from standard input, each as f32 [row][head][dim], and writes the outputs.
 * Usage: attend_rows f16|q8_0 TIER THREADS CHUNK ROWS HEADS KV_HEADS DIM WINDOW */
#include <stdio.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/quantised_page.h"
#include "base/size.h"
#include "support/testing.h"

enum { TIER_IS_ABSENT = 3 };

static backend_ref read_floats(size_t count)
{
    float *values = testing_alloc(count, sizeof *values);
    REQUIRE(fread(values, sizeof *values, count, stdin) == count);
    return (backend_ref){(backend_buffer *)values, 0};
}

static backend_ref row_of(backend_ref all, size_t row, size_t width)
{
    return backend_at(all, row * width * sizeof(float));
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 10);
    size_t numbers[7];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = strtoul(argv[3 + i], NULL, 10);
    const bool quantised = strcmp(argv[1], "q8_0") == 0;
    const size_t chunk = numbers[1], n_rows = numbers[2];
    const backend_heads heads = {numbers[3], numbers[4], numbers[5], numbers[6]};
    const size_t width = heads.n_heads * heads.head_dim;
    const size_t kv_width = heads.n_kv_heads * heads.head_dim;
    cpu_options options = {.tier = CPU_TIER_COUNT - 1};
    while (strcmp(argv[2], cpu_tier_name(options.tier)) != 0)
        REQUIRE(options.tier-- > 0);
    if (!cpu_tier_present(options.tier))
        return TIER_IS_ABSENT;

    weir_error why;
    backend *cpu;
    const backend_limits limits = {.rows = chunk,
                                   .heads = heads.n_heads,
                                   .group = heads.n_heads / heads.n_kv_heads,
                                   .head_dim = heads.head_dim};
    REQUIRE_OK(team_open(&options.team, NULL, numbers[0], &why), why);
    REQUIRE_OK(cpu_open(&cpu, NULL, &options, &why), why);
    REQUIRE_OK(cpu->ops->reserve(cpu, &limits, &why), why);

    /* A byte that was never stored would show as a NaN. */
    const size_t n_pages = size_divide_up(n_rows, NUMERICS_PAGE);
    const size_t page_bytes =
        quantised ? 2 * heads.n_kv_heads * quantised_side_bytes((uint32_t)heads.head_dim)
                  : cpu->ops->page_bytes(cpu, 2 * kv_width);
    uint8_t *pages = memset(testing_alloc(n_pages, page_bytes), 0xff, n_pages * page_bytes);
    void **table = testing_alloc(n_pages, sizeof *table);
    for (size_t i = 0; i < n_pages; i++)
        table[i] = pages + i * page_bytes;
    backend_row *rows = testing_alloc(n_rows, sizeof *rows);
    for (size_t i = 0; i < n_rows; i++)
        rows[i] = (backend_row){.page_table = (backend_buffer *)table, .position = (int32_t)i};

    const backend_ref q = read_floats(n_rows * width), k = read_floats(n_rows * kv_width);
    const backend_ref v = read_floats(n_rows * kv_width);
    const backend_ref out = {testing_alloc(n_rows * width, sizeof(float)), 0};
    for (size_t first = 0; first < n_rows; first += chunk) {
        const size_t count = size_min(chunk, n_rows - first);
        const backend_ref own = {(backend_buffer *)(rows + first), 0};
        cpu->ops->store_keys(cpu, &(op_store_keys){.k = row_of(k, first, kv_width),
                                                   .v = row_of(v, first, kv_width),
                                                   .rows = own,
                                                   .n_rows = count,
                                                   .heads = heads,
                                                   .quantised = quantised});
        cpu->ops->attend(cpu, &(op_attend){row_of(out, first, width), row_of(q, first, width), own,
                                           count, 0, heads, first + count, quantised});
    }
    REQUIRE(fwrite(out.buffer, sizeof(float), n_rows * width, stdout) == n_rows * width);
    void *blocks[] = {pages, (void *)table, rows, q.buffer, k.buffer, v.buffer, out.buffer};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
    cpu->ops->close(cpu);
    team_close(options.team);
    return 0;
}
