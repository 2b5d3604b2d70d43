/* The op table: what the decoder asks of a device.
 *
 * Ops are queued, run in order and return no data. Their argument structs are copied, but host
 * memory that one points to must stay as it is until an event recorded after it has been waited
 * for. Ops cannot fail, since shapes were checked at load; `wait` reports what went wrong inside.
 * Activations are dense f32 [row][width].
 */
#pragma once

#include "backend/numerics.h"
#include "base/mem.h"
#include "base/status.h"
#include "format/format.h"

typedef struct backend backend;
typedef struct backend_buffer backend_buffer;
typedef uint64_t backend_event;

/* A place in a back end's memory. The host never reads through it. A zeroed one means "none". */
typedef struct {
    backend_buffer *buffer;
    size_t offset; /* bytes */
} backend_ref;

static inline backend_ref backend_at(backend_ref base, size_t bytes)
{
    return (backend_ref){base.buffer, base.offset + bytes};
}

/* One float for each block of a matrix's weights, [row of blocks][block]; edge blocks are short. */
typedef struct {
    const format *format; /* NULL unless the weights' format has a scale plane */
    /* Multiples of NUMERICS_BLOCK. But an integer format has an F32 for each block of one row,
     * which may be a multiple of NUMERICS_LANES, and then its products are as at the f32 precision.
     */
    size_t block_rows, block_columns;
    backend_ref values; /* at any alignment */
} backend_scales;

typedef struct {
    const format *format;
    size_t rows, columns; /* columns is a multiple of NUMERICS_BLOCK */
    backend_ref weights;  /* at any alignment */
    backend_ref bias;     /* f32 [rows], or none */
    bool in_file_order;   /* as pinned weights always are; else load_rows chooses the layout */
    backend_scales scales;
} backend_matrix;

/* down(silu(gate x) * up x). The width between them is a multiple of NUMERICS_BLOCK. */
typedef struct {
    backend_matrix gate, up, down;
} backend_ffn;

/* What attention needs to know of a row. It lives in a buffer, since it changes with each pass. */
typedef struct {
    backend_buffer *page_table; /* of backend_buffer *, one for each NUMERICS_PAGE positions */
    int32_t position;
    int32_t in_batch; /* its row in the table of RoPE angles, and in the indexer's lists */
    /* Recurrent state: what the row starts from, or NULL for none yet, and where it leaves it. */
    backend_buffer *state_before, *state_after;
} backend_row;

typedef struct {
    size_t n_heads, n_kv_heads, head_dim; /* head_dim is a multiple of NUMERICS_LANES */
    size_t window;                        /* keys that a row sees, itself included; 0 for all */
} backend_heads;

enum { LATENT_MAX_ROTARY_DIM = 256 };

/* Latent attention caches, for each position, one latent and one rotary key that all heads share.
 */
typedef struct {
    size_t n_heads;
    size_t rank;                  /* of the latent; a multiple of NUMERICS_BLOCK */
    size_t plain_dim, rotary_dim; /* of a query head; the second is a multiple of NUMERICS_LANES */
    size_t value_dim;
    bool adjacent_pairs; /* RoPE turns (2i, 2i + 1), not (i, i + rotary_dim / 2) */
} backend_latent;

/* Picks the positions that latent attention sees. RoPE turns the first rotary_dim of its heads. */
typedef struct {
    size_t n_heads, head_dim; /* head_dim is a multiple of NUMERICS_LANES */
    size_t top_k;
    bool adjacent_pairs;
} backend_indexer;

enum { DELTANET_MAX_DIM = 256, DELTANET_MAX_TAPS = 16 };

typedef struct {
    size_t n_key_heads, n_value_heads;
    size_t key_dim, value_dim; /* multiples of NUMERICS_BLOCK */
    size_t n_taps;
    bool cycles_key_heads; /* value head j reads key head j mod n_key_heads, not j / their ratio */
} backend_deltanet;

static inline size_t deltanet_channels(const backend_deltanet *shape)
{
    return 2 * shape->n_key_heads * shape->key_dim + shape->n_value_heads * shape->value_dim;
}

/* Of one layer of one sequence. It is f32 on every back end. */
static inline size_t deltanet_state_bytes(const backend_deltanet *shape)
{
    return sizeof(float) * (shape->n_value_heads * shape->key_dim * shape->value_dim +
                            (shape->n_taps - 1) * deltanet_channels(shape));
}

