/* libweir: runs language models that may be larger than memory.
 *
 * The library never prints, exits or reads the environment. A call that can fail returns a status
 * and, if `error` is not NULL, describes the failure there. A struct that starts with `size` may
 * grow: start from its WEIR_*_INIT value. A model, its tokenizer and its sequences serve one
 * thread at a time; separate models are independent.
 */
#ifndef WEIR_H
#define WEIR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEIR_API __attribute__((visibility("default")))

typedef enum {
    WEIR_OK = 0,
    WEIR_BAD_ARGUMENT = 1, /* an option, a token id or a request is not valid */
    WEIR_BAD_FILE = 2,     /* a file is damaged, incomplete or of another kind */
    WEIR_UNSUPPORTED = 3,  /* the input is valid, but needs something that Weir lacks */
    WEIR_NO_MEMORY = 4,    /* it does not fit under the ceiling, or the system refused memory */
    WEIR_IO = 5,           /* the system could not open or read a file */
    WEIR_CONTEXT_FULL = 6, /* more tokens than the context holds */
    WEIR_CANCELLED = 7,    /* a callback returned false */
    WEIR_NUMERIC = 8,      /* the model produced a value that is not finite */
} weir_status;

typedef struct {
    char message[1024]; /* names the file or value, the cause and the remedy */
} weir_error;

WEIR_API const char *weir_version(void);

/* A tier of CPU kernels in this build, or a device's plug-in. */
typedef struct {
    const char *name;   /* as weir_options has it in cpu_tier or device */
    const char *plugin; /* its file; NULL for a CPU tier */
    const char
        *unusable; /* why this CPU cannot run the tier or the plug-in does not load; or NULL */
} weir_backend;

typedef void (*weir_backend_sink)(void *context, const weir_backend *backend);

/* Gives the tiers, slowest first, and then the plug-ins. It loads those, but looks for no device.
 * `plugin_folder` is as in weir_options. */
WEIR_API void weir_backend_list(const char *plugin_folder, weir_backend_sink sink, void *context);

/* Releases an array or a string that the library returned. NULL is allowed. */
WEIR_API void weir_free(void *result);

/* ---- Text ---- */

typedef struct weir_tokenizer weir_tokenizer;

/* Opens only the vocabulary and chat template of a model folder or a GGUF file. */
WEIR_API weir_status weir_tokenizer_open(const char *path, weir_tokenizer **out, weir_error *error);
WEIR_API void weir_tokenizer_close(weir_tokenizer *tokenizer);

enum {
    WEIR_ADD_SPECIAL = 1,   /* add the model's own prefix and suffix tokens */
    WEIR_PARSE_SPECIAL = 2, /* text that spells a control token becomes that token */
    /* The ids start a sequence, so they get the opening that the model was trained with but its
     * tokenizer leaves out, such as GLM's [gMASK]<sop>. One in the text is not repeated. */
    WEIR_START_SEQUENCE = 4,
};

/* Turns UTF-8 text into ids. Release *tokens with weir_free. */
WEIR_API weir_status weir_tokenize(weir_tokenizer *tokenizer, const char *text, size_t length,
                                   unsigned flags, int32_t **tokens, size_t *n_tokens,
                                   weir_error *error);

/* The bytes that a token stands for, which may be part of a character, or NULL for an id outside
 * the vocabulary. They are not terminated, and live as long as the tokenizer. */
WEIR_API const char *weir_token_bytes(const weir_tokenizer *tokenizer, int32_t token,
                                      size_t *length);

/* Replaces the chat template with Jinja source. */
WEIR_API weir_status weir_chat_set_template(weir_tokenizer *tokenizer, const char *source,
                                            size_t length, weir_error *error);

/* A request is a JSON object with `messages`, and optionally `tools`, `chat_template_kwargs` and
 * `add_generation_prompt` (true by default). Only the template writes control tokens: one spelled
 * in a user's message or a tool's result stays text. Release either result with weir_free. */
WEIR_API weir_status weir_chat_tokenize(weir_tokenizer *tokenizer, const char *request,
                                        int32_t **tokens, size_t *n_tokens, weir_error *error);
WEIR_API weir_status weir_chat_render(weir_tokenizer *tokenizer, const char *request, char **text,
                                      size_t *length, weir_error *error);

/* ---- Models ---- */

typedef struct weir_model weir_model;

