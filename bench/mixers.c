/* Times attention, Gated DeltaNet, latent attention and its indexer through the CPU's op table, on
 * one thread, by that thread's CPU time. Each trial follows one of the FMA peak, so that both see
 * the same clock. Usage: bench_mixers [attend|deltanet|latent|all [TIER]] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/quantised_page.h"
#include "base/size.h"
#include "core_limits.h"
#include "format/scalar.h"

#define COLD_BYTES (512 * MIB) /* far more than the caches hold */
enum {
    DEPTH = 16384,
    PAGES = DEPTH / NUMERICS_PAGE,
    MOST_ROWS = 512,
    MOST_FLOATS = MOST_ROWS * 8192, /* in any input */
    TRIALS = 15,
};

typedef struct {
    backend *cpu;
    cpu_tier tier;
    uint8_t *cold; /* pages and states, which trials take in turn */
    size_t used;
    float *source, *in, *other, *out; /* ops may destroy the last three */
    int32_t *lists;
    backend_buffer *table[PAGES];
    backend_row rows[MOST_ROWS];
    double read_rate; /* bytes a second */
} bench;

typedef struct workload {
    const char *name;
    void (*run)(bench *b, const struct workload *work);
    size_t n_rows, page_bytes, state_bytes;
    double operations, bytes; /* f32 multiplications or FMAs; and what must cross the memory bus */
    backend_heads heads;
    bool quantised;
    backend_deltanet deltanet;
    backend_latent_rows at;
} workload;

static uint8_t *take_cold(bench *b, size_t bytes)
{
    if (b->used + bytes > COLD_BYTES)
        b->used = 0;
    b->used += bytes;
    return b->cold + b->used - bytes;
}

static double measure_reads(bench *b)
{
    double rates[TRIALS];
    for (size_t trial = 0; trial < TRIALS; trial++)
        rates[trial] = core_read_rate(take_cold(b, 32 * MIB), 32 * MIB);
    return median(rates, TRIALS);
}

/* ---- The ops ---- */

static backend_ref ref(void *address)
{
    return (backend_ref){address, 0};
}

static void run_attend(bench *b, const workload *work)
{
    b->cpu->ops->attend(b->cpu, &(op_attend){.out = ref(b->out),
                                             .q = ref(b->in),
                                             .rows = ref(b->rows),
                                             .n_rows = work->n_rows,
                                             .heads = work->heads,
                                             .n_positions = DEPTH,
                                             .quantised = work->quantised});
}

static void run_deltanet(bench *b, const workload *work)
{
    float rates[DELTANET_MAX_DIM];
    for (size_t i = 0; i < COUNT_OF(rates); i++)
        rates[i] = -0.1f;
    b->cpu->ops->deltanet(b->cpu, &(op_deltanet){.qkv = ref(b->in),
                                                 .gates = ref(b->out),
                                                 .steps = ref(b->source),
                                                 .betas = ref(b->other),
                                                 .taps = ref(b->source),
                                                 .rates = ref(rates),
                                                 .step_bias = ref(b->source),
                                                 .norm = ref(b->source),
                                                 .rows = ref(b->rows),
                                                 .n_rows = work->n_rows,
                                                 .shape = work->deltanet,
                                                 .epsilon = 1e-6f});
}

static void run_select(bench *b, const workload *work)
{
    b->cpu->ops->select_keys(b->cpu, &(op_select_keys){work->at, ref(b->in), ref(b->other)});
}

static void run_latents(bench *b, const workload *work)
{
    b->cpu->ops->attend_latents(b->cpu,
                                &(op_attend_latents){work->at, ref(b->out), ref(b->in), 0.1f});
}

