/* stream_pieces STOP... reads lines of hexadecimal pieces, separated by spaces, and streams each
 * line. It prints what the sink received in the same form. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/stream.h"

static bool print_piece(void *context, const char *text, size_t length)
{
    (void)context;
    for (size_t i = 0; i < length; i++)
        printf("%02x", (unsigned char)text[i]);
    return putchar(' ') != EOF;
}

int main(int argc, char **argv)
{
    for (char line[4096]; fgets(line, sizeof line, stdin); putchar('\n')) {
        text_stream stream = {.stops = (const char *const *)argv + 1,
                              .n_stops = (size_t)argc - 1,
                              .sink = print_piece};
        for (char *piece = strtok(line, " \n"); piece && !stream.stopped;
             piece = strtok(NULL, " \n")) {
            const size_t length = strlen(piece) / 2;
            for (size_t i = 0; i < length; i++)
                piece[i] = (char)strtol((char[]){piece[2 * i], piece[2 * i + 1], '\0'}, NULL, 16);
            stream_push(&stream, piece, length);
        }
        if (!stream_finish(&stream))
            return 1;
    }
    return 0;
}
