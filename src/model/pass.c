#include "base/float_mode.h"
#include "base/size.h"
#include "model/snapshot.h"
#include "model/tree.h"

#define UNSCORED_LOGIT (-1e4f) /* never drawn, and still finite after any penalty */

model_row *pass_rows(model_pass *pass)
{
    return pass->batch;
}

size_t pass_layers_done(const model_pass *pass)
{
    return pass->next_layer;
}

void pass_watch(model_pass *pass, pass_watcher watcher)
{
    pass->watcher = watcher;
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
    for (size_t i = 0; i < pass->n_rows; i++) {
        const model_row *row = &pass->batch[i];
        const bool follows = row->parent == ROW_NO_PARENT
                                 ? (size_t)row->position == row->sequence->length
                                 : (size_t)row->parent < i &&
                                       pass->batch[row->parent].sequence == row->sequence &&
                                       pass->batch[row->parent].position + 1 == row->position;
        if (!follows)
            return status_fail(why, WEIR_BAD_ARGUMENT, "row %zu does not continue its sequence", i);
        if (row->sequence->is_recurrent && !(row->flags & (ROW_COMMIT | ROW_DRAFT)))
            return status_fail(why, WEIR_UNSUPPORTED, "row %zu must commit, in a recurrent model",
                               i);
    }
    /* Last rows first, so that each sequence grows in one step, which covers the rows before. */
    const model_row *reserved = NULL;
    for (const model_row *row = pass->batch + pass->n_rows; row-- > pass->batch;) {
        if (reserved && row->sequence == reserved->sequence && row->position <= reserved->position)
            continue;
        STATUS_TRY(state_reserve(row->sequence, (size_t)row->position + 1, why));
        reserved = row;
    }
    return WEIR_OK;
}

/* Where a row leaves its recurrent state and its hidden row, on the present side. */
static backend_buffer *state_after(const model_pass *pass, size_t index)
{
    const model_row *row = &pass->batch[index];
    return row->snapshot ? row->snapshot->sides[pass->side].recurrent
                         : row->sequence->sides[pass->side].next_recurrent;
}

