/* Unicode's normal forms, from utf8proc's tables. utf8proc_map is not used: it allocates outside
 * the budget, and takes quadratic time to order a long run of combining marks. */
#pragma once

#include "text/tokenizer.h"

/* Set the first three fields and zero the rest. */
typedef struct {
    mem_budget *budget;
    bool composes, compatibility;
    int32_t *codes;
    size_t capacity;
} normal_form;

/* Moves *run, which starts zeroed, to the next stretch that normalizing may change. Each can be
 * normalized alone. Returns false if there is none. */
bool normal_form_next_run(const char *text, size_t length, text_span *run);

/* The result lives until the next call. NULL if memory ran out. */
const char *normal_form_apply(normal_form *form, const char *run, size_t length,
                              size_t *normal_length);
void normal_form_free(normal_form *form);
