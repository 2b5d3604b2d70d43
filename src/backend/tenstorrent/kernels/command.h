/* What the host and the card's cores both read. C and C++, and the same layout on either.
 *
 * The host writes commands into a ring in the card's DRAM and raises `submitted`. Every core runs
 * its share of each command, all wait for each other, and the first core raises `done`. Fields mean
 * what they do in backend.h. An address of 0 is "none". */
#pragma once

#include <stdint.h>

typedef uint64_t card_address;

enum {
    CARD_STRIPE = 32768, /* bytes in one DRAM bank before the addresses go on in the next */
    CARD_LINE = 64,      /* a read keeps its offset in a line of this many bytes */
    CARD_TILE = 1024,    /* words that move to or from the vector unit at a time */
    CARD_WORKSPACE_TILES = 320,
    CARD_MAX_COLUMNS = 128 * CARD_TILE,

    COMMAND_BYTES = 256,
    COMMAND_RING = 1024,
    COMMAND_MAX_PAIRS = 1024, /* of a row and a chosen expert, in one command */

    AT_SUBMITTED = 0,
    AT_OVERFLOWED = CARD_LINE, /* not 0 once an expert's output did not fit its sum */
    AT_STATUS = 2 * CARD_LINE,
    AT_RING = CARD_STRIPE,
    AT_HEAP = AT_RING + COMMAND_RING * COMMAND_BYTES,
};

typedef enum {
    COMMAND_STOP,
    COMMAND_ZERO,
    COMMAND_GATHER,
    COMMAND_NORM,
    COMMAND_MATMUL,
    COMMAND_GATE,
    COMMAND_STORE_KEYS,
    COMMAND_ATTEND,
    COMMAND_CONVOLVE,
    COMMAND_RECUR,
    COMMAND_ROUTE,
    COMMAND_EXPERTS_UP,
    COMMAND_EXPERTS_DOWN,
    COMMAND_JOIN_SUMS,
    COMMAND_ADD_SUMS,
    COMMAND_KINDS
} command_kind;

typedef struct {
    uint32_t done;
    uint32_t n_run[COMMAND_KINDS];
} card_status;

/* The ways in which the vector unit can decode a row of weights. */
typedef enum { CODE_F32, CODE_F16, CODE_BF16, CODE_FP8, CODE_Q4_K } weight_code;

typedef struct {
    card_address weights, bias, scales;
    uint32_t code, rows, columns, row_bytes;
    uint32_t block_rows, block_columns;
    uint32_t scale_bytes; /* 4 for F32, 2 for BF16, or 0 */
} card_matrix;

/* These three are backend_row, backend_ref and backend_choice, as the host uploads them. */
typedef struct {
    card_address page_table;
    int32_t position, in_batch;
    card_address state_before, state_after;
} card_row;

typedef struct {
    card_address buffer;
    uint64_t offset;
} card_ref;

typedef struct {
    int32_t index;
    float weight;
} card_choice;

typedef struct {
    card_address at;
    uint32_t n_lines;
} command_zero;

typedef struct {
    card_address out, in, indices;
    uint32_t n_rows, row_bytes, in_stride;
} command_gather;

typedef struct {
    card_address out, in, weight, total;
    uint32_t n_rows, width;
    float epsilon;
} command_norm;

typedef struct {
    card_address out, in;
    card_matrix matrix;
    uint32_t n_rows, accumulate;
    float scale;
} command_matmul;

typedef struct {
    card_address values, gates, total;
    uint32_t n_rows, width, gate_stride;
    uint32_t by_silu; /* and not by the sigmoid */
} command_gate;

/* A page is f32 [KV head][keys, values][position][head_dim]. */
typedef struct {
    card_address rows;
    uint32_t n_rows, first_page, n_heads, n_kv_heads, head_dim;
} card_heads;

typedef struct {
    card_heads heads;
    card_address q, k, v, q_norm, k_norm, angles;
    uint32_t rotary_dim;
    float epsilon, q_scale;
} command_store_keys;

typedef struct {
    card_heads heads;
    card_address out, q;
    uint32_t window;
} command_attend;

/* For both COMMAND_CONVOLVE and COMMAND_RECUR. The state lies as it does on the CPU. */
typedef struct {
    card_address qkv, gates, steps, betas, taps, rates, step_bias, norm, rows;
    uint64_t state_offset;
    uint32_t n_rows, n_key_heads, n_value_heads, key_dim, value_dim, n_taps, cycles_key_heads;
    float epsilon;
} command_deltanet;

typedef struct {
    card_address out, scores, bias;
    uint32_t n_rows, n_experts, n_chosen, n_groups, n_chosen_groups;
    uint32_t by_softmax, ranks_sigmoids, renormalise;
    float scale;
} command_route;

/* For both COMMAND_EXPERTS_UP and COMMAND_EXPERTS_DOWN, over some of the rows that have sums. */
typedef struct {
    card_address sums, in, choices, slots;
    card_address hidden;        /* f32 [row][choice][the experts' width] */
    card_matrix gate, up, down; /* whose addresses are offsets in a slot */
    uint32_t first_row, n_rows, n_all_rows, n_experts, n_chosen;
} command_experts;

typedef struct {
    card_address sums, more;
    uint32_t count;
} command_join_sums;

typedef struct {
    card_address out, sums;
    uint32_t n_rows, width, accumulate;
    float scale;
} command_add_sums;

typedef struct {
    uint32_t kind;
    union {
        command_zero zero;
        command_gather gather;
        command_norm norm;
        command_matmul matmul;
        command_gate gate;
        command_store_keys store_keys;
        command_attend attend;
        command_deltanet deltanet;
        command_route route;
        command_experts experts;
        command_join_sums join_sums;
        command_add_sums add_sums;
        uint8_t padding[COMMAND_BYTES - 8];
    };
} card_command;
