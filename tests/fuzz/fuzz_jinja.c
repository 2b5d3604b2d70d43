/* The sections: a template, and a chat request if the usual one is not to be used. */
#include <string.h>

#include "fuzz/harness.h"
#include "fuzz/sections.h"
#include "text/jinja/jinja.h"
#include "text/reply/syntax.h"
#include "text/tokenizer/unicode.h"

enum { TEMPLATE, REQUEST };
enum { FEW_STEPS = 20000 }; /* a template that needs more is slow to fuzz, and shows nothing new */

static const char usual_request[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Be \\u00e9\\u03a3 brief.\\n\"},"
    " {\"role\": \"user\", \"content\": \"Hi <b>\"}],"
    " \"tools\": [{\"name\": \"f\", \"parameters\": {\"n\": [1, 2.5, null, "
    "18446744073709551615]}}]}";

static mem_budget budget = {.limit = 16 * MIB};
static text_tokenizer *tokenizer;
static chat_format *chat;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    checkpoint *source;
    REQUIRE(!checkpoint_open(&source, NULL, FIXTURES "/trained", CHECKPOINT_METADATA, NULL, NULL));
    REQUIRE(!tokenizer_open(&tokenizer, NULL, source, NULL));
    REQUIRE(!chat_format_open(&chat, &budget, source, NULL));
    checkpoint_close(source);
    return 0;
}

static bool is_text(const strbuf *text)
{
    return unicode_valid_prefix(text->bytes, text->length) == text->length &&
           !text->bytes[text->length];
}

/* Returns whether the template stays within its limits. Labels must not change the text. */
static bool render_twice(const jinja_template *template, json_object *variables, bool reads_clock)
{
    jinja_steps steps = {.limit = FEW_STEPS};
    jinja_output plain = {0}, labelled = {0};
    weir_error why = {0};
    const weir_status status = jinja_render(template, &budget, variables, &steps, &plain, &why);
    REQUIRE(status == WEIR_OK ? is_text(&plain.text) : *why.message);
    jinja_set_label(json_member(variables, "messages"), 1);
    if (status == WEIR_OK && !reads_clock &&
        jinja_render(template, &budget, variables, &steps, &labelled, &why) == WEIR_OK)
        REQUIRE(plain.text.length == labelled.text.length &&
                memcmp(plain.text.bytes, labelled.text.bytes, plain.text.length) == 0);
    jinja_output_free(&plain);
    jinja_output_free(&labelled);
    return status == WEIR_OK || status == WEIR_BAD_ARGUMENT;
}

static bool is_quick(fuzz_section source, const char *request)
{
    jinja_template *template = NULL;
    json_object *variables = NULL;
    weir_error why = {0};
    if (jinja_compile(&template, &budget, source.bytes, source.length, &why) != WEIR_OK) {
        REQUIRE(*why.message);
        return false;
    }
    const size_t length = strlen(request);
    if (unicode_valid_prefix(request, length) == length)
        json_parse(request, length, "", &variables, NULL);
    const bool reads_clock = memmem(source.bytes, source.length, "strftime", strlen("strftime"));
    const bool quick = !json_object_is_type(variables, json_type_object) ||
                       render_twice(template, variables, reads_clock);
    json_object_put(variables);
    jinja_template_free(template);
    return quick;
}

static void render_request(const char *request)
{
    chat_prompt prompt;
    weir_error why = {0};
    if (chat_format_render(chat, request, &prompt, &why) != WEIR_OK) {
        REQUIRE(*why.message);
        return;
    }
    REQUIRE(is_text(&prompt.text));
    for (size_t i = 0, end = 0; i < prompt.n_literal; end = prompt.literal[i++].end)
        REQUIRE(end <= prompt.literal[i].start && prompt.literal[i].start < prompt.literal[i].end &&
                prompt.literal[i].end <= prompt.text.length);
    chat_prompt_free(&prompt);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_section sections[FUZZ_MAX_SECTIONS];
    char *copy = fuzz_split(data, size, sections);
    const fuzz_section source = sections[TEMPLATE];
    const char *request = sections[REQUEST].length ? sections[REQUEST].bytes : usual_request;
    if (is_quick(source, request) &&
        chat_format_set_template(chat, source.bytes, source.length, NULL) == WEIR_OK) {
        const size_t used = budget.used;
        reply_syntax syntax;
        render_request(request);
        if (reply_syntax_probe(&syntax, tokenizer, chat, NULL) == WEIR_OK)
            REQUIRE(syntax.calls || *syntax.refusal.message);
        REQUIRE(budget.used == used);
    }
    mem_free(copy);
    return 0;
}
