#include "model/tree.h"

struct draft_tree {
    const model_decoder *decoder;
    /* Each is a recurrence_rows of draft_rows: first a path that is being run, with its gates, then
     * the log of each of the side's recurrent layers, and last a copy of `paths`. */
    backend_buffer *logs[SIDE_COUNT];
    backend_buffer *tables[SIDE_COUNT][DRAFT_MAX_LEAVES];
    int32_t paths[DRAFT_MAX_LEAVES][DRAFT_MAX_ROWS]; /* each leaf's ancestors, and then itself */
    backend_buffer *pages[];                         /* [layer][DRAFT_MAX_LEAVES] */
};

static bool is_recurrent(const model_decoder *decoder, size_t layer)
{
    return decoder->spec.layers[layer].mixer == MIXER_DELTANET;
}

static size_t gate_width(const model_decoder *decoder)
{
    return decoder->spec.deltanet.n_value_heads * decoder->spec.deltanet.value_dim;
}

static size_t rows_bytes(const model_decoder *decoder, size_t width)
{
    return size_round_up(decoder->draft_rows * width * sizeof(float), MEM_ALIGNMENT);
}

/* Of a slot in a side's logs. Slot 0 is the path's. */
static size_t slot_offset(const model_decoder *decoder, size_t slot)
{
    const backend_deltanet *shape = &decoder->spec.deltanet;
    return rows_bytes(decoder, gate_width(decoder)) +
           slot * (rows_bytes(decoder, deltanet_channels(shape)) +
                   2 * rows_bytes(decoder, shape->n_value_heads));
}

static size_t paths_offset(const model_decoder *decoder, model_side side)
{
    return slot_offset(decoder, 1 + state_count_recurrent(decoder, side, decoder->spec.n_layers));
}

static size_t logs_bytes(const model_decoder *decoder, model_side side)
{
    return state_count_recurrent(decoder, side, decoder->spec.n_layers)
               ? paths_offset(decoder, side) + sizeof(int32_t[DRAFT_MAX_LEAVES][DRAFT_MAX_ROWS])
               : 0;
}

static size_t struct_bytes(const model_decoder *decoder)
{
    return sizeof(draft_tree) +
           decoder->spec.n_layers * DRAFT_MAX_LEAVES * sizeof(backend_buffer *);
}

size_t tree_bytes(const model_decoder *decoder, model_side side, size_t context)
{
    if (!decoder->draft_rows)
        return 0;
    size_t leaf_bytes = decoder_buffer_cost(side, state_table_bytes(decoder, context));
    for (size_t layer = 0; layer < decoder->spec.n_layers; layer++)
        leaf_bytes += state_page_cost(decoder, side, layer);
    return (side == SIDE_HOST ? mem_cost(struct_bytes(decoder)) : 0) +
           decoder_buffer_cost(side, logs_bytes(decoder, side)) +
           pass_max_leaves(decoder) * leaf_bytes;
}

static bool allocate_side(draft_tree *tree, model_side side)
{
    const model_decoder *decoder = tree->decoder;
    const size_t logs = logs_bytes(decoder, side);
    if (logs && !(tree->logs[side] = decoder_allocate(decoder, side, logs)))
        return false;
    for (size_t leaf = 0; leaf < pass_max_leaves(decoder); leaf++) {
        if (!(tree->tables[side][leaf] = decoder_allocate(
                  decoder, side, state_table_bytes(decoder, decoder->plan.context))))
            return false;
        for (size_t layer = 0; layer < decoder->spec.n_layers; layer++)
            if (state_page_cost(decoder, side, layer) &&
                !(tree->pages[layer * DRAFT_MAX_LEAVES + leaf] =
                      decoder_allocate(decoder, side, state_page_bytes(decoder, layer))))
                return false;
    }
    return true;
}

weir_status tree_open(draft_tree **out, const model_decoder *decoder, weir_error *why)
{
    draft_tree *tree = *out = mem_alloc(decoder->budget, 1, struct_bytes(decoder));
    if (!tree)
        return status_no_memory(why, "verifying drafts");
    tree->decoder = decoder;
    for (model_side side = 0; side < SIDE_COUNT; side++)
        if (decoder_uses(decoder, side) && !allocate_side(tree, side))
            return backend_no_memory(decoder->sides[side], why, "verifying drafts");
    return WEIR_OK;
}

