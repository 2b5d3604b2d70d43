/* What the files of Anthropic's Messages API share. */
#pragma once

#include "server/dialect.h"

typedef enum { BLOCK_NONE, BLOCK_THINKING, BLOCK_TEXT, BLOCK_TOOL_USE } anthropic_block;

typedef struct {
    json_object *deferred; /* name -> a tool of the body that no reference has loaded, or null */
    json_object *prefill;  /* holds request->reply_start */

    anthropic_block open;
    int64_t n_blocks; /* the open one included */
    bool called;
    weir_finish finish;
    json_object *stop; /* the stop sequence that was met, or NULL */
    /* For a reply that is not streamed: the list of closed blocks, the open one, and what it will
     * hold. */
    strbuf content;
    json_object *block;
    strbuf gathered;
} anthropic_state;

/* The body's `tools`, then its `system` and `messages`, which may load deferred tools. */
weir_status anthropic_read_conversation(api_request *request, weir_error *why);

weir_status anthropic_read_message(api_request *request, weir_error *why);
weir_status anthropic_read_count(api_request *request, weir_error *why);