typedef enum {
    WEIR_STAGE_LOAD = 0,     /* counts bytes */
    WEIR_STAGE_EVALUATE = 1, /* counts tokens, in fractions of a pass */
} weir_stage;

/* Called on the calling thread during long calls. Return false to cancel. */
typedef bool (*weir_progress)(void *context, weir_stage stage, uint64_t done, uint64_t total);

/* Called on the calling thread, with progress_context, about something that Weir worked around. */
typedef void (*weir_warning)(void *context, const char *message);

#define WEIR_NO_LIMIT UINT64_MAX

/* Zero and NULL leave a choice to Weir, except in expert_cache_bytes, draft_tau and cache_bytes. */
typedef struct {
    size_t size;
    uint64_t memory_bytes;       /* ceiling on the whole process's resident memory */
    uint64_t reserved_bytes;     /* part of it that the caller will allocate after opening */
    uint64_t expert_cache_bytes; /* most for cached experts; 0 keeps only the read buffers */
    int32_t context;             /* tokens per sequence */
    int32_t chunk;               /* most rows per forward pass */
    int32_t threads;
    const char *device;    /* "auto", "cpu", or "cuda" or "tenstorrent" with an optional ":N" */
    const char *cpu_tier;  /* caps the kernels: "portable", "avx2", "avxvnni", "avx512", "neon" */
    const char *precision; /* "fast", "f32" or "native" */
    weir_progress progress;
    void *progress_context;
    /* "q8_0" quantises the dense part's float matrices as they load, which changes the logits. */
    const char *resident_format;
    /* Where the files lack the model's indexer, attends to every position rather than refuse to go
     * past the indexer's top-k. From there on, the logits are not the true model's. */
    bool dense_attention;
    /* Up to 7 folders, on other disks, with copies of the weight files to read experts from too. */
    const char *const *mirrors;
    size_t n_mirrors;
    /* Where hot experts and the state of prompts are kept between runs. NULL keeps nothing. */
    const char *cache_folder;
    weir_warning warning;
    uint64_t device_memory_bytes; /* ceiling on what the model takes of the device's memory */
    /* Holds libweir-DEVICE.so. By default, this library's folder, and then its `weir` folder. */
    const char *plugin_folder;
    /* "f16", or "q8_0", which nearly halves the keys and values of the context and changes the
     * logits. A model with latent attention refuses it. By default they follow the precision. */
    const char *kv_format;
    /* How weir_generate guesses tokens ahead, which never changes a reply: "auto", "off", "mtp" for
     * the model's own head, or "lookup" in the context. "off" also spares weir_evaluate the head.
     */
    const char *draft;
    int32_t draft_rows;   /* most in a pass that verifies guesses, up to 16 */
    float draft_tau;      /* no guess follows a less confident one; negative leaves it to Weir */
    uint64_t cache_bytes; /* most for the state of prompts in cache_folder; 0 keeps none */
} weir_options;
#define WEIR_OPTIONS_INIT                                                                          \
    {                                                                                              \
        .size = sizeof(weir_options), .expert_cache_bytes = WEIR_NO_LIMIT, .draft_tau = -1         \
    }

/* Opens a folder of safetensors files or a GGUF file, in place. `options` may be NULL. */
WEIR_API weir_status weir_model_open(const char *path, const weir_options *options,
                                     weir_model **out, weir_error *error);

/* Close a model's sequences and snapshots, and free what its tokenizer returned, first. NULL is
 * allowed. */
WEIR_API void weir_model_close(weir_model *model);

/* The model's own tokenizer, which closes with the model. Fails if the files hold none that Weir
 * reads; such a model still runs on ids. */
WEIR_API weir_status weir_model_tokenizer(weir_model *model, weir_tokenizer **out,
                                          weir_error *error);

