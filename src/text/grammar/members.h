/* Which members an open array or object can still take, so that it can always be closed. */
#pragma once

#include "text/grammar/frames.h"

/* Sets what an item expects after its container has opened, or has read a value. */
void members_prepare(frame_item *item, const frame *container);

bool members_may_close(const frame_item *item, const frame *container);
bool members_may_go_on(const frame_item *item, const frame *container);

/* An object's item, and the frame that holds it. */
typedef struct {
    const frame_item *item;
    const frame *object;
} members_owner;

grammar_cursor members_start_key(const grammar_objects *objects);

/* Moves a key's cursor if the character is whole. Returns false if no name can come of it. */
bool members_add_to_key(grammar_cursor *cursor, members_owner owner,
                        const grammar_outlook *outlook);

/* Whether no ordinary character can change the key's cursor any more. */
bool members_key_is_free(const grammar_cursor *cursor, const grammar_objects *objects);

/* Notes the name in a copy of the owner's item. Returns false if it is not one to be had. */
bool members_end_key(const grammar_cursor *cursor, members_owner owner, frame_item *copy);
