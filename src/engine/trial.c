#include "engine/trial.h"

#include <stdio.h>
#include <string.h>

#include "engine/trial_pair.h"
#include "model/state.h"

enum {
    MANY_ROWS = 40,       /* enough for the kernels of a prompt */
    FIRST_POSITION = 490, /* so that those rows cross from one span to the next */
    N_PAGES = (FIRST_POSITION + MANY_ROWS) / NUMERICS_PAGE + 1,
    CUT_ROWS = 64,
    CUT_WIDTH = 256, /* whole blocks of any format */
    CUT_TOP_K = 16,
    CUT_HEADS = 2,
    MOST_KINDS = 256,
};

/* What makes one use of an op differ from another. */
typedef struct {
    const char *op;
    size_t traits[4];
} op_kind;

typedef struct {
    trial_pair pair;
    const model_decoder *decoder;
    bool is_native;
    size_t n_rows;
    op_kind tried[MOST_KINDS];
    size_t n_tried;
} trial;

static bool is_new(trial *t, op_kind kind)
{
    for (size_t i = 0; i < t->n_tried; i++)
        if (t->tried[i].op == kind.op &&
            memcmp(t->tried[i].traits, kind.traits, sizeof kind.traits) == 0)
            return false;
    if (t->n_tried < MOST_KINDS)
        t->tried[t->n_tried++] = kind;
    return t->pair.status == WEIR_OK;
}

/* ---- Products ---- */

static const format *format_of(const resident_item *item)
{
    return item->packed_as ? item->packed_as : item->source.format;
}

static size_t storage_of(const resident_item *item)
{
    return item->source.scales.block_columns * FORMAT_COUNT + format_of(item)->id;
}

/* Until the next comparison. */
static void allow_rounding_over(trial *t, const resident_item *item)
{
    t->pair.may_round |= t->is_native && format_of(item)->activation == ACTIVATION_BF16;
}

static void compare_over(trial *t, const char *op, const resident_item *item)
{
    char what[64];
    snprintf(what, sizeof what, "%s over %s", op, format_of(item)->name);
    trial_compare(&t->pair, what);
}

/* Returns NULL for a matrix that the layer lacks. */
static const resident_item *item_of(const trial *t, const backend_matrix *matrix)
{
    for (size_t i = 0; matrix->rows && i < t->decoder->n_items; i++)
        if (t->decoder->items[i].out == &matrix->weights)
            return &t->decoder->items[i];
    return NULL;
}

static void try_matmul(trial *t, const backend_matrix *matrix, bool exact)
{
    const resident_item *item = item_of(t, matrix);
    if (!item || !is_new(t, (op_kind){"matmul", {storage_of(item), matrix->columns, exact}}))
        return;
    if (!exact)
        allow_rounding_over(t, item);
    trial_pair *pair = &t->pair;
    const trial_matrix cut = trial_cut(pair, *item, CUT_ROWS, SIZE_MAX);
    const trial_buffer in = trial_floats(pair, t->n_rows * matrix->columns);
    const trial_buffer out = trial_floats(pair, t->n_rows * CUT_ROWS);
    TRIAL_RUN(pair, matmul, .in = in.on[side], .n_rows = t->n_rows, .n_matrices = 1,
              .matrices = {cut.on[side]}, .out = {out.on[side]}, .scale = 0.5f, .accumulate = true,
              .exact = exact);
    compare_over(t, "a matrix product", item);
}

static void try_matmul_heads(trial *t, const backend_matrix *matrix, bool transposed)
{
    const resident_item *item = item_of(t, matrix);
    if (!item ||
        !is_new(t, (op_kind){"matmul_heads", {storage_of(item), matrix->columns, transposed}}))
        return;
    if (!transposed)
        allow_rounding_over(t, item);
    trial_pair *pair = &t->pair;
    const trial_matrix cut = trial_cut(pair, *item, CUT_ROWS, SIZE_MAX);
    const size_t n_own = cut.on[SIDE_HOST].rows / CUT_HEADS;
    const size_t longest = size_max(n_own, matrix->columns);
    const trial_buffer in = trial_floats(pair, t->n_rows * CUT_HEADS * longest);
    const trial_buffer out = trial_floats(pair, t->n_rows * CUT_HEADS * longest);
    TRIAL_RUN(pair, matmul_heads, .out = out.on[side], .in = in.on[side], .n_rows = t->n_rows,
              .n_heads = CUT_HEADS, .in_stride = longest, .matrix = cut.on[side],
              .row_stride = n_own, .n_own = n_own, .transposed = transposed);
    compare_over(t, "a product for each head", item);
}