typedef struct {
    size_t size;
    const char *family;
    int32_t vocabulary; /* logits per token */
    int32_t trained_context;
    uint64_t resident_bytes; /* weights that stay in memory, routed experts aside */
    uint64_t routed_bytes;   /* all routed experts */
    /* The rest comes from the plan, which weir_model_probe does not make. */
    const char *cpu_tier;
    int32_t context;
    int32_t chunk;
    int32_t threads;
    bool streams_experts;
    uint64_t memory_bytes, minimum_memory_bytes;
    uint64_t expert_cache_bytes;
    /* Totals since the model opened. A lookup is one expert wanted by one layer of one pass. */
    uint64_t passes, expert_lookups, expert_hits, disk_bytes;
    uint64_t prefetched_bytes; /* of disk_bytes: read ahead, for an expert that no lookup missed */
    double disk_seconds;       /* with reads of experts in flight */
    double disk_wait_seconds;  /* with nothing to compute meanwhile */
    uint64_t expert_memory_bytes; /* that routed experts hold now */
    char device[96];              /* the maker's name for it; empty for the CPU alone */
    int32_t
        device_layers; /* the last so many, whose dense part and state it holds, with the head */
    uint64_t device_memory_bytes;   /* its ceiling */
    uint64_t device_resident_bytes; /* of resident_bytes */
    uint64_t device_expert_bytes;   /* held now; before loading, planned */
    uint64_t device_expert_hits;    /* of expert_hits */
    int32_t draft_rows;             /* 0 if it does not speculate */
    bool uses_mtp_head;             /* whose weights then count as resident and routed */
} weir_model_info;
#define WEIR_MODEL_INFO_INIT                                                                       \
    {                                                                                              \
        .size = sizeof(weir_model_info)                                                            \
    }

WEIR_API void weir_model_describe(const weir_model *model, weir_model_info *info);

/* Says, from headers alone, whether the files are complete and hold a model that Weir runs. `info`
 * may be NULL. */
WEIR_API weir_status weir_model_probe(const char *path, weir_model_info *info, weir_error *error);

/* Describes the model as weir_model_open would load it, or fails as that would. Reads no weights.
 */
WEIR_API weir_status weir_model_plan(const char *path, const weir_options *options,
                                     weir_model_info *info, weir_error *error);

/* What shares the ceiling with the resident weights. */
typedef struct {
    uint64_t process_bytes; /* code, the vocabulary, tables and a reserve */
    uint64_t scratch_bytes; /* read buffers included */
    uint64_t state_bytes;
    uint64_t expert_bytes;
} weir_division;

/* Decoding under one ceiling, with an empty context. */
typedef struct {
    uint64_t memory_bytes;
    double cached_share; /* of the routed experts */
    double hit_rate;     /* assumed, not measured */
    double decode_tok_s;
} weir_outlook;

/* Each list ends at its first zeroed entry. */
typedef struct {
    size_t size;
    /* The caller sets these two. */
    bool measure;          /* take about a second, within the ceiling, to estimate the speeds */
    double given_hit_rate; /* from 0 to 1; negative derives it from the cached share */

    int32_t layers, routed_layers;
    int32_t experts, chosen_experts; /* in a routed layer, and for one token there */
    int32_t unindexed_positions;     /* if not 0, the files lack the indexer; see dense_attention */
    struct {
        const char *name;
        uint64_t bytes;
    } formats[32]; /* of the weights that run, largest first */
    struct {
        const char *what;
        uint64_t tensors, bytes;
    } skipped[8];
    uint64_t routed_bytes_per_token;
    weir_division empty, full; /* as the context is; streamed experts give way while it fills */

    /* The rest is measured. */
    weir_outlook planned, larger[5]; /* where experts stream, up to a ceiling that holds them all */
    int32_t prompt_tokens;
    double prefill_tok_s;
    double disk_bytes_per_second; /* 0 unless experts stream */
    /* Why that could not be measured, or NULL. The speeds then leave the disk out. */
    const char *disk_failure;
    bool disk_stand_in; /* the weights' file has holes, so a temporary file beside it was timed */
    /* Of a device's ceiling, if there is one. These need no measuring. */
    weir_division device_empty, device_full;
    /* Its logits are near the CPU's, and the same for one plan. Its speeds are not estimated. */
    bool device_rounds_otherwise;
    int32_t device_lacked_layers; /* the first so many stay on the CPU for a block that it lacks */
    /* Its layers whose routed experts all run on the CPU; of those, for want of a kernel. */
    int32_t cpu_expert_layers, device_lacked_expert_layers;
    uint64_t most_sent_bytes_per_token; /* of experts, to the device, if every lookup misses */
    int32_t widened_matrices;           /* that it holds decoded, for want of a kernel */
    uint64_t widened_bytes;             /* that those take of device_resident_bytes */
} weir_forecast;
#define WEIR_FORECAST_INIT                                                                         \
    {                                                                                              \
        .size = sizeof(weir_forecast), .given_hit_rate = -1                                        \
    }

