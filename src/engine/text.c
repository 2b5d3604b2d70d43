#include "engine/text.h"

const char *weir_version(void)
{
    return WEIR_VERSION;
}

void weir_free(void *result)
{
    mem_free(result);
}

weir_status engine_text_open(weir_tokenizer **out, mem_budget *budget, const checkpoint *source,
                             weir_error *why)
{
    weir_tokenizer *text = mem_alloc(budget, 1, sizeof *text);
    if (!text)
        return status_no_memory(why, "the tokenizer");
    weir_status status = tokenizer_open(&text->vocabulary, budget, source, why);
    if (status == WEIR_OK)
        status = chat_format_open(&text->chat, budget, source, why);
    if (status == WEIR_OK)
        status = reply_language_open(&text->language, budget, text->vocabulary, text->chat, why);
    if (status == WEIR_OK)
        *out = text;
    else
        weir_tokenizer_close(text);
    return status;
}

weir_status weir_tokenizer_open(const char *path, weir_tokenizer **out, weir_error *error)
{
    checkpoint *source;
    STATUS_TRY(checkpoint_open(&source, NULL, path, CHECKPOINT_METADATA, NULL, error));
    const weir_status status = engine_text_open(out, NULL, source, error);
    checkpoint_close(source);
    return status;
}

void weir_tokenizer_close(weir_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    reply_language_close(tokenizer->language);
    chat_format_close(tokenizer->chat);
    tokenizer_close(tokenizer->vocabulary);
    mem_free(tokenizer);
}

weir_status weir_tokenize(weir_tokenizer *tokenizer, const char *text, size_t length,
                          unsigned flags, int32_t **tokens, size_t *n_tokens, weir_error *error)
{
    const tokenizer_input input = {.text = text, .length = length, .flags = flags};
    return tokenizer_encode(tokenizer->vocabulary, &input, tokens, n_tokens, error);
}

const char *weir_token_bytes(const weir_tokenizer *tokenizer, int32_t token, size_t *length)
{
    return tokenizer_bytes(tokenizer->vocabulary, token, length);
}

weir_status weir_chat_set_template(weir_tokenizer *tokenizer, const char *source, size_t length,
                                   weir_error *error)
{
    reply_language_forget_template(tokenizer->language);
    return chat_format_set_template(tokenizer->chat, source, length, error);
}

weir_status weir_chat_tokenize(weir_tokenizer *tokenizer, const char *request, int32_t **tokens,
                               size_t *n_tokens, weir_error *error)
{
    chat_prompt prompt;
    STATUS_TRY(chat_format_render(tokenizer->chat, request, &prompt, error));
    /* A template writes the model's prefix token itself. */
    const tokenizer_input input = {prompt.text.bytes, prompt.text.length, WEIR_PARSE_SPECIAL,
                                   prompt.literal, prompt.n_literal};
    const weir_status status =
        tokenizer_encode(tokenizer->vocabulary, &input, tokens, n_tokens, error);
    chat_prompt_free(&prompt);
    return status;
}

weir_status weir_chat_render(weir_tokenizer *tokenizer, const char *request, char **text,
                             size_t *length, weir_error *error)
{
    chat_prompt prompt;
    STATUS_TRY(chat_format_render(tokenizer->chat, request, &prompt, error));
    *text = prompt.text.bytes;
    *length = prompt.text.length;
    prompt.text = (strbuf){0};
    chat_prompt_free(&prompt);
    return WEIR_OK;
}
