#include "text/reply/output.h"

#include <string.h>

static bool collect(void *context, const char *text, size_t length)
{
    strbuf_append(context, text, length);
    return true;
}

void output_init(reply_output *output, mem_budget *budget, const weir_generation *settings)
{
    *output = (reply_output){
        .settings = settings,
        .stream = {.held.budget = budget,
                   .stops = settings->stops,
                   .sink = collect,
                   .context = &output->piece},
        .piece.budget = budget,
        .held = {{.budget = budget}, {.budget = budget}},
    };
}

void output_free(reply_output *output)
{
    strbuf_free(&output->stream.held);
    strbuf_free(&output->piece);
    for (size_t i = 0; i < N_READINGS; i++)
        strbuf_free(&output->held[i]);
}

/* A byte at a time, so that which stop string is met does not depend on the tokens. */
static void give(reply_output *output, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length && !output->stream.stopped; i++)
        stream_push(&output->stream, bytes + i, 1);
}

void output_flush(reply_output *output)
{
    if (!output)
        return;
    const weir_generation *settings = output->settings;
    strbuf *piece = &output->piece;
    output->failed |= piece->failed || output->stream.held.failed ||
                      output->held[READING_TEXT].failed || output->held[READING_JSON].failed;
    if (piece->length && !output->cancelled && !output->failed)
        output->cancelled =
            !settings->on_part(settings->context, output->part, piece->bytes, piece->length);
    strbuf_truncate(piece, 0);
}

void output_switch(reply_output *output, weir_part part)
{
    if (!output)
        return;
    output->failed |= !stream_finish(&output->stream);
    output_flush(output);
    for (size_t i = 0; i < N_READINGS; i++)
        strbuf_truncate(&output->held[i], 0);
    output->part = part;
    output->stream.n_stops = part == WEIR_PART_TEXT ? output->settings->n_stops : 0;
}

void output_call(reply_output *output, const char *name)
{
    output_switch(output, WEIR_PART_CALL);
    output_give(output, name);
    output_switch(output, WEIR_PART_ARGUMENTS);
}

void output_give(reply_output *output, const char *text)
{
    if (output)
        give(output, text, strlen(text));
}

void output_hold(reply_output *output, reply_reading reading, const void *bytes, size_t length)
{
    if (output)
        strbuf_append(&output->held[reading], bytes, length);
}

void output_release(reply_output *output, reply_reading reading, size_t n_kept, size_t gap)
{
    if (!output)
        return;
    strbuf_truncate(&output->held[reading == READING_TEXT ? READING_JSON : READING_TEXT], 0);
    strbuf *held = &output->held[reading];
    if (held->length <= n_kept)
        return;
    size_t length = held->length - n_kept;
    for (; gap && length && held->bytes[length - 1] == '\n'; gap--)
        length--;
    give(output, held->bytes, length);
    memmove(held->bytes, held->bytes + length, held->length - length);
    strbuf_truncate(held, held->length - length);
}