/* weir_model_plan in detail. Where the ceiling is too small it fails, but still gives what the
 * headers say, and info->minimum_memory_bytes. */
WEIR_API weir_status weir_model_forecast(const char *path, const weir_options *options,
                                         weir_model_info *info, weir_forecast *forecast,
                                         weir_error *error);

typedef enum {
    WEIR_EXPERT_ABSENT = 0, /* the layer has no such expert */
    WEIR_EXPERT_ON_DISK = 1,
    WEIR_EXPERT_BEING_READ = 2,
    WEIR_EXPERT_IN_MEMORY = 3,
    WEIR_EXPERT_ON_DEVICE = 4, /* and perhaps in memory too */
} weir_expert_place;

typedef struct {
    weir_expert_place place;
    /* The share of recent tokens that chose it; a token's weight halves every 16. It is not kept up
     * for a layer that is whole on the device. */
    float use;
    uint32_t reads; /* into the cache or a read buffer, since the model opened */
} weir_expert_state;

typedef struct {
    int32_t layers;  /* an MTP head in use is the last */
    int32_t experts; /* of the widest layer; 0 in a dense model */
} weir_map_shape;

/* Says where every routed expert is at one instant, in states[layers][experts], unless `capacity`
 * is less than that many. May be called from the model's progress callback. */
WEIR_API weir_map_shape weir_model_map(const weir_model *model, weir_expert_state *states,
                                       size_t capacity);

/* ---- Sequences ---- */

typedef struct weir_sequence weir_sequence;

/* The ceiling has room for one full context, which all of a model's sequences share. */
WEIR_API weir_status weir_sequence_open(weir_model *model, weir_sequence **out, weir_error *error);
WEIR_API void weir_sequence_close(weir_sequence *sequence);
WEIR_API size_t weir_sequence_length(const weir_sequence *sequence);

/* Forgets the tokens from `length` on, and returns the new length. That is 0 where the state for
 * `length` is gone, as it is in a recurrent model, or once a sliding window has moved on. */
WEIR_API size_t weir_sequence_rewind(weir_sequence *sequence, size_t length);

/* Receives the logits that follow tokens[index], valid during the call. Return false to cancel. */
typedef bool (*weir_logits_sink)(void *context, size_t index, const float *logits);

/* Appends tokens, and gives the logits of the last `n_logits` of them to `sink`, in order. After a
 * failure the sequence is still usable, and holds the chunks that finished. */
WEIR_API weir_status weir_evaluate(weir_sequence *sequence, const int32_t *tokens, size_t n_tokens,
                                   size_t n_logits, weir_logits_sink sink, void *context,
                                   weir_error *error);

/* ---- Snapshots ---- */

/* weir_generate takes and restores its own. These calls are for users of weir_evaluate. */
typedef struct weir_snapshot weir_snapshot;

/* Keeps the state at the sequence's present length. It shares the sequence's keys and values, and
 * what it holds beyond them counts against the ceiling. */
WEIR_API weir_status weir_snapshot_take(weir_sequence *sequence, weir_snapshot **out,
                                        weir_error *error);
WEIR_API size_t weir_snapshot_length(const weir_snapshot *snapshot);

/* Gives any sequence of the same model the snapshot's tokens and state. A `length` other than the
 * snapshot's own is refused, and changes nothing. After another failure the sequence is empty. */
WEIR_API weir_status weir_snapshot_restore(weir_sequence *sequence, const weir_snapshot *snapshot,
                                           size_t length, weir_error *error);
WEIR_API void weir_snapshot_close(weir_snapshot *snapshot); /* NULL is allowed */

/* The state of prompts that a cache_folder holds for one model, with one set of options. */
typedef struct {
    const char *model; /* its path */
    const char *folder;
    uint64_t bytes, files, longest_tokens;
    uint64_t last_used; /* seconds since 1970 */
} weir_cache_entry;

typedef void (*weir_cache_sink)(void *context, const weir_cache_entry *entry);

/* Both are safe while other processes use the folder. */
WEIR_API weir_status weir_cache_list(const char *cache_folder, weir_cache_sink sink, void *context,
                                     weir_error *error);
WEIR_API weir_status weir_cache_clear(const char *cache_folder, weir_error *error);

/* ---- Generation ---- */