static bool is_new_ffn(trial *t, const char *op, const resident_item items[EXPERT_MATRICES])
{
    return is_new(t,
                  (op_kind){op, {storage_of(items), storage_of(items + 1), storage_of(items + 2)}});
}

static void cut_ffn(trial *t, const resident_item items[EXPERT_MATRICES], backend_ffn *on_sides)
{
    for (size_t i = 0; i < EXPERT_MATRICES; i++)
        allow_rounding_over(t, &items[i]);
    const trial_matrix gate = trial_cut(&t->pair, items[EXPERT_GATE], CUT_WIDTH, CUT_WIDTH);
    const trial_matrix up = trial_cut(&t->pair, items[EXPERT_UP], CUT_WIDTH, CUT_WIDTH);
    const trial_matrix down = trial_cut(&t->pair, items[EXPERT_DOWN], CUT_WIDTH, CUT_WIDTH);
    for (model_side side = 0; side < SIDE_COUNT; side++)
        on_sides[side] = (backend_ffn){gate.on[side], up.on[side], down.on[side]};
}

static void try_ffn(trial *t, const backend_ffn *whole)
{
    if (!whole->gate.rows)
        return;
    const resident_item items[] = {*item_of(t, &whole->gate), *item_of(t, &whole->up),
                                   *item_of(t, &whole->down)};
    if (!is_new_ffn(t, "ffn", items))
        return;
    backend_ffn ffn[SIDE_COUNT];
    cut_ffn(t, items, ffn);
    const trial_buffer in = trial_floats(&t->pair, t->n_rows * CUT_WIDTH);
    const trial_buffer out = trial_floats(&t->pair, t->n_rows * CUT_WIDTH);
    TRIAL_RUN(&t->pair, ffn, out.on[side], in.on[side], t->n_rows, ffn[side], 1, true);
    compare_over(t, "an FFN", items);
}

/* On the device, a slot is the expert's cut matrices, gathered end to end. */
static trial_buffer fill_slot(trial *t, backend_ffn *ffn)
{
    backend *device = t->pair.sides[SIDE_DEVICE];
    backend_matrix *matrices[] = {&ffn->gate, &ffn->up, &ffn->down};
    const size_t part_bytes = sizeof(float[CUT_WIDTH][CUT_WIDTH]);
    const trial_buffer slot = trial_private(&t->pair, EXPERT_PARTS * part_bytes);
    for (size_t part = 0; part < EXPERT_PARTS && t->pair.status == WEIR_OK; part++) {
        backend_matrix *matrix = matrices[part % EXPERT_MATRICES];
        store_matrix shape = {matrix->format, matrix->rows, matrix->columns,
                              .scales = matrix->scales};
        backend_ref *place = part < EXPERT_MATRICES ? &matrix->weights : &matrix->scales.values;
        shape = part < EXPERT_MATRICES ? shape : store_scale_plane(&shape);
        if (!shape.format)
            continue;
        const size_t bytes =
            size_round_up(shape.rows * format_bytes(shape.format, shape.columns), 16);
        device->ops->gather(
            device,
            &(op_gather){
                backend_at(slot.on[SIDE_DEVICE], part * part_bytes), *place, {0}, 1, bytes, bytes});
        *place = (backend_ref){.offset = part * part_bytes};
    }
    return slot;
}

