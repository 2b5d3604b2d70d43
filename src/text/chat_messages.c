/* Builds the messages that a template sees. They share what is unchanged with the request. */
#include <string.h>

#include "text/chat_request.h"

/* Each kind of speaker has its own tags, and reuses them in a long conversation. So a template that
 * loses one kind's text is caught, however much of the others' it writes. */
enum { SPEAKER_INSTRUCTION, SPEAKER_USER, SPEAKER_ASSISTANT, SPEAKER_OTHER, N_SPEAKERS };
enum { TAGS_PER_SPEAKER = (LABEL_TAG_MASK + 1 - TAG_FIRST_WATCHED) / N_SPEAKERS };

/* Like a strbuf, a builder takes any number of steps, and `failed` is tested once. */
typedef struct {
    const chat_request *request;
    unsigned repairs;
    chat_messages *out;
    size_t n_tagged[N_SPEAKERS];
    bool failed;
} builder;

static void share(builder *build, json_object *object, const char *key, json_object *value)
{
    build->failed |= !object || !chat_share_member(object, key, value);
}

/* Takes over a new value, which is NULL if it could not be made. */
static void give(builder *build, json_object *object, const char *key, json_object *value)
{
    build->failed |= !value;
    share(build, object, key, value);
    json_object_put(value);
}

static void append(builder *build, json_object *array, json_object *value)
{
    if (array && value && json_object_array_add(array, value) == 0)
        return;
    build->failed = true;
    json_object_put(value);
}

static void share_members(builder *build, json_object *out, json_object *from, bool with_nulls)
{
    json_object_iter member;
    json_object_object_foreachC(from, member)
    {
        if (member.val || with_nulls)
            share(build, out, member.key, member.val);
    }
}

static json_object *copy_object(builder *build, json_object *object)
{
    json_object *copy = json_object_new_object();
    share_members(build, copy, object, true);
    return copy;
}

/* ---- Content ---- */

static bool is_text(const json_object *content)
{
    return !content || json_object_is_type(content, json_type_string) ||
           chat_is_text_parts(content);
}

static void append_string(strbuf *text, json_object *string)
{
    strbuf_append(text, json_object_get_string(string), (size_t)json_object_get_string_len(string));
}

/* The text of the messages [first, end): a blank line between messages, a newline between parts. */
static json_object *joined_text(builder *build, size_t first, size_t end)
{
    strbuf text = {.budget = build->request->budget};
    for (size_t i = first; i < end; i++) {
        json_object *content =
            json_member(json_object_array_get_idx(build->request->messages, i), "content");
        strbuf_append_text(&text, i > first ? "\n\n" : "");
        if (json_object_is_type(content, json_type_string))
            append_string(&text, content);
        for (size_t part = 0; part < json_count(content); part++) {
            strbuf_append_text(&text, part ? "\n" : "");
            append_string(&text, json_member(json_object_array_get_idx(content, part), "text"));
        }
    }
    json_object *joined =
        text.failed ? NULL : json_object_new_string_len(text.bytes, (int)text.length);
    strbuf_free(&text);
    return joined;
}

static int speaker_of(const json_object *message)
{
    if (chat_is_instruction(message))
        return SPEAKER_INSTRUCTION;
    if (chat_has_role(message, "user"))
        return SPEAKER_USER;
    return chat_has_role(message, "assistant") ? SPEAKER_ASSISTANT : SPEAKER_OTHER;
}

/* Blank text gets no tag, since a template that trims it has lost nothing. */
static jinja_label watch(builder *build, int speaker, json_object *string)
{
    const char *text = json_object_get_string(string);
    if (!text[strspn(text, " \t\r\n")])
        return 0;
    const size_t tag = TAG_FIRST_WATCHED + (size_t)speaker * TAGS_PER_SPEAKER +
                       build->n_tagged[speaker]++ % TAGS_PER_SPEAKER;
    build->out->watched[tag] = true;
    return (jinja_label)tag;
}

/* `at_risk` says whether a repair bears on this message, so that its text is worth watching. */
static void label_content(builder *build, const json_object *message, bool at_risk)
{
    const int speaker = speaker_of(message);
    const jinja_label literal = speaker == SPEAKER_ASSISTANT ? 0 : LABEL_LITERAL;
    json_object *content = json_member(message, "content");
    if (json_object_is_type(content, json_type_string)) {
        jinja_set_label(content, literal | (at_risk ? watch(build, speaker, content) : 0));
        return;
    }
    const bool is_data = speaker == SPEAKER_OTHER && !chat_is_text_parts(content);
    jinja_set_label(content, literal | (is_data ? 0 : TAG_PART_SYNTAX));
    for (size_t i = 0; !is_data && i < json_count(content); i++) {
        json_object_iter member;
        json_object_object_foreachC(json_object_array_get_idx(content, i), member)
        {
            const bool is_watched = strcmp(member.key, "text") == 0 &&
                                    json_object_is_type(member.val, json_type_string);
            const jinja_label tag = is_watched ? watch(build, speaker, member.val) : 0;
            jinja_set_label(member.val, literal | (tag ? tag : TAG_PART_VALUE));
        }
    }
}

