/* Gated FFNs, dense or routed: one product for gate and up, and one for down, in waves of rows. */
#include "backend/cuda/integer_products.h"
#include "backend/cuda/kernels/lists.h"

/* An entry's word in a list, and its share of the lists that are full. */
enum { LISTED_BYTES = sizeof(uint32_t) + 1 };
_Static_assert(sizeof(product_list) <= PRODUCT_LIST_ENTRIES, "a byte for each entry pays for it");

typedef struct {
    product paired, down; /* of the rows still to come, but for their numbers and the scratch */
    size_t n_experts;     /* 0 if it is dense */
} ffn_job;

size_t card_lists_bytes(size_t n_experts)
{
    return n_experts * sizeof(product_list);
}

/* With the hidden values as floats. */
static size_t row_bytes(size_t columns, size_t width, size_t n_entries, bool rotated)
{
    return n_entries * (LISTED_BYTES + width * sizeof(float)) +
           size_max(card_input_bytes(columns, rotated),
                    n_entries * card_input_bytes(width, rotated));
}

size_t card_ffn_row_bytes(const backend_limits *limits)
{
    return size_max(row_bytes(limits->columns, limits->ffn_width, 1, true),
                    row_bytes(limits->columns, limits->expert_width, limits->n_chosen, true));
}

static bool is_rotated(const ffn_job *job)
{
    const product_matrix *pair = job->paired.matrices;
    return (pair[0].traits | pair[1].traits | job->down.matrices[0].traits) & TRAIT_ROTATED;
}

static bool stays_in_int8(const cuda_card *card, const ffn_job *job)
{
    const product_matrix *gate = &job->paired.matrices[0], *up = &job->paired.matrices[1];
    return gate->format == up->format && !is_rotated(job) && card_multiplies_in_int8(card, gate) &&
           card_multiplies_in_int8(card, up) && card_multiplies_in_int8(card, job->down.matrices);
}

/* While few choices share an expert, each reads its own weights, and nothing need be sorted. */
static void size_product(product *p, size_t n_rows, size_t n_experts)
{
    const size_t n_entries = n_rows * p->n_chosen;
    p->n_inputs = (uint32_t)(n_entries / p->entries_per_input);
    if (n_experts == 0) {
        p->part_entries = (uint32_t)n_rows;
    } else if (n_entries <= n_experts) {
        p->batch = BATCH_CHOICES;
        p->n_parts = (uint32_t)n_entries;
        p->part_entries = 1;
    } else {
        p->batch = BATCH_LISTS;
        p->n_parts = (uint32_t)(n_entries / PRODUCT_LIST_ENTRIES + n_experts);
        p->part_entries = (uint32_t)size_min(n_entries, PRODUCT_LIST_ENTRIES);
    }
}

static ffn_job size_wave(ffn_job job, size_t n_rows)
{
    size_product(&job.paired, n_rows, job.n_experts);
    size_product(&job.down, n_rows, job.n_experts);
    return job;
}

static bool keeps_floats(const cuda_card *card, const ffn_job *wave)
{
    return !stays_in_int8(card, wave) || card_has_few_entries(&wave->paired);
}

static ffn_job next_wave(const cuda_card *card, const ffn_job *job, size_t n_left)
{
    const size_t columns = job->paired.columns, width = job->down.columns;
    const size_t n_entries = job->paired.n_chosen;
    const size_t room = card->scratch_bytes - card_lists_bytes(job->n_experts) - CARD_ROOM_SLACK;
    const size_t int8_bytes =
        card_quantised_bytes(columns) + n_entries * (LISTED_BYTES + card_quantised_bytes(width));
    const size_t n_rows = card_wave_rows(n_left, room, int8_bytes);
    const ffn_job wave = size_wave(*job, n_rows);
    if (!keeps_floats(card, &wave))
        return wave;
    const size_t float_bytes = row_bytes(columns, width, n_entries, is_rotated(job));
    return size_wave(*job, size_min(n_rows, card_wave_rows(n_left, room, float_bytes)));
}

