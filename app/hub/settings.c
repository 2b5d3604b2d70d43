#include "hub/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/size.h"

enum { DEFAULT_STALL_SECONDS = 30 };

/* An empty variable counts as unset. */
static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static bool is_true(const char *value)
{
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

/* These two append what the start of `text` stands for, and return how much of it that took. */
static size_t expand_tilde(const char *text, strbuf *out)
{
    char name[256];
    const size_t length = strcspn(text, "/");
    if (text[0] != '~' || length > sizeof name)
        return 0;
    snprintf(name, sizeof name, "%.*s", (int)length - 1, text + 1);
    const char *home = *name ? NULL : variable("HOME", NULL);
    if (!home) {
        const struct passwd *user = *name ? getpwnam(name) : getpwuid(getuid());
        if (!user && *name)
            return 0;
        home = user ? user->pw_dir : ".";
    }
    strbuf_append_text(out, home);
    return length;
}

static size_t expand_variable(const char *text, strbuf *out)
{
    if (text[0] != '$')
        return 0;
    const bool braced = text[1] == '{';
    const char *start = text + 1 + braced;
    char name[256];
    size_t length = 0;
    while (isalnum((unsigned char)start[length]) || start[length] == '_')
        length++;
    if (length >= sizeof name || (braced && start[length] != '}'))
        return 0;
    snprintf(name, sizeof name, "%.*s", (int)length, start);
    const char *value = getenv(name);
    if (!value)
        return 0;
    strbuf_append_text(out, value);
    return (size_t)(start - text) + length + braced;
}

/* No shell has seen a value from a service's or a container's settings. */
file_path settings_expand_path(const char *text)
{
    strbuf expanded = {0};
    for (text += expand_tilde(text, &expanded); *text;) {
        const size_t taken = expand_variable(text, &expanded);
        if (!taken)
            strbuf_append(&expanded, text, 1);
        text += size_max(taken, 1);
    }
    file_path path = {""};
    if (expanded.bytes && !expanded.failed && expanded.length < sizeof path.text)
        memcpy(path.text, expanded.bytes, expanded.length);
    strbuf_free(&expanded);
    return path;
}

file_path settings_in_user_cache(const char *name)
{
    return settings_expand_path(file_join(variable("XDG_CACHE_HOME", "~/.cache"), name).text);
}

static file_path in_hub_home(const char *name)
{
    const file_path usual = settings_in_user_cache("huggingface");
    return file_join(variable("HF_HOME", usual.text), name);
}

weir_status settings_read(hub_settings *out, weir_error *why)
{
    const file_path usual = in_hub_home("hub");
    const double stall_seconds = strtod(variable("HF_HUB_DOWNLOAD_TIMEOUT", "0"), NULL);
    *out = (hub_settings){
        .cache = settings_expand_path(
            variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", usual.text))),
        .certificates = variable("SSL_CERT_FILE", variable("CURL_CA_BUNDLE", NULL)),
        .certificate_folder = variable("SSL_CERT_DIR", NULL),
        .stall_seconds =
            stall_seconds > 0 && stall_seconds < 1e6 ? stall_seconds : DEFAULT_STALL_SECONDS,
        .offline = is_true(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE", ""))),
    };
    const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    if (length >= SETTINGS_MAX_TEXT || !out->cache.text[0] ||
        strlen(out->cache.text) >= SETTINGS_MAX_TEXT)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "HF_ENDPOINT, HF_HOME or HF_HUB_CACHE is too long; keep each under %d "
                           "bytes",
                           SETTINGS_MAX_TEXT);
    memcpy(out->endpoint, endpoint, length);
    return WEIR_OK;
}

/* The token goes into a header, where a line break would start another. */
static weir_status append_token(strbuf *out, const char *text, size_t length, const char *source,
                                weir_error *why)
{
    static const char blanks[] = " \t\r\n";
    const char *start = text + strspn(text, blanks), *end = start;
    while (*end > ' ' && *end <= '~')
        end++;
    if (end + strspn(end, blanks) != text + length)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "%s: not an access token, which is one word of ASCII; correct or remove "
                           "it",
                           source);
    strbuf_append(out, start, (size_t)(end - start));
    return out->failed ? status_no_memory(why, source) : WEIR_OK;
}

weir_status settings_read_token(strbuf *out, weir_error *why)
{
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return WEIR_OK;
    const char *name = variable("HF_TOKEN", NULL) ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *given = variable(name, "");
    const size_t before = out->length;
    STATUS_TRY(append_token(out, given, strlen(given), name, why));
    if (out->length > before)
        return WEIR_OK;

    const file_path usual = in_hub_home("token");
    const file_path path = settings_expand_path(variable("HF_TOKEN_PATH", usual.text));
    /* A shared HF_HOME may hold another user's token, and public models need none. */
    if (access(path.text, R_OK) != 0)
        return WEIR_OK;
    strbuf saved = {0};
    weir_status status = file_read_text(path.text, 16 * KIB, &saved, why);
    if (status == WEIR_OK)
        status = append_token(out, saved.bytes, saved.length, path.text, why);
    strbuf_free(&saved);
    return status;
}
