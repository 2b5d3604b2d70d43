/* The body of a POST, through the server's reading of it, a chat template, and the writing of a
 * reply. An input is a line of letters and then the body. The first letter picks the route, and the
 * others stand for the engine: see `play`. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/conversation.h"
#include "cli/input.h"
#include "fuzz/harness.h"
#include "server/intake.h"
#include "server/routes.h"
#include "server/wire.h"

static const char template[] =
    "{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{%- for document in documents or [] %}{{ document.text }}{% endfor %}"
    "{%- for message in messages %}"
    "{%- if message.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}"
    "{{- '<|im_start|>' + message.role + message.content + (message.reasoning_content or '') }}"
    "{%- for call in message.tool_calls or [] %}<tool_call>{{ call.function.name }}"
    "{%- for key, value in call.function.arguments | items %}{{ key }}={{ value }}{% endfor %}"
    "{%- endfor %}<|im_end|>{% endfor %}"
    "{%- if add_generation_prompt and enable_thinking %}<think>{{ reasoning_effort }}{% endif %}";

static weir_tokenizer *tokenizer;
static server the_server = {.name = "a \"model\" \xFF", .defaults = WEIR_GENERATION_INIT};

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    REQUIRE(weir_tokenizer_open(FIXTURES "/trained", &tokenizer, NULL) == WEIR_OK);
    REQUIRE(weir_chat_set_template(tokenizer, template, strlen(template), NULL) == WEIR_OK);
    the_server.limits = limits_for_ceiling(0, 1);
    the_server.pool.limit = the_server.limits.pool_bytes;
    return 0;
}

/* ---- RFC 8259, which json-c is too lenient to check. Each returns what follows. ---- */

static const char *skip_digits(const char *at)
{
    REQUIRE(isdigit((unsigned char)*at));
    return at + strspn(at, "0123456789");
}

static const char *skip_number(const char *at)
{
    at += *at == '-';
    at = *at == '0' ? at + 1 : skip_digits(at);
    if (*at == '.')
        at = skip_digits(at + 1);
    if (*at == 'e' || *at == 'E')
        at = skip_digits(at + 1 + (at[1] == '+' || at[1] == '-'));
    return at;
}

static const char *skip_string(const char *at)
{
    REQUIRE(*at == '"');
    for (at++; *at != '"'; at++) {
        REQUIRE((unsigned char)*at >= ' ');
        if (*at != '\\')
            continue;
        at++;
        REQUIRE(*at && strchr("\"\\/bfnrtu", *at));
        REQUIRE(*at != 'u' || strspn(at + 1, "0123456789abcdef") >= 4);
    }
    return at + 1;
}

static const char *skip_value(const char *at)
{
    static const char *const words[] = {"true", "false", "null", "[]", "{}"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strncmp(at, words[i], strlen(words[i])) == 0)
            return at + strlen(words[i]);
    if (*at != '[' && *at != '{')
        return *at == '"' ? skip_string(at) : skip_number(at);
    const bool is_object = *at == '{';
    do {
        if (is_object) {
            at = skip_string(at + 1);
            REQUIRE(*at == ':');
        }
        at = skip_value(at + 1);
    } while (*at == ',');
    REQUIRE(*at == (is_object ? '}' : ']'));
    return at + 1;
}

static void check_whole(const strbuf *out)
{
    REQUIRE(out->length && input_check_message("", out, NULL) == WEIR_OK);
    REQUIRE(*out->bytes == '{' && skip_value(out->bytes) == out->bytes + out->length);
}

static void check_events(const strbuf *out)
{
    REQUIRE(input_check_message("", out, NULL) == WEIR_OK);
    for (const char *at = out->bytes; at && *at; at += 2) {
        if (strncmp(at, "event: ", 7) == 0)
            at = strchr(at, '\n') + 1;
        if (*at == ':' || strcmp(at, "data: [DONE]\n\n") == 0) {
            at = strchr(at, '\n');
        } else {
            REQUIRE(strncmp(at, "data: {", 7) == 0);
            at = skip_value(at + 6);
        }
        REQUIRE(strncmp(at, "\n\n", 2) == 0);
    }
}

/* ---- The engine's side ---- */

typedef struct {
    api_request *request;
    const api_dialect *dialect;
    strbuf *out;
    int32_t choice, n_choices;
    size_t n_sent;
    int arguments_sent; /* pieces of the open call's, or -1 if none is open */
} stand_in;

static const api_token pieces[] = {
    {"Hi", 2, -0.5f},
    {" \"\\\n\r", 5, -1e-30f},
    {"\xF0\x9F", 2, -INFINITY},
    {"\xC3\xA9", 2, -3e38f},
    {"\0\x7F", 2, 0},
    {"\xED\xA0\x80", 3, -1},
    {"Hi", 2, -2},
    {"", 0, -3},
};

static void send_event(stand_in *engine, api_event event)
{
    event.choice = engine->choice;
    engine->n_sent++;
    engine->dialect->event(engine->request, &event, engine->out);
}

static void send_part(stand_in *engine, weir_part part, const char *text, size_t length)
{
    send_event(engine, (api_event){.kind = API_PART, .part = part, .text = text, .length = length});
    engine->arguments_sent = part == WEIR_PART_CALL        ? 0
                             : part == WEIR_PART_ARGUMENTS ? engine->arguments_sent + 1
                                                           : -1;
}

static void finish_choice(stand_in *engine, weir_finish finish, const char *stop)
{
    send_event(engine, (api_event){.kind = API_FINISH,
                                   .finish = finish,
                                   .text = stop,
                                   .length = stop ? strlen(stop) : 0});
    engine->choice++;
    engine->arguments_sent = -1;
}