/* Tells the present side of the rows. */
static void place_rows(model_pass *pass)
{
    backend *device = pass->device;
    backend_row *rows = pass->host_rows + pass->side * 2 * pass->capacity;
    for (size_t i = 0; i < pass->n_rows; i++) {
        const model_row *row = &pass->batch[i];
        const side_state *state = &row->sequence->sides[pass->side];
        const size_t n_chain = pass->n_rows - pass->n_leaves;
        rows[i] = (backend_row){
            .page_table = i < n_chain ? state->table : tree_leaf_table(pass, i - n_chain),
            .position = row->position - (row->flags & ROW_MISPLACE ? 1 : 0),
            .in_batch = (int32_t)i,
            .state_before = row->parent != ROW_NO_PARENT ? state_after(pass, (size_t)row->parent)
                            : row->position              ? state->recurrent
                                                         : NULL,
            .state_after = state_after(pass, i),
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

/* If the next layer or the head is the device's first, takes along all that outlives a layer. */
static weir_status cross_to_device(model_pass *pass, weir_error *why)
{
    const model_spec *spec = &pass->decoder->spec;
    if (decoder_side_of(pass->decoder, pass->next_layer) == pass->side)
        return WEIR_OK;
    const backend_ref residual = pass->residual, angles = pass->angles, lists = pass->lists;
    pass_enter(pass, SIDE_DEVICE);
    place_rows(pass);
    STATUS_TRY(block_hand_over(pass, SIDE_DEVICE, pass->residual, residual,
                               pass->n_active * spec->hidden * sizeof(float), why));
    STATUS_TRY(block_hand_over(pass, SIDE_DEVICE, pass->angles, angles,
                               pass->n_rows * spec->rope.dim * sizeof(float), why));
    return block_hand_over(pass, SIDE_DEVICE, pass->lists, lists,
                           pass->n_rows * spec->indexer.top_k * sizeof(int32_t), why);
}

/* For layers [first, end). */
static void take_rows(model_pass *pass, size_t n_rows, size_t first, size_t end,
                      pass_watcher watcher)
{
    const model_spec *spec = &pass->decoder->spec;
    pass->watcher = watcher;
    pass->cancelled = false;
    pass->layer_done = 0;
    pass->n_rows = pass->n_active = n_rows;
    pass->n_wanted = pass->n_positions = pass->n_leaves = 0;
    pass->n_scored = spec->vocabulary;
    pass->is_draft = pass->batch[0].flags & ROW_DRAFT;
    pass->failure = WEIR_OK;
    pass->next_layer = first;
    pass->end_layer = end;
    for (size_t i = 0; i < n_rows; i++) {
        pass->n_positions = size_max(pass->n_positions, (size_t)pass->batch[i].position + 1);
        if (pass->batch[i].flags & ROW_LOGITS)
            pass->host_wanted[pass->n_wanted++] = (int32_t)i;
    }
    pass->n_finishing = spec->uses_mtp && first == 0 ? n_rows : pass->n_wanted;
    pass_enter(pass, decoder_side_of(pass->decoder, first));
}

static weir_status start(model_pass *pass, weir_status (*load)(model_pass *, weir_error *),
                         weir_error *why)
{
    place_rows(pass);
    const float_mode mode = float_mode_enter();
    const weir_status status = load(pass, why);
    float_mode_set(mode);
    return status;
}

weir_status pass_begin(model_pass *pass, size_t n_rows, pass_watcher watcher, weir_error *why)
{
    take_rows(pass, n_rows, 0, pass->decoder->spec.n_layers, watcher);
    weir_status status = check_rows(pass, why);
    if (status == WEIR_OK && pass->is_draft)
        status = tree_begin(pass, why);
    if (status == WEIR_OK) {
        experts_grow_back_on_device(pass->decoder->experts);
        status = start(pass, pass_load_inputs, why);
    }
    return settle(pass, status, why);
}

weir_status pass_begin_mtp(model_pass *pass, size_t n_rows, size_t n_scored, pass_watcher watcher,
                           weir_error *why)
{
    const size_t layer = pass->decoder->spec.n_layers;
    take_rows(pass, n_rows, layer, layer + 1, watcher);
    pass->n_scored = n_scored;
    return settle(pass, start(pass, pass_load_mtp_inputs, why), why);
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
    if (layer + 1 == pass->end_layer && pass->n_finishing < pass->n_rows) {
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

static void keep_hidden_row(model_pass *pass, size_t row)
{
    const size_t hidden = pass->decoder->spec.hidden;
    backend_copy(pass->device, state_hidden_row(pass->decoder, state_after(pass, row)),
                 pass_row(pass->normed, row, hidden), hidden * sizeof(float));
}

/* Leaves the hidden rows in `normed`, and returns where the wanted ones lie. */
static backend_ref finish_rows(model_pass *pass)
{
    const model_decoder *decoder = pass->decoder;
    const size_t row_bytes = decoder->spec.hidden * sizeof(float);
    const bool is_trunk = pass->end_layer == decoder->spec.n_layers;
    if (pass->n_active)
        block_norm(pass, is_trunk ? decoder->final_norm : decoder->mtp.final_norm, 0,
                   pass->n_active);
    for (size_t i = 0; decoder->spec.uses_mtp && is_trunk && !pass->is_draft && i < pass->n_rows;
         i++)
        if (pass->batch[i].snapshot || i + 1 == pass->n_rows ||
            pass->batch[i + 1].parent != (int32_t)i)
            keep_hidden_row(pass, i);
    if (pass->n_wanted == pass->n_active || pass->n_wanted == 0)
        return pass->normed;
    pass->device->ops->gather(pass->device, &(op_gather){pass->residual, pass->normed, pass->wanted,
                                                         pass->n_wanted, row_bytes, row_bytes});
    return pass->residual;
}

static weir_status give_logits(model_pass *pass, pass_logits_sink sink, void *context,
                               weir_error *why)
{
    const model_spec *spec = &pass->decoder->spec;
    const size_t step = size_min(pass->slice_capacity, DECODER_LOGIT_ROWS);
    const backend_ref rows = finish_rows(pass);
    backend *device = pass->device;
    backend_matrix head = pass->decoder->head;
    head.rows = pass->n_scored;
    for (size_t i = head.rows; i < spec->vocabulary; i++)
        pass->host_logits[i] = UNSCORED_LOGIT;
    for (size_t i = 0; i < pass->n_wanted; i++) {
        if (i % step == 0)
            device->ops->matmul(device, &(op_matmul){.in = pass_row(rows, i, spec->hidden),
                                                     .n_rows = size_min(step, pass->n_wanted - i),
                                                     .n_matrices = 1,
                                                     .matrices = {head},
                                                     .out = {pass->logits},
                                                     .scale = spec->logit_scale});
        device->ops->download(device, &(op_copy){pass_row(pass->logits, i % step, head.rows),
                                                 pass->host_logits, head.rows * sizeof(float)});
        STATUS_TRY(backend_finish(device, why));
        if (!sink(context, (size_t)pass->host_wanted[i], pass->host_logits))
            return status_fail(why, WEIR_CANCELLED, "cancelled");
    }
    return backend_finish(device, why);
}

weir_status pass_finish(model_pass *pass, pass_logits_sink sink, void *context, weir_error *why)
{
    STATUS_TRY(settle(pass, give_logits(pass, sink, context, why), why));
    /* Before the commit, which lets go of the pages behind a window. */
    for (const model_row *row = pass->batch; row < pass->batch + pass->n_rows; row++)
        if (row->snapshot)
            snapshot_share_pages(row->snapshot, row->sequence);
    for (size_t i = pass->n_rows; i-- > 0;) {
        const model_row *row = &pass->batch[i];
        if (row->flags & ROW_COMMIT && (size_t)row->position >= row->sequence->length)
            state_commit(row->sequence, (size_t)row->position + 1);
    }
    return WEIR_OK;
}

weir_status pass_complete(model_pass *pass, pass_logits_sink sink, void *context, weir_error *why)
{
    while (pass->next_layer < pass->end_layer)
        STATUS_TRY(pass_run_layer(pass, why));
    return pass_finish(pass, sink, context, why);
}

weir_status pass_commit_draft(model_pass *pass, size_t row, weir_error *why)
{
    tree_keep_path(pass, row);
    if (pass->decoder->spec.uses_mtp)
        keep_hidden_row(pass, row);
    STATUS_TRY(decoder_finish(pass->decoder, why));
    state_commit(pass->batch[row].sequence, (size_t)pass->batch[row].position + 1);
    return WEIR_OK;
}

/* Once the queue is empty, whatever its ops named may be freed. */
void pass_abandon(model_pass *pass)
{
    decoder_finish(pass->decoder, NULL);
    if (pass->decoder->experts)
        experts_abandon(pass->decoder->experts);
}
