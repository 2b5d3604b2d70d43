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

bool name_is_hash(const char *text, size_t n_digits)
{
    return strspn(text, "0123456789abcdef") == n_digits && !text[n_digits];
}

bool name_parse_commit(const char *text, hub_commit *out)
{
    if (!name_is_hash(text, SHA1_DIGITS))
        return false;
    memcpy(out->hex, text, sizeof out->hex);
    return true;
}

/* A mistyped path should fail at once, and not be sent to the hub. `length` excludes :QUANT. */
static bool is_plainly_a_path(const char *model, size_t length)
{
    const char *slash = memchr(model, '/', length);
    if (!slash || slash == model || model[0] == '.' || model[0] == '~' ||
        slash != memrchr(model, '/', length))
        return true;
    return !model[length] &&
           (file_has_suffix(model, ".gguf") || file_has_suffix(model, ".safetensors"));
}

weir_status name_parse(const char *model, const char *revision, hub_name *out, weir_error *why)
{
    const size_t length = strcspn(model, ":");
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
                           "owner/name or owner/name:QUANT",
                           model);
    if (!name_stays_inside(out->revision))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "'%s' is not a valid revision; name a branch, a tag or a commit",
                           out->revision);
    return WEIR_OK;
}