/* Every row chooses one expert, the same. */
static void try_experts(trial *t, const store_layer *layer)
{
    const store_matrix *stored = layer->experts->matrices;
    const resident_item items[] = {
        {.source = stored[0]}, {.source = stored[1]}, {.source = stored[2]}};
    if (!is_new_ffn(t, "experts", items))
        return;
    trial_pair *pair = &t->pair;
    backend_ffn ffn[SIDE_COUNT];
    cut_ffn(t, items, ffn);
    const trial_buffer slot = fill_slot(t, &ffn[SIDE_DEVICE]);
    const trial_buffer table = trial_private(pair, sizeof(backend_ref));
    trial_write(pair, table, SIDE_DEVICE, &slot.on[SIDE_DEVICE], sizeof(backend_ref));
    const trial_buffer choices = trial_private(pair, sizeof(backend_choice[MANY_ROWS]));
    for (model_side side = 0; side < SIDE_COUNT; side++) {
        backend_choice listed[MANY_ROWS];
        for (int32_t row = 0; row < MANY_ROWS; row++)
            listed[row] = (backend_choice){side == SIDE_HOST ? row : 0, 0.3f};
        trial_write(pair, choices, side, listed, sizeof listed);
    }
    const trial_buffer in = trial_floats(pair, t->n_rows * CUT_WIDTH);
    const trial_buffer out = trial_floats(pair, t->n_rows * CUT_WIDTH);
    const trial_buffer sums = trial_zeros(pair, t->n_rows * CUT_WIDTH * sizeof(int64_t));
    const backend_expert expert = {ffn[SIDE_HOST], 0, t->n_rows};
    backend *host = pair->sides[SIDE_HOST], *device = pair->sides[SIDE_DEVICE];
    if (pair->status == WEIR_OK) {
        host->ops->experts(host, &(op_experts){sums.on[SIDE_HOST], in.on[SIDE_HOST],
                                               choices.on[SIDE_HOST], t->n_rows, &expert, 1});
        device->ops->slot_experts(device,
                                  &(op_slot_experts){sums.on[SIDE_DEVICE], in.on[SIDE_DEVICE],
                                                     choices.on[SIDE_DEVICE], table.on[SIDE_DEVICE],
                                                     t->n_rows, 1, 1, ffn[SIDE_DEVICE]});
    }
    TRIAL_RUN(pair, add_sums, .out = out.on[side], .sums = sums.on[side], .n_rows = t->n_rows,
              .width = expert.ffn.down.rows, .scale = 1, .accumulate = true);
    compare_over(t, "an expert", items);
}

/* ---- Rows ---- */

static void try_rows(trial *t)
{
    trial_pair *pair = &t->pair;
    const size_t width = t->decoder->spec.hidden, n = t->n_rows, bytes = width * sizeof(float);
    const trial_buffer in = trial_floats(pair, n * width), weight = trial_floats(pair, width);
    const trial_buffer out = trial_floats(pair, n * width), total = trial_floats(pair, n * width);
    TRIAL_RUN(pair, norm, out.on[side], in.on[side], weight.on[side], n, width, 1e-6f,
              total.on[side]);
    TRIAL_RUN(pair, gate, out.on[side], in.on[side], n, width, width, total.on[side]);
    TRIAL_RUN(pair, gather, in.on[side], total.on[side], {0}, n, bytes, bytes);
    trial_compare(pair, "norms and gates");
}

static void try_route(trial *t, const layer_spec *layer)
{
    if (!is_new(t, (op_kind){"route", {layer->n_experts, layer->n_chosen, layer->router.kind}}))
        return;
    trial_pair *pair = &t->pair;
    const trial_buffer out =
        trial_zeros(pair, t->n_rows * layer->n_chosen * sizeof(backend_choice));
    const trial_buffer scores = trial_floats(pair, t->n_rows * layer->n_experts);
    const trial_buffer bias = layer->router.kind == ROUTER_SOFTMAX
                                  ? (trial_buffer){0}
                                  : trial_floats(pair, layer->n_experts);
    TRIAL_RUN(pair, route, out.on[side], scores.on[side], t->n_rows, layer->n_experts,
              layer->n_chosen, layer->router, bias.on[side]);
    trial_compare(pair, "routing");
}

/* ---- Mixers ---- */

