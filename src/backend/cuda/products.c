/* Sends each matrix of a product to the kernels for its kind. */
#include "backend/cuda/products.h"

#include <string.h>

#include "backend/cuda/integer_products.h"

/* Enough for waves in which the weights' traffic no longer counts. */
#define WAVE_BYTES (128 * MIB)

size_t card_input_bytes(size_t columns, bool rotated)
{
    return (rotated ? columns * sizeof(float) : 0) +
           size_max(columns * sizeof(uint16_t), card_quantised_bytes(columns));
}

size_t card_products_scratch(const cuda_card *card, const backend_limits *limits)
{
    (void)card;
    const backend_latent *latent = &limits->latent;
    const size_t heads_bytes =
        latent->n_heads * card_input_bytes(size_max(latent->rank, latent->plain_dim), true);
    const size_t row_bytes = size_max(card_ffn_row_bytes(limits), heads_bytes);
    return size_max(row_bytes, size_min(limits->rows * row_bytes, WAVE_BYTES)) +
           card_lists_bytes(limits->n_experts) + 2 * (size_t)CARD_ROOM_SLACK;
}

/* Points the product at a rotated copy of its inputs, which it takes out of the room. */
static void rotate_inputs(cuda_card *card, product *p, card_room *room)
{
    card_carver carver = {room->start, 0};
    rotate_arguments args = {
        .p = *p, .out = card_carve(&carver, (size_t)p->n_inputs * p->columns * sizeof(float))};
    const uint32_t stretch = p->columns / ROTATE_STRETCHES;
    for (uint32_t i = 1; i < ROTATE_STRETCHES; i++) {
        args.states[i] = args.states[i - 1];
        for (uint32_t column = (i - 1) * stretch; column < i * stretch; column += 8)
            args.states[i] = rotation_advance(args.states[i], column, p->columns);
    }
    const size_t shared_bytes =
        size_min(p->columns, ROTATE_SHARED_VALUES) * sizeof(float) + p->columns / 8;
    const card_shape shape = {{p->n_inputs}, ROTATE_THREADS, shared_bytes};
    card_launch(card, kernel_rotate(), shape, args);
    p->in = args.out;
    p->in_stride = p->columns;
    *room = (card_room){room->start + carver.used, room->bytes - carver.used};
}

static void multiply_wave(cuda_card *card, product p, bool exact, card_room room)
{
    const product_matrix *first = &p.matrices[0];
    if (first->traits & TRAIT_ROTATED)
        rotate_inputs(card, &p, &room);
    if (!exact && card_multiplies_in_int8(card, first))
        card_multiply_integers(card, &p, room);
    else
        card_multiply_floats(card, &p, exact || card->exact || (first->traits & TRAIT_INTEGER),
                             room);
}

static void multiply_in_waves(cuda_card *card, product p, bool exact, card_room room)
{
    if (p.batch == BATCH_CHOICES || p.batch == BATCH_LISTS) {
        multiply_wave(card, p, exact, room);
        return;
    }
    const size_t row_bytes =
        p.n_parts * card_input_bytes(p.columns, p.matrices[0].traits & TRAIT_ROTATED);
    for (size_t n_left = p.part_entries; n_left > 0; n_left -= p.part_entries) {
        p.part_entries = (uint32_t)card_wave_rows(n_left, room.bytes, row_bytes);
        p.n_inputs = p.part_entries * p.n_parts;
        multiply_wave(card, p, exact, room);
        p.in += (size_t)p.n_inputs * p.in_stride;
        for (size_t m = 0; m < p.n_matrices; m++)
            p.matrices[m].out += (size_t)p.n_inputs * p.matrices[m].rows;
    }
}

static bool share_a_launch(const cuda_card *card, const product *p, bool exact,
                           const product_matrix *a, const product_matrix *b)
{
    const bool in_int8 = !exact && card_multiplies_in_int8(card, a);
    if (in_int8 != (!exact && card_multiplies_in_int8(card, b)))
        return false;
    return a->format == b->format ||
           (in_int8 && p->emit != EMIT_PAIRED && !((a->traits | b->traits) & TRAIT_ROTATED));
}

void card_multiply(cuda_card *card, const product *whole, bool exact, card_room room)
{
    const product_matrix *matrices = whole->matrices;
    for (uint32_t first = 0, end = 0; first < whole->n_matrices; first = end) {
        product run = *whole;
        memset(run.matrices, 0, sizeof run.matrices);
        for (; end < whole->n_matrices &&
               share_a_launch(card, whole, exact, &matrices[first], &matrices[end]);
             end++)
            run.matrices[end - first] = matrices[end];
        run.n_matrices = end - first;
        if (whole->emit == EMIT_PAIRED && run.n_matrices == 1)
            run.emit = first == 0 ? EMIT_STORE : EMIT_GATED;
        multiply_in_waves(card, run, exact, room);
    }
}

void card_op_matmul(backend *self, const op_matmul *op)
{
    cuda_card *card = (cuda_card *)self;
    product p = card_dense_product(card, card_address(op->in), op->n_rows, op->matrices[0].columns);
    p.n_matrices = (uint32_t)op->n_matrices;
    p.emit = op->accumulate ? EMIT_ADD : EMIT_STORE;
    p.scale = op->scale;
    for (size_t m = 0; m < op->n_matrices; m++)
        p.matrices[m] = card_describe_matrix(&op->matrices[m], card_address(op->out[m]));
    card_multiply(card, &p, op->exact, (card_room){card->scratch, card->scratch_bytes});
}
