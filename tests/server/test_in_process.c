/* A server inside the test, so that its limits, its engine and its allocations can be tampered
 * with.
 */
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "server/server.h"
#include "support/shortage.h"
#include "support/testing.h"

enum { PATIENCE_MILLISECONDS = 120000 }; /* only a failing test waits so long */

typedef struct {
    server server;
    weir_model *model;
    struct sockaddr_in address;
    pthread_t engine;
} rig;

typedef struct {
    char text[16 * KIB];
    size_t length;
} reply;

static void *run_engine(void *context)
{
    worker_run(context);
    return NULL;
}

static rig *open_rig(double keep_alive_seconds, double arrival_seconds)
{
    rig *r = testing_alloc(1, sizeof *r);
    server *s = &r->server;
    weir_error why;
    weir_options options = WEIR_OPTIONS_INIT;
    options.threads = 1;
    options.context = 256;
    options.draft = "off";
    signal(SIGPIPE, SIG_IGN);
    *s = (server){.name = "trained \xFF", /* which each reply must repair */
                  .defaults = WEIR_GENERATION_INIT,
                  .keep_alive_seconds = keep_alive_seconds,
                  .limits = limits_for_ceiling(0, 1)};
    s->defaults.temperature = 0;
    s->defaults.max_tokens = 2;
    s->limits.arrival_seconds = arrival_seconds;
    REQUIRE_OK(weir_model_open(FIXTURES "/trained", &options, &r->model, &why), why);
    REQUIRE_OK(listener_open(&s->listener, "127.0.0.1", 0, &why), why);
    REQUIRE(getsockname(s->listener.socket, (struct sockaddr *)&r->address,
                        &(socklen_t){sizeof r->address}) == 0);
    REQUIRE_OK(worker_open(&s->worker, r->model, s->name, 1, &why), why);
    REQUIRE_OK(server_start(s, &why), why);
    return r;
}

static void start_engine(rig *r)
{
    REQUIRE(pthread_create(&r->engine, NULL, run_engine, &r->server.worker) == 0);
}

static void close_rig(rig *r)
{
    worker_stop(&r->server.worker);
    pthread_join(r->engine, NULL);
    server_stop(&r->server);
    REQUIRE(r->server.pool.used == 0);
    worker_close(&r->server.worker);
    weir_model_close(r->model);
    free(r);
}

static int begin(const rig *r, const char *text)
{
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(client >= 0);
    REQUIRE(connect(client, (const struct sockaddr *)&r->address, sizeof r->address) == 0);
    REQUIRE(write(client, text, strlen(text)) == (ssize_t)strlen(text));
    return client;
}

/* In HTTP/1.0, so that the reply is not in chunks. */
static int post(const rig *r, const char *path, const char *body)
{
    char text[KIB];
    snprintf(text, sizeof text, "POST %s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s", path,
             strlen(body), body);
    return begin(r, text);
}

static bool has_news(int client, int milliseconds)
{
    return poll(&(struct pollfd){.fd = client, .events = POLLIN}, 1, milliseconds) > 0;
}

/* False once the connection has closed. */
static bool read_more(int client, reply *out)
{
    REQUIRE(has_news(client, PATIENCE_MILLISECONDS) && out->length + 1 < sizeof out->text);
    const ssize_t got = read(client, out->text + out->length, sizeof out->text - 1 - out->length);
    out->length += got > 0 ? (size_t)got : 0;
    return got > 0;
}

static void read_rest(int client, reply *out)
{
    while (read_more(client, out))
        continue;
    close(client);
}

#define MESSAGES "\"max_tokens\":2,\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]"
#define STREAM ",\"stream\":true"

TEST(a_request_that_trickles_is_closed_but_one_that_waits_is_not)
{
    static const char *const openings[] = {
        "POST /v1/messages HTTP/1.1\r\nLong: ",
        "POST /v1/messages HTTP/1.0\r\nContent-Length: 99999\r\n\r\n",
        "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /",
    };
    enum { TICK_MILLISECONDS = 20 };
    rig *r = open_rig(30, 2);
    const int waiting = post(r, "/v1/messages", "{" MESSAGES "}");
    while (!r->server.metrics.in_flight)
        poll(NULL, 0, 1);
    int clients[COUNT_OF(openings)];
    for (size_t i = 0; i < COUNT_OF(openings); i++)
        clients[i] = begin(r, openings[i]);
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        for (int waited = 0; write(clients[i], "a", 1) == 1; waited += TICK_MILLISECONDS) {
            REQUIRE(waited < PATIENCE_MILLISECONDS / 4); /* well within the limit on silence */
            poll(NULL, 0, TICK_MILLISECONDS);
        }
        close(clients[i]);
    }
    start_engine(r);
    reply whole = {0};
    read_rest(waiting, &whole);
    REQUIRE(strstr(whole.text, "\"stop_reason\":\"max_tokens\""));
    close_rig(r);
}

