/* A chat request, checked, and its messages in the forms that different templates take. */
#pragma once

#include "text/jinja/jinja.h"

/* Ways to reshape messages for a template that would raise on them, or lose some of their text. */
enum {
    REPAIR_DEVELOPER = 1 << 0,      /* the role `developer` becomes `system` */
    REPAIR_MERGE_LEADING = 1 << 1,  /* the leading system messages become one */
    REPAIR_FOLD_LATE = 1 << 2,      /* a later one joins the turn beside it */
    REPAIR_EMPTY_CONTENT = 1 << 3,  /* missing content becomes "" */
    REPAIR_JOIN_PARTS = 1 << 4,     /* a list of text parts becomes a string */
    REPAIR_TEXT_ARGUMENTS = 1 << 5, /* tool call arguments that came as a string stay one */
};

/* A label's top bit marks text that users and tools wrote. The rest is a tag, which shows in the
 * output whether the template wrote a given message. */
enum {
    LABEL_LITERAL = 0x80,
    LABEL_TAG_MASK = 0x7F,
    TAG_PART_SYNTAX = 1, /* the keys of a content part, which only a printed list would show */
    TAG_PART_VALUE,      /* what else is in a part, and not watched */
    TAG_FIRST_WATCHED,
};

typedef struct {
    mem_budget *budget;
    json_object *body;
    json_object *messages;
    unsigned repairs;   /* those that would change something */
    weir_error suspect; /* names a field that few templates take and no repair helps, or is empty */
} chat_request;

/* `out` needs chat_request_free even after a failure. */
weir_status chat_request_parse(chat_request *out, mem_budget *budget, const char *text,
                               weir_error *why);
void chat_request_free(chat_request *request);

typedef struct {
    json_object *messages;
    bool watched[LABEL_TAG_MASK + 1]; /* [tag]: some text has it, and should be in the output */
} chat_messages;

/* Release out->messages with json_object_put. */
weir_status chat_messages_build(chat_messages *out, const chat_request *request, unsigned repairs,
                                weir_error *why);

/* Adds or replaces a member, which shares `value`. Returns false if memory ran out. */
bool chat_share_member(json_object *object, const char *key, json_object *value);

bool chat_has_role(const json_object *message, const char *role);
bool chat_is_instruction(const json_object *message); /* from `system` or `developer` */
bool chat_is_text_parts(const json_object *content);

/* The object with a tool call's name and arguments, which is nested in OpenAI's form. */
json_object *chat_call_function(json_object *call);

/* Parses a string of arguments. *out is NULL if it does not hold an object. */
weir_status chat_parse_arguments(json_object *text, json_object **out, weir_error *why);
