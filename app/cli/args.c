#include "cli/args.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/size.h"
#include "hub/settings.h"

typedef enum { FLAG, TEXT, CHOICE, LIST, COUNT, REAL, SIZE, SEED } option_kind;

typedef struct {
    const char *name;
    char letter;
    unsigned group;
    option_kind kind;
    size_t field;
    const char *value; /* its name in the help; for a CHOICE, the choices */
    const char *help;
    double min, max; /* of a COUNT, a REAL or a SIZE */
} option_row;

#define AT(member) offsetof(cli_args, member)
#define MAX_TOKENS 16777216

/* clang-format off */
static const option_row options[] = {
    {"host", 0, GROUP_SERVE, TEXT, AT(host), "ADDRESS", "where to listen; 0.0.0.0 is everywhere (default: 127.0.0.1)", 0, 0},
    {"port", 0, GROUP_SERVE, COUNT, AT(port), "N", "0 takes any that is free (default: 8080)", 0, 65535},
    {"parallel", 0, GROUP_SERVE, COUNT, AT(parallel), "N", "most replies to write at once (default: 8)", 1, 64},
    {"api-key", 0, GROUP_SERVE, TEXT, AT(api_key), "KEY", "what clients must send (default: $WEIR_API_KEY, or none)", 0, 0},
    {"alias", 0, GROUP_SERVE, TEXT, AT(alias), "NAME", "the model's name in the APIs (default: from MODEL)", 0, 0},
    {"keep-alive", 0, GROUP_SERVE, REAL, AT(keep_alive), "SECONDS", "longest silence in a stream (default: 5)", 0.01, 30},

    {"raw", 0, GROUP_RAW, FLAG, AT(raw), NULL, "continue the prompt as it is, with no chat template", 0, 0},
    {"file", 0, GROUP_FILE, TEXT, AT(text_file), "TEXT", "a UTF-8 text file; - is standard input", 0, 0},
    {"ids", 0, GROUP_IDS, TEXT, AT(ids_file), "FILE", "the tokens, as a JSON array of ids", 0, 0},
    {"messages", 0, GROUP_TOKENIZE, TEXT, AT(messages_file), "FILE", "a chat request: messages, tools, chat_template_kwargs", 0, 0},
    {"plain", 0, GROUP_TOKENIZE, FLAG, AT(plain), NULL, "add no special tokens, and parse none", 0, 0},
    {"render", 0, GROUP_TOKENIZE, FLAG, AT(render), NULL, "print the prompt text of --messages, not its ids", 0, 0},
    {"system", 0, GROUP_CONVERSATION, TEXT, AT(system), "TEXT", "the system message", 0, 0},
    {"think", 0, GROUP_CONVERSATION | GROUP_SERVE, CHOICE, AT(think), "off|low|medium|high", "reasoning effort, where the template has one", 0, 0},
    {"think-budget", 0, GROUP_CONVERSATION | GROUP_SERVE, COUNT, AT(generation.think_budget), "N", "close the reasoning after N tokens", 0, MAX_TOKENS},
    {"schema", 0, GROUP_SCHEMA, TEXT, AT(schema_file), "FILE", "a JSON Schema that the reply is held to", 0, 0},
    {"template", 0, GROUP_TEMPLATE, TEXT, AT(template_file), "FILE", "a Jinja chat template to use in place of the model's", 0, 0},

    {"max-tokens", 'n', GROUP_SAMPLING, COUNT, AT(generation.max_tokens), "N", "most tokens in a reply (default: until it ends)", 0, MAX_TOKENS},
    {"ignore-eos", 0, GROUP_SAMPLING, FLAG, AT(generation.ignore_eos), NULL, "go on past the model's end token", 0, 0},
    {"stop", 0, GROUP_SAMPLING, LIST, AT(stops), "TEXT", "end the reply before this text; may be repeated", 0, 0},
    {"temperature", 0, GROUP_SAMPLING, REAL, AT(generation.temperature), "X", "0 takes the likeliest token (default: the model's)", 0, 100},
    {"top-k", 0, GROUP_SAMPLING, COUNT, AT(generation.top_k), "N", "draw from the N likeliest tokens; 0 keeps all", 0, MAX_TOKENS},
    {"top-p", 0, GROUP_SAMPLING, REAL, AT(generation.top_p), "X", "draw from the likeliest tokens that add up to X", 0, 1},
    {"min-p", 0, GROUP_SAMPLING, REAL, AT(generation.min_p), "X", "drop tokens under X times the likeliest", 0, 1},
    {"repetition-penalty", 0, GROUP_SAMPLING, REAL, AT(generation.repetition_penalty), "X", "divide the logits of tokens seen so far", 0.01, 100},
    {"presence-penalty", 0, GROUP_SAMPLING, REAL, AT(generation.presence_penalty), "X", "subtract from the logits of tokens in the reply", -100, 100},
    {"frequency-penalty", 0, GROUP_SAMPLING, REAL, AT(generation.frequency_penalty), "X", "the same, once for each occurrence", -100, 100},
    {"seed", 0, GROUP_SAMPLING, SEED, AT(generation.seed), "N", "the same seed gives the same reply (default: random)", 0, 0},

    {"split", 0, GROUP_CHECK, COUNT, AT(split), "N", "tokens prefilled before the rest go singly (default: half)", 1, MAX_TOKENS},
    {"tolerance", 0, GROUP_CHECK, REAL, AT(tolerance), "X", "largest relative gap that passes (default: 0)", 0, 1e9},
    {"inject-fault", 0, GROUP_CHECK, FLAG, AT(inject_fault), NULL, "put a fault in one arm, so that it fails", 0, 0},
    {"hit-rate", 0, GROUP_PLAN, REAL, AT(hit_rate), "X", "share of expert lookups to assume cached, from 0 to 1", 0, 1},
    {"no-probe", 0, GROUP_PLAN, FLAG, AT(no_probe), NULL, "time nothing, and estimate no speed", 0, 0},
    {"logits", 0, GROUP_SCORE, TEXT, AT(logits_file), "OUT.npy", "save the logits as f32 [tokens, vocabulary]", 0, 0},
    {"against", 0, GROUP_SCORE, TEXT, AT(against), "OTHER", "compare with a second model or a saved .npy", 0, 0},
    {"prompt-tokens", 'p', GROUP_BENCH, COUNT, AT(bench_prompt), "N", "tokens to prefill (default: 512)", 0, MAX_TOKENS},
    {"decode-tokens", 'n', GROUP_BENCH, COUNT, AT(bench_decode), "N", "tokens to decode (default: 64)", 0, MAX_TOKENS},
    {"depth", 0, GROUP_BENCH, COUNT, AT(bench_depth), "N", "tokens in the context before each test (default: 0)", 0, MAX_TOKENS},
    {"all-logits", 0, GROUP_BENCH, FLAG, AT(bench_all_logits), NULL, "prefill gives every token's logits, as checking a draft does", 0, 0},
    {"repeat", 0, GROUP_BENCH, COUNT, AT(bench_repeat), "N", "runs to take the median of (default: 5)", 1, 1000},

    {"memory", 0, GROUP_LOAD, SIZE, AT(load.memory_bytes), "SIZE", "ceiling on the process's memory, such as 12G", 1, 0},
    {"expert-cache", 0, GROUP_LOAD, SIZE, AT(load.expert_cache_bytes), "SIZE", "most for cached experts; 0 keeps only read buffers", 0, 0},
    {"context", 0, GROUP_LOAD, COUNT, AT(load.context), "N", "tokens per sequence (default: planned)", 1, MAX_TOKENS},
    {"chunk", 0, GROUP_LOAD, COUNT, AT(load.chunk), "N", "most rows per forward pass (default: planned)", 1, MAX_TOKENS},
    {"threads", 0, GROUP_LOAD, COUNT, AT(load.threads), "N", "compute threads (default: the physical cores)", 1, 1024},
    {"device", 0, GROUP_LOAD, TEXT, AT(load.device), "NAME", "auto, cpu, cuda[:N] or tenstorrent[:N] (default: CUDA if there is a GPU)", 0, 0},
    {"device-memory", 0, GROUP_LOAD, SIZE, AT(load.device_memory_bytes), "SIZE", "ceiling on the device's memory (default: what is free)", 1, 0},
    {"cpu-tier", 0, GROUP_LOAD, CHOICE, AT(load.cpu_tier), "portable|avx2|avxvnni|avx512|neon", "cap the kernels (default: the best present)", 0, 0},
    {"precision", 0, GROUP_LOAD, CHOICE, AT(load.precision), "fast|f32|native", "f32 rounds no activation (default: fast)", 0, 0},
    {"resident-format", 0, GROUP_LOAD, CHOICE, AT(load.resident_format), "stored|q8_0", "q8_0 quantises a float dense part: faster, less exact", 0, 0},
    {"kv-format", 0, GROUP_LOAD, CHOICE, AT(load.kv_format), "f16|q8_0", "q8_0 nearly halves the context's memory: less exact", 0, 0},
    {"dense-attention", 0, GROUP_LOAD, FLAG, AT(load.dense_attention), NULL, "attend to every position where the indexer is absent", 0, 0},
    {"draft", 0, GROUP_LOAD, CHOICE, AT(load.draft), "auto|off|mtp|lookup", "guess tokens ahead; never changes a reply (default: auto)", 0, 0},
    {"draft-rows", 0, GROUP_LOAD, COUNT, AT(load.draft_rows), "N", "rows of a verifying pass; 1 guesses nothing (default: 4)", 1, 16},
    {"draft-tau", 0, GROUP_LOAD, REAL, AT(load.draft_tau), "X", "guess on while the confidence is at least X (default: 0.6)", 0, 1},
    {"mirror", 0, GROUP_LOAD, LIST, AT(mirrors), "DIR", "a copy of the weights on another disk; may be repeated", 0, 0},
    {"cache-dir", 0, GROUP_LOAD | GROUP_CACHE, TEXT, AT(load.cache_folder), "DIR", "keeps prompts' state and hot experts (default: ~/.cache/weir)", 0, 0},
    {"cache-size", 0, GROUP_LOAD, SIZE, AT(load.cache_bytes), "SIZE", "most for prompts' state there; 0 keeps none (default: 10G)", 0, 0},
    {"clear", 0, GROUP_CACHE, FLAG, AT(clear), NULL, "remove it all", 0, 0},
    {"no-cache", 0, GROUP_LOAD, FLAG, AT(no_cache), NULL, "neither use nor keep anything between runs", 0, 0},
    {"revision", 0, GROUP_HUB, TEXT, AT(revision), "NAME", "the hub branch, tag or commit (default: main)", 0, 0},
    {"json", 0, GROUP_JSON, FLAG, AT(json), NULL, "print the result as one JSON object", 0, 0},
};
/* clang-format on */

