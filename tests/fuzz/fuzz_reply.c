/* A byte that picks a syntax and one of settings, then the sections: a reply, the tools if not the
 * usual ones, a schema and a stop string. The reply is read byte by byte, where one that is refused
 * gives way to the next that is allowed. That text is then read again, cut in other ways. */
#include <string.h>

#include "base/size.h"
#include "fuzz/harness.h"
#include "fuzz/sections.h"
#include "text/reply/reply.h"
#include "text/tokenizer/unicode.h"

enum { REPLY, TOOLS, SCHEMA, STOP };
/* The settings. A `calls` of 3 means no tools. */
enum { CALLS_MASK = 3, SINGLE_CALL = 4, IN_REASONING = 8, CONTROL_TOKENS = 64 };
enum { MAX_REPLY = 512, MAX_REFUSALS = 1024, MAX_PIECE = 5, MAX_TOKENS = 4096, PART_MARK = 0xFF };

/* A call as each kind of template writes it. Printed by itself, it teaches that syntax. */
static const char *const calls[] = {
    "<tool_call>\n{\"name\": \"probe_tool\", \"arguments\": {}}\n</tool_call>",
    "<tool_call>\n<function=probe_tool>\n<parameter=flag>\ntrue\n</parameter>\n</function>",
    "<tool_call><function=probe_tool><parameter=flag>True</parameter>",
    "<tool_call>probe_tool<arg_key>s</arg_key><arg_value>null</arg_value>",
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>probe_tool\n```json\n",
    "<｜tool▁call▁begin｜>probe_tool<｜tool▁sep｜>{}<｜tool▁call▁end｜>",
    "<｜DSML｜function_calls><｜DSML｜invoke name=\"probe_tool\">\" string=\"false\"></｜DSML｜",
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>",
    "[TOOL_CALLS][{\"name\": \"probe_tool\", \"id\": [1, 2.5]}]",
    "[THINK]é\n\n[/THINK][TOOL_CALLS]probe_tool[ARGS]",
    "<think>\n\n</think>\n\n<|tool_call|> followed by a JSON list",
    "<|end_header_id|>{\"name\": \"probe_tool\", \"parameters\": {\"s\":\"\\n\"}}",
};
static const char *const control_tokens[] = {"<think>",      "</think>",     "<tool_call>",
                                             "</tool_call>", "</arg_value>", "[TOOL_CALLS]",
                                             "[ARGS]",       "<s>"};

static const char usual_tools[] =
    "[{\"name\": \"f\", \"parameters\": {\"required\": [\"s\"], \"properties\": {"
    "\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\", \"maximum\": 50},"
    " \"e\": {\"enum\": [\"a<b\", \"\\n\", null]}}}},"
    " {\"name\": \"fg\", \"parameters\": {\"additionalProperties\": false}}]";

static mem_budget budget = {.limit = 64 * MIB};
static text_tokenizer *tokenizer;
static reply_language *languages[COUNT_OF(calls)];

/* The vocabulary: the bytes, each short part of `calls`, and the control tokens. */
static int32_t longer[MAX_TOKENS][UINT8_MAX + 1]; /* [token][byte]: the two as one token, or 0 */
static int32_t n_plain = UINT8_MAX + 1;

static void add_spelling(strbuf *file, const char *bytes, size_t length, int32_t id)
{
    strbuf_append_text(file, id ? ",\"" : "\"");
    for (size_t i = 0; i < length; i++) {
        const unsigned byte = (uint8_t)bytes[i];
        const unsigned code = byte <= ' '                    ? 256 + byte
                              : byte >= 0x7F && byte <= 0xA0 ? 162 + byte
                              : byte == 0xAD                 ? 323
                                                             : byte;
        strbuf_printf(file, "\\u%04x", code);
    }
    strbuf_printf(file, "\":%d", id);
}

static void add_pieces(strbuf *file, const char *text)
{
    for (; *text; text++) {
        int32_t token = (uint8_t)*text;
        for (size_t length = 2; length <= MAX_PIECE && text[length - 1]; length++) {
            int32_t *next = &longer[token][(uint8_t)text[length - 1]];
            if (!*next)
                add_spelling(file, text, length, *next = n_plain++);
            REQUIRE(n_plain + COUNT_OF(control_tokens) < MAX_TOKENS);
            token = *next;
        }
    }
}

static void write_tokenizer(void)
{
    strbuf file = {0};
    strbuf_append_text(&file, "{\"pre_tokenizer\": {\"type\": \"ByteLevel\"},"
                              " \"model\": {\"merges\": [], \"vocab\": {");
    for (int32_t byte = 0; byte <= UINT8_MAX; byte++)
        add_spelling(&file, (const char[]){(char)byte}, 1, byte);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        add_pieces(&file, calls[i]);
    strbuf_append_text(&file, "}}, \"added_tokens\": [");
    for (size_t i = 0; i < COUNT_OF(control_tokens); i++)
        strbuf_printf(&file, "%s{\"id\": 0, \"special\": true, \"content\": \"%s\"}", i ? "," : "",
                      control_tokens[i]);
    strbuf_append_text(&file, "]}");
    fuzz_write("tokenizer.json", file.bytes, file.length);
    strbuf_free(&file);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    checkpoint *source;
    write_tokenizer();
    REQUIRE(!checkpoint_open(&source, NULL, fuzz_folder(), CHECKPOINT_METADATA, NULL, NULL));
    REQUIRE(!tokenizer_open(&tokenizer, NULL, source, NULL));
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        strbuf template = {0};
        chat_format *chat;
        reply_reader *reader;
        strbuf_printf(&template, "{{ tools }}%s", calls[i]);
        REQUIRE(!chat_format_open(&chat, NULL, source, NULL));
        REQUIRE(!chat_format_set_template(chat, template.bytes, template.length, NULL));
        REQUIRE(!reply_language_open(&languages[i], &budget, tokenizer, chat, NULL));
        const weir_generation settings = {.tools = usual_tools};
        REQUIRE(!reply_open(&reader, languages[i], &settings, NULL, 0, NULL));
        reply_close(reader);
        strbuf_free(&template);
    }
    checkpoint_close(source);
    return 0;
}

typedef struct {
    weir_generation settings;
    reply_reader *reader;
    strbuf parts; /* each after PART_MARK and its kind */
    weir_part last;
    bool may_end, failed;
} reading;

static bool note_part(void *context, weir_part part, const char *text, size_t length)
{
    reading *read = context;
    REQUIRE(length && unicode_valid_prefix(text, length) == length);
    if (!read->parts.length || part != read->last)
        strbuf_printf(&read->parts, "%c%c", PART_MARK, '0' + part);
    strbuf_append(&read->parts, text, length);
    read->last = part;
    return true;
}

static bool begin(reading *read, const uint8_t *choices, const fuzz_section *sections)
{
    const unsigned mode = choices[1] & CALLS_MASK;
    const char *tools = sections[TOOLS].length ? sections[TOOLS].bytes : usual_tools;
    *read = (reading){
        .settings = {
            .on_part = note_part,
            .context = read,
            .tools = mode == CALLS_MASK ? NULL : tools,
            .calls = (weir_calls)(mode % CALLS_MASK),
            .single_call = choices[1] & SINGLE_CALL,
            .schema = sections[SCHEMA].length ? sections[SCHEMA].bytes : NULL,
            .stops = &sections[STOP].bytes,
            .n_stops = unicode_valid_prefix(sections[STOP].bytes, sections[STOP].length) ==
                       sections[STOP].length,
        }};
    const int32_t opener = tokenizer_find_added(tokenizer, "<think>");
    return reply_open(&read->reader, languages[choices[0] % COUNT_OF(calls)], &read->settings,
                      &opener, choices[1] & IN_REASONING ? 1 : 0, NULL) == WEIR_OK;
}

static void end(reading *read)
{
    read->may_end = reply_may_end(read->reader);
    read->failed = !reply_finish(read->reader);
    const bool is_whole = read->may_end && !read->failed;
    reply_close(read->reader);
    strbuf_printf(&read->parts, "%c", PART_MARK);
    const char *last = read->parts.bytes + read->parts.length - 1;
    for (const char *at = read->parts.bytes, *next; is_whole && at < last; at = next) {
        next = memchr(at + 1, PART_MARK, last - at);
        if (at[1] == '0' + WEIR_PART_CALL)
            REQUIRE(next[1] == '0' + WEIR_PART_ARGUMENTS);
        if (at[1] == '0' + WEIR_PART_ARGUMENTS)
            REQUIRE(at[2] == '{' && fuzz_is_json(at + 2, next - at - 2));
    }
}

/* Returns the length of the text that was taken. */
static size_t read_bytes(reading *read, fuzz_section wanted, char *text)
{
    const size_t most = size_min(wanted.length, MAX_REPLY);
    size_t length = 0, n_refusals = 0;
    for (; length < most && n_refusals < MAX_REFUSALS && !reply_observe(read->reader).stop;
         length++) {
        uint8_t byte = (uint8_t)wanted.bytes[length];
        for (unsigned n_tried = 0; !reply_allows(read->reader, byte); byte++, n_refusals++) {
            if (++n_tried <= UINT8_MAX)
                continue;
            REQUIRE(reply_may_end(read->reader) || reply_observe(read->reader).failed);
            return length;
        }
        reply_push(read->reader, byte);
        text[length] = (char)byte;
    }
    return length;
}

static void check_mask(reply_reader *reader, size_t first)
{
    static bool allowed[MAX_TOKENS];
    reply_mask(reader, allowed);
    for (size_t token = first % 16; token < tokenizer_size(tokenizer); token += 16)
        REQUIRE(allowed[token] == reply_allows(reader, (int32_t)token) ||
                reply_observe(reader).failed);
}

/* Cuts the text into pieces, of a greatest length that keeps changing. */
static void read_pieces(reading *read, const char *text, size_t length)
{
    for (size_t at = 0, n_pieces = 0; at < length; n_pieces++) {
        const size_t limit = size_min(length, at + 2 + (length + n_pieces) % MAX_PIECE);
        int32_t token = (uint8_t)text[at++];
        for (; at < limit && longer[token][(uint8_t)text[at]]; at++)
            token = longer[token][(uint8_t)text[at]];
        if (n_pieces == length / 8 && length % 8 == 0)
            check_mask(read->reader, length);
        REQUIRE(reply_allows(read->reader, token) || reply_observe(read->reader).failed);
        reply_push(read->reader, token);
    }
}

/* A control token is more than its bytes, so this reading may differ. Its calls must still parse.
 */
static void read_with_control_tokens(reading *read, const char *text, size_t length)
{
    for (size_t at = 0, width; at < length; at += width) {
        int32_t token = (uint8_t)text[at];
        width = 1;
        for (size_t i = 0; i < COUNT_OF(control_tokens); i++) {
            if (text[at] != control_tokens[i][0] ||
                strncmp(text + at, control_tokens[i], strlen(control_tokens[i])) != 0)
                continue;
            token = n_plain + (int32_t)i;
            width = strlen(control_tokens[i]);
        }
        if (reply_allows(read->reader, token))
            reply_push(read->reader, token);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const size_t used = budget.used;
    fuzz_section sections[FUZZ_MAX_SECTIONS];
    char *copy = fuzz_split(data + 2, size - 2, sections), text[MAX_REPLY + 1] = "";
    reading bytes, other;
    if (begin(&bytes, data, sections)) {
        const size_t length = read_bytes(&bytes, sections[REPLY], text);
        end(&bytes);
        REQUIRE(begin(&other, data, sections));
        const bool has_control = data[1] & CONTROL_TOKENS;
        (has_control ? read_with_control_tokens : read_pieces)(&other, text, length);
        end(&other);
        REQUIRE(has_control || bytes.failed || other.failed ||
                (bytes.may_end == other.may_end && bytes.parts.length == other.parts.length &&
                 memcmp(bytes.parts.bytes, other.parts.bytes, bytes.parts.length) == 0));
        strbuf_free(&bytes.parts);
        strbuf_free(&other.parts);
    }
    mem_free(copy);
    REQUIRE(budget.used == used);
    return 0;
}
