/* What the environment says about the hub, under the names that huggingface_hub reads. */
#pragma once

#include "base/file.h"

/* With the limits on names, this keeps every path in the cache within a file_path. */
enum { SETTINGS_MAX_TEXT = 1024 };

typedef struct {
    file_path cache;
    char endpoint[SETTINGS_MAX_TEXT]; /* no trailing slash */
    const char *certificates;         /* a bundle that replaces the system's, or NULL */
    const char *certificate_folder;   /* likewise, a folder of them */
    double stall_seconds;
    bool offline;
} hub_settings;

weir_status settings_read(hub_settings *out, weir_error *why);

/* Appends the user's access token, if there is one. */
weir_status settings_read_token(strbuf *out, weir_error *why);

/* Expands a leading ~ or ~user, and $NAME or ${NAME} where that is set, as huggingface_hub does. A
 * result that is too long is empty. */
file_path settings_expand_path(const char *text);

/* A name under $XDG_CACHE_HOME, or its default. */
file_path settings_in_user_cache(const char *name);
