#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "server/server.h"

static worker *_Atomic signalled_worker;

static void on_signal(int number)
{
    (void)number;
    worker_stop(signalled_worker);
}

static void handle_stop_signals(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
}

/* A hub name as it was given, or else the last part of the path. */
static void name_model(const cli_args *args, const file_path *path, file_path *name)
{
    char *absolute = strcmp(args->model, path->text) == 0 ? realpath(path->text, NULL) : NULL;
    const char *given = strrchr(args->model, '/') ? strrchr(args->model, '/') + 1 : args->model;
    /* A link's own name says more than its target's, but "." and "model/" say nothing. */
    const char *last = absolute && !given[strspn(given, ".")] ? strrchr(absolute, '/') + 1 : given;
    snprintf(name->text, sizeof name->text, "%s", absolute ? last : args->model);
    free(absolute);
}

static void announce(const server *s)
{
    const server_limits *limits = &s->limits;
    if (!s->listener.loopback && !s->api_key)
        fputs("weir: warning: anyone who can reach this address can use the model; set "
              "WEIR_API_KEY or --api-key\n",
              stderr);
    fprintf(stderr,
            "Serving %s: a context of %d tokens, %d replies at once, %u requests in all, bodies up "
            "to %s. Ctrl-C stops.\n",
            s->name, s->worker.host.context, s->worker.host.slots, limits->requests,
            size_format(limits->body_bytes).text);
    puts(s->listener.url);
    fflush(stdout);
}

static weir_status serve_model(const cli_args *args, loaded_model *loaded, server *s,
                               weir_error *why)
{
    weir_tokenizer *tokenizer;
    STATUS_TRY(conversation_tokenizer(args, loaded, &tokenizer, why));
    weir_sequence_close(loaded->sequence); /* the batch has its own */
    loaded->sequence = NULL;
    STATUS_TRY(worker_open(&s->worker, loaded->model, s->name, args->parallel, why));
    const weir_status status = server_start(s, why);
    if (status == WEIR_OK) {
        signalled_worker = &s->worker;
        handle_stop_signals(on_signal);
        announce(s);
        loaded->on_progress = worker_attend;
        loaded->on_progress_context = &s->worker;
        worker_run(&s->worker);
        loaded->on_progress = NULL;
        handle_stop_signals(SIG_IGN); /* what is left is brief, and saves the caches */
        server_stop(s);
    }
    worker_close(&s->worker);
    return status;
}

/* The library's figure allows for the server's share of the ceiling that it refused, but the share
 * grows with the ceiling. */
static void correct_least_memory(const cli_args *args, const server_limits *limits, weir_error *why)
{
    static const char advice[] = "it needs --memory ";
    const weir_error given = *why;
    const char *found = strstr(given.message, advice);
    if (!found)
        return;
    const char *figure = found + strlen(advice);
    char *rest;
    const size_t model_bytes = strtoull(figure, &rest, 10) * MIB - limits->reserved_bytes;
    status_write(why, "%.*s%zu%s", (int)(figure - given.message), given.message,
                 limits_ceiling_leaving(model_bytes, (unsigned)args->parallel) / MIB, rest);
}

/* A header's value has no white space at its ends, so no client could send such a key. */
static bool can_be_sent(const char *key)
{
    return !*key ||
           (!isspace((unsigned char)key[0]) && !isspace((unsigned char)key[strlen(key) - 1]));
}

static int serve(const cli_args *args)
{
    const char *key = args->api_key ? args->api_key : getenv("WEIR_API_KEY");
    if (args->api_key && !*key)
        return args_usage_error("serve", "--api-key is empty; give a key, or leave the option out");
    if (key && !can_be_sent(key))
        return args_usage_error("serve", "the API key starts or ends with white space, such as a "
                                         "file's carriage return; remove that");
    system_keep_heap_small();
    signal(SIGPIPE, SIG_IGN);
    const size_t ceiling =
        args->load.memory_bytes ? args->load.memory_bytes : system_default_ceiling();
    file_path path, name;
    server s = {
        .name = args->alias ? args->alias : name.text,
        .api_key = key && *key ? key : NULL,
        .think = args->think,
        .defaults = args->generation,
        .has_seed = args->has_seed,
        .keep_alive_seconds = args->keep_alive,
        .limits = limits_for_ceiling(ceiling, (unsigned)args->parallel),
    };
    weir_options options = args->load;
    options.reserved_bytes = s.limits.reserved_bytes;

    weir_error why;
    loaded_model loaded = {.quiet = true};
    weir_status status = listener_open(&s.listener, args->host, args->port, &why);
    if (status == WEIR_OK)
        status = loaded_locate(args, &path, &why);
    if (status == WEIR_OK) {
        name_model(args, &path, &name);
        status = loaded_open(&loaded, path.text, options, &why);
    }
    if (status == WEIR_NO_MEMORY)
        correct_least_memory(args, &s.limits, &why);
    if (status == WEIR_OK)
        status = serve_model(args, &loaded, &s, &why);
    loaded_close(&loaded);
    return output_finish(status, &why);
}

const cli_command command_serve = {
    .name = "serve",
    .operands = OPERANDS_MODEL,
    .groups = GROUP_SERVE | GROUP_LOAD | GROUP_SAMPLING | GROUP_TEMPLATE | GROUP_HUB,
    .summary = "serve the OpenAI and Anthropic APIs, and a web page",
    .details = "Serves the OpenAI and Anthropic APIs and a chat page, and prints its URL.\n"
               "Options for sampling and reasoning are defaults, which a request may replace.\n",
    .run = serve,
};
