/* Hands the parts of a reply to the caller's sink, and holds back bytes whose meaning is not yet
 * known. Where a byte is only being tried, the output is NULL and these do nothing. */
#pragma once

#include "text/stream.h"

/* Bytes are held apart for each way of reading them. */
typedef enum { READING_TEXT, READING_JSON, N_READINGS } reply_reading;

typedef struct {
    const weir_generation *settings;
    weir_part part;
    text_stream stream; /* of that part */
    strbuf piece;       /* what the stream has given, and the sink has not yet had */
    strbuf held[N_READINGS];
    bool cancelled, failed;
} reply_output;

/* It must not move afterwards. */
void output_init(reply_output *output, mem_budget *budget, const weir_generation *settings);
void output_free(reply_output *output);

/* Ends the present part, and forgets what is held. */
void output_switch(reply_output *output, weir_part part);

/* The same, and then names a tool. Its arguments come next. */
void output_call(reply_output *output, const char *name);

void output_give(reply_output *output, const char *text);
void output_hold(reply_output *output, reply_reading reading, const void *bytes, size_t length);

/* Gives what one reading holds, but for its last `n_kept` bytes and up to `gap` newlines before
 * them. The other reading is forgotten. */
void output_release(reply_output *output, reply_reading reading, size_t n_kept, size_t gap);

/* Calls the sink, if there is anything for it. */
void output_flush(reply_output *output);