/* Receives whole UTF-8 characters, and no part of a stop string. Return false to end the reply. */
typedef bool (*weir_text_sink)(void *context, const char *text, size_t length);

typedef enum {
    WEIR_PART_TEXT = 0,
    WEIR_PART_REASONING = 1,
    WEIR_PART_CALL = 2,      /* opens a tool call; the text is the tool's whole name */
    WEIR_PART_ARGUMENTS = 3, /* a piece of the open call's JSON object */
} weir_part;

/* As weir_text_sink, for a reply that is read in the model's own syntax, which is left out. */
typedef bool (*weir_part_sink)(void *context, weir_part part, const char *text, size_t length);

typedef struct {
    int32_t token;
    float value;
} weir_token_value;

enum { WEIR_MAX_LIKELIEST = 20 };

/* Natural logarithms of the model's own probabilities, before any setting or constraint. */
typedef struct {
    size_t position; /* in the prompt, and on through the reply */
    weir_token_value token;
    bool ends_reply; /* an end token, which has no text */
    const weir_token_value *likeliest;
    size_t n_likeliest;
} weir_token_score;

/* Called before the token's text is given out. */
typedef void (*weir_score_sink)(void *context, const weir_token_score *score);

typedef enum {
    WEIR_CALLS_AUTO = 0,
    WEIR_CALLS_NONE = 1,
    WEIR_CALLS_REQUIRED = 2,
} weir_calls;

/* A negative sampling value takes the model's own setting. */
typedef struct {
    size_t size;
    int32_t max_tokens;       /* negative: until the context is full */
    float temperature;        /* 0 always takes the likeliest token */
    int32_t top_k;            /* 0 keeps all */
    float top_p, min_p;       /* 1 and 0 keep all */
    float repetition_penalty; /* over the prompt and the reply; 1 changes nothing */
    float presence_penalty;   /* over the reply; these two are used as given */
    float frequency_penalty;
    uint64_t seed;
    bool ignore_eos;
    int32_t think_budget; /* most tokens of reasoning before it is closed; negative: no limit */
    const char *const *stops;
    size_t n_stops;
    weir_text_sink on_text;
    void *context;
    const weir_token_value *biases; /* added to the logits */
    size_t n_biases;
    /* If set, takes the place of on_text, and stop strings apply to WEIR_PART_TEXT alone. */
    weir_part_sink on_part;
    const char *schema; /* JSON Schema that the text, after any reasoning, is held to */
    /* A chat request's array of tools, as JSON. A call that the model opens is held to them. */
    const char *tools;
    weir_calls calls;
    const char *required_tool; /* with WEIR_CALLS_REQUIRED, the only one to call; or NULL */
    bool single_call;
    weir_score_sink on_score;
    int32_t n_likeliest; /* up to WEIR_MAX_LIKELIEST */
    bool scores_prompt;  /* from its second token on, so none of it comes from a cache */
} weir_generation;
#define WEIR_GENERATION_INIT                                                                       \
    {                                                                                              \
        .size = sizeof(weir_generation), .max_tokens = -1, .temperature = -1, .top_k = -1,         \
        .top_p = -1, .min_p = -1, .repetition_penalty = -1, .think_budget = -1                     \
    }

typedef enum {
    WEIR_FINISH_STOP = 0,   /* an end token or a stop string */
    WEIR_FINISH_LENGTH = 1, /* max_tokens, or the end of the context */
    WEIR_FINISH_CANCELLED = 2,
} weir_finish;

typedef struct {
    size_t size;
    weir_finish finish;
    const int32_t *tokens; /* generated, an end token included; valid until the sequence changes */
    size_t n_tokens;
    size_t cached_tokens; /* of the prompt, which did not have to be computed */
    double prefill_seconds;
    /* These cover the passes after the prompt. */
    double decode_seconds;
    uint64_t passes, expert_lookups, expert_hits, disk_bytes;
    uint64_t prefetched_bytes;
    double disk_seconds, disk_wait_seconds;
    uint64_t device_expert_hits;
    uint64_t drafted, accepted; /* guesses; passes + accepted tokens follow the reply's first */
    size_t reasoning_tokens;    /* of n_tokens */
    const char *stop;           /* the stop string that ended it, or NULL */
} weir_reply;
#define WEIR_REPLY_INIT                                                                            \
    {                                                                                              \
        .size = sizeof(weir_reply)                                                                 \
    }

