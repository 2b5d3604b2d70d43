#include "base/float_mode.h"
#include "base/size.h"
#include "model/blocks.h"
#include "model/rope.h"

model_row *pass_rows(model_pass *pass)
{
    return pass->batch;
}

size_t pass_layers_done(const model_pass *pass)
{
    return pass->next_layer;
}

static weir_status settle(model_pass *pass, weir_status status, weir_error *why)
{
    if (status == WEIR_OK && pass->failure != WEIR_OK)
        status = status_fail(why, pass->failure, "%s", pass->why.message);
    if (status == WEIR_NUMERIC) /* a device may have run on past the layer at fault */
        status_prefix(why, pass->side == SIDE_HOST ? "%s, layer %zu" : "%s, by layer %zu",
                      pass->decoder->source->path, pass->next_layer - 1);
    if (status == WEIR_OK && pass->cancelled)
        status = status_fail(why, WEIR_CANCELLED, "cancelled");
    if (status != WEIR_OK)
        pass_abandon(pass);
    return status;
}

static weir_status check_rows(model_pass *pass, weir_error *why)
{
    pass->n_wanted = pass->n_positions = 0;
    for (size_t i = 0; i < pass->n_rows; i++) {
        const model_row *row = &pass->batch[i];
        const bool follows = row->parent == ROW_NO_PARENT
                                 ? (size_t)row->position == row->sequence->length
                                 : (size_t)row->parent < i &&
                                       pass->batch[row->parent].sequence == row->sequence &&
                                       pass->batch[row->parent].position + 1 == row->position;
        if (!follows)
            return status_fail(why, WEIR_BAD_ARGUMENT, "row %zu does not continue its sequence", i);
        if (row->sequence->is_recurrent && !(row->flags & ROW_COMMIT))
            return status_fail(why, WEIR_UNSUPPORTED, "row %zu must commit, in a recurrent model",
                               i);
        pass->n_positions = size_max(pass->n_positions, (size_t)row->position + 1);
        if (row->flags & ROW_LOGITS)
            pass->host_wanted[pass->n_wanted++] = (int32_t)i;
    }
    /* Last rows first, so that each sequence grows in one step. */
    for (const model_row *row = pass->batch + pass->n_rows; row-- > pass->batch;)
        STATUS_TRY(state_reserve(row->sequence, (size_t)row->position + 1, why));
    return WEIR_OK;
}

/* Tells the present side of the rows. */
static void place_rows(model_pass *pass)
{
    backend *device = pass->device;
    backend_row *rows = pass->host_rows + pass->side * 2 * pass->capacity;
    for (size_t i = 0; i < pass->n_rows; i++) {
        const model_row *row = &pass->batch[i];
        const side_state *state = &row->sequence->sides[pass->side];
        rows[i] = (backend_row){
            .page_table = state->table,
            .position = row->position - (row->flags & ROW_MISPLACE ? 1 : 0),
            .in_batch = (int32_t)i,
            .state_before = row->parent != ROW_NO_PARENT ? state->next_recurrent
                            : row->position              ? state->recurrent
                                                         : NULL,
            .state_after = state->next_recurrent,
        };
    }
    for (size_t i = 0; i < pass->n_wanted; i++)
        rows[pass->n_rows + i] = rows[pass->host_wanted[i]];
    device->ops->upload(device, &(op_copy){pass->rows, rows,
                                           (pass->n_rows + pass->n_wanted) * sizeof(backend_row)});
    device->ops->upload(
        device, &(op_copy){pass->wanted, pass->host_wanted, pass->n_wanted * sizeof(int32_t)});
    pass->active_rows = pass->rows;
}

static weir_status hand_over(model_pass *pass, backend_ref to, backend_ref from, size_t bytes,
                             weir_error *why)
{
    backend *host = pass->decoder->sides[SIDE_HOST], *device = pass->device;
    const size_t step = PASS_INPUT_ROWS * pass->decoder->spec.hidden * sizeof(float);
    for (size_t at = 0; at < bytes; at += step) {
        const size_t count = size_min(step, bytes - at);
        host->ops->download(host, &(op_copy){backend_at(from, at), pass->host_inputs, count});
        STATUS_TRY(backend_finish(host, why));
        device->ops->upload(device, &(op_copy){backend_at(to, at), pass->host_inputs, count});
        STATUS_TRY(backend_finish(device, why));
    }
    return WEIR_OK;
}