/* Gives the rows, which end at DEPTH, their inputs, and pages or a state that no cache holds. */
static void set_stage(bench *b, const workload *work)
{
    for (size_t i = 0; i < PAGES; i++)
        b->table[i] = (backend_buffer *)take_cold(b, work->page_bytes);
    backend_buffer *before = (backend_buffer *)take_cold(b, work->state_bytes);
    backend_buffer *after = (backend_buffer *)take_cold(b, work->state_bytes);
    for (size_t i = 0; i < work->n_rows; i++)
        b->rows[i] = (backend_row){(backend_buffer *)b->table, (int32_t)(DEPTH - work->n_rows + i),
                                   (int32_t)i, i ? after : before, after};
    const size_t row_floats = work->at.n_rows ? 32768 : 8192;
    memcpy(b->in, b->source + 1, work->n_rows * row_floats * sizeof(float));
    memcpy(b->out, b->source + 2, work->n_rows * row_floats * sizeof(float));
}

static void report(bench *b, const workload *work)
{
    double seconds[TRIALS], shares[TRIALS];
    for (size_t trial = 0; trial < TRIALS; trial++) {
        set_stage(b, work);
        const double peak = core_fma_rate(b->tier), began = thread_seconds();
        work->run(b, work);
        seconds[trial] = thread_seconds() - began;
        shares[trial] = work->operations / seconds[trial] / peak;
    }
    uint32_t hash = 0; /* so that two builds, or two tiers, can be seen to agree */
    for (size_t i = 0; i < work->n_rows * 4096; i++)
        hash = hash * 31 + float_bits(b->out[i]);
    const double taken = median(seconds, TRIALS);
    printf("%-26s%5zu%10.0f%8.1f%7.0f%%%7.1f%7.0f%%  %08x\n", work->name, work->n_rows, 1e6 * taken,
           1e-9 * work->operations / taken, 100 * median(shares, TRIALS),
           1e-9 * work->bytes / taken, 100 * work->bytes / taken / b->read_rate, hash);
}

static double keys_seen(size_t n_rows)
{
    return (double)n_rows * (DEPTH - (double)(n_rows - 1) / 2);
}

static void time_attention(bench *b, const char *name, backend_heads heads, bool quantised)
{
    static const size_t counts[] = {1, 4, 24};
    const size_t page =
        quantised ? 2 * heads.n_kv_heads * quantised_side_bytes((uint32_t)heads.head_dim)
                  : b->cpu->ops->page_bytes(b->cpu, 2 * heads.n_kv_heads * heads.head_dim);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        report(b, &(workload){name, run_attend, counts[i], page,
                              .operations = keys_seen(counts[i]) *
                                            (double)(2 * heads.n_heads * heads.head_dim),
                              .bytes = (double)(PAGES * page), .heads = heads,
                              .quantised = quantised});
}

/* Each element of the state takes a multiplication and three FMAs. It is read, and then written to
 * another place, which the cache reads first. */
static void time_deltanet(bench *b, const char *name, backend_deltanet shape)
{
    static const size_t counts[] = {1, 4, MOST_ROWS};
    const size_t state = deltanet_state_bytes(&shape);
    const size_t elements = shape.n_value_heads * shape.key_dim * shape.value_dim;
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        report(b, &(workload){name, run_deltanet, counts[i], .state_bytes = state,
                              .operations = (double)(4 * elements * counts[i]),
                              .bytes = (double)(2 * state), .deltanet = shape});
}

static void time_latents(bench *b, backend_latent latent, backend_indexer indexer)
{
    static const size_t counts[] = {1, 16};
    const size_t width = latent.rank + latent.rotary_dim;
    const double for_a_key = (double)(latent.n_heads * (width + latent.rank));
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const size_t n = counts[i];
        workload work = {
            .n_rows = n,
            .page_bytes = b->cpu->ops->page_bytes(b->cpu, width + indexer.head_dim),
            .at = {ref(b->rows), ref(b->source), n, 0, latent, indexer, ref(b->lists), DEPTH}};
        work.name = "GLM-5.2 indexer";
        work.run = run_select;
        work.operations = keys_seen(n) * (double)(indexer.n_heads * indexer.head_dim);
        work.bytes = (double)(DEPTH * indexer.head_dim * sizeof(uint16_t));
        report(b, &work);
        work.name = "GLM-5.2 latents";
        work.run = run_latents;
        work.operations = (double)(n * indexer.top_k) * for_a_key;
        work.bytes = (double)(size_min(n * indexer.top_k, DEPTH) * width * sizeof(uint16_t));
        report(b, &work);
    }
}