/* The most that any op will be asked for, which sizes the back end's own scratch. */
typedef struct {
    size_t rows;         /* in any op but `route` and the experts' */
    size_t columns;      /* of any matrix but an FFN's `down` */
    size_t ffn_width;    /* of any FFN or expert */
    size_t heads, group; /* query heads in all, and for one KV head */
    size_t head_dim;
    size_t context;
    backend_latent latent; /* zeroed if no layer has it, as are the next two */
    backend_indexer indexer;
    backend_deltanet deltanet;
    size_t n_experts, n_chosen, expert_width; /* of any routed layer */
} backend_limits;

typedef struct {
    backend_ref out, in;
    backend_ref weight; /* f32 [width] */
    size_t n_rows, width;
    float epsilon;
    backend_ref total; /* if there is one, total += out */
} op_norm;

enum { OP_MATMUL_MAX_MATRICES = 4, OP_ROUTE_MAX_EXPERTS = 4096 };

/* For each matrix: out = scale * (W in + bias), or out += that. They share one input. */
typedef struct {
    backend_ref in;
    size_t n_rows, n_matrices;
    backend_matrix matrices[OP_MATMUL_MAX_MATRICES];
    backend_ref out[OP_MATMUL_MAX_MATRICES];
    float scale;
    bool accumulate;
    bool exact; /* keep the input in f32, whatever the format and the precision */
} op_matmul;

/* Each head has its own rows of one matrix: n_own of them, from first_row + head * row_stride.
 * out[row][head] = those times in[row][head]. If transposed, `in` weighs the rows and `out` is
 * their sum, in one f32 FMA chain over exactly decoded weights. */
typedef struct {
    backend_ref out, in;
    size_t n_rows, n_heads;
    size_t in_stride; /* floats from one head's input to the next */
    backend_matrix matrix;
    size_t first_row, row_stride, n_own;
    bool transposed;
} op_matmul_heads;

/* out = scale * ffn(in), or out += that. */
typedef struct {
    backend_ref out, in;
    size_t n_rows;
    backend_ffn ffn;
    float scale;
    bool accumulate;
} op_ffn;

/* Norms each head of q and k, rotates pairs (i, i + rotary_dim / 2), scales q in place, and stores
 * k and v in each row's page. */
typedef struct {
    backend_ref q; /* none if only the pages are wanted */
    backend_ref k, v;
    backend_ref q_norm, k_norm; /* f32 [head_dim], or none */
    backend_ref angles;         /* f32 [][cos, sin][rotary_dim / 2], or none to rotate nothing */
    backend_ref rows;           /* backend_row [n_rows] */
    size_t n_rows;
    size_t first_page; /* this layer's first entry in every page table */
    backend_heads heads;
    size_t rotary_dim; /* the first values of a head, which RoPE turns */
    float epsilon, q_scale;
    bool quantised; /* the pages are as quantised_page.h says, at any precision */
} op_store_keys;

/* Each row attends to the stored keys up to its own position. */
typedef struct {
    backend_ref out, q, rows;
    size_t n_rows, first_page;
    backend_heads heads;
    size_t n_positions; /* every row's position is below it */
    bool quantised;     /* as in op_store_keys */
} op_attend;

/* What each op of a latent layer is told. */
typedef struct {
    backend_ref rows, angles; /* as in op_store_keys */
    size_t n_rows, first_page;
    backend_latent latent;
    backend_indexer indexer;
    /* int32 [row of the batch][top_k], ascending; none if every position is seen. A row that has
     * at most top_k positions sees them all, and has no list. */
    backend_ref lists;
    size_t n_positions; /* every row's position is below it */
} backend_latent_rows;

/* Norms each latent, rotates its key, and stores them. Does the same for the indexer's key, whose
 * norm also takes the mean off and adds a bias. Destroys its inputs. */
typedef struct {
    backend_latent_rows at;
    backend_ref latents; /* [n_rows][rank + rotary_dim] */
    backend_ref norm;
    backend_ref index_keys; /* [n_rows][indexer.head_dim], or none */
    backend_ref index_norm, index_bias;
    float epsilon, index_epsilon;
} op_store_latents;

/* Scores each position as the sum over heads of weight * max(0, query . key), and lists the top_k
 * highest, ties to the lower position. Destroys the queries. */