enum { FIRST_LONG_CODE = 256 }; /* getopt_long returns this plus the row's index */

int args_usage_error(const char *command, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("weir: ", stderr);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "; see `weir %s%s--help`\n", command, *command ? " " : "");
    va_end(arguments);
    return EXIT_USAGE;
}

static bool is_choice(const char *choices, const char *value)
{
    for (const char *at = choices; *at; at += *at == '|') {
        const size_t length = strcspn(at, "|");
        if (length == strlen(value) && strncmp(at, value, length) == 0)
            return true;
        at += length;
    }
    return false;
}

static bool store_value(const option_row *row, const char *value, cli_args *args)
{
    void *field = (char *)args + row->field;
    char *end = NULL;
    errno = 0;
    switch (row->kind) {
    case FLAG:
        *(bool *)field = true;
        return true;
    case TEXT:
    case CHOICE:
        *(const char **)field = value;
        return row->kind == TEXT || is_choice(row->value, value);
    case LIST: {
        args_list *list = field;
        if (list->count == ARGS_MAX_REPEATS || !*value)
            return false;
        list->items[list->count++] = value;
        return true;
    }
    case SIZE:
        return size_parse(value, field) && (double)*(uint64_t *)field >= row->min;
    case SEED:
        args->has_seed = true;
        *(uint64_t *)field = strtoull(value, &end, 10);
        return end != value && !*end && !errno && !strchr(value, '-');
    default: {
        const double number =
            row->kind == COUNT ? (double)strtoll(value, &end, 10) : strtod(value, &end);
        if (end == value || *end || !(number >= row->min && number <= row->max))
            return false;
        if (row->kind == COUNT)
            *(int32_t *)field = (int32_t)number;
        else
            *(float *)field = (float)number;
        return true;
    }
    }
}

