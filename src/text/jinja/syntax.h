/* The syntax tree. */
#pragma once

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

/* Each kind lists the fields that it uses. A trailing ? marks one that may be NULL. */
typedef enum {
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* value */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items */
    NODE_DICT,        /* items: keys and values in turn */
    NODE_ATTRIBUTE,   /* subject.value */
    NODE_ITEM,        /* subject[operand] */
    NODE_SLICE,       /* subject[items: start, stop, step] */
    NODE_CALL,        /* subject(items) */
    NODE_FILTER,      /* subject | value(items); builtin? */
    NODE_TEST,        /* subject is value(items); builtin? */
    NODE_KEYWORD,     /* value = operand?, among arguments or parameters */
    NODE_SPREAD,      /* *operand */
    NODE_SPREAD_DICT, /* **operand */
    NODE_NOT,         /* not operand */
    NODE_SIGN,        /* operation operand */
    NODE_BINARY,      /* subject operation operand */
    NODE_COMPARE,     /* subject, then the operation and operand of each of items */
    NODE_AND,         /* subject and operand */
    NODE_OR,          /* subject or operand */
    NODE_CHOICE,      /* subject if condition else otherwise? */
    NODE_CAPTURE,     /* the text that body writes */
    /* The rest are statements. */
    NODE_PRINT,      /* {{ operand }}, and data */
    NODE_IF,         /* if condition: body, else otherwise */
    NODE_FOR,        /* for subject in operand if condition? recursive: body, else otherwise */
    NODE_SET,        /* set subject = operand */
    NODE_WITH,       /* with items, each a NODE_SET: body */
    NODE_MACRO,      /* macro value(items): body; uses */
    NODE_CALL_BLOCK, /* call operand, with the macro `subject` as its caller */
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

/* A macro takes extra arguments only if its body names the variable that would hold them. */
enum { USES_VARARGS = 1, USES_KWARGS = 2, USES_CALLER = 4 };

typedef struct jinja_node jinja_node;
struct jinja_node {
    jinja_node_kind kind;
    int line;
    jinja_value value; /* a constant, or a name as a string */
    union {
        jinja_operator operation;
        const jinja_builtin *builtin;
        unsigned uses;
        bool recursive;
    };
    jinja_node *subject, *operand, *condition;
    jinja_node *items, *body, *otherwise; /* chains, which may be empty */
    jinja_node *next;
};

/* Returns a chain of statements, which lives in the run's memory. */
const jinja_node *jinja_parse(jinja_run *run, const char *source, size_t length);