/* Rows of one sequence, whose earlier keys and state are zeros. */
static trial_buffer make_rows(trial *t, size_t page_size, size_t state_size)
{
    trial_pair *pair = &t->pair;
    backend_buffer *pages[SIDE_COUNT][N_PAGES];
    for (size_t i = 0; i < N_PAGES; i++) {
        const trial_buffer page = trial_private(pair, page_size);
        for (model_side side = 0; side < SIDE_COUNT; side++)
            pages[side][i] = page.on[side].buffer;
    }
    const trial_buffer table = trial_private(pair, sizeof pages[0]);
    const trial_buffer state = trial_private(pair, state_size);
    const trial_buffer rows = trial_private(pair, sizeof(backend_row[MANY_ROWS]));
    for (model_side side = 0; side < SIDE_COUNT; side++) {
        backend_row listed[MANY_ROWS];
        for (int32_t i = 0; i < MANY_ROWS; i++)
            listed[i] = (backend_row){table.on[side].buffer, FIRST_POSITION + i, i,
                                      state.on[side].buffer, state.on[side].buffer};
        trial_write(pair, table, side, (const void *)pages[side], sizeof pages[side]);
        trial_write(pair, rows, side, listed, sizeof listed);
    }
    return rows;
}

static void try_attention(trial *t, backend_heads heads)
{
    if (!is_new(t, (op_kind){"attend",
                             {heads.n_heads, heads.n_kv_heads, heads.head_dim, heads.window}}))
        return;
    trial_pair *pair = &t->pair;
    const size_t n = t->n_rows, dim = heads.head_dim, kv_width = heads.n_kv_heads * dim;
    const size_t rotary_dim = t->decoder->spec.rope.dim;
    const bool quantised = t->decoder->quantised_pages;
    const trial_buffer rows =
        make_rows(t, state_attention_page_bytes(t->decoder, pair->sides[SIDE_HOST], &heads), 0);
    const trial_buffer q = trial_floats(pair, n * heads.n_heads * dim);
    const trial_buffer out = trial_zeros(pair, n * heads.n_heads * dim * sizeof(float));
    const trial_buffer k = trial_scratch(pair, n * kv_width), v = trial_scratch(pair, n * kv_width);
    const trial_buffer norm = trial_floats(pair, dim), angles = trial_floats(pair, n * rotary_dim);
    TRIAL_RUN(pair, store_keys, q.on[side], k.on[side], v.on[side], norm.on[side], norm.on[side],
              angles.on[side], rows.on[side], n, 0, heads, rotary_dim, 1e-6f, 0.5f, quantised);
    pair->may_round = t->is_native && !quantised;
    TRIAL_RUN(pair, attend, out.on[side], q.on[side], rows.on[side], n, 0, heads,
              FIRST_POSITION + n, quantised);
    trial_compare(pair, "attention");
}

static void try_latents(trial *t, bool indexed)
{
    if (!is_new(t, (op_kind){"attend_latents", {indexed}}))
        return;
    trial_pair *pair = &t->pair;
    const backend_latent shape = t->decoder->spec.latent;
    backend_indexer indexer = t->decoder->spec.indexer;
    indexer.top_k = size_min(indexer.top_k, CUT_TOP_K);
    const size_t n = t->n_rows, width = shape.rank + shape.rotary_dim;
    const backend *host = pair->sides[SIDE_HOST];
    const trial_buffer rows =
        make_rows(t, host->ops->page_bytes(host, width + indexer.head_dim), 0);
    const trial_buffer none = {0};
    const trial_buffer angles = trial_floats(pair, n * shape.rotary_dim);
    const trial_buffer lists =
        indexed ? trial_zeros(pair, n * indexer.top_k * sizeof(int32_t)) : none;
    backend_latent_rows at[SIDE_COUNT];
    for (model_side side = 0; side < SIDE_COUNT; side++)
        at[side] = (backend_latent_rows){rows.on[side],  angles.on[side],   n, 0, shape, indexer,
                                         lists.on[side], FIRST_POSITION + n};

    const trial_buffer latents = trial_scratch(pair, n * width);
    const trial_buffer norm = trial_floats(pair, size_max(shape.rank, indexer.head_dim));
    const trial_buffer keys = indexed ? trial_scratch(pair, n * indexer.head_dim) : none;
    TRIAL_RUN(pair, store_latents, at[side], latents.on[side], norm.on[side], keys.on[side],
              norm.on[side], norm.on[side], 1e-6f, 1e-6f);
    if (indexed) {
        const trial_buffer queries = trial_scratch(pair, n * indexer.n_heads * indexer.head_dim);
        const trial_buffer weights = trial_floats(pair, n * indexer.n_heads);
        TRIAL_RUN(pair, select_keys, at[side], queries.on[side], weights.on[side]);
    }
    const trial_buffer absorbed = trial_floats(pair, n * shape.n_heads * shape.rank);
    const trial_buffer q =
        trial_scratch(pair, n * shape.n_heads * (shape.plain_dim + shape.rotary_dim));
    TRIAL_RUN(pair, attend_latents, at[side], absorbed.on[side], q.on[side], 0.2f);
    trial_compare(pair, indexed ? "latent attention with an indexer" : "latent attention");
}

