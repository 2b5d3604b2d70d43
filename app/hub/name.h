/* Which names are valid. Whatever becomes part of a path in the cache passes one of these. */
#pragma once

#include "base/status.h"

enum { NAME_MAX_REPOSITORY = 200, NAME_MAX_FILE = 1024, SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef struct {
    char repository[NAME_MAX_REPOSITORY]; /* owner/name */
    const char *quant;                    /* NULL if none was given */
    const char *revision;
} hub_name;

/* Reads a MODEL argument that is not an existing path. *out points into both arguments. */
weir_status name_parse(const char *model, const char *revision, hub_name *out, weir_error *why);

bool name_is_repository(const char *text);

/* Whether a name, joined to a folder, stays below it. */
bool name_stays_inside(const char *text);

/* A SHA-1 or a SHA-256 in lower-case hexadecimal, as the hub writes commits and checksums. */
bool name_is_hash(const char *text);

typedef struct {
    char hex[SHA256_DIGITS + 1];
} hub_commit;

/* Fails on anything but a whole commit hash. */
bool name_parse_commit(const char *text, hub_commit *out);
