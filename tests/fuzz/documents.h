/* An input of several JSON documents. Each starts with a byte that says what it is, and a NUL parts
 * it from the next. */
#pragma once

#include "base/json.h"
#include "fuzz/harness.h"

typedef struct {
    uint8_t tag;
    const char *text;
    size_t length;
} fuzz_document;

enum { FUZZ_MAX_DOCUMENTS = 8 };

/* Returns how many there are. The last takes the rest, if there are too many. */
size_t fuzz_split_documents(const uint8_t *data, size_t size, fuzz_document *out);

/* For LLVMFuzzerCustomMutator. Mostly changes a value of one document, so that it stays JSON.
 * `words`, which ends in NULL, has keys to add and strings to try. */
size_t fuzz_mutate_documents(uint8_t *data, size_t size, size_t most, unsigned seed,
                             const char *const *words);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* Writes a safetensors file of zeros. Tensors that have no data_offsets are given the next bytes.
 */
void fuzz_write_safetensors(const char *name, json_object *header);
