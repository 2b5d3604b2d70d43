/* A growing byte string. Start from {.budget = ...}; append freely and test `failed` once. */
#pragma once

#include "base/mem.h"

typedef struct {
    mem_budget *budget;
    char *bytes; /* terminated; NULL before the first append; a mem_alloc block */
    size_t length, capacity;
    bool failed; /* an append ran out of memory; later ones do nothing */
} strbuf;

void strbuf_append(strbuf *buffer, const void *bytes, size_t length);
void strbuf_append_text(strbuf *buffer, const char *text);
void strbuf_printf(strbuf *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
void strbuf_truncate(strbuf *buffer, size_t length);

/* Leaves the buffer empty and ready for reuse. */
void strbuf_free(strbuf *buffer);
