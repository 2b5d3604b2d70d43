#include "hub/api.h"

#include <string.h>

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
        status = bad_answer(why, "the hub's answer is not JSON");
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
    if (!json_object_is_type(page, json_type_array))
        return bad_answer(why, "the hub's answer is not a list of files");
    for (size_t i = 0; i < json_count(page); i++) {
        const json_object *entry = json_object_array_get_idx(page, i);
        if (strcmp(json_text(entry, "type", ""), "file") != 0)
            continue;
        const json_object *large = json_member_of_type(entry, "lfs", json_type_object);
        const json_object *content = large ? large : entry;
        const char *hash = json_text(content, "oid", "");
        /* Anyone may list a gated model, but its hashes are then masked. */
        if (hash[0] == '*')
            return http_no_access(client, why);
        weir_error fault;
        if (listing_add(out, json_text(entry, "path", ""), json_integer(content, "size", -1), hash,
                        &fault) != WEIR_OK)
            return bad_answer(why, fault.message);
    }
    return WEIR_OK;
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

static strbuf file_address(const http_client *client, const char *repository,
                           const hub_commit *commit, const hub_file *file)
{
    strbuf url = {0};
    http_append_endpoint(client, &url);
    strbuf_printf(&url, "/%s/resolve/%s/", repository, commit->hex);
    http_append_escaped(&url, file->name, "/");
    return url;
}

weir_status api_get_file(http_client *client, const char *repository, const hub_commit *commit,
                         const hub_file *file, uint64_t offset, const http_sink *sink,
                         weir_error *why)
{
    strbuf url = file_address(client, repository, commit, file);
    const weir_status status =
        url.failed ? status_no_memory(why, "an address")
                   : http_get_file(client, url.bytes, offset, file->bytes, sink, why);
    strbuf_free(&url);
    return status;
}

weir_status api_get_part(http_client *client, const char *repository, const hub_commit *commit,
                         const hub_file *file, uint64_t offset, uint64_t end, const http_sink *sink,
                         weir_error *why)
{
    strbuf url = file_address(client, repository, commit, file);
    const weir_status status = url.failed
                                   ? status_no_memory(why, "an address")
                                   : http_get_part(client, url.bytes, offset, end, sink, why);
    strbuf_free(&url);
    return status;
}