/* Sends what a letter stands for, if the engine could send that to this request now. */
static void play(stand_in *engine, char letter)
{
    static const char *const arguments[] = {"{\"a\": [1.5, \"\xC3\xA9", "\\u0000\"], \"b\": 2",
                                            "}"};
    const api_request *request = engine->request;
    const size_t index = engine->n_sent % COUNT_OF(pieces);
    const api_token *piece = &pieces[index];
    const weir_generation *g = &request->generation;
    if (letter == 't' && piece->length)
        send_part(engine, WEIR_PART_TEXT, piece->bytes, piece->length);
    else if (letter == 'r' && piece->length && !request->prompts)
        send_part(engine, WEIR_PART_REASONING, piece->bytes, piece->length);
    else if (letter == 'c' && g->tools)
        send_part(engine, WEIR_PART_CALL, "g__f", 4);
    else if (letter == 'a' && (size_t)engine->arguments_sent < COUNT_OF(arguments))
        send_part(engine, WEIR_PART_ARGUMENTS, arguments[engine->arguments_sent],
                  strlen(arguments[engine->arguments_sent]));
    else if (letter == 'p' && request->echoes_prompt)
        send_event(engine, (api_event){.kind = API_ECHO, .text = "Hi", .length = 2});
    else if ((letter == 's' || letter == 'z') && request->wants_scores)
        send_event(engine, (api_event){.kind = API_SCORE,
                                       .tokens = piece,
                                       .n_tokens = size_min(1 + (size_t)g->n_likeliest,
                                                            COUNT_OF(pieces) - index),
                                       .ends_reply = letter == 'z'});
    else if (letter == 'k' && request->stream)
        engine->dialect->keep_alive(engine->request, engine->out);
    else if (letter == 'l')
        finish_choice(engine, WEIR_FINISH_LENGTH, NULL);
    else if (letter == 'e')
        finish_choice(engine, WEIR_FINISH_STOP, g->n_stops ? g->stops[0] : NULL);
}

static void write_reply(exchange *x, const char *letters, size_t n_letters)
{
    enum { MOST_LETTERS = 64 };
    api_request *request = &x->request;
    const api_dialect *dialect = x->route->dialect;
    const int32_t n_prompts = request->prompts ? (int32_t)json_count(request->prompts) : 1;
    stand_in engine = {.request = request,
                       .dialect = dialect,
                       .out = &x->out,
                       .n_choices = request->counts_only ? 0 : n_prompts * request->n,
                       .arguments_sent = -1};
    if (dialect->begin)
        dialect->begin(request, &x->out);
    for (size_t i = 0; i < size_min(n_letters, MOST_LETTERS); i++)
        if (engine.choice < engine.n_choices && !x->out.failed)
            play(&engine, letters[i]);
    const bool fails = request->stream && memchr(letters, '!', n_letters);
    while (!fails && engine.choice < engine.n_choices && !x->out.failed)
        play(&engine, 'e');
    if (!fails && !x->out.failed)
        dialect->end(request, &x->out);
    if (x->out.failed) {
        exchange_fail_no_memory(x);
        strbuf_free(&x->out);
    }
    if (request->stream && (fails || x->failed)) {
        x->server->pool.fail_countdown = 0;
        dialect->fail(request, &x->error, &x->out);
    }
    if (request->stream)
        check_events(&x->out);
    else if (!x->failed)
        check_whole(&x->out);
}

static bool renders(exchange *x)
{
    int32_t *tokens = NULL;
    weir_error why;
    const weir_status status = conversation_tokenize(tokenizer, x->request.chat, &tokens,
                                                     &x->request.usage.prompt_tokens, &why);
    weir_free(tokens);
    /* Any other would be the server's fault, and a 500. */
    REQUIRE(status == WEIR_OK || status == WEIR_BAD_ARGUMENT || status == WEIR_UNSUPPORTED);
    return status == WEIR_OK || exchange_fail(x, API_INVALID, "%s", why.message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const paths[] = {"/v1/chat/completions", "/v1/completions", "/v1/responses",
                                        "/v1/messages", "/v1/messages/count_tokens"};
    const char *letters = (const char *)data, *newline = memchr(data, '\n', size);
    if (!newline)
        return 0;
    const size_t n_letters = (size_t)(newline - letters);
    /* A capital L or O is the command line's --think, and `#` fails the allocation that the next
     * byte counts. */
    const char *fault = memchr(letters, '#', n_letters);
    the_server.think = memchr(letters, 'L', n_letters)   ? "low"
                       : memchr(letters, 'O', n_letters) ? "off"
                                                         : NULL;
    the_server.pool.fail_countdown = fault ? fault[1] & 31 : 0;

    exchange *x = exchange_new(&the_server, NULL, "POST", paths[(data[0] - 'a' + 260) % 5]);
    intake_receive(x, newline + 1, size - n_letters - 1);
    if (intake_read(x) && (x->request.prompts || renders(x)))
        write_reply(x, letters + (n_letters > 0), n_letters - (n_letters > 0));
    if (x->failed) {
        REQUIRE(x->error.kind == API_INVALID || x->error.kind == API_TOO_LARGE ||
                x->error.kind == API_UNAVAILABLE);
        REQUIRE(*x->error.why.message);
        exchange_write_error(x);
        check_whole(&x->out);
    }
    exchange_free(x);
    REQUIRE(the_server.pool.used == 0);
    return 0;
}
