#include "server/routes.h"

#include <string.h>
#include <time.h>

#include "server/wire.h"
#include "web/web.h"

#define MODELS "/v1/models"

/* What follows `start` and any slashes, or NULL if the path does not begin with it. A base URL that
 * ends in a slash doubles one, so several count as one. */
static const char *path_after(const char *path, const char *start)
{
    for (; *start; start++) {
        if (*path != *start)
            return NULL;
        path += *path == '/' ? strspn(path, "/") : 1;
    }
    return !*path || *path == '/' ? path + strspn(path, "/") : NULL;
}

static enum MHD_Result respond_json(exchange *x, json_object *value)
{
    wire_json(&x->out, value);
    return exchange_respond_whole(x, "application/json");
}

/* With the members of both OpenAI's and Anthropic's model objects. */
static json_object *describe_model(const server *s)
{
    char stamp[32];
    struct tm parts;
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){s->started}, &parts));
    json_object *model = json_object_new_object();
    wire_put_text(model, "id", s->name);
    wire_put_text(model, "object", "model");
    wire_put_integer(model, "created", s->started);
    wire_put_text(model, "owned_by", "weir");
    wire_put_text(model, "type", "model");
    wire_put_text(model, "display_name", s->name);
    wire_put_text(model, "created_at", stamp);
    wire_put_text(model, "lifecycle", "active");
    wire_put_integer(model, "max_input_tokens", s->worker.host.context);
    wire_put_integer(model, "max_model_len", s->worker.host.context);
    return model;
}

static enum MHD_Result get_models(exchange *x, const char *path)
{
    (void)path;
    json_object *list = json_object_new_object();
    wire_put_text(list, "object", "list");
    json_object_array_add(wire_put(list, "data", json_object_new_array()),
                          describe_model(x->server));
    wire_put(list, "has_more", json_object_new_boolean(false));
    wire_put_text(list, "first_id", x->server->name);
    wire_put_text(list, "last_id", x->server->name);
    return respond_json(x, list);
}

static enum MHD_Result get_model(exchange *x, const char *path)
{
    const char *name = path_after(path, MODELS), *own = x->server->name;
    if (strcmp(name, own + strspn(own, "/")) != 0)
        exchange_fail(x, API_NOT_FOUND, "there is no model '%.100s'; this server has '%s'", name,
                      own);
    return respond_json(x, describe_model(x->server));
}

static enum MHD_Result get_health(exchange *x, const char *path)
{
    (void)path;
    if (x->server->worker.stop_requests)
        exchange_fail(x, API_UNAVAILABLE, "the server is stopping");
    strbuf_append_text(&x->out, "{\"status\":\"ok\"}");
    return exchange_respond_whole(x, "application/json");
}

static enum MHD_Result get_metrics(exchange *x, const char *path)
{
    (void)path;
    metrics_write(&x->server->metrics, &x->server->worker, &x->server->pool, &x->out);
    return exchange_respond_whole(x, "text/plain; version=0.0.4; charset=utf-8");
}

static enum MHD_Result get_engine(exchange *x, const char *path)
{
    (void)path;
    worker_copy_view(&x->server->worker, &x->out);
    return exchange_respond_whole(x, "application/json");
}

static enum MHD_Result get_file(exchange *x, const char *path)
{
    const web_file *file = web_find_file(path);
    return exchange_respond(
        x, MHD_HTTP_OK, file->content_type,
        MHD_create_response_from_buffer(file->length, (void *)file->bytes, MHD_RESPMEM_PERSISTENT));
}

static const route routes[] = {
    {"/v1/chat/completions", .dialect = &dialect_chat},
    {"/v1/completions", .dialect = &dialect_completions},
    {"/v1/responses", .dialect = &dialect_responses},
    {"/v1/messages", .dialect = &dialect_messages},
    {"/v1/messages/count_tokens", .dialect = &dialect_count_tokens},
    {MODELS, .get = get_models},
    {MODELS, .get = get_model, .takes_name = true},
    {"/health", .get = get_health, .keyless = true},
    {"/metrics", .get = get_metrics},
    {"/engine", .get = get_engine, .unlogged = true},
};

const route *route_find(const char *path)
{
    static const route file = {.get = get_file, .keyless = true};
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        const char *rest = path_after(path, routes[i].path);
        if (rest && (!*rest || routes[i].takes_name))
            return &routes[i];
    }
    return web_find_file(path) ? &file : NULL;
}
