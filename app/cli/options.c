#include "cli/options.h"

#include "base/size.h"

#define AT(member) offsetof(cli_args, member)
#define MAX_TOKENS 16777216

/* clang-format off */
static const option_row options[] = {
    {"host", 0, GROUP_SERVE, OPTION_TEXT, AT(host), "ADDRESS", "where to listen; 0.0.0.0 is everywhere (default: 127.0.0.1)", 0, 0},
    {"port", 0, GROUP_SERVE, OPTION_COUNT, AT(port), "N", "0 takes any that is free (default: 8080)", 0, 65535},
    {"parallel", 0, GROUP_SERVE, OPTION_COUNT, AT(parallel), "N", "most replies to write at once (default: 8)", 1, 64},
    {"api-key", 0, GROUP_SERVE, OPTION_TEXT, AT(api_key), "KEY", "what clients must send (default: $WEIR_API_KEY, or none)", 0, 0},
    {"alias", 0, GROUP_SERVE, OPTION_TEXT, AT(alias), "NAME", "the model's name in the APIs (default: from MODEL)", 0, 0},
    {"keep-alive", 0, GROUP_SERVE, OPTION_REAL, AT(keep_alive), "SECONDS", "longest silence in a stream (default: 5)", 0.01, 30},

    {"raw", 0, GROUP_RAW, OPTION_FLAG, AT(raw), NULL, "continue the prompt as it is, with no chat template", 0, 0},
    {"file", 0, GROUP_FILE, OPTION_PATH, AT(text_file), "FILE", "a UTF-8 text file; - is standard input", 0, 0},
    {"ids", 0, GROUP_IDS, OPTION_PATH, AT(ids_file), "FILE", "the tokens, as a JSON array of ids", 0, 0},
    {"messages", 0, GROUP_TOKENIZE, OPTION_PATH, AT(messages_file), "FILE", "a chat request: messages, tools, chat_template_kwargs", 0, 0},
    {"plain", 0, GROUP_TOKENIZE, OPTION_FLAG, AT(plain), NULL, "add no special tokens, and parse none", 0, 0},
    {"render", 0, GROUP_TOKENIZE, OPTION_FLAG, AT(render), NULL, "print the prompt text of --messages, not its ids", 0, 0},
    {"system", 0, GROUP_CONVERSATION, OPTION_TEXT, AT(system), "TEXT", "the system message", 0, 0},
    {"think", 0, GROUP_CONVERSATION | GROUP_SERVE, OPTION_CHOICE, AT(think), "off|low|medium|high", "reasoning effort, where the template has one", 0, 0},
    {"think-budget", 0, GROUP_CONVERSATION | GROUP_SERVE, OPTION_COUNT, AT(generation.think_budget), "N", "close the reasoning after N tokens", 0, MAX_TOKENS},
    {"schema", 0, GROUP_SCHEMA, OPTION_PATH, AT(schema_file), "FILE", "a JSON Schema that the reply is held to", 0, 0},
    {"template", 0, GROUP_TEMPLATE, OPTION_PATH, AT(template_file), "FILE", "a Jinja chat template to use in place of the model's", 0, 0},

    {"max-tokens", 'n', GROUP_SAMPLING, OPTION_COUNT, AT(generation.max_tokens), "N", "most tokens in a reply (default: until it ends)", 0, MAX_TOKENS},
    {"ignore-eos", 0, GROUP_SAMPLING, OPTION_FLAG, AT(generation.ignore_eos), NULL, "go on past the model's end token", 0, 0},
    {"stop", 0, GROUP_SAMPLING, OPTION_TEXTS, AT(stops), "TEXT", "end the reply before this text; may be repeated", 0, 0},
    {"temperature", 0, GROUP_SAMPLING, OPTION_REAL, AT(generation.temperature), "X", "0 takes the likeliest token (default: the model's)", 0, 100},
    {"top-k", 0, GROUP_SAMPLING, OPTION_COUNT, AT(generation.top_k), "N", "draw from the N likeliest tokens; 0 keeps all", 0, MAX_TOKENS},
    {"top-p", 0, GROUP_SAMPLING, OPTION_REAL, AT(generation.top_p), "X", "draw from the likeliest tokens that add up to X", 0, 1},
    {"min-p", 0, GROUP_SAMPLING, OPTION_REAL, AT(generation.min_p), "X", "drop tokens under X times the likeliest", 0, 1},
    {"repetition-penalty", 0, GROUP_SAMPLING, OPTION_REAL, AT(generation.repetition_penalty), "X", "divide the logits of tokens seen so far", 0.01, 100},
    {"presence-penalty", 0, GROUP_SAMPLING, OPTION_REAL, AT(generation.presence_penalty), "X", "subtract from the logits of tokens in the reply", -100, 100},
    {"frequency-penalty", 0, GROUP_SAMPLING, OPTION_REAL, AT(generation.frequency_penalty), "X", "the same, once for each occurrence", -100, 100},
    {"seed", 0, GROUP_SAMPLING, OPTION_SEED, AT(generation.seed), "N", "the same seed gives the same reply (default: random)", 0, 0},

    {"split", 0, GROUP_CHECK, OPTION_COUNT, AT(split), "N", "tokens prefilled before the rest go singly (default: half)", 1, MAX_TOKENS},
    {"tolerance", 0, GROUP_CHECK, OPTION_REAL, AT(tolerance), "X", "largest relative gap that passes (default: 0)", 0, 1e9},
    {"inject-fault", 0, GROUP_CHECK, OPTION_FLAG, AT(inject_fault), NULL, "put a fault in one arm, so that it fails", 0, 0},
    {"hit-rate", 0, GROUP_PLAN, OPTION_REAL, AT(hit_rate), "X", "share of expert lookups to assume cached, from 0 to 1", 0, 1},
    {"no-probe", 0, GROUP_PLAN, OPTION_FLAG, AT(no_probe), NULL, "time nothing, and estimate no speed", 0, 0},
    {"logits", 0, GROUP_SCORE, OPTION_PATH, AT(logits_file), "OUT.npy", "save the logits as f32 [tokens, vocabulary]", 0, 0},
    {"against", 0, GROUP_SCORE, OPTION_PATH, AT(against), "OTHER", "compare with a second model or a saved .npy", 0, 0},
    {"prompt-tokens", 'p', GROUP_BENCH, OPTION_COUNT, AT(bench_prompt), "N", "tokens to prefill (default: 512)", 0, MAX_TOKENS},
    {"decode-tokens", 'n', GROUP_BENCH, OPTION_COUNT, AT(bench_decode), "N", "tokens to decode (default: 64)", 0, MAX_TOKENS},
    {"depth", 0, GROUP_BENCH, OPTION_COUNT, AT(bench_depth), "N", "tokens in the context before each test (default: 0)", 0, MAX_TOKENS},
    {"all-logits", 0, GROUP_BENCH, OPTION_FLAG, AT(bench_all_logits), NULL, "prefill gives every token's logits, as checking a draft does", 0, 0},
    {"repeat", 0, GROUP_BENCH, OPTION_COUNT, AT(bench_repeat), "N", "runs to take the median of (default: 5)", 1, 1000},

    {"memory", 0, GROUP_LOAD, OPTION_SIZE, AT(load.memory_bytes), "SIZE", "ceiling on the process's memory, such as 12G", 1, 0},
    {"expert-cache", 0, GROUP_LOAD, OPTION_SIZE, AT(load.expert_cache_bytes), "SIZE", "most for cached experts; 0 keeps only read buffers", 0, 0},
    {"context", 0, GROUP_LOAD, OPTION_COUNT, AT(load.context), "N", "tokens per sequence (default: planned)", 1, MAX_TOKENS},
    {"chunk", 0, GROUP_LOAD, OPTION_COUNT, AT(load.chunk), "N", "most rows per forward pass (default: planned)", 1, MAX_TOKENS},
    {"threads", 0, GROUP_LOAD, OPTION_COUNT, AT(load.threads), "N", "compute threads (default: the physical cores)", 1, 1024},
    {"device", 0, GROUP_LOAD, OPTION_TEXT, AT(load.device), "NAME", "auto, cpu, cuda[:N] or tenstorrent[:N] (default: CUDA if there is a GPU)", 0, 0},
    {"device-memory", 0, GROUP_LOAD, OPTION_SIZE, AT(load.device_memory_bytes), "SIZE", "ceiling on the device's memory (default: what is free)", 1, 0},
    {"cpu-tier", 0, GROUP_LOAD, OPTION_CHOICE, AT(load.cpu_tier), "portable|avx2|avxvnni|avx512|neon", "cap the kernels (default: the best present)", 0, 0},
    {"precision", 0, GROUP_LOAD, OPTION_CHOICE, AT(load.precision), "fast|f32|native", "f32 rounds no activation (default: fast)", 0, 0},
    {"resident-format", 0, GROUP_LOAD, OPTION_CHOICE, AT(load.resident_format), "stored|q8_0", "q8_0 quantises a float dense part: faster, less exact", 0, 0},
    {"kv-format", 0, GROUP_LOAD, OPTION_CHOICE, AT(load.kv_format), "f16|q8_0", "q8_0 nearly halves the context's memory: less exact", 0, 0},
    {"dense-attention", 0, GROUP_LOAD, OPTION_FLAG, AT(load.dense_attention), NULL, "attend to every position where the indexer is absent", 0, 0},
    {"draft", 0, GROUP_LOAD, OPTION_CHOICE, AT(load.draft), "auto|off|mtp|lookup", "guess tokens ahead, to decode faster (default: auto)", 0, 0},
    {"draft-rows", 0, GROUP_LOAD, OPTION_COUNT, AT(load.draft_rows), "N", "rows of a verifying pass; 1 guesses nothing (default: 4)", 1, 16},
    {"draft-tau", 0, GROUP_LOAD, OPTION_REAL, AT(load.draft_tau), "X", "guess on while the confidence is at least X (default: 0.6)", 0, 1},
    {"mirror", 0, GROUP_LOAD, OPTION_PATHS, AT(mirrors), "DIR", "a copy of the weights on another disk; may be repeated", 0, 0},
    {"cache-dir", 0, GROUP_LOAD | GROUP_CACHE, OPTION_PATH, AT(load.cache_folder), "DIR", "keeps prompts' state and hot experts (default: ~/.cache/weir)", 0, 0},
    {"cache-size", 0, GROUP_LOAD, OPTION_SIZE, AT(load.cache_bytes), "SIZE", "most for prompts' state there; 0 keeps none (default: 10G)", 0, 0},
    {"clear", 0, GROUP_CACHE, OPTION_FLAG, AT(clear), NULL, "remove it all", 0, 0},
    {"no-cache", 0, GROUP_LOAD, OPTION_FLAG, AT(no_cache), NULL, "neither use nor keep anything between runs", 0, 0},
    {"revision", 0, GROUP_HUB, OPTION_TEXT, AT(revision), "NAME", "the hub branch, tag or commit (default: main)", 0, 0},
    {"json", 0, GROUP_JSON, OPTION_FLAG, AT(json), NULL, "print the result as one JSON object", 0, 0},
};
/* clang-format on */
_Static_assert(COUNT_OF(options) <= OPTIONS_MAX, "raise OPTIONS_MAX");

const option_row *option_next(unsigned groups, const option_row *row)
{
    for (row = row ? row + 1 : options; row < options + COUNT_OF(options); row++)
        if (row->group & groups)
            return row;
    return NULL;
}