TEST(a_stream_is_kept_alive_before_its_prompt_is_tokenized)
{
    static const char *const cases[][4] = {
        {"/v1/chat/completions", "{" MESSAGES STREAM "}", ": keep-alive", "[DONE]"},
        {"/v1/messages", "{" MESSAGES STREAM "}", "content_block_delta", "message_stop"},
        {"/v1/responses", "{\"input\":\"Hi\"" STREAM "}", "in_progress", "response.incomplete"},
    };
    rig *r = open_rig(0.1, 120);
    reply replies[COUNT_OF(cases)] = {0};
    int clients[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        clients[i] = post(r, cases[i][0], cases[i][1]);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        while (!strstr(replies[i].text, cases[i][2]))
            REQUIRE(read_more(clients[i], &replies[i]));
    start_engine(r);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        read_rest(clients[i], &replies[i]);
        REQUIRE(strstr(replies[i].text, cases[i][3]));
    }
    close_rig(r);
}

/* Without its headers, and without the hex digits, which make up ids, times and cached counts. */
static reply ask(const rig *r, const char *const request[2])
{
    reply whole = {0}, kept = {0};
    read_rest(request[1] ? post(r, request[0], request[1]) : begin(r, request[0]), &whole);
    const char *body = strstr(whole.text, "\r\n\r\n");
    if (!body)
        return kept;
    kept.length =
        (size_t)snprintf(kept.text, sizeof kept.text, "%.3s", strchr(whole.text, ' ') + 1);
    for (; *body; body++)
        if (!strchr("0123456789abcdef", *body))
            kept.text[kept.length++] = *body;
    return kept;
}

/* Refuses each request to the system in turn. Returns how many there were. */
static long sweep(const rig *r, const char *const request[2], bool lasting)
{
    const reply expected = ask(r, request);
    REQUIRE(strncmp(expected.text, "200", 3) == 0);
    for (long nth = 1;; nth++) {
        shortage_begin(nth, lasting);
        const reply got = ask(r, request);
        const long n_refused = shortage_end();
        const bool is_whole = strcmp(got.text, expected.text) == 0;
        const bool is_stream = request[1] && strstr(request[1], STREAM);
        /* A stream ends between two events: with an error, unless even that found no memory. */
        const bool says_so =
            is_stream && strncmp(got.text, "200", 3) == 0
                ? got.text[got.length - 1] == '\n' && (lasting || strstr(got.text, "rror\""))
                : !got.length || strncmp(got.text, "503", 3) == 0;
        if (!is_whole && (!n_refused || !says_so))
            fail_msg("with request %ld to the system refused: %s", nth, got.text);
        if (!n_refused)
            return nth - 1;
    }
}

TEST(each_allocation_may_fail_on_each_route)
{
    static const char *const requests[][2] = {
        {"/v1/chat/completions", "{" MESSAGES ",\"logprobs\":true,\"logit_bias\":{\"5\":1}}"},
        {"/v1/chat/completions", "{" MESSAGES STREAM "}"},
        {"/v1/completions", "{\"prompt\":[\"Hi\",[5]],\"echo\":true,\"logprobs\":1}"},
        {"/v1/responses", "{\"input\":\"Hi\",\"top_logprobs\":1" STREAM "}"},
        {"/v1/messages", "{" MESSAGES "}"},
        {"/v1/messages/count_tokens", "{" MESSAGES "}"},
        {"GET /v1/models HTTP/1.0\r\n\r\n"},
    };
    rig *r = open_rig(30, 120);
    start_engine(r);
    long total = 0;
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        total += sweep(r, requests[i], false) + sweep(r, requests[i], true);
    print_message("%ld faults\n", total);
    REQUIRE(total > 100);
    close_rig(r);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_that_trickles_is_closed_but_one_that_waits_is_not),
        cmocka_unit_test(a_stream_is_kept_alive_before_its_prompt_is_tokenized),
        cmocka_unit_test(each_allocation_may_fail_on_each_route),
    };
    return RUN_TESTS(tests, argc, argv);
}
