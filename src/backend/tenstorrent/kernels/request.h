/* What a core's controller asks of its vector unit: load these tiles, run a routine, store those.
 *
 * The unit's registers hold eight tiles, in slots. A tile is 32 vectors of 32 lanes. Each 64 words
 * of it, a chunk, make two vectors: one of the even words, and one of the odd. */
#pragma once

#include "backend/tenstorrent/kernels/command.h"

enum { LANES = 32, CHUNK = 2 * LANES, TILE_VECTORS = CARD_TILE / LANES };
enum { SLOT_A, SLOT_B, SLOT_C, SLOT_ROWS, ROWS_TILES = 4, SLOT_COUNT = SLOT_ROWS + ROWS_TILES };

/* The rows lie end to end from SLOT_ROWS, and r counts them. */
enum routine {
    ROUTINE_STOP,
    ROUTINE_AFFINE,       /* A = s A + t */
    ROUTINE_ADD,          /* A = t (A + s B) */
    ROUTINE_MULTIPLY,     /* A = (s A) B */
    ROUTINE_MULTIPLY_ADD, /* A += B C */
    ROUTINE_EXP,          /* A = exp(A - s) */
    ROUTINE_GATE,         /* A = A sigmoid(B) */
    ROUTINE_DECAY,        /* A = exp(C softplus(A + B)) */
    ROUTINE_WEIGH,        /* A = s A + the sum of weights[r] row[r] */
    ROUTINE_OUTER,        /* row[r] = s row[r] + weights[r] B */
    ROUTINE_DOT,          /* vector r of A += row[r] B, lane by lane; see product.h for B and C */
};

struct request {
    uint32_t routine;
    uint32_t loaded, stored;    /* a bit for each slot */
    uint32_t tiles[SLOT_COUNT]; /* of the workspace */
    uint32_t n_chunks;          /* of A, or of a row's weights */
    uint32_t n_rows;
    uint32_t code;  /* of the rows */
    uint32_t folds; /* the dot products end here: every lane gets its vector's sum */
    float s, t;
    const float *weights;
};
