/* The public model and sequence handles. */
#pragma once

#include "backend/cpu/cpu.h"
#include "backend/plugin.h"
#include "base/topology.h"
#include "engine/defaults.h"
#include "engine/drafting.h"
#include "engine/prefixes.h"
#include "engine/sampler.h"
#include "engine/text.h"
#include "model/pass.h"

struct weir_model {
    mem_budget budget;
    weir_progress progress;
    void *progress_context;
    weir_warning warning;
    size_t ceiling;
    plan_input costs; /* what the plan was made from; its ceiling is 0 until that is known */
    size_t headroom;  /* of the machine's memory, to leave to other programs */
    bool context_is_planned;
    size_t exact_positions; /* past which a sequence is refused, or 0 */
    cpu_tier tier;

    checkpoint *source;
    model_decoder *decoder;
    generation_defaults defaults;
    weir_tokenizer *text; /* if NULL, the next two say why */
    weir_status text_status;
    weir_error text_error;

    machine_topology *topology;
    thread_team *team;
    backend *sides[SIDE_COUNT];
    plugin_facts device_facts;
    size_t device_room;    /* that was free under its ceiling at first */
    size_t device_context; /* the most that it has room for */
    model_pass *pass;
    bool is_verifying; /* a text sink that uses the model meanwhile needs another pass */
    token_sampler sampler;
    model_drafting drafting;
    model_prefixes prefixes;
    uint64_t passes, n_texts;
};

struct weir_sequence {
    weir_model *model;
    sequence_state *state;
    int32_t tokens[]; /* [context + 1]: those evaluated, and a last one that may only be sampled */
};

/* Placements that the plan would not choose, for tests and the self-check. Zero leaves each to it.
 */
typedef struct {
    size_t n_host_layers;
    double absent_share; /* of the experts, that get no slot on the device */
    size_t send_from_rows, n_sender_slots;
    double link_rate;
    size_t n_read_buffers; /* fewer than planned, so that each is soon reused */
    bool restless;
} device_seams;

/* Where tests reach under the public interface. */
typedef struct {
    const file_faults *files;
    long failing_allocation;                /* counted from 1; 0 for none */
    backend *(*wrap_backend)(backend *cpu); /* the wrapper closes what it wraps */
    size_t (*available_bytes)(void);        /* in place of the system's */
    guess_policy guessing;
    device_seams device;
    drafter *drafter; /* in place of the usual ones */
} engine_seams;

weir_status engine_open(const char *path, const weir_options *options, const engine_seams *seams,
                        weir_model **out, weir_error *why);

/* Opens a model as far as its plan, and reads no weights. Close *out, after a failure too. */
weir_status engine_prepare(const char *path, const weir_options *options, const engine_seams *seams,
                           weir_model **out, weir_error *why);

/* The rest of engine_open, with the same options. It leaves out the trial that "auto" makes. */
weir_status engine_load(weir_model *model, const weir_options *options, const engine_seams *seams,
                        weir_error *why);

/* planning.c. Places the layers, divides the ceiling, and decides what drafting it has room for. */
weir_status engine_plan(weir_model *model, const weir_options *options, const engine_seams *seams,
                        size_t earlier_peak, weir_error *why);

/* What the plan keeps for rendering and tokenizing a prompt. */
size_t engine_text_bytes(size_t context);

bool engine_drafts_by(const weir_options *options, const char *name);

void engine_pass_on_warnings(weir_model *model);

/* Refuses a total length past exact_positions. */
weir_status engine_check_exact(const weir_model *model, size_t total, weir_error *why);

/* Refuses tokens outside the vocabulary, and a total length past the context. */
weir_status engine_check_tokens(const weir_model *model, const int32_t *tokens, size_t n_tokens,
                                size_t total, weir_error *why);

typedef struct {
    const int32_t *tokens;
    size_t n_tokens, n_logits;
    weir_logits_sink sink;
    void *context;
    unsigned row_flags; /* added to every row */
    prefix_marks marks;
} engine_evaluation;

weir_status engine_evaluate(weir_sequence *sequence, const engine_evaluation *work,
                            weir_error *why);

/* The same for tokens that the sequence holds, from its length on, in as many chunks as it takes.
 */
weir_status engine_evaluate_span(const pass_span *work, weir_error *why);

/* The rows of the next chunk, when so many tokens are left. */
size_t engine_choose_rows(const weir_sequence *sequence, size_t n_left);

/* Calls the model's progress callback, which must exist, within a pass of `n_rows`. */
bool engine_report(const weir_model *model, size_t n_before, size_t n_rows, size_t total,
                   double layers_done);

/* As state_reserve, with snapshots giving way. */
weir_status engine_reserve(weir_sequence *sequence, size_t length, weir_error *why);

/* Takes the logits after the tokens so far, and returns the next token, or -1 if none is wanted. */
typedef int32_t (*engine_judge)(void *context, const float *logits);

/* Runs a draft in one pass, and commits row 0 and then each row that has the judge's token. Adds
 * those to *n_accepted. After WEIR_NUMERIC or WEIR_NO_MEMORY the judge has not been asked. */
weir_status engine_verify(weir_sequence *sequence, const token_draft *draft, engine_judge judge,
                          void *context, uint64_t *n_accepted, weir_error *why);

/* snapshots.c. On success the result owns `state`. */
weir_status engine_wrap_snapshot(weir_snapshot **out, sequence_state *state, const int32_t *tokens,
                                 weir_error *why);

/* Public structs start with their size, so that a caller built against another release works:
 * this copies the part that both sides know, and leaves `to` its own size. `from` may be NULL. */
void engine_copy_sized(void *to, const void *from);
