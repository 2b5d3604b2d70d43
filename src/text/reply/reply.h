/* Follows a reply token by token in the model's own syntax: splits it into reasoning, text and tool
 * calls, and says which tokens may come next. */
#pragma once

#include "text/chat.h"

/* What one model's readers share, and build only when a reply first needs it. */
typedef struct reply_language reply_language;

/* `tokenizer` and `chat` outlive it. */
weir_status reply_language_open(reply_language **out, mem_budget *budget, text_tokenizer *tokenizer,
                                chat_format *chat, weir_error *why);
void reply_language_close(reply_language *language);

/* After the chat template has changed, while no reader is open. */
void reply_language_forget_template(reply_language *language);

typedef struct reply_reader reply_reader;

/* Uses the settings' schema, tools, calls, required_tool, single_call, stops, on_part and context.
 * With no on_part it only constrains. A schema or a tool that cannot be enforced is refused here.
 * The prompt's end says whether reasoning is open. `settings` outlives the reader. */
weir_status reply_open(reply_reader **out, reply_language *language,
                       const weir_generation *settings, const int32_t *prompt, size_t n_prompt,
                       weir_error *why);
void reply_close(reply_reader *reader);

/* Costs about as much as the token has bytes, and changes nothing. */
bool reply_allows(reply_reader *reader, int32_t token);

/* Whether an end token may come next. The two other functions know nothing of end tokens. */
bool reply_may_end(const reply_reader *reader);

/* Sets allowed[token], for the tokenizer's size, to what reply_allows would say. */
void reply_mask(reply_reader *reader, bool *allowed);

/* The token that goes toward closing the reasoning, or -1 if none is open. */
int32_t reply_reasoning_closer(const reply_reader *reader);

/* Takes an allowed token that is not an end token. */
void reply_push(reply_reader *reader, int32_t token);

typedef struct {
    bool in_reasoning;
    bool failed;      /* memory ran out */
    bool cancelled;   /* by the sink */
    const char *stop; /* the stop string that was met, or NULL */
} reply_progress;

reply_progress reply_observe(const reply_reader *reader);

/* Gives out what was held back. Returns false if memory ran out at any point. */
bool reply_finish(reply_reader *reader);
