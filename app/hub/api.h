/* The three routes of the hub that a download takes. */
#pragma once

#include "hub/http.h"
#include "hub/listing.h"

weir_status api_find_commit(http_client *client, const hub_name *name, hub_commit *out,
                            weir_error *why);

/* Appends every file of the commit, with its size and hash. */
weir_status api_list_files(http_client *client, const char *repository, const hub_commit *commit,
                           hub_listing *out, weir_error *why);

/* The bytes from `offset` up to `end`, which is larger. */
weir_status api_get_file(http_client *client, const char *repository, const hub_commit *commit,
                         const hub_file *file, uint64_t offset, uint64_t end, const http_sink *sink,
                         weir_error *why);
