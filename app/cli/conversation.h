/* What `run` and `chat` share: the messages so far, and a reply as it is written. */
#pragma once

#include "cli/figures.h"
#include "cli/loaded.h"

/* A chat request that holds --system and --think. Release it with json_object_put. */
json_object *conversation_new(const cli_args *args);
json_object *conversation_messages(const json_object *request);
void conversation_add(json_object *request, const char *role, const char *text, size_t length);

/* The model's tokenizer, with --template applied. */
weir_status conversation_tokenizer(const cli_args *args, const loaded_model *loaded,
                                   weir_tokenizer **out, weir_error *why);

/* *tokens must start as NULL. Release it with weir_free, after a failure too. */
weir_status conversation_tokenize(weir_tokenizer *tokenizer, json_object *request, int32_t **tokens,
                                  size_t *n_tokens, weir_error *why);

/* Start from {0}, and free `text`. */
typedef struct {
    strbuf text;
    weir_reply reply;
    size_t n_prompt;
    speed_figures speed;
} written_reply;

/* Generates, streaming to standard output unless --json was given. */
weir_status conversation_reply(const cli_args *args, loaded_model *loaded, const int32_t *prompt,
                               size_t n_prompt, written_reply *out, weir_error *why);

/* One line on standard error. */
void conversation_print_speed(const loaded_model *loaded, const written_reply *written);
