/* The page at `/`: its files, and what it shows of the engine. */
#pragma once

#include "base/json.h"

/* Every file is sent with this Content-Security-Policy. */
#define WEB_POLICY                                                                                 \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'; trusted-types 'none'"

typedef struct {
    const char *path, *content_type;
    const unsigned char *bytes;
    size_t length;
} web_file;

/* All of app/web/page, which the build embeds. An entry with no path ends the list. */
extern const web_file web_files[];

/* The file at a request's path, or NULL. Files hold no secret, and must be served without the API
 * key, since it is the page that asks for it. */
const web_file *web_find_file(const char *path);

/* The body of GET /engine, or NULL if there is no memory. Call it on the thread that uses the
 * model, between steps or from the progress callback. Release it with json_object_put. */
json_object *web_describe_engine(const char *name, const weir_model *model,
                                 const weir_batch *batch);
