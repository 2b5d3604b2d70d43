#include "hub/api.h"

#include "base/json.h"

enum { MAX_PAGES = 1000 };

static weir_status bad_answer(weir_error *why, const char *fault)
{
    return status_fail(why, WEIR_BAD_FILE, "%s; check HF_ENDPOINT", fault);
}

/* Replaces `url` with the next page's, which is empty after the last. */
static weir_status get_json(http_client *client, strbuf *url, json_object **out, weir_error *why)
{
    if (url->failed)
        return status_no_memory(why, "an address");
    strbuf body = {0}, next_page = {0};
    weir_status status = http_get_page(client, url->bytes, &body, &next_page, why);
    if (status == WEIR_OK && (!body.length || json_parse(body.bytes, body.length, "", out, NULL)))
        status =
            bad_answer(why, "the hub's answer is not JSON (the network may want you to sign in)");
    strbuf_free(&body);
    strbuf_free(url);
    *url = next_page;
    return status;
}

weir_status api_find_commit(http_client *client, const hub_name *name, hub_commit *out,
                            weir_error *why)
{
    strbuf url = {0};
    http_append_endpoint(client, &url);
    strbuf_printf(&url, "/api/models/%s/revision/", name->repository);
    http_append_escaped(&url, name->revision, "");
    json_object *model = NULL;
    weir_status status = get_json(client, &url, &model, why);
    if (status == WEIR_OK && !name_parse_commit(json_text(model, "sha", ""), out))
        status = bad_answer(why, "the hub's answer has no valid commit");
    json_object_put(model);
    strbuf_free(&url);
    return status;
}

static weir_status add_page(const http_client *client, const json_object *page, hub_listing *out,
                            weir_error *why)
{
    bool is_masked = false;
    weir_error fault;
    const weir_status status = listing_add_page(out, page, &is_masked, &fault);
    if (is_masked)
        return http_no_access(client, NULL, why);
    if (status == WEIR_BAD_FILE)
        return bad_answer(why, fault.message);
    return status == WEIR_OK ? WEIR_OK : status_fail(why, status, "%s", fault.message);
}

weir_status api_list_files(http_client *client, const char *repository, const hub_commit *commit,
                           hub_listing *out, weir_error *why)
{
    strbuf url = {0};
    http_append_endpoint(client, &url);
    strbuf_printf(&url, "/api/models/%s/tree/%s?recursive=true&expand=false", repository,
                  commit->hex);
    weir_status status;
    int n_pages = 0;
    do {
        json_object *page = NULL;
        status = n_pages++ < MAX_PAGES ? get_json(client, &url, &page, why)
                                       : bad_answer(why, "the listing does not end");
        if (status == WEIR_OK)
            status = add_page(client, page, out, why);
        json_object_put(page);
    } while (status == WEIR_OK && url.length);
    strbuf_free(&url);
    return status;
}

weir_status api_get_file(http_client *client, const char *repository, const hub_commit *commit,
                         const hub_file *file, uint64_t offset, uint64_t end, const http_sink *sink,
                         weir_error *why)
{
    strbuf url = {0};
    http_append_endpoint(client, &url);
    strbuf_printf(&url, "/%s/resolve/%s/", repository, commit->hex);
    http_append_escaped(&url, file->name, "/");
    const http_extent extent = {offset, end, file->bytes};
    const weir_status status = url.failed ? status_no_memory(why, "an address")
                                          : http_get_file(client, url.bytes, extent, sink, why);
    strbuf_free(&url);
    return status;
}
