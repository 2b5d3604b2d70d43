/* Products in which each head has its own input and its own rows of a matrix. */
#include "backend/cuda/kernels/heads.h"
#include "backend/cuda/products.h"

void card_op_matmul_heads(backend *self, const op_matmul_heads *op)
{
    cuda_card *card = (cuda_card *)self;
    product heads = card_dense_product(card, card_address(op->in), op->n_rows, op->matrix.columns);
    heads.batch = BATCH_HEADS;
    heads.n_parts = (uint32_t)op->n_heads;
    heads.n_inputs = (uint32_t)(op->n_rows * op->n_heads);
    heads.in_stride = (uint32_t)op->in_stride;
    heads.first_row = (uint32_t)op->first_row;
    heads.row_stride = (uint32_t)op->row_stride;
    heads.n_matrices = 1;
    heads.matrices[0] = card_describe_matrix(&op->matrix, card_address(op->out));
    heads.matrices[0].rows = (uint32_t)op->n_own;
    if (!op->n_rows)
        return;
    if (!op->transposed) {
        card_multiply(card, &heads, false, (card_room){card->scratch, card->scratch_bytes});
        return;
    }
    const card_shape shape = {{size_divide_up(op->matrix.columns, HEADS_COLUMNS),
                               size_divide_up(op->n_rows, HEADS_ENTRIES), op->n_heads},
                              HEADS_THREADS,
                              HEADS_SHARED_BYTES};
    card_launch(card, kernel_transposed_heads(), shape, heads);
}
