#include <string.h>

#include "base/size.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/input.h"
#include "cli/lines.h"

static volatile sig_atomic_t interrupted;

static void note_interrupt(int signal_number)
{
    (void)signal_number;
    interrupted = 1;
}

typedef struct {
    const cli_args *args;
    loaded_model loaded;
    weir_tokenizer *tokenizer;
    json_object *request;
} chat;

static size_t first_turn(const chat *c)
{
    return c->args->system ? 1 : 0;
}

static size_t count_messages(const chat *c)
{
    return json_count(conversation_messages(c->request));
}

static void drop_messages(chat *c, size_t first, size_t count)
{
    if (count)
        json_object_array_del_idx(conversation_messages(c->request), first, count);
}

/* Once the prompt leaves little room for a reply, drops the oldest turns until half the context is
 * free: each cut means reading the rest again, so cuts should be rare. */
static weir_status fit_prompt(chat *c, int32_t **tokens, size_t *n_tokens, weir_error *why)
{
    const size_t context = (size_t)c->loaded.info.context;
    size_t most = context - size_min(context / 4, 1024), dropped = 0;
    for (;; dropped++, most = context / 2) {
        STATUS_TRY(conversation_tokenize(c->tokenizer, c->request, tokens, n_tokens, why));
        if (*n_tokens <= most || count_messages(c) < first_turn(c) + 3)
            break;
        weir_free(*tokens);
        *tokens = NULL;
        drop_messages(c, first_turn(c), 2);
    }
    if (dropped)
        fprintf(stderr, "[the context is full; dropped the oldest %zu of the turns]\n", dropped);
    return WEIR_OK;
}

static weir_status take_turn(chat *c, const strbuf *line, weir_error *why)
{
    int32_t *prompt = NULL;
    size_t n_prompt = 0;
    written_reply written = {0};
    json_object *earlier = NULL;
    STATUS_TRY(input_check_message("the message", line, why));
    if (line->failed || json_object_deep_copy(c->request, &earlier, NULL) != 0)
        return status_no_memory(why, "the conversation");
    conversation_add(c->request, "user", line->bytes, line->length);
    interrupted = 0;
    weir_status status = fit_prompt(c, &prompt, &n_prompt, why);
    if (status == WEIR_OK)
        status = conversation_reply(c->args, &c->loaded, prompt, n_prompt, &written, why);
    if (status == WEIR_OK)
        conversation_print_speed(&c->loaded, &written);
    if (status == WEIR_OK && written.reply.n_tokens > 0) {
        conversation_add(c->request, "assistant", written.text.bytes, written.text.length);
        json_object_put(earlier);
    } else { /* as if the message had not been sent */
        json_object_put(c->request);
        c->request = earlier;
    }
    strbuf_free(&written.text);
    weir_free(prompt);
    return status;
}

#define KEYS_HELP "Ctrl-C stops a reply, /clear starts over, and /exit or Ctrl-D leaves.\n"

static void catch_interrupts(bool caught, int flags)
{
    sigaction(
        SIGINT,
        &(struct sigaction){.sa_handler = caught ? note_interrupt : SIG_DFL, .sa_flags = flags},
        NULL);
}

static bool is_command(const strbuf *line, const char *name)
{
    const size_t length = strlen(name);
    return !strncmp(line->bytes, name, length) &&
           length + strspn(line->bytes + length, " \t") == line->length;
}

/* At a terminal a failed turn is reported and the conversation goes on. */
static weir_status converse(chat *c, weir_error *why)
{
    line_reader reader;
    strbuf line = {0};
    weir_status status = WEIR_OK;
    lines_open(&reader);
    if (reader.editor)
        fputs(KEYS_HELP, stderr);
    while (status == WEIR_OK && !ferror(stdout)) {
        /* Ctrl-C clears the editor's line; with no editor it ends the program, as it would any. */
        catch_interrupts(reader.editor != NULL, 0);
        if (!lines_read(&reader, &line)) {
            status = lines_failure(&reader, why);
            break;
        }
        catch_interrupts(true, SA_RESTART);
        if (line.length == 0)
            continue;
        if (is_command(&line, "/exit") || is_command(&line, "/quit"))
            break;
        if (is_command(&line, "/help"))
            fputs(KEYS_HELP, stderr);
        else if (is_command(&line, "/clear"))
            drop_messages(c, first_turn(c), count_messages(c) - first_turn(c));
        else if ((status = take_turn(c, &line, why)) != WEIR_OK && reader.editor) {
            output_finish(status, why);
            status = WEIR_OK;
        }
    }
    strbuf_free(&line);
    lines_close(&reader);
    return status;
}

static int run(const cli_args *args)
{
    if (args->template_file && !strcmp(args->template_file, "-"))
        return args_usage_error(
            "chat", "--template needs a file, since the messages come from standard input");
    weir_error why;
    file_path path;
    chat c = {.args = args, .loaded.interrupted = &interrupted, .request = conversation_new(args)};
    weir_options options = args->load;
    options.reserved_bytes = 4 * MIB; /* the editor, and the conversation's text */
    weir_status status = loaded_locate(args, &path, &why);
    if (status == WEIR_OK)
        status = loaded_open(&c.loaded, path.text, options, &why);
    if (status == WEIR_OK)
        status = conversation_tokenizer(args, &c.loaded, &c.tokenizer, &why);
    if (status == WEIR_OK)
        status = converse(&c, &why);
    json_object_put(c.request);
    loaded_close(&c.loaded);
    return output_finish(status, &why);
}

const cli_command command_chat = {
    .name = "chat",
    .operands = OPERANDS_MODEL,
    .groups = GROUP_LOAD | GROUP_SAMPLING | GROUP_CONVERSATION | GROUP_TEMPLATE | GROUP_HUB,
    .summary = "hold a conversation",
    .details = "Holds a conversation, with line editing and history. A line that ends in \\ goes "
               "on.\n" KEYS_HELP,
    .run = run,
};