typedef struct {
    backend_latent_rows at;
    backend_ref queries; /* [n_rows][indexer.n_heads][indexer.head_dim], not yet rotated */
    backend_ref weights; /* [n_rows][indexer.n_heads] */
} op_select_keys;

/* Each head attends to the latents that its row sees. */
typedef struct {
    backend_latent_rows at;
    /* [n_rows][n_heads][rank]: the queries' plain parts, absorbed. Becomes the weighted latents. */
    backend_ref absorbed;
    backend_ref q; /* [n_rows][n_heads][plain_dim + rotary_dim], not yet rotated */
    float q_scale;
} op_attend_latents;

/* Convolves q, k and v, advances each row's recurrent state, and leaves in `gates` the normed
 * output times silu(gate). Rows run in order. Destroys qkv. */
typedef struct {
    backend_ref qkv, gates;
    backend_ref steps, betas;     /* [n_rows][n_value_heads], before softplus and sigmoid */
    backend_ref taps;             /* f32 [channel][n_taps] */
    backend_ref rates, step_bias; /* f32 [n_value_heads]; the decay is exp(rate * step) */
    backend_ref norm;             /* f32 [value_dim] */
    backend_ref rows;
    size_t n_rows;
    size_t state_offset; /* this layer's, in bytes, in every state buffer */
    backend_deltanet shape;
    float epsilon;
} op_deltanet;

/* values *= sigmoid(gates). Rows of gates are gate_stride floats apart; with a stride of 1, one
 * gate serves a whole row. */
typedef struct {
    backend_ref values, gates;
    size_t n_rows, width, gate_stride;
    backend_ref total; /* if there is one, total += values */
} op_gate;

typedef struct {
    int32_t index; /* of an expert in op_route; of a row in op_experts */
    float weight;
} backend_choice;

typedef enum {
    ROUTER_SOFTMAX,
    ROUTER_BIASED_SIGMOID, /* ranks score + bias, and weights by the sigmoid of the score alone */
    ROUTER_SIGMOID_THEN_BIAS, /* the same, but ranks sigmoid(score) + bias */
} router_kind;

typedef struct {
    router_kind kind;
    bool renormalise; /* the chosen weights add up to 1, before the scale */
    float scale;
    /* If not 0, the experts form equal groups, ranked by the sum of their two best, and only those
     * in the best n_chosen_groups may be chosen. */
    size_t n_groups, n_chosen_groups;
} backend_router;

/* Takes each row's highest scores, ties to the lower index, and weights them. */
typedef struct {
    backend_ref out; /* backend_choice [n_rows][n_chosen], highest first */
    backend_ref scores;
    size_t n_rows, n_experts, n_chosen;
    backend_router router;
    backend_ref bias; /* f32 [n_experts], if the kind has one */
} op_route;

typedef struct {
    backend_ffn ffn;
    size_t first, count; /* its rows, in op_experts.choices */
} backend_expert;

/* Adds each expert's weighted outputs to its rows' sums, in fixed point. */
typedef struct {
    backend_ref sums; /* int64 [width / NUMERICS_BLOCK][n_rows][NUMERICS_BLOCK] */
    backend_ref in, choices;
    size_t n_rows;
    const backend_expert *experts; /* host memory */
    size_t n_experts;
} op_experts;

/* The same for the chosen experts that a device holds in slots, so that the host need not know
 * what was chosen. It skips the others. */
typedef struct {
    backend_ref sums, in;
    backend_ref choices; /* as op_route left them */
    backend_ref slots;   /* backend_ref [n_experts]: where each starts, on 16 bytes; or none */
    size_t n_rows, n_experts, n_chosen;
    backend_ffn ffn; /* of every expert. Its references have no buffer, only offsets in a slot. */
} op_slot_experts;

/* out = scale * sums, or out += that. The sums return to zero. */
typedef struct {
    backend_ref out, sums;
    size_t n_rows, width;
    float scale;
    bool accumulate;
    backend_ref host_sums; /* a device adds these too, from pinned memory, if there are any */
} op_add_sums;

/* out[i] = in[indices[i]], or in[i] where there are no indices. The two do not overlap. */
typedef struct {
    backend_ref out, in, indices; /* int32 [n_rows] */
    size_t n_rows, row_bytes;
    size_t in_stride; /* bytes from one row of `in` to the next */
} op_gather;

