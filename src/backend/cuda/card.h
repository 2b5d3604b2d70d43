/* What the plug-in's host files share. Each op turns into launches of the kernels in kernels/,
 * whose headers are C too: they hold each kernel's argument struct, and a function for its handle.
 */
#pragma once

#include "backend/cuda/driver.h"
#include "backend/plugin.h"

typedef struct card_queue card_queue;
typedef struct card_heap card_heap;

typedef struct {
    backend base;
    cuda_driver *driver;
    driver_facts facts;
    bool exact, native;
    backend_limits limits;
    card_queue *queue;
    card_heap *heap;
    /* Every op carves it anew, and finds in it whatever the last one left. */
    uint8_t *scratch;
    size_t scratch_bytes;
    uint32_t *counters; /* [CARD_COUNTERS]. A kernel that counts in one leaves it at zero again. */
    uint32_t *overflowed;  /* a kernel sets it when an expert's output does not fit */
    const void *codebooks; /* card_codebooks, on the device */
    volatile uint32_t *host_overflowed;
} cuda_card;

enum { CARD_COUNTERS = 4096 };

/* A buffer's handle is its address on the device, so kernels can follow those in tables. Buffers
 * start on DRIVER_ALIGNMENT, and may be read up to the end of their last 16 bytes. */
static inline void *card_address(backend_ref ref)
{
    return ref.buffer ? (uint8_t *)ref.buffer + ref.offset : NULL;
}

/* Hands out consecutive pieces of a block, or with none only adds up their sizes. */
typedef struct {
    uint8_t *block;
    size_t used;
} card_carver;

static inline void *card_carve(card_carver *carver, size_t bytes)
{
    void *piece = carver->block ? carver->block + carver->used : NULL;
    carver->used += size_round_up(bytes, DRIVER_ALIGNMENT);
    return piece;
}

typedef struct {
    size_t grid[3]; /* a 0 after the first counts as 1; a first of 0 launches nothing */
    size_t n_threads, shared_bytes;
} card_shape;

/* queue.c. A run of launches that has been seen before is replayed as a graph, so a decode step's
 * shapes and arguments should not change from token to token, and argument structs have no padding.
 */
void card_launch_bytes(cuda_card *card, const void *kernel, card_shape shape, const void *arguments,
                       size_t bytes);
#define card_launch(card, kernel, shape, arguments)                                                \
    do {                                                                                           \
        _Static_assert(sizeof(arguments) <= DRIVER_ARGUMENT_BYTES, "too many arguments");          \
        card_launch_bytes(card, kernel, shape, &(arguments), sizeof(arguments));                   \
    } while (0)

/* products.c and experts.c */
size_t card_products_scratch(const cuda_card *card, const backend_limits *limits);
void card_op_matmul(backend *self, const op_matmul *op);
void card_op_matmul_heads(backend *self, const op_matmul_heads *op);
void card_op_ffn(backend *self, const op_ffn *op);
void card_op_slot_experts(backend *self, const op_slot_experts *op);

/* attention.c */
size_t card_attention_scratch(const cuda_card *card, const backend_limits *limits);
void card_op_store_keys(backend *self, const op_store_keys *op);
void card_op_attend(backend *self, const op_attend *op);

/* latent.c */
size_t card_latent_scratch(const cuda_card *card, const backend_limits *limits);
void card_op_store_latents(backend *self, const op_store_latents *op);
void card_op_select_keys(backend *self, const op_select_keys *op);
void card_op_attend_latents(backend *self, const op_attend_latents *op);

/* deltanet.c */
size_t card_deltanet_scratch(const cuda_card *card, const backend_limits *limits);
void card_op_deltanet(backend *self, const op_deltanet *op);

/* rows.c */
void card_op_gather(backend *self, const op_gather *op);
void card_op_norm(backend *self, const op_norm *op);
void card_op_gate(backend *self, const op_gate *op);
void card_op_route(backend *self, const op_route *op);
void card_op_add_sums(backend *self, const op_add_sums *op);
