#include "hub/name.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"

static bool is_word(const char *text, size_t length)
{
    if (!length || text[0] == '.' || text[0] == '-' || text[length - 1] == '-')
        return false;
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)text[i]) && !strchr("._-", text[i]))
            return false;
    return true;
}

bool name_is_repository(const char *text)
{
    const char *slash = strchr(text, '/');
    /* The cache's folder names use "--" in place of the slash. */
    return slash && strlen(text) < NAME_MAX_REPOSITORY && is_word(text, (size_t)(slash - text)) &&
           is_word(slash + 1, strlen(slash + 1)) && !strstr(text, "--") && !strstr(text, "..");
}

bool name_stays_inside(const char *text)
{
    if (strlen(text) >= NAME_MAX_FILE)
        return false;
    for (;;) {
        const size_t length = strcspn(text, "/");
        if (length <= 2 && strspn(text, ".") == length) /* "", "." or ".." */
            return false;
        if (!text[length])
            return true;
        text += length + 1;
    }
}

bool name_is_hash(const char *text)
{
    const size_t n_digits = strspn(text, "0123456789abcdef");
    return (n_digits == SHA1_DIGITS || n_digits == SHA256_DIGITS) && !text[n_digits];
}

bool name_parse_commit(const char *text, hub_commit *out)
{
    if (!name_is_hash(text))
        return false;
    memcpy(out->hex, text, strlen(text) + 1);
    return true;
}

static bool skip(const char **text, const char *prefix)
{
    const bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

/* What follows the host in an address, as a browser or another program writes it; or NULL. */
static const char *path_of_address(const char *text)
{
    if (skip(&text, "hf://")) {
        skip(&text, "models/");
        return text;
    }
    if (skip(&text, "https://") || skip(&text, "http://")) {
        text += strcspn(text, "/");
        return text + strspn(text, "/");
    }
    return skip(&text, "huggingface.co/") || skip(&text, "hf.co/") ? text : NULL;
}

/* An address is not taken as it is, since its host need not be HF_ENDPOINT. `path` is
 * OWNER/NAME[:QUANT], or OWNER/NAME/ROUTE/REVISION[/FILE]. */
static weir_status refuse_address(const char *model, const char *path, weir_error *why)
{
    file_path name;
    snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(path, "?#"), path);
    char *end = name.text + strcspn(name.text, "/");
    if (*end)
        end += 1 + strcspn(end + 1, "/");
    const char *rest = end, *revision = "main", *file = "";
    if (skip(&rest, "/tree/") || skip(&rest, "/blob/") || skip(&rest, "/resolve/")) {
        revision = rest;
        rest += strcspn(rest, "/");
    }
    const int revision_length = (int)strcspn(revision, "/");
    const bool is_main = revision_length == 4 && !strncmp(revision, "main", 4);
    if (file_has_suffix(rest, ".gguf"))
        file = rest + 1;
    *end = '\0';
    if (file_has_suffix(name.text, ".git"))
        name.text[strlen(name.text) - strlen(".git")] = '\0';
    return status_fail(why, WEIR_BAD_ARGUMENT,
                       "%s: an address, where a model's name is wanted; write %s%s%s%s%.*s", model,
                       strchr(name.text, '/') ? name.text : "owner/name", *file ? ":" : "", file,
                       is_main ? "" : " --revision ", is_main ? 0 : revision_length, revision);
}

/* A mistyped path should fail at once, and not be sent to the hub. `length` excludes :QUANT. */
static bool is_plainly_a_path(const char *model, size_t length)
{
    const char *slash = memchr(model, '/', length);
    if (!slash || slash == model || model[0] == '.' ||
        memchr(slash + 1, '/', length - (size_t)(slash + 1 - model)))
        return true;
    return !model[length] &&
           (file_has_suffix(model, ".gguf") || file_has_suffix(model, ".safetensors"));
}

weir_status name_parse(const char *model, const char *revision, hub_name *out, weir_error *why)
{
    const size_t length = strcspn(model, ":");
    const char *path = path_of_address(model);
    if (path)
        return refuse_address(model, path, why);
    if (model[0] == '~')
        return status_fail(why, WEIR_IO,
                           "%s: no such file or folder; a shell expands ~ only outside quotes",
                           model);
    if (is_plainly_a_path(model, length))
        return status_fail(why, WEIR_IO,
                           "%s: no such file or folder; give a model's folder, a .gguf file, or "
                           "owner/name on the hub",
                           model);
    *out = (hub_name){
        .quant = model[length] ? model + length + 1 : NULL,
        .revision = revision ? revision : "main",
    };
    if (length < sizeof out->repository)
        memcpy(out->repository, model, length);
    if (!name_is_repository(out->repository) || (out->quant && !*out->quant))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "%s: no such file or folder, and not a valid name on the hub; write "
                           "owner/name or owner/name:QUANT%s",
                           model, strchr(model, '@') ? ", and give a branch with --revision" : "");
    if (!name_stays_inside(out->revision))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "'%s' is not a valid revision; name a branch, a tag or a commit",
                           out->revision);
    return WEIR_OK;
}