/* Continues `prompt`, the whole conversation so far, from the longest prefix that this sequence, an
 * earlier one or the cache_folder holds. `generation` and `reply` may be NULL. */
WEIR_API weir_status weir_generate(weir_sequence *sequence, const int32_t *prompt, size_t n_prompt,
                                   const weir_generation *generation, weir_reply *reply,
                                   weir_error *error);

/* ---- Batches ---- */

/* Writes several replies at once, in shared passes. Each is what weir_generate would give. */
typedef struct weir_batch weir_batch;
typedef struct weir_job weir_job;

/* At most `n_slots` jobs run at once, and fewer while their contexts do not fit the ceiling. */
WEIR_API weir_status weir_batch_open(weir_model *model, int32_t n_slots, weir_batch **out,
                                     weir_error *error);

/* Cancels the jobs that are left. NULL is allowed. */
WEIR_API void weir_batch_close(weir_batch *batch);

/* Called once for each job, with its generation's context; the job is then gone. `error` explains
 * a status other than WEIR_OK. The reply's counts of passes, experts and bytes cover all jobs. */
typedef void (*weir_job_end)(void *context, weir_status status, const weir_reply *reply,
                             const weir_error *error);

/* Checks the request and queues it. `generation` is copied, but the prompt and what the settings
 * point to must outlast the job. Not to be called from a callback. */
WEIR_API weir_status weir_batch_add(weir_batch *batch, const int32_t *prompt, size_t n_prompt,
                                    const weir_generation *generation, weir_job_end on_end,
                                    weir_job **out, weir_error *error);

/* Ends the job at once, as WEIR_FINISH_CANCELLED. What it has read is kept for a job with the same
 * prompt. May be called from the model's progress callback; a sink returns false instead. */
WEIR_API void weir_job_cancel(weir_job *job);

/* Runs one pass of the replies or one layer of a prompt, and calls the jobs' sinks. If the model's
 * progress callback returns false, that work's jobs are cancelled. False if no job is left. */
WEIR_API bool weir_batch_step(weir_batch *batch);

typedef struct {
    size_t size;
    int32_t running, waiting;
    uint64_t unread_tokens; /* of the running jobs' prompts */
    /* Totals since the batch opened. */
    uint64_t read_tokens, cached_tokens, written_tokens;
    double read_seconds, write_seconds;
    uint64_t preemptions; /* of a job that had to give its memory to an older one */
} weir_batch_info;
#define WEIR_BATCH_INFO_INIT                                                                       \
    {                                                                                              \
        .size = sizeof(weir_batch_info)                                                            \
    }

WEIR_API void weir_batch_describe(const weir_batch *batch, weir_batch_info *info);

/* ---- The self-check ---- */

typedef struct {
    const char *name;
    const char *skipped; /* the reason, or NULL if the arm ran */
    uint64_t differing_logits;
    uint64_t not_finite;
    uint64_t argmax_flips;
    double max_relative_gap; /* relative to the largest logit of the same token */
    uint64_t positions;
    /* The arm compares a device that rounds in its own way with the CPU's f32 precision. Its logits
     * may differ; it fails on a flip that is not excused. Only such an arm has the rest. */
    bool own_rounding;
    uint64_t excused_flips; /* the CPU's top two are within a tenth of its logits' deviation */
    uint64_t router_choices, agreeing_choices; /* experts that the CPU chose; the device too */
} weir_check_arm;

typedef struct {
    size_t size;
    const int32_t *tokens;
    size_t n_tokens;
    size_t split;      /* tokens prefilled before the rest go one by one; 0 means half */
    bool inject_fault; /* misplace one cached row in one arm, to show that the check can fail */
    void (*on_arm)(void *context, const weir_check_arm *arm);
    void *context;
} weir_check_request;
#define WEIR_CHECK_REQUEST_INIT                                                                    \
    {                                                                                              \
        .size = sizeof(weir_check_request)                                                         \
    }

/* Runs the tokens in one prefill, then along every other path, opening the model once for each
 * setting. Reports each arm to on_arm; the status says only whether the arms could run.
 *
 * A device that rounds in its own way has one arm instead: one pass over the tokens, which the CPU
 * first continues to at least 145. The injected fault gives it wrong tokens from the split on. */
WEIR_API weir_status weir_check(const char *path, const weir_options *options,
                                const weir_check_request *request, weir_error *error);

#ifdef __cplusplus
}
#endif

#endif