static void report_value(const char *command, const option_row *row, const char *value)
{
    char wanted[96];
    if (row->kind == COUNT || row->kind == REAL)
        snprintf(wanted, sizeof wanted, "a %s from %.10g to %.10g",
                 row->kind == COUNT ? "whole number" : "number", row->min, row->max);
    else if (row->kind == LIST)
        snprintf(wanted, sizeof wanted, "some text, at most %d times", ARGS_MAX_REPEATS);
    else
        snprintf(wanted, sizeof wanted, "%s",
                 row->kind == SIZE   ? "a size such as 12G, 1.5GiB or 800m"
                 : row->kind == SEED ? "a whole number from 0 to 2^64 - 1"
                                     : row->value);
    args_usage_error(command, "--%s takes %s, not '%s'", row->name, wanted, value);
}

static const option_row *find_row(const cli_command *command, int code)
{
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (options[i].group & command->groups &&
            (code == options[i].letter || code == FIRST_LONG_CODE + (int)i))
            return &options[i];
    return NULL;
}

static args_result take_operands(const cli_command *command, int count, char **operands,
                                 cli_args *out)
{
    const int most = (int)command->operands;
    if (most > 0 && count == 0) {
        args_usage_error(command->name, "%s needs a MODEL", command->name);
        return ARGS_WRONG;
    }
    if (count > most) {
        args_usage_error(command->name, "unexpected argument '%s'%s", operands[most],
                         most == 2 ? "; put the prompt in quotes" : "");
        return ARGS_WRONG;
    }
    out->model = count > 0 ? operands[0] : NULL;
    out->prompt = count > 1 ? operands[1] : NULL;
    return ARGS_RUN;
}

