/* A model as a value: its sizes, what each layer is made of, and what its tensors are called. */
#pragma once

#include "backend/backend.h"

enum {
    SPEC_MAX_LAYERS = 512,
    SPEC_MAX_WIDTH = 1 << 18,
    SPEC_MAX_HEADS = 1024,
    SPEC_MAX_HEAD_DIM = 1024,
    SPEC_MAX_EXPERTS = OP_ROUTE_MAX_EXPERTS,
    SPEC_MAX_TOKENS = 1 << 24, /* in a vocabulary, and in a context */
};

typedef enum { ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN } rope_scaling;

typedef struct {
    rope_scaling scaling;
    float theta, factor;
    float share; /* of a head that turns, as config.json says it */
    size_t dim;  /* the values of a head that turn */
    size_t original_context;
    float low_frequency_factor, high_frequency_factor; /* llama3 */
    float beta_fast, beta_slow;                        /* YaRN */
    bool truncate;                                     /* YaRN: ramp between whole dimensions */
    float magnitude;                                   /* multiplies the cosines and sines */
    float score_magnitude; /* YaRN: its square multiplies the scores of latent attention */
    bool has_divisors;     /* TENSOR_ROPE_DIVISORS scales each frequency */
} rope_spec;

typedef enum { MIXER_ATTENTION, MIXER_LATENT, MIXER_DELTANET } mixer_kind;

/* Which positions a latent layer sees. */
typedef enum {
    INDEX_NONE,   /* all */
    INDEX_OWN,    /* those that its indexer lists */
    INDEX_SHARED, /* those of the last list that a lower layer made */
} index_kind;

/* x += residual_scale * mixer(norm(x)); x += residual_scale * ffn(norm(x)) */
typedef struct {
    mixer_kind mixer;
    index_kind index;
    backend_heads heads; /* of plain attention, like the flags that follow */
    bool gated;          /* each head of Q is followed by a gate on its output */
    bool qkv_bias, output_bias, head_norms, no_rope;
    bool output_norms; /* each branch is normed again before it is added */

    size_t ffn_width;           /* of the dense FFN, or of each expert */
    bool ffn_bias;              /* dense only */
    size_t n_experts, n_chosen; /* 0 experts makes the FFN dense */
    backend_router router;
    size_t shared_width; /* of an FFN that every row takes beside its experts, or 0 */
    bool gated_shared;   /* weighted by a sigmoid of its own score */
} layer_spec;

typedef enum {
    TENSOR_END, /* closes a table of names */
    TENSOR_EMBEDDING,
    TENSOR_FINAL_NORM,
    TENSOR_HEAD,
    TENSOR_ROPE_DIVISORS,
    TENSOR_ATTENTION_NORM,
    TENSOR_Q,
    TENSOR_K,
    TENSOR_V,
    TENSOR_ATTENTION_OUTPUT,
    TENSOR_Q_NORM,
    TENSOR_K_NORM,
    TENSOR_Q_DOWN, /* latent attention; TENSOR_Q then takes its result */
    TENSOR_Q_DOWN_NORM,
    TENSOR_LATENT,
    TENSOR_LATENT_NORM,
    TENSOR_LATENT_KV, /* for each head, its key rows and then its value rows */
    TENSOR_LATENT_K,  /* or apart, with each head's key rows transposed */
    TENSOR_LATENT_V,
    TENSOR_INDEX_Q,
    TENSOR_INDEX_K,
    TENSOR_INDEX_NORM,
    TENSOR_INDEX_WEIGHTS,
    TENSOR_DELTA_QKV,
    TENSOR_DELTA_GATE,
    TENSOR_DELTA_STEP,
    TENSOR_DELTA_BETA,
    TENSOR_DELTA_TAPS,
    TENSOR_DELTA_RATE,
    TENSOR_DELTA_STEP_BIAS,
    TENSOR_DELTA_NORM,
    TENSOR_DELTA_OUTPUT,
    TENSOR_FFN_NORM,
    TENSOR_ATTENTION_OUTPUT_NORM,
    TENSOR_FFN_OUTPUT_NORM,
    TENSOR_GATE, /* of the dense FFN, or of the shared expert */
    TENSOR_UP,
    TENSOR_DOWN,
    TENSOR_SHARED_GATE,
    TENSOR_ROUTER,
    TENSOR_ROUTER_BIAS,
    TENSOR_MTP_EMBEDDING_NORM,
    TENSOR_MTP_HIDDEN_NORM,
    TENSOR_MTP_JOIN,
    TENSOR_MTP_FINAL_NORM,
    TENSOR_EXPERT_GATE,
    TENSOR_EXPERT_UP,
    TENSOR_EXPERT_DOWN,
} tensor_role;

typedef enum {
    VIEW_WHOLE,
    VIEW_INTERLEAVED, /* each head's rows are stored as RoPE pairs (0, 1), (2, 3), ... */
    VIEW_FIRST_HALF,  /* of the rows */
    VIEW_SECOND_HALF,
    VIEW_BY_HEAD,      /* the rows have a dimension for the latent heads */
    VIEW_FLAT,         /* any shape with the right number of weights */
    VIEW_PLUS_ONE,     /* a vector whose values are 1 + those stored */
    VIEW_NEGATIVE_EXP, /* or -exp of them */
} tensor_view;

/* '#' stands for the layer and '@' for the expert. Without '@', experts are stacked in one tensor.
 * A bias is named as its matrix is, with "bias" for "weight". Of a role's names, the first that
 * the checkpoint has is used. */
typedef struct {
    tensor_role role;
    tensor_view view;
    const char *name;
} tensor_name;

#define SPEC_MTP_HEAD "the MTP head"

/* Tensors that are no part of the text trunk. */
typedef struct {
    char marker[24];         /* starts their names, or if it starts with a dot, is within them */
    const char *what;        /* for the user; NULL in an unused entry */
    size_t n_tensors, bytes; /* that binding found */
} skipped_part;

typedef struct {
    const char *family;
    const tensor_name *names[2]; /* the family's own, which come first and may be NULL; the usual */

    const char *trunk_prefix; /* replaces "model." in the names; may be NULL */
    skipped_part skipped[4];

    size_t hidden, vocabulary /* 0: as the embedding has it */, trained_context;
    bool tied_head; /* the embedding serves if there is no head */
    float epsilon;
    float embedding_scale, attention_scale, residual_scale, logit_scale;
    rope_spec rope;
    backend_deltanet deltanet; /* of the recurrent layers */
    backend_latent latent;     /* of the latent layers */
    size_t query_rank;         /* of their queries' bottleneck, or 0 if there is none */
    backend_indexer indexer;
    /* If not 0, the files lack the model's indexer, and only this many positions are exact. */
    size_t unindexed_positions;
    size_t scale_block_rows, scale_block_columns; /* of the matrices that have a scale plane */

    const char *mtp_prefix; /* replaces "model.layers.#." in the MTP layer's names; may be NULL */
    bool mtp_blanks_start;  /* the head's first row has zeros for its embedding */
    bool uses_mtp;          /* the head's layer then follows the trunk's, at layers[n_layers] */

    size_t n_layers; /* of the trunk */
    layer_spec layers[SPEC_MAX_LAYERS + 1];
} model_spec;

static inline size_t spec_layers_in_use(const model_spec *spec)
{
    return spec->n_layers + spec->uses_mtp;
}
