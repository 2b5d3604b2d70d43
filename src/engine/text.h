/* The public tokenizer handle: a vocabulary and its chat format. */
#pragma once

#include "text/reply/reply.h"

struct weir_tokenizer {
    text_tokenizer *vocabulary;
    chat_format *chat;
    reply_language *language;
};

weir_status engine_text_open(weir_tokenizer **out, mem_budget *budget, const checkpoint *source,
                             weir_error *why);
