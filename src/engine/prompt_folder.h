/* The folder of prompt state, without regard to what its files hold:
 *
 *     CACHE/prompt-state/KEY/model              the model's path, for people
 *     CACHE/prompt-state/KEY/KIND-LENGTH-HASH   an entry
 *     CACHE/prompt-state/KEY/partial-*          one being written
 *
 * An entry never changes once it has its name, so processes share the folder without locks. Its
 * modification time says when it was last of use. Files with other names are left alone. */
#pragma once

#include <xxhash.h>

#include "base/file.h"

#define PROMPT_ROOT "prompt-state"

typedef enum { ENTRY_PAGES, ENTRY_WINDOW, ENTRY_STATE, ENTRY_KINDS } entry_kind;

typedef struct {
    entry_kind kind;
    size_t length;      /* of the prefix that it ends */
    XXH128_hash_t hash; /* of that prefix's tokens */
} prompt_entry;

file_path prompt_folder_path(const char *root, XXH128_hash_t key);
file_path prompt_entry_path(const char *folder, const prompt_entry *entry);

/* Whether it is a folder that only this user can enter. */
bool prompt_folder_is_private(const char *root);

/* These three return false or NULL with the cause in errno. */
bool prompt_folder_make(const char *root, const char *folder, const char *model_path);
FILE *prompt_folder_begin(const char *folder, file_path *partial);
/* Closes the stream, and gives the file its name if it is `whole`, or else removes it. */
bool prompt_folder_end(FILE *stream, const char *partial, const char *path, bool whole);

void prompt_folder_visit(const char *folder,
                         void (*visit)(void *context, const prompt_entry *entry), void *context);

typedef struct {
    uint64_t bytes;
    uint64_t least_limit; /* under which the new files would be of no use */
    uint64_t since;       /* nanoseconds; entries used from then on stay */
} room_request;

/* Removes the entries that have gone unused longest, of any model, until the bytes would fit within
 * `limit` and within half of the disk's free space. Returns the bytes that may be added. */
uint64_t prompt_folder_trim(const char *root, mem_budget *budget, uint64_t limit,
                            room_request need);

/* What a file of this size counts as. */
static inline uint64_t prompt_folder_cost(uint64_t bytes)
{
    return (bytes + MEM_PAGE - 1) / MEM_PAGE * MEM_PAGE;
}
