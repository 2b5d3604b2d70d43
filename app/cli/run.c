#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/size.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/input.h"

/* A message does not depend on how its file ends lines. */
static void tidy_line_ends(strbuf *text)
{
    size_t length = 0;
    for (size_t i = 0; i < text->length; i++)
        if (text->bytes[i] != '\r' || text->bytes[i + 1] != '\n')
            text->bytes[length++] = text->bytes[i];
    while (length > 0 && text->bytes[length - 1] == '\n')
        length--;
    strbuf_truncate(text, length);
}

static weir_status read_prompt(const cli_args *args, strbuf *text, weir_error *why)
{
    const bool given = args->prompt && strcmp(args->prompt, "-") != 0;
    int waiting = 0;
    if (given) {
        strbuf_append_text(text, args->prompt);
        if (!isatty(STDIN_FILENO) && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0)
            fputs("weir: warning: standard input is not read, since there is a PROMPT\n", stderr);
    } else {
        if (isatty(STDIN_FILENO))
            fputs("Type the prompt, then Ctrl-D.\n", stderr);
        STATUS_TRY(input_read_text("-", text, why));
        if (!args->raw)
            tidy_line_ends(text);
    }
    if (text->failed)
        return status_no_memory(why, "the prompt");
    if (text->length == 0 && !args->raw)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "the prompt is empty; give it as an argument or on standard input");
    return input_check_message(given ? "the prompt" : input_name("-"), text, why);
}

static weir_status tokenize_prompt(const cli_args *args, const loaded_model *loaded,
                                   const strbuf *text, int32_t **tokens, size_t *n_tokens,
                                   weir_error *why)
{
    weir_tokenizer *tokenizer;
    STATUS_TRY(conversation_tokenizer(args, loaded, &tokenizer, why));
    if (args->raw)
        return weir_tokenize(tokenizer, text->bytes, text->length,
                             WEIR_ADD_SPECIAL | WEIR_PARSE_SPECIAL | WEIR_START_SEQUENCE, tokens,
                             n_tokens, why);
    json_object *request = conversation_new(args);
    conversation_add(request, "user", text->bytes, text->length);
    const weir_status status = conversation_tokenize(tokenizer, request, tokens, n_tokens, why);
    json_object_put(request);
    return status;
}

static void print_json(const written_reply *written)
{
    static const char *const reasons[] = {"stop", "length", "cancelled"};
    const weir_reply *reply = &written->reply;
    const strbuf *text = &written->text;
    json_object *out = json_object_new_object();
    json_object_object_add(
        out, "text", json_object_new_string_len(text->bytes ? text->bytes : "", (int)text->length));
    json_object_object_add(out, "ids", output_ids(reply->tokens, reply->n_tokens));
    json_object_object_add(out, "prompt_tokens", json_object_new_uint64(written->n_prompt));
    json_object_object_add(out, "cached_tokens", json_object_new_uint64(reply->cached_tokens));
    json_object_object_add(out, "finish_reason", json_object_new_string(reasons[reply->finish]));
    json_object_object_add(out, "passes", json_object_new_uint64(reply->passes));
    json_object_object_add(out, "drafted", json_object_new_uint64(reply->drafted));
    json_object_object_add(out, "accepted", json_object_new_uint64(reply->accepted));
    speed_add_to_json(&written->speed, out);
    output_json(out);
}

static weir_status answer(const cli_args *args, loaded_model *loaded, const int32_t *prompt,
                          size_t n_prompt, weir_error *why)
{
    weir_tokenizer *tokenizer;
    if (!args->json && weir_model_tokenizer(loaded->model, &tokenizer, why) != WEIR_OK)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s\nWith no tokenizer, only --json shows a reply.", why->message);
    written_reply written = {0};
    const weir_status status = conversation_reply(args, loaded, prompt, n_prompt, &written, why);
    /* A reply that a limit of the model cut short is still worth having. */
    if (args->json &&
        (status == WEIR_OK || (status == WEIR_CONTEXT_FULL && written.reply.n_tokens)))
        print_json(&written);
    else if (status == WEIR_OK)
        conversation_print_speed(loaded, &written);
    strbuf_free(&written.text);
    return status;
}

/* Unknown keywords are ignored, so an example or a wrapped schema would hold a reply to nothing. */
static bool says_something(const json_object *schema)
{
    static const char *const keywords[] = {"type",  "properties", "items", "enum", "const",
                                           "anyOf", "oneOf",      "allOf", "$ref"};
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (json_object_object_get_ex(schema, keywords[i], NULL))
            return true;
    return !json_object_is_type(schema, json_type_object) || json_object_object_length(schema) == 0;
}

/* A slip is reported before the model loads. */
static weir_status read_schema(const char *path, strbuf *schema, weir_error *why)
{
    json_object *parsed;
    STATUS_TRY(input_read_text(path, schema, why));
    STATUS_TRY(json_parse(schema->bytes, schema->length, input_name(path), &parsed, why));
    const bool is_schema = says_something(parsed);
    json_object_put(parsed);
    return is_schema ? WEIR_OK
                     : status_fail(why, WEIR_BAD_ARGUMENT,
                                   "%s: has no \"type\" at its top; give the JSON Schema itself, "
                                   "not an example or an object around it",
                                   input_name(path));
}

static int run(const cli_args *given)
{
    cli_args settled = *given;
    const cli_args *args = &settled;
    if (args->ids_file && args->prompt)
        return args_usage_error("run", "give either a PROMPT or --ids");
    if ((args->ids_file || args->raw) && (args->system || args->think || args->template_file))
        return args_usage_error("run", "--system, --think and --template need a chat prompt, so "
                                       "they do not go with --raw or --ids");
    weir_error why;
    file_path path;
    loaded_model loaded = {0};
    strbuf text = {0}, schema = {0};
    int32_t *prompt = NULL;
    size_t n_prompt = 0;
    weir_status status =
        args->schema_file ? read_schema(args->schema_file, &schema, &why) : WEIR_OK;
    settled.generation.schema = schema.bytes;
    if (status == WEIR_OK)
        status = loaded_locate(args, &path, &why);
    if (status == WEIR_OK)
        status = args->ids_file ? input_read_ids(args->ids_file, &prompt, &n_prompt, &why)
                                : read_prompt(args, &text, &why);
    if (status == WEIR_OK)
        status = loaded_check_peak(args, &why);
    weir_options options = args->load;
    options.reserved_bytes = 4 * text.length; /* its copies as JSON */
    if (status == WEIR_OK)
        status = loaded_open(&loaded, path.text, options, &why);
    if (status == WEIR_OK && !args->ids_file)
        status = tokenize_prompt(args, &loaded, &text, &prompt, &n_prompt, &why);
    if (status == WEIR_OK)
        status = answer(args, &loaded, prompt, n_prompt, &why);
    weir_free(prompt);
    strbuf_free(&text);
    strbuf_free(&schema);
    loaded_close(&loaded);
    return output_finish(status, &why);
}

const cli_command command_run = {
    .name = "run",
    .operands = OPERANDS_MODEL_PROMPT,
    .groups = GROUP_LOAD | GROUP_SAMPLING | GROUP_CONVERSATION | GROUP_TEMPLATE | GROUP_RAW |
              GROUP_IDS | GROUP_SCHEMA | GROUP_HUB | GROUP_JSON,
    .summary = "stream one answer",
    .details = "Streams one answer. With no PROMPT, reads it from standard input.\n"
               "On a Tenstorrent card, options that take room there, --draft too, can change it.\n",
    .run = run,
};