void tree_close(draft_tree *tree)
{
    if (!tree)
        return;
    const model_decoder *decoder = tree->decoder;
    for (model_side side = 0; side < SIDE_COUNT && decoder->sides[side]; side++) {
        backend *owner = decoder->sides[side];
        owner->ops->release(owner, tree->logs[side]);
        for (size_t leaf = 0; leaf < DRAFT_MAX_LEAVES; leaf++)
            owner->ops->release(owner, tree->tables[side][leaf]);
        for (size_t i = 0; i < decoder->spec.n_layers * DRAFT_MAX_LEAVES; i++)
            if (decoder_side_of(decoder, i / DRAFT_MAX_LEAVES) == side)
                owner->ops->release(owner, tree->pages[i]);
    }
    mem_free(tree);
}

static const model_row *leaf_row(const model_pass *pass, size_t leaf)
{
    return &pass->batch[pass->n_rows - pass->n_leaves + leaf];
}

static size_t page_of(const model_row *row)
{
    return (size_t)row->position / NUMERICS_PAGE;
}

static void fill_table(model_pass *pass, size_t leaf, size_t layer)
{
    const model_side side = decoder_side_of(pass->decoder, layer);
    const model_row *row = leaf_row(pass, leaf);
    const size_t entry = sizeof(backend_buffer *), start = block_first_page(pass, layer);
    const page_range held = row->sequence->held[layer];
    backend *owner = pass->decoder->sides[side];
    backend_buffer *table = pass->tree->tables[side][leaf];
    const size_t offset = (start + held.first) * entry;
    /* The whole range, since a kernel may look one page ahead. */
    backend_copy(owner, (backend_ref){table, offset},
                 (backend_ref){row->sequence->sides[side].table, offset},
                 (held.end - held.first) * entry);
    owner->ops->upload(owner, &(op_copy){{table, (start + page_of(row)) * entry},
                                         &pass->tree->pages[layer * DRAFT_MAX_LEAVES + leaf],
                                         entry});
}

static bool has_draft_shape(model_pass *pass)
{
    size_t n_chain = 1;
    while (n_chain < pass->n_rows && pass->batch[n_chain].parent == (int32_t)n_chain - 1)
        n_chain++;
    pass->n_leaves = pass->n_rows - n_chain;
    for (size_t i = n_chain; i < pass->n_rows; i++)
        if ((size_t)pass->batch[i].parent >= n_chain - 1)
            return false;
    return pass->tree && pass->n_wanted == pass->n_rows &&
           pass->n_rows <= size_min(pass->decoder->draft_rows, pass->slice_capacity) &&
           pass->n_leaves <= pass_max_leaves(pass->decoder);
}

weir_status tree_begin(model_pass *pass, weir_error *why)
{
    const model_decoder *decoder = pass->decoder;
    draft_tree *tree = pass->tree;
    if (!has_draft_shape(pass))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "these %zu rows are no draft that was planned for", pass->n_rows);
    for (size_t leaf = 0; leaf < pass->n_leaves; leaf++) {
        const model_row *row = leaf_row(pass, leaf);
        for (int32_t i = 0; i <= row->parent; i++)
            tree->paths[leaf][i] = i;
        tree->paths[leaf][row->parent + 1] = (int32_t)(row - pass->batch);
        for (size_t layer = 0; layer < decoder->spec.n_layers; layer++)
            if (!is_recurrent(decoder, layer))
                fill_table(pass, leaf, layer);
    }
    for (model_side side = 0; side < SIDE_COUNT; side++)
        if (pass->n_leaves && tree->logs[side])
            decoder->sides[side]->ops->upload(
                decoder->sides[side], &(op_copy){{tree->logs[side], paths_offset(decoder, side)},
                                                 tree->paths,
                                                 sizeof tree->paths});
    return WEIR_OK;
}

backend_buffer *tree_leaf_table(const model_pass *pass, size_t leaf)
{
    return pass->tree->tables[pass->side][leaf];
}

static void copy_page(model_pass *pass, size_t layer, size_t leaf, bool to_leaf)
{
    const model_row *row = leaf_row(pass, leaf);
    const backend_ref own = {pass->tree->pages[layer * DRAFT_MAX_LEAVES + leaf], 0};
    const backend_ref shared = {
        row->sequence->pages[state_index(row->sequence, layer, page_of(row))], 0};
    backend_copy(pass->device, to_leaf ? own : shared, to_leaf ? shared : own,
                 state_page_bytes(pass->decoder, layer));
}

