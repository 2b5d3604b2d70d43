#include "cli/thinking.h"

#include <stdio.h>
#include <string.h>

#include "base/size.h"

static void set_effort(json_object *settings, const char *level)
{
    json_object_object_add(settings, "reasoning_effort", json_object_new_string(level));
}

/* Templates name this setting in several ways, and ignore the names that they do not know. */
json_object *thinking_settings(const char *level)
{
    const bool on = strcmp(level, "off") != 0;
    json_object *settings = json_object_new_object();
    json_object_object_add(settings, "enable_thinking", json_object_new_boolean(on));
    json_object_object_add(settings, "thinking", json_object_new_boolean(on));
    if (on)
        set_effort(settings, level);
    return settings;
}

typedef enum { EFFORT_REFUSED, EFFORT_TAKEN, EFFORT_SAYS_MAX } effort_outcome;

static effort_outcome try_effort(weir_tokenizer *tokenizer, const char *level)
{
    char request[256], *text;
    size_t length;
    snprintf(request, sizeof request,
             "{\"messages\": [{\"role\": \"user\", \"content\": \"?\"}], "
             "\"chat_template_kwargs\": {\"enable_thinking\": true, \"thinking\": true, "
             "\"reasoning_effort\": \"%s\"}}",
             level);
    if (weir_chat_render(tokenizer, request, &text, &length, NULL) != WEIR_OK)
        return EFFORT_REFUSED;
    const bool says_max = strcasestr(text, "max") != NULL;
    weir_free(text);
    return says_max ? EFFORT_SAYS_MAX : EFFORT_TAKEN;
}

/* A template shows that it lacks a level by raising, as Qwen3.8's does on high, or by asking for
 * the maximum where high would not, as GLM-5.2's does on low and medium. */
static bool has_effort(weir_tokenizer *tokenizer, const char *level)
{
    const effort_outcome outcome = try_effort(tokenizer, level);
    return outcome == EFFORT_SAYS_MAX ? try_effort(tokenizer, "high") != EFFORT_TAKEN
                                      : outcome == EFFORT_TAKEN;
}

void thinking_fit_effort(weir_tokenizer *tokenizer, json_object *settings)
{
    static const char *const levels[] = {"low", "medium", "high", "xhigh"};
    const char *wanted = json_text(settings, "reasoning_effort", "");
    size_t i = 0;
    while (i < COUNT_OF(levels) && strcmp(levels[i], wanted) != 0)
        i++;
    while (i < COUNT_OF(levels) && !has_effort(tokenizer, levels[i]))
        i++;
    if (i < COUNT_OF(levels))
        set_effort(settings, levels[i]);
    else if (strcmp(wanted, "xhigh") == 0 && try_effort(tokenizer, wanted) == EFFORT_REFUSED)
        set_effort(settings, "high");
}

static const char *skip_newlines(const char *text)
{
    return text + strspn(text, "\n");
}

void thinking_separate(json_object *message)
{
    static const char open[] = "<think>", close[] = "</think>";
    json_object *content = json_member(message, "content");
    const char *text = json_object_get_string(content);
    const char *end = text + json_object_get_string_len(content);
    const char *closed = memmem(text, (size_t)(end - text), close, strlen(close));
    if (!closed)
        return;
    /* Where the prompt opened the reasoning, the reply has only the closing tag. */
    text = skip_newlines(text);
    text += strncmp(text, open, strlen(open)) == 0 ? strlen(open) : 0;
    const char *answer = skip_newlines(closed + strlen(close));
    json_object_object_add(message, "reasoning_content",
                           json_object_new_string_len(text, (int)(closed - text)));
    json_object_object_add(message, "content",
                           json_object_new_string_len(answer, (int)(end - answer)));
}
