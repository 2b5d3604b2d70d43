/* The files that commands read: text, lists of ids and templates. "-" is standard input. */
#pragma once

#include "base/strbuf.h"
#include "cli/args.h"

/* What messages call `path`. */
const char *input_name(const char *path);

#define INPUT_LIMIT ((size_t)64 << 20)

/* Refuses more than that, and a second reading of standard input. */
weir_status input_read_text(const char *path, strbuf *out, weir_error *why);

/* Refuses a message that is not UTF-8, or that holds a NUL as UTF-16 does. */
weir_status input_check_message(const char *name, const strbuf *text, weir_error *why);

/* Tokenizes a text file. Release *tokens with weir_free, here and below. */
weir_status input_tokenize_file(weir_tokenizer *tokenizer, const char *path, unsigned flags,
                                int32_t **tokens, size_t *n_tokens, weir_error *why);

/* Reads a JSON array of ids that is not empty. */
weir_status input_read_ids(const char *path, int32_t **tokens, size_t *n_tokens, weir_error *why);

/* Applies --template, if it was given. */
weir_status input_apply_template(const cli_args *args, weir_tokenizer *tokenizer, weir_error *why);