/* As halves, from 1/4 to 1 and of either sign; as floats, smaller. */
static void fill(bench *b)
{
    uint64_t state = 1;
    for (size_t at = 0; at < COLD_BYTES; at += sizeof state) {
        state = state * 6364136223846793005u + 1;
        const uint64_t halves = 0x3400340034003400 + ((state ^ state >> 29) & 0x87ff87ff87ff87ff);
        memcpy(b->cold + at, &halves, sizeof halves);
    }
    for (size_t i = 0; i < MOST_FLOATS + 2; i++) {
        state = state * 6364136223846793005u + 1;
        b->source[i] = (float)(int32_t)(state >> 32) * 0x1p-32f;
    }
    memcpy(b->other, b->source + 1, MOST_FLOATS * sizeof(float));
}

static bool is_wanted(const char *wanted, const char *name)
{
    return !strcmp(wanted, "all") || !strcmp(wanted, name);
}

int main(int argc, char **argv)
{
    const char *wanted = argc > 1 ? argv[1] : "all";
    cpu_options options = {.tier = core_find_tier(argc > 2 ? argv[2] : NULL)};
    if (options.tier == CPU_PORTABLE) {
        fputs("TIER must be a vector tier that this CPU has\n", stderr);
        return 2;
    }
    const backend_limits limits = {.rows = MOST_ROWS,
                                   .heads = 32,
                                   .group = 8,
                                   .head_dim = 256,
                                   .context = DEPTH,
                                   .latent = {64, 512, 192, 64, 256, true},
                                   .indexer = {32, 128, 2048, true},
                                   .deltanet = {16, 32, 128, 128, 4, false}};
    bench b = {.tier = options.tier,
               .cold = mem_alloc(NULL, COLD_BYTES, 1),
               .source = mem_alloc(NULL, MOST_FLOATS + 2, sizeof(float)),
               .in = mem_alloc(NULL, MOST_FLOATS, sizeof(float)),
               .other = mem_alloc(NULL, MOST_FLOATS, sizeof(float)),
               .out = mem_alloc(NULL, MOST_FLOATS, sizeof(float)),
               .lists = mem_alloc(NULL, MOST_ROWS * limits.indexer.top_k, sizeof(int32_t))};
    weir_error why;
    if (!b.cold || !b.source || !b.in || !b.other || !b.out || !b.lists ||
        team_open(&options.team, NULL, 1, &why) != WEIR_OK ||
        cpu_open(&b.cpu, NULL, &options, &why) != WEIR_OK ||
        b.cpu->ops->reserve(b.cpu, &limits, &why) != WEIR_OK) {
        fputs("out of memory\n", stderr);
        return 1;
    }
    fill(&b);
    b.read_rate = measure_reads(&b);
    printf("%s, one thread, at depth %d. Limits: %.1f GFMA/s, and reads of %.1f GB/s.\n"
           "op                         rows        us  GFMA/s of peak   GB/s of reads  outputs\n",
           cpu_tier_name(b.tier), DEPTH, 1e-9 * core_fma_rate(b.tier), 1e-9 * b.read_rate);
    if (is_wanted(wanted, "attend")) {
        const backend_heads qwen3 = {32, 4, 128, 0}, qwen35 = {16, 2, 256, 0};
        time_attention(&b, "Qwen3-30B attention", qwen3, false);
        time_attention(&b, "  with q8_0 pages", qwen3, true);
        time_attention(&b, "Qwen3.5-35B attention", qwen35, false);
        time_attention(&b, "  with q8_0 pages", qwen35, true);
    }
    if (is_wanted(wanted, "latent"))
        time_latents(&b, limits.latent, limits.indexer);
    if (is_wanted(wanted, "deltanet")) /* last, since it writes floats over the pages' halves */
        time_deltanet(&b, "Qwen3.5-35B DeltaNet", limits.deltanet);
    b.cpu->ops->close(b.cpu);
    team_close(options.team);
    return 0;
}