typedef struct {
    backend_ref device;
    void *host;
    size_t bytes;
} op_copy;

typedef struct {
    /* ---- These act at once. ---- */
    void (*close)(backend *self);
    size_t (*scratch_bytes)(const backend *self, const backend_limits *limits);
    weir_status (*reserve)(backend *self, const backend_limits *limits, weir_error *why);
    size_t (*page_bytes)(const backend *self, size_t values_per_position);

    /* Zeroed, or NULL. Release a buffer only when no queued op names it. NULL is allowed. */
    backend_buffer *(*allocate)(backend *self, size_t bytes);
    void (*release)(backend *self, backend_buffer *buffer);

    /* Lets ops read weights, as the file holds them, from host memory. NULL on failure. */
    backend_buffer *(*pin)(backend *self, void *host, size_t bytes);
    void (*unpin)(backend *self, backend_buffer *buffer);

    /* Fills rows of a resident matrix from the file's bytes. Threads may fill different rows. */
    void (*load_rows)(backend *self, const backend_matrix *matrix, size_t first_row, size_t n_rows,
                      const void *bytes);

    backend_event (*record)(backend *self);
    weir_status (*wait)(backend *self, backend_event event, weir_error *why);

    /* ---- These are queued. ---- */
    void (*upload)(backend *self, const op_copy *op);
    void (*download)(backend *self, const op_copy *op);
    void (*gather)(backend *self, const op_gather *op);
    void (*norm)(backend *self, const op_norm *op);
    void (*matmul)(backend *self, const op_matmul *op);
    void (*matmul_heads)(backend *self, const op_matmul_heads *op);
    void (*ffn)(backend *self, const op_ffn *op);
    void (*store_keys)(backend *self, const op_store_keys *op);
    void (*attend)(backend *self, const op_attend *op);
    void (*store_latents)(backend *self, const op_store_latents *op);
    void (*select_keys)(backend *self, const op_select_keys *op);
    void (*attend_latents)(backend *self, const op_attend_latents *op);
    void (*deltanet)(backend *self, const op_deltanet *op);
    void (*gate)(backend *self, const op_gate *op);
    void (*route)(backend *self, const op_route *op);
    void (*experts)(backend *self, const op_experts *op);
    void (*add_sums)(backend *self, const op_add_sums *op);

    /* ---- Only a device has these. It lacks `experts`, and ops take no pinned weights. ---- */
    size_t (*free_bytes)(const backend *self); /* under its ceiling */
    /* Refuses a matrix that it cannot multiply. */
    weir_status (*check_matrix)(const backend *self, const backend_matrix *matrix, weir_error *why);
    /* An upload that waits only for `after`, which may be 0 for nothing, and so runs beside the ops
     * queued since. */
    void (*stage)(backend *self, const op_copy *op, backend_event after);
    void (*slot_experts)(backend *self, const op_slot_experts *op);
} backend_ops;

/* The first member of each back end's own state. */
struct backend {
    const backend_ops *ops;
};

static inline bool backend_is_device(const backend *self)
{
    return self->ops->slot_experts != NULL;
}

/* What `wait` reports when an expert's output did not fit its sum. */
static inline weir_status backend_overflowed(weir_error *why)
{
    return status_fail(why, WEIR_NUMERIC,
                       "an expert's output is not finite, or is past 2^%d; the weights are "
                       "probably damaged, so download them again",
                       NUMERICS_INTEGER_BITS);
}

/* Waits for everything queued so far. */
static inline weir_status backend_finish(backend *self, weir_error *why)
{
    return self->ops->wait(self, self->ops->record(self), why);
}

/* Queues a copy between two places that do not overlap. */
static inline void backend_copy(backend *self, backend_ref to, backend_ref from, size_t bytes)
{
    self->ops->gather(self, &(op_gather){to, from, {0}, 1, bytes, bytes});
}

/* Names the ceiling that a failed allocation met, unless it failed because the device is lost. */
static inline weir_status backend_no_memory(backend *self, weir_error *why, const char *what)
{
    if (!backend_is_device(self))
        return status_no_memory(why, what);
    if (backend_finish(self, why) == WEIR_IO)
        return WEIR_IO;
    return status_fail(why, WEIR_NO_MEMORY,
                       "the device is out of memory for %s; raise --device-memory, close what else "
                       "uses it, or use --device cpu",
                       what);
}