void tree_fork_pages(model_pass *pass, size_t layer)
{
    for (size_t leaf = 0; leaf < pass->n_leaves; leaf++)
        copy_page(pass, layer, leaf, true);
}

static recurrence_rows slot_rows(const model_pass *pass, size_t slot)
{
    const model_decoder *decoder = pass->decoder;
    const backend_deltanet *shape = &decoder->spec.deltanet;
    recurrence_rows rows = {.gates = {pass->tree->logs[pass->side], 0}};
    rows.qkv = backend_at(rows.gates, slot_offset(decoder, slot));
    rows.steps = backend_at(rows.qkv, rows_bytes(decoder, deltanet_channels(shape)));
    rows.betas = backend_at(rows.steps, rows_bytes(decoder, shape->n_value_heads));
    return rows;
}

static recurrence_rows log_of(const model_pass *pass, size_t layer)
{
    return slot_rows(pass, 1 + state_count_recurrent(pass->decoder, pass->side, layer));
}

static void gather(model_pass *pass, backend_ref to, backend_ref from, backend_ref indices,
                   size_t n_rows, size_t width)
{
    const size_t bytes = width * sizeof(float);
    pass->device->ops->gather(pass->device, &(op_gather){to, from, indices, n_rows, bytes, bytes});
}

static void gather_inputs(model_pass *pass, recurrence_rows to, recurrence_rows from,
                          backend_ref indices, size_t n_rows)
{
    const backend_deltanet *shape = &pass->decoder->spec.deltanet;
    gather(pass, to.qkv, from.qkv, indices, n_rows, deltanet_channels(shape));
    gather(pass, to.steps, from.steps, indices, n_rows, shape->n_value_heads);
    gather(pass, to.betas, from.betas, indices, n_rows, shape->n_value_heads);
}

static backend_ref path_of(const model_pass *pass, size_t leaf)
{
    return (backend_ref){pass->tree->logs[pass->side], paths_offset(pass->decoder, pass->side) +
                                                           leaf * sizeof pass->tree->paths[0]};
}

/* A leaf's path is no longer than the chain, whose rows therefore say where its state goes. */
static size_t recur_leaf(model_pass *pass, size_t layer, size_t leaf)
{
    const size_t length = (size_t)leaf_row(pass, leaf)->parent + 2;
    gather_inputs(pass, slot_rows(pass, 0), log_of(pass, layer), path_of(pass, leaf), length);
    block_recur(pass, layer, slot_rows(pass, 0), 0, length);
    return length;
}

void tree_log_and_recur_leaves(model_pass *pass, size_t layer, recurrence_rows rows)
{
    const size_t width = gate_width(pass->decoder);
    const backend_ref gates = slot_rows(pass, 0).gates;
    gather_inputs(pass, log_of(pass, layer), rows, (backend_ref){0}, pass->n_rows);
    for (size_t leaf = 0; leaf < pass->n_leaves; leaf++) {
        const model_row *row = leaf_row(pass, leaf);
        gather(pass, gates, rows.gates, path_of(pass, leaf), (size_t)row->parent + 2, width);
        const size_t length = recur_leaf(pass, layer, leaf);
        backend_copy(pass->device, pass_row(rows.gates, (size_t)(row - pass->batch), width),
                     pass_row(gates, length - 1, width), width * sizeof(float));
    }
}

/* The recurrence's output is not wanted now, so any gates will do. */
void tree_keep_path(model_pass *pass, size_t row)
{
    const model_decoder *decoder = pass->decoder;
    const size_t n_chain = pass->n_rows - pass->n_leaves;
    for (size_t layer = 0; row != n_chain - 1 && layer < decoder->spec.n_layers; layer++) {
        if (pass->side != decoder_side_of(decoder, layer))
            pass_enter(pass, decoder_side_of(decoder, layer));
        pass->active_rows = pass->rows;
        if (is_recurrent(decoder, layer) && row < n_chain)
            block_recur(pass, layer, log_of(pass, layer), 0, row + 1);
        else if (is_recurrent(decoder, layer))
            recur_leaf(pass, layer, row - n_chain);
        else if (row >= n_chain)
            copy_page(pass, layer, row - n_chain, false);
    }
    pass_enter(pass, decoder_side_of(decoder, decoder->spec.n_layers));
}
