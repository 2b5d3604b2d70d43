/* tokenize_lines MODEL [--plain]
 *
 * Tokenizes many texts in one process, through the public interface. Each input line is a text in
 * hexadecimal. Each output line is its ids, a semicolon, and the tokens' bytes in hexadecimal. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir.h"

static size_t decode_hexadecimal(char *line)
{
    const size_t length = strcspn(line, "\n") / 2;
    for (size_t i = 0; i < length; i++) {
        const char digits[] = {line[2 * i], line[2 * i + 1], '\0'};
        line[i] = (char)strtol(digits, NULL, 16);
    }
    return length;
}

static void print_tokens(const weir_tokenizer *tokenizer, const int32_t *tokens, size_t n_tokens)
{
    for (size_t i = 0; i < n_tokens; i++)
        printf("%d ", tokens[i]);
    putchar(';');
    for (size_t i = 0; i < n_tokens; i++) {
        size_t length;
        const char *bytes = weir_token_bytes(tokenizer, tokens[i], &length);
        for (size_t j = 0; j < length; j++)
            printf("%02x", (unsigned char)bytes[j]);
    }
    putchar('\n');
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    const unsigned flags = argc > 2 ? 0 : WEIR_ADD_SPECIAL | WEIR_PARSE_SPECIAL;
    weir_error error;
    weir_tokenizer *tokenizer = NULL;
    weir_status status = weir_tokenizer_open(argv[1], &tokenizer, &error);
    char *line = NULL;
    size_t capacity = 0;
    while (status == WEIR_OK && getline(&line, &capacity, stdin) > 0) {
        int32_t *tokens = NULL;
        size_t n_tokens = 0;
        const size_t length = decode_hexadecimal(line);
        status = weir_tokenize(tokenizer, line, length, flags, &tokens, &n_tokens, &error);
        print_tokens(tokenizer, tokens, n_tokens);
        weir_free(tokens);
    }
    if (status != WEIR_OK)
        fprintf(stderr, "%s\n", error.message);
    free(line);
    weir_tokenizer_close(tokenizer);
    return status != WEIR_OK;
}