args_result args_parse(const cli_command *command, int argc, char **argv, cli_args *out)
{
    *out = (cli_args){.load = WEIR_OPTIONS_INIT,
                      .generation = WEIR_GENERATION_INIT,
                      .host = "127.0.0.1",
                      .port = 8080,
                      .parallel = 8,
                      .keep_alive = 5,
                      .hit_rate = -1,
                      .bench_prompt = 512,
                      .bench_decode = 64,
                      .bench_repeat = 5};
    out->load.cache_bytes = 10 * GIB;
    if (getentropy(&out->generation.seed, sizeof out->generation.seed) != 0)
        out->generation.seed = 0;

    struct option long_options[COUNT_OF(options) + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * COUNT_OF(options) + 3] = ":h";
    for (size_t i = 0, n_long = 1, n_letters = 2; i < COUNT_OF(options); i++) {
        const option_row *row = &options[i];
        if (!(row->group & command->groups))
            continue;
        long_options[n_long++] =
            (struct option){row->name, row->kind != FLAG, NULL, FIRST_LONG_CODE + (int)i};
        if (row->letter) {
            letters[n_letters++] = row->letter;
            letters[n_letters++] = ':';
        }
    }

    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, letters, long_options, NULL)) != -1;) {
        const option_row *row = find_row(command, code);
        if (code == 'h')
            return ARGS_HELP;
        if (row && store_value(row, optarg, out))
            continue;
        if (row)
            report_value(command->name, row, optarg);
        else if (code == ':')
            args_usage_error(command->name, "%s needs a value", argv[optind - 1]);
        else if (optopt > 0 && optopt < FIRST_LONG_CODE)
            args_usage_error(command->name,
                             "%s has no option -%c; put -- before text that starts with a dash",
                             command->name, optopt);
        else
            args_usage_error(command->name, "%s has no option %s", command->name, argv[optind - 1]);
        return ARGS_WRONG;
    }
    out->generation.stops = out->stops.items;
    out->generation.n_stops = out->stops.count;
    out->load.mirrors = out->mirrors.items;
    out->load.n_mirrors = out->mirrors.count;
    out->usual_cache_folder = settings_in_user_cache("weir");
    if (out->no_cache || !out->load.cache_folder || !*out->load.cache_folder)
        out->load.cache_folder = out->no_cache ? NULL : out->usual_cache_folder.text;
    return take_operands(command, argc - optind, argv + optind, out);
}

void args_print_help(const cli_command *command, FILE *stream)
{
    static const char *const operands[] = {"", " MODEL", " MODEL [PROMPT]"};
    enum { HELP_COLUMN = 26 };
    fprintf(stream, "Usage: weir %s%s [OPTIONS]\n\n%s", command->name, operands[command->operands],
            command->details);
    if (command->groups & GROUP_LOAD)
        fputs("MODEL is a folder, a .gguf file, or owner/name[:QUANT] on the Hugging Face hub.\n",
              stream);
    fputs("\nOptions:\n", stream);
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const option_row *row = &options[i];
        if (!(row->group & command->groups))
            continue;
        int width = row->letter ? fprintf(stream, "  -%c, ", row->letter) : fprintf(stream, "  ");
        width += fprintf(stream, "--%s %s", row->name, row->value ? row->value : "");
        if (width >= HELP_COLUMN) {
            fputc('\n', stream);
            width = 0;
        }
        fprintf(stream, "%*s%s\n", HELP_COLUMN - width, "", row->help);
    }
}
