/* The places that experts can be read from: the model's own files, and mirrors of them on other
 * disks. Reads go where they should finish first.
 *
 * No byte of a mirror is trusted. An expert comes from the model's own files until its digest is
 * known, and must have that digest the first time that each mirror gives it. */
#pragma once

#include "store/matrix.h"
#include "store/notices.h"

enum { COPIES_MAX_MIRRORS = 7, COPIES_OWN = 0 };

typedef struct store_copies store_copies;

typedef struct {
    mem_budget *budget;
    const store_layers *layers;
    const file_handle *files; /* that every extent points into */
    size_t n_files;
    const char *const *mirrors; /* folders */
    size_t n_mirrors;
    store_notices *notices; /* told of each mirror that is dropped */
} copies_options;

weir_status copies_open(store_copies **out, const copies_options *options, weir_error *why);
void copies_close(store_copies *copies);

size_t copies_in_use(const store_copies *copies);

/* [id], with 0 for one that is not known. They are worth keeping between runs. */
uint64_t *copies_digests(store_copies *copies);

typedef struct {
    const file_handle *handle;
    int direct; /* a descriptor whose reads bypass the page cache, or -1 */
} copy_file;

copy_file copies_file(store_copies *copies, size_t copy, const file_handle *own);

/* For a file that opened for direct reads, and then refused one. */
void copies_stop_direct(store_copies *copies, size_t copy, const file_handle *own);

/* Chooses a copy for the expert, and counts it as busy until copies_end. */
size_t copies_begin(store_copies *copies, size_t id);

/* Takes the outcome; `parts` are where the expert's parts landed. Returns false, having dropped the
 * mirror, if the expert must be read again from another copy. */
bool copies_end(store_copies *copies, size_t index, size_t id, const uint8_t *const *parts,
                weir_status status, const weir_error *why);

/* Takes the place of copies_end, for a read that is no longer waited for. */
void copies_abandon(store_copies *copies, size_t index, size_t id);
void copies_drop_hung(store_copies *copies, size_t mirror, double seconds);

/* Bytes a second while reads are in flight, lately, over all copies. 0 until one has ended. */
double copies_rate(const store_copies *copies);
