/* Lines that the user types, with editing and history on a terminal. */
#pragma once

#include <histedit.h>

#include "base/strbuf.h"

typedef struct {
    EditLine *editor; /* NULL unless both input and output are terminals */
    History *history;
    char *plain;
    size_t plain_capacity;
} line_reader;

void lines_open(line_reader *reader);
void lines_close(line_reader *reader);

/* Replaces `out` by the next message. A line that ends in a backslash goes on in the next, as do
 * lines pasted together. Ctrl-C gives an empty one. Returns false at the end of the input. */
bool lines_read(line_reader *reader, strbuf *out);
