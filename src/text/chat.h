/* A chat request becomes prompt text, through the model's own template. */
#pragma once

#include "text/tokenizer.h"

typedef struct chat_format chat_format;

/* Reads the template and the special tokens that it may name. A model with no template, or with
 * one that does not parse, still opens: rendering reports that. Keeps nothing of `source`. */
weir_status chat_format_open(chat_format **out, mem_budget *budget, const checkpoint *source,
                             weir_error *why);
void chat_format_close(chat_format *chat);

weir_status chat_format_set_template(chat_format *chat, const char *text, size_t length,
                                     weir_error *why);

typedef struct {
    strbuf text;
    text_span *literal; /* the parts that users and tools wrote */
    size_t n_literal;
} chat_prompt;

/* `request` is as weir.h describes it. On success out->text.bytes is not NULL. */
weir_status chat_format_render(chat_format *chat, const char *request, chat_prompt *out,
                               weir_error *why);
void chat_prompt_free(chat_prompt *prompt);