static void try_deltanet(trial *t)
{
    if (!is_new(t, (op_kind){"deltanet", {0}}))
        return;
    trial_pair *pair = &t->pair;
    const backend_deltanet shape = t->decoder->spec.deltanet;
    const size_t n = t->n_rows, channels = deltanet_channels(&shape), heads = shape.n_value_heads;
    const trial_buffer rows = make_rows(t, 0, deltanet_state_bytes(&shape));
    const trial_buffer qkv = trial_scratch(pair, n * channels);
    const trial_buffer gates = trial_floats(pair, n * heads * shape.value_dim);
    const trial_buffer steps = trial_scratch(pair, n * heads),
                       betas = trial_scratch(pair, n * heads);
    const trial_buffer taps = trial_floats(pair, channels * shape.n_taps);
    const trial_buffer weights = trial_floats(pair, size_max(heads, shape.value_dim));
    TRIAL_RUN(pair, deltanet, qkv.on[side], gates.on[side], steps.on[side], betas.on[side],
              taps.on[side], weights.on[side], weights.on[side], weights.on[side], rows.on[side], n,
              0, shape, 1e-6f);
    trial_compare(pair, "Gated DeltaNet");
}

static void try_layer(trial *t, size_t layer)
{
    const layer_spec *own = &t->decoder->spec.layers[layer];
    const layer_weights *weights = &t->decoder->layers[layer];
    const latent_weights *latent = &weights->latent;
    const deltanet_weights *delta = &weights->delta;
    const backend_matrix *const projections[] = {
        &weights->q,   &weights->k,      &weights->v,      &weights->output,       &latent->q_down,
        &latent->down, &latent->index_q, &latent->index_k, &latent->index_weights, &delta->qkv,
        &delta->gate,  &delta->step,     &delta->beta};
    for (size_t i = 0; i < COUNT_OF(projections); i++)
        try_matmul(t, projections[i], false);
    try_matmul(t, &weights->router, true);
    try_matmul(t, &weights->shared_gate, true);
    try_matmul_heads(t, &latent->kv, true);
    try_matmul_heads(t, &latent->kv, false);
    try_matmul_heads(t, &latent->keys, false);
    try_matmul_heads(t, &latent->values, false);
    try_ffn(t, &weights->ffn);
    if (own->n_experts)
        try_route(t, own);
    if (own->mixer == MIXER_ATTENTION)
        try_attention(t, own->heads);
    else if (own->mixer == MIXER_LATENT)
        try_latents(t, own->index != INDEX_NONE);
    else
        try_deltanet(t);
}

weir_status trial_run(const model_decoder *decoder, thread_team *team, bool is_native,
                      weir_error *why)
{
    STATUS_TRY(decoder_reserve(decoder, N_PAGES * NUMERICS_PAGE, MANY_ROWS, why));
    trial t = {.pair = {.sides = {decoder->sides[SIDE_HOST], decoder->sides[SIDE_DEVICE]},
                        .loader = {.team = team, .budget = decoder->budget},
                        .why = why},
               .decoder = decoder,
               .is_native = is_native};
    const size_t row_counts[] = {1, MANY_ROWS};
    for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
        t.n_rows = row_counts[i];
        t.n_tried = 0;
        try_rows(&t);
        try_matmul(&t, &decoder->head, false);
        try_matmul(&t, &decoder->mtp.join, false);
        for (size_t layer = decoder->n_host_layers; layer < spec_layers_in_use(&decoder->spec);
             layer++)
            try_layer(&t, layer);
        for (size_t layer = 0; layer < spec_layers_in_use(&decoder->spec); layer++)
            if (decoder_sends_experts(decoder, layer))
                try_experts(&t, &decoder->routed[layer]);
    }
    return t.pair.status;
}
