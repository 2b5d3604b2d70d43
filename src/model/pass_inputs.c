/* What a pass's rows start from: an embedding, which the MTP head joins with a hidden row. */
#include "model/blocks.h"
#include "model/rope.h"

static weir_status embed(model_pass *pass, const model_row *row, float *out, weir_error *why)
{
    const model_spec *spec = &pass->decoder->spec;
    const store_matrix *table = &pass->decoder->embedding;
    const bool blank =
        pass->next_layer == spec->n_layers && spec->mtp_blanks_start && !row->position;
    STATUS_TRY(store_read_row(table, (size_t)row->token, pass->embedding_row, out, why));
    for (size_t i = 0; i < table->columns; i++)
        out[i] *= blank ? 0 : spec->embedding_scale;
    return WEIR_OK;
}

weir_status pass_load_inputs(model_pass *pass, weir_error *why)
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
            STATUS_TRY(embed(pass, row, embeddings + i * hidden, why));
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

/* Into the residual, each run of consecutive rows at once. */
static void gather_hidden_rows(model_pass *pass)
{
    const size_t hidden = pass->decoder->spec.hidden;
    for (size_t first = 0, end; first < pass->n_rows; first = end) {
        const model_row *row = &pass->batch[first];
        for (end = first + 1; row->hidden >= 0 && end < pass->n_rows; end++)
            if (pass->batch[end].hidden != pass->batch[end - 1].hidden + 1)
                break;
        const side_state *state = &row->sequence->sides[pass->side];
        const backend_ref from =
            row->hidden >= 0 ? pass_row(pass->normed, (size_t)row->hidden, hidden)
                             : state_hidden_row(pass->decoder, row->hidden == ROW_LAST_HIDDEN
                                                                   ? state->recurrent
                                                                   : state->next_recurrent);
        backend_copy(pass->device, pass_row(pass->residual, first, hidden), from,
                     (end - first) * hidden * sizeof(float));
    }
}

static void join_inputs(model_pass *pass)
{
    const size_t hidden = pass->decoder->spec.hidden, row_bytes = hidden * sizeof(float);
    const size_t n_pairs = size_min(pass->n_rows, pass->slice);
    backend *device = pass->device;
    for (size_t i = 0; i < n_pairs; i++) {
        pass->host_pairs[2 * i] = (int32_t)i;
        pass->host_pairs[2 * i + 1] = (int32_t)(pass->capacity + i);
    }
    device->ops->upload(device,
                        &(op_copy){pass->pairs, pass->host_pairs, 2 * n_pairs * sizeof(int32_t)});
    for (size_t first = 0, count; (count = block_slice_from(pass, first)); first += count) {
        const backend_ref rows = pass_row(pass->residual, first, hidden);
        device->ops->gather(
            device, &(op_gather){pass->joined, rows, pass->pairs, 2 * count, row_bytes, row_bytes});
        device->ops->matmul(device, &(op_matmul){.in = pass->joined,
                                                 .n_rows = count,
                                                 .n_matrices = 1,
                                                 .matrices = {pass->decoder->mtp.join},
                                                 .out = {rows},
                                                 .scale = 1});
    }
}

weir_status pass_load_mtp_inputs(model_pass *pass, weir_error *why)
{
    const model_decoder *decoder = pass->decoder;
    gather_hidden_rows(pass);
    block_norm(pass, decoder->mtp.hidden_norm, 0, pass->n_rows);
    STATUS_TRY(pass_load_inputs(pass, why));
    pass->device->ops->norm(pass->device, &(op_norm){.out = pass->residual,
                                                     .in = pass->residual,
                                                     .weight = decoder->mtp.embedding_norm,
                                                     .n_rows = pass->n_rows,
                                                     .width = decoder->spec.hidden,
                                                     .epsilon = decoder->spec.epsilon});
    block_choose_slice(pass, pass->next_layer);
    join_inputs(pass);
    return WEIR_OK;
}
