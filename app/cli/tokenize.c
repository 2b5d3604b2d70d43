#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "hub/hub.h"

static weir_status print_rendered(weir_tokenizer *tokenizer, const char *request, weir_error *why)
{
    char *text;
    size_t length;
    STATUS_TRY(weir_chat_render(tokenizer, request, &text, &length, why));
    fwrite(text, 1, length, stdout);
    weir_free(text);
    return WEIR_OK;
}

static void print_ids(int32_t *tokens, size_t n_tokens)
{
    putchar('[');
    for (size_t i = 0; i < n_tokens; i++)
        printf(i ? ",%d" : "%d", tokens[i]);
    puts("]");
    weir_free(tokens);
}

static weir_status print_request(const cli_args *args, weir_tokenizer *tokenizer,
                                 const char *request, weir_error *why)
{
    if (args->render)
        return print_rendered(tokenizer, request, why);
    int32_t *tokens;
    size_t n_tokens;
    STATUS_TRY(weir_chat_tokenize(tokenizer, request, &tokens, &n_tokens, why));
    print_ids(tokens, n_tokens);
    return WEIR_OK;
}

static weir_status print_messages(const cli_args *args, weir_tokenizer *tokenizer, weir_error *why)
{
    STATUS_TRY(input_apply_template(args, tokenizer, why));
    strbuf request = {0};
    weir_status status = input_read_text(args->messages_file, &request, why);
    if (status == WEIR_OK && (status = print_request(args, tokenizer, request.bytes, why)))
        status_prefix(why, "%s", input_name(args->messages_file));
    strbuf_free(&request);
    return status;
}

static weir_status print_text(const cli_args *args, weir_tokenizer *tokenizer, weir_error *why)
{
    const unsigned flags = args->plain ? 0 : WEIR_ADD_SPECIAL | WEIR_PARSE_SPECIAL;
    int32_t *tokens;
    size_t n_tokens;
    STATUS_TRY(input_tokenize_file(tokenizer, args->text_file, flags, &tokens, &n_tokens, why));
    print_ids(tokens, n_tokens);
    return WEIR_OK;
}

static int run(const cli_args *args)
{
    if (!args->text_file == !args->messages_file)
        return args_usage_error("tokenize", "give either --file or --messages");
    if (args->text_file && (args->render || args->template_file))
        return args_usage_error("tokenize", "--render and --template go with --messages");
    if (args->messages_file && args->plain)
        return args_usage_error("tokenize", "--plain goes with --file");

    weir_error why;
    file_path path;
    weir_tokenizer *tokenizer = NULL;
    weir_status status = hub_resolve(args->model, args->revision, HUB_TOKENIZER, &path, &why);
    if (status == WEIR_OK)
        status = weir_tokenizer_open(path.text, &tokenizer, &why);
    if (status == WEIR_OK)
        status = args->text_file ? print_text(args, tokenizer, &why)
                                 : print_messages(args, tokenizer, &why);
    weir_tokenizer_close(tokenizer);
    return output_finish(status, &why);
}

const cli_command command_tokenize = {
    .name = "tokenize",
    .operands = OPERANDS_MODEL,
    .groups = GROUP_FILE | GROUP_TOKENIZE | GROUP_TEMPLATE | GROUP_HUB | GROUP_JSON,
    .summary = "print the token ids of a text or a chat request",
    .details = "Prints a JSON array of ids for --file or --messages. Needs no weights.\n",
    .run = run,
};
