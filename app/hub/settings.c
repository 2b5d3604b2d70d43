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

/* No shell expands the tilde in a value from a service's or a container's settings. */
static file_path expand_tilde(const char *text)
{
    const char *home = "";
    if (text[0] == '~' && (text[1] == '/' || !text[1])) {
        home = variable("HOME", NULL);
        if (!home) {
            const struct passwd *user = getpwuid(getuid());
            home = user ? user->pw_dir : ".";
        }
        text++;
    }
    file_path path;
    if ((size_t)snprintf(path.text, sizeof path.text, "%s%s", home, text) >= sizeof path.text)
        path.text[0] = '\0';
    return path;
}

file_path settings_in_user_cache(const char *name)
{
    return expand_tilde(file_join(variable("XDG_CACHE_HOME", "~/.cache"), name).text);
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
        .cache =
            expand_tilde(variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", usual.text))),
        .certificates = variable("SSL_CERT_FILE", variable("CURL_CA_BUNDLE", NULL)),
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
static weir_status append_token(strbuf *out, const char *text, const char *source, weir_error *why)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + strspn(text + length, blanks)])
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "%s: not an access token, which is one word; correct or remove it",
                           source);
    strbuf_append(out, text, length);
    return out->failed ? status_no_memory(why, source) : WEIR_OK;
}

weir_status settings_read_token(strbuf *out, weir_error *why)
{
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return WEIR_OK;
    const char *given = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", NULL));
    if (given)
        return append_token(out, given, "HF_TOKEN", why);

    const file_path usual = in_hub_home("token");
    const file_path path = expand_tilde(variable("HF_TOKEN_PATH", usual.text));
    /* A shared HF_HOME may hold another user's token, and public models need none. */
    if (access(path.text, R_OK) != 0)
        return WEIR_OK;
    strbuf saved = {0};
    weir_status status = file_read_text(path.text, 16 * KIB, &saved, why);
    if (status == WEIR_OK)
        status = append_token(out, saved.bytes, path.text, why);
    strbuf_free(&saved);
    return status;
}
