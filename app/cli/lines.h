/* Lines that the user types, with editing and history on a terminal. */
#pragma once

#include <histedit.h>

#include "base/status.h"
#include "base/strbuf.h"

typedef struct {
    EditLine *editor; /* NULL unless both input and output are terminals */
    History *history;
    strbuf plain;
    int error; /* an errno value, if that is what ended the input */
} line_reader;

void lines_open(line_reader *reader);
void lines_close(line_reader *reader);

/* Replaces `out` by the next message. A line that ends in a backslash goes on in the next, as do
 * lines pasted together. Ctrl-C gives an empty one. Returns false at the end of the input. */
bool lines_read(line_reader *reader, strbuf *out);

/* Once lines_read has returned false: WEIR_OK if the input simply ended. */
weir_status lines_failure(const line_reader *reader, weir_error *why);