/* ---- Messages ---- */

static json_object *call_with_parsed_arguments(builder *build, json_object *call)
{
    json_object *function = chat_call_function(call), *parsed = NULL;
    json_object *text = json_member_of_type(function, "arguments", json_type_string);
    if (text)
        build->failed |= chat_parse_arguments(text, &parsed, NULL) != WEIR_OK;
    if (!parsed)
        return json_object_get(call);
    json_object *new_function = copy_object(build, function);
    give(build, new_function, "arguments", parsed);
    if (function == call)
        return new_function;
    json_object *new_call = copy_object(build, call);
    give(build, new_call, "function", new_function);
    return new_call;
}

/* As transformers does: drops null members, and gives reasoning both of its usual names. */
static json_object *copy_message(builder *build, json_object *message)
{
    static const char *const reasoning_keys[] = {"reasoning_content", "thinking", "reasoning"};
    json_object *copy = json_object_new_object(), *reasoning = NULL;
    for (size_t i = 0; !reasoning && i < COUNT_OF(reasoning_keys); i++)
        reasoning = json_member(message, reasoning_keys[i]);
    if (reasoning)
        share(build, copy, "thinking", reasoning);
    share_members(build, copy, message, false);
    if (reasoning)
        share(build, copy, "reasoning_content", reasoning);

    const json_object *calls = json_member(message, "tool_calls");
    if (calls && !(build->repairs & REPAIR_TEXT_ARGUMENTS)) {
        json_object *new_calls = json_object_new_array();
        for (size_t i = 0; i < json_count(calls); i++)
            append(build, new_calls,
                   call_with_parsed_arguments(build, json_object_array_get_idx(calls, i)));
        give(build, copy, "tool_calls", new_calls);
    }
    return copy;
}

/* The messages [first, end) become one, with the other members of `host`. */
typedef struct {
    size_t first, end, host;
    const char *role; /* NULL keeps the host's */
} message_group;

static const json_object *message_at(const builder *build, size_t index)
{
    const json_object *messages = build->request->messages;
    return index < json_count(messages) ? json_object_array_get_idx(messages, index) : NULL;
}

static size_t skip_instructions(const builder *build, size_t index)
{
    while (chat_is_instruction(message_at(build, index)) &&
           is_text(json_member(message_at(build, index), "content")))
        index++;
    return index;
}

static bool can_host(const builder *build, size_t index)
{
    const json_object *message = message_at(build, index);
    return (chat_has_role(message, "user") || chat_has_role(message, "tool")) &&
           is_text(json_member(message, "content"));
}

/* A late instruction joins the user's or tool's turn before it, or else the one after it, or else
 * stands as a user's turn. It never moves further, so the prompt before it stays as it was. */
static message_group next_group(const builder *build, size_t first, bool leading)
{
    const bool may_merge = build->repairs & (leading ? REPAIR_MERGE_LEADING : REPAIR_FOLD_LATE);
    const size_t after = may_merge ? skip_instructions(build, first) : first;
    message_group group = {first, first + 1, first, NULL};
    if (leading && after > first + 1)
        return (message_group){first, after, first, "system"};
    if (!leading && may_merge) {
        if (can_host(build, after))
            return (message_group){first, skip_instructions(build, after + 1), after, NULL};
        if (after > first)
            return (message_group){first, after, first, "user"};
    }
    if ((build->repairs & REPAIR_DEVELOPER) && chat_has_role(message_at(build, first), "developer"))
        group.role = "system";
    return group;
}

static void add_message(builder *build, message_group group)
{
    json_object *host = json_object_array_get_idx(build->request->messages, group.host);
    const json_object *content = json_member(host, "content");
    json_object *message = copy_message(build, host);
    const bool merged = group.end > group.first + 1, has_parts = chat_is_text_parts(content);
    if (group.role)
        give(build, message, "role", json_object_new_string(group.role));
    if (merged || (has_parts && (build->repairs & REPAIR_JOIN_PARTS)) ||
        (!content && (build->repairs & REPAIR_EMPTY_CONTENT)))
        give(build, message, "content", joined_text(build, group.first, group.end));
    label_content(build, message, merged || has_parts || chat_is_instruction(host));
    append(build, build->out->messages, message);
}

weir_status chat_messages_build(chat_messages *out, const chat_request *request, unsigned repairs,
                                weir_error *why)
{
    *out = (chat_messages){.messages = json_object_new_array()};
    builder build = {.request = request, .repairs = repairs, .out = out};
    bool leading = true;
    for (size_t index = 0; index < json_count(request->messages) && !build.failed;) {
        leading &= chat_is_instruction(message_at(&build, index));
        const message_group group = next_group(&build, index, leading);
        add_message(&build, group);
        index = group.end;
    }
    if (!build.failed)
        return WEIR_OK;
    json_object_put(out->messages);
    return status_no_memory(why, "the request");
}