static void list_choices(cuda_card *card, ffn_job *wave, card_carver *carver)
{
    lists_arguments args = {.choices = wave->down.choices,
                            .slots = wave->down.slots,
                            .n_lists = wave->down.n_parts,
                            .n_choices = wave->down.n_inputs,
                            .n_experts = (uint32_t)wave->n_experts};
    args.lists = card_carve(carver, args.n_lists * sizeof *args.lists);
    args.listed = card_carve(carver, args.n_choices * sizeof *args.listed);
    const card_shape shape = {{1},
                              size_min(size_round_up(args.n_choices, 32), LISTS_THREADS),
                              2 * wave->n_experts * sizeof(uint32_t)};
    card_launch(card, kernel_list_choices(), shape, args);
    wave->paired.lists = wave->down.lists = args.lists;
    wave->paired.listed = wave->down.listed = args.listed;
}

static void run_wave(cuda_card *card, ffn_job *wave)
{
    card_carver carver = {card->scratch, 0};
    if (wave->down.batch == BATCH_LISTS)
        list_choices(card, wave, &carver);
    if (keeps_floats(card, wave)) {
        float *hidden =
            card_carve(&carver, (size_t)wave->down.n_inputs * wave->down.columns * sizeof(float));
        wave->down.in = wave->paired.matrices[0].out = wave->paired.matrices[1].out = hidden;
    }
    const card_room room = {card->scratch + carver.used, card->scratch_bytes - carver.used};
    if (stays_in_int8(card, wave)) {
        card_multiply_integer_ffn(card, &wave->paired, &wave->down, room);
    } else {
        card_multiply(card, &wave->paired, false, room);
        card_multiply(card, &wave->down, false, room);
    }
}

static void run_job(cuda_card *card, ffn_job *job, size_t n_left)
{
    while (n_left > 0) {
        ffn_job wave = next_wave(card, job, n_left);
        run_wave(card, &wave);
        const size_t n_rows = wave.paired.n_inputs;
        n_left -= n_rows;
        job->paired.in += n_rows * job->paired.columns;
        if (job->n_experts) {
            job->paired.choices = job->down.choices += n_rows * job->down.n_chosen;
            job->down.sums += n_rows * NUMERICS_BLOCK;
        } else {
            job->down.matrices[0].out += n_rows * job->down.matrices[0].rows;
        }
    }
}

static ffn_job describe_ffn(const cuda_card *card, const backend_ffn *ffn, backend_ref in,
                            size_t n_chosen)
{
    ffn_job job = {.paired = card_dense_product(card, card_address(in), 0, ffn->gate.columns),
                   .down = card_dense_product(card, NULL, 0, ffn->down.columns)};
    job.paired.emit = EMIT_PAIRED;
    job.paired.n_matrices = 2;
    job.paired.matrices[0] = card_describe_matrix(&ffn->gate, NULL);
    job.paired.matrices[1] = card_describe_matrix(&ffn->up, NULL);
    job.paired.entries_per_input = job.paired.n_chosen = job.down.n_chosen = (uint32_t)n_chosen;
    job.down.n_matrices = 1;
    job.down.matrices[0] = card_describe_matrix(&ffn->down, NULL);
    return job;
}

void card_op_ffn(backend *self, const op_ffn *op)
{
    cuda_card *card = (cuda_card *)self;
    ffn_job job = describe_ffn(card, &op->ffn, op->in, 1);
    job.down.matrices[0].out = card_address(op->out);
    job.down.emit = op->accumulate ? EMIT_ADD : EMIT_STORE;
    job.down.scale = op->scale;
    run_job(card, &job, op->n_rows);
}

void card_op_slot_experts(backend *self, const op_slot_experts *op)
{
    cuda_card *card = (cuda_card *)self;
    ffn_job job = describe_ffn(card, &op->ffn, op->in, op->n_chosen);
    job.n_experts = op->n_experts;
    job.paired.choices = job.down.choices = card_address(op->choices);
    job.paired.slots = job.down.slots = card_address(op->slots);
    job.down.emit = EMIT_SUMS;
    job.down.sums = card_address(op->sums);
    job.down.n_sum_rows = (uint32_t)op->n_rows;
    job.down.overflowed = card->overflowed;
    run_job(card, &job, op->n_rows);
}