/* If the next layer or the head is the device's first, takes along all that outlives a layer. */
static weir_status cross_to_device(model_pass *pass, weir_error *why)
{
    const model_spec *spec = &pass->decoder->spec;
    if (decoder_side_of(pass->decoder, pass->next_layer) == pass->side)
        return WEIR_OK;
    const backend_ref residual = pass->residual, angles = pass->angles, lists = pass->lists;
    pass_enter(pass, SIDE_DEVICE);
    place_rows(pass);
    STATUS_TRY(hand_over(pass, pass->residual, residual,
                         pass->n_active * spec->hidden * sizeof(float), why));
    STATUS_TRY(
        hand_over(pass, pass->angles, angles, pass->n_rows * spec->rope.dim * sizeof(float), why));
    return hand_over(pass, pass->lists, lists, pass->n_rows * spec->indexer.top_k * sizeof(int32_t),
                     why);
}

static weir_status embed(model_pass *pass, int32_t token, float *out, weir_error *why)
{
    const store_matrix *table = &pass->decoder->embedding;
    STATUS_TRY(store_read_row(table, (size_t)token, pass->embedding_row, out, why));
    for (size_t i = 0; i < table->columns; i++)
        out[i] *= pass->decoder->spec.embedding_scale;
    return WEIR_OK;
}

/* Gives each row its embedding and its RoPE angles. */
static weir_status load_inputs(model_pass *pass, weir_error *why)
{
    enum { ROWS_AHEAD = 512 }; /* on their way from the disk, so that it never idles */
    const model_decoder *decoder = pass->decoder;
    const size_t hidden = decoder->spec.hidden, dim = decoder->spec.rope.dim;
    backend *device = pass->device;
    float *embeddings = pass->host_inputs, *angles = embeddings + PASS_INPUT_ROWS * hidden;
    for (size_t first = 0, n_expected = 0; first < pass->n_rows; first += PASS_INPUT_ROWS) {
        const size_t count = size_min(PASS_INPUT_ROWS, pass->n_rows - first);
        if (first > 0)
            STATUS_TRY(backend_finish(device, why));
        if (first > 0 && !block_goes_on(pass))
            break;
        while (pass->n_rows > 1 && n_expected < size_min(first + ROWS_AHEAD, pass->n_rows))
            store_expect_row(&decoder->embedding, (size_t)pass->batch[n_expected++].token);
        for (size_t i = 0; i < count; i++) {
            const model_row *row = &pass->batch[first + i];
            STATUS_TRY(embed(pass, row->token, embeddings + i * hidden, why));
            rope_angles(&decoder->spec.rope, decoder->frequencies, (size_t)row->position,
                        angles + i * dim);
        }
        device->ops->upload(device, &(op_copy){pass_row(pass->residual, first, hidden), embeddings,
                                               count * hidden * sizeof(float)});
        device->ops->upload(device, &(op_copy){pass_row(pass->angles, first, dim), angles,
                                               count * dim * sizeof(float)});
    }
    return WEIR_OK;
}

weir_status pass_begin(model_pass *pass, size_t n_rows, pass_watcher watcher, weir_error *why)
{
    pass->watcher = watcher;
    pass->cancelled = false;
    pass->layer_done = 0;
    pass->n_rows = pass->n_active = n_rows;
    pass->failure = WEIR_OK;
    pass->next_layer = 0;
    pass_enter(pass, decoder_side_of(pass->decoder, 0));
    weir_status status = check_rows(pass, why);
    if (status == WEIR_OK) {
        experts_grow_back_on_device(pass->decoder->experts);
        place_rows(pass);
        const float_mode mode = float_mode_enter();
        status = load_inputs(pass, why);
        float_mode_set(mode);
    }
    return settle(pass, status, why);
}

