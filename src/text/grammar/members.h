/* Which members an open array or object can still take, so that it can always be closed. */
#pragma once

#include "text/grammar/frames.h"

/* How many bits of `seen` the shape's item needs. */
size_t members_bits_to_remember(const grammar_shape *shape);

/* Sets what an item expects first. */
void members_prepare(frame_item *item, const frame *container);

/* Notes a value that the item expected, and sets what it expects next. */
void members_take(frame_item *item, const frame *container, const frame *value);

bool members_may_close(const frame_item *item, const frame *container);
bool members_may_go_on(const frame_item *item, const frame *container);

/* The item that a key or a string is for, and the frame that holds it. */
typedef struct {
    const frame_item *item;
    const frame *container;
} members_owner;

/* Moves a string's cursor if the character is whole. Returns false if no value can come of it. */
bool members_add_to_string(frame_item *string, members_owner owner, const grammar_outlook *outlook);

bool members_may_end_string(const frame_item *string, members_owner owner);

grammar_cursor members_start_key(const grammar_objects *objects);

/* Moves a key's cursor if the character is whole. Returns false if no name can come of it. */
bool members_add_to_key(grammar_cursor *cursor, members_owner owner,
                        const grammar_outlook *outlook);

/* Whether no ordinary character can change the key's cursor any more. */
bool members_key_is_free(const grammar_cursor *cursor, const grammar_objects *objects);

/* Notes the name in a copy of the owner's item. Returns false if it is not one to be had. */
bool members_end_key(const grammar_cursor *cursor, members_owner owner, frame_item *copy);