static void keep_wanted_rows(model_pass *pass)
{
    backend *device = pass->device;
    const size_t row_bytes = pass->decoder->spec.hidden * sizeof(float);
    device->ops->gather(device, &(op_gather){pass->normed, pass->residual, pass->wanted,
                                             pass->n_wanted, row_bytes, row_bytes});
    device->ops->gather(
        device,
        &(op_gather){pass->residual, pass->normed, {0}, pass->n_wanted, row_bytes, row_bytes});
    pass->n_active = pass->n_wanted;
    pass->active_rows = backend_at(pass->rows, pass->n_rows * sizeof(backend_row));
}

static weir_status run_blocks(model_pass *pass, size_t layer, weir_error *why)
{
    const model_spec *spec = &pass->decoder->spec;
    block_choose_slice(pass, layer);
    const mixer_kind mixer = spec->layers[layer].mixer;
    if (mixer == MIXER_DELTANET)
        block_deltanet(pass, layer);
    /* Of the last layer, a row that wants no logits needs only to leave its state. */
    if (layer + 1 == spec->n_layers && pass->n_wanted < pass->n_rows) {
        if (mixer == MIXER_ATTENTION)
            block_store_keys(pass, layer);
        else if (mixer == MIXER_LATENT)
            block_store_latents(pass, layer);
        keep_wanted_rows(pass);
    }
    if (pass->n_active == 0)
        return WEIR_OK;
    if (mixer == MIXER_ATTENTION)
        block_attention(pass, layer);
    else if (mixer == MIXER_LATENT)
        block_latent_attention(pass, layer);
    if (pass->cancelled)
        return WEIR_OK;
    if (spec->layers[layer].n_experts)
        return block_routed_ffn(pass, layer, why);
    block_dense_ffn(pass, layer);
    return WEIR_OK;
}

weir_status pass_run_layer(model_pass *pass, weir_error *why)
{
    weir_status status = block_goes_on(pass) ? run_blocks(pass, pass->next_layer, why) : WEIR_OK;
    pass->next_layer++;
    if (status == WEIR_OK && !pass->cancelled)
        status = cross_to_device(pass, why);
    pass->layer_done = 0;
    return settle(pass, status, why);
}

static weir_status give_logits(model_pass *pass, pass_logits_sink sink, void *context,
                               weir_error *why)
{
    const model_decoder *decoder = pass->decoder;
    const size_t vocabulary = decoder->spec.vocabulary;
    const size_t step = size_min(pass->slice_capacity, DECODER_LOGIT_ROWS);
    backend *device = pass->device;
    for (size_t i = 0; i < pass->n_wanted; i++) {
        if (i % step == 0) {
            const size_t count = size_min(step, pass->n_wanted - i);
            block_norm(pass, decoder->final_norm, i, count);
            device->ops->matmul(device, &(op_matmul){.in = pass->normed,
                                                     .n_rows = count,
                                                     .n_matrices = 1,
                                                     .matrices = {decoder->head},
                                                     .out = {pass->logits},
                                                     .scale = decoder->spec.logit_scale});
        }
        device->ops->download(device, &(op_copy){pass_row(pass->logits, i % step, vocabulary),
                                                 pass->host_logits, vocabulary * sizeof(float)});
        STATUS_TRY(backend_finish(device, why));
        if (!sink(context, (size_t)pass->host_wanted[i], pass->host_logits))
            return status_fail(why, WEIR_CANCELLED, "cancelled");
    }
    return backend_finish(device, why);
}

weir_status pass_finish(model_pass *pass, pass_logits_sink sink, void *context, weir_error *why)
{
    STATUS_TRY(settle(pass, give_logits(pass, sink, context, why), why));
    for (size_t i = pass->n_rows; i-- > 0;) {
        const model_row *row = &pass->batch[i];
        if (row->flags & ROW_COMMIT && (size_t)row->position >= row->sequence->length)
            state_commit(row->sequence, (size_t)row->position + 1);
    }
    return WEIR_OK;
}

/* Once the queue is empty, whatever its ops named may be freed. */
void pass_abandon(model_pass *pass)
{
    for (model_side side = 0; side < SIDE_COUNT && pass->decoder->sides[side]; side++)
        backend_finish(pass->decoder->sides[side], NULL);
    if (pass->decoder->experts)
        experts_abandon(pass->decoder->experts);
}
