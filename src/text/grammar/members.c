#include "text/grammar/members.h"

static bool fits(const grammar_rule *rule, const frame *container)
{
    return container->depth + rule->depth <= GRAMMAR_MAX_DEPTH;
}

static bool has_seen(const frame_item *item, uint32_t index)
{
    return item->seen[index / 64] >> index % 64 & 1;
}

static void remember(frame_item *item, uint32_t index)
{
    item->seen[index / 64] |= (uint64_t)1 << index % 64;
}

size_t members_bits_to_remember(const grammar_shape *shape)
{
    if (shape->type == GRAMMAR_ARRAY)
        return shape->arrays.rest->n_distinct;
    return shape->type == GRAMMAR_OBJECT ? shape->objects.names.n_choices : 0;
}

static bool takes_declared(const void *context, uint32_t index)
{
    const members_owner *owner = context;
    const grammar_objects *objects = &owner->item->shape->objects;
    const grammar_property *property = &objects->properties[index];
    if (has_seen(owner->item, index))
        return false;
    return property->required ||
           (fits(property->value, owner->container) &&
            owner->container->count + owner->item->n_missing < objects->max_properties);
}

/* Only after the required ones. A model that guesses a name is so led to the right one, where it
 * would otherwise add wrong names without end, never being allowed to close the object. */
static bool takes_others(members_owner owner)
{
    const grammar_objects *objects = &owner.item->shape->objects;
    return owner.item->n_missing == 0 && fits(objects->others, owner.container) &&
           owner.container->count < objects->max_properties;
}

void members_prepare(frame_item *item, const frame *container)
{
    item->next = NULL;
    if (container->kind != FRAME_ARRAY)
        return;
    const grammar_arrays *arrays = &item->shape->arrays;
    const grammar_rule *rule = grammar_item_rule(arrays, container->count);
    if (container->count < grammar_most_items(arrays) && fits(rule, container))
        item->next = rule;
}

void members_take(frame_item *item, const frame *container, const frame *value)
{
    for (size_t i = 0; item->next->n_distinct && i < value->n_items; i++)
        if (frame_item_at(value, i)->shape == item->next->shapes[0])
            remember(item, frame_item_at(value, i)->cursor.first);
    members_prepare(item, container);
}

bool members_may_close(const frame_item *item, const frame *container)
{
    if (container->kind == FRAME_ARRAY)
        return container->count >= item->shape->arrays.min_items;
    return item->n_missing == 0 && container->count >= item->shape->objects.not_empty;
}

bool members_may_go_on(const frame_item *item, const frame *container)
{
    if (container->kind == FRAME_ARRAY)
        return item->next != NULL;
    const members_owner owner = {item, container};
    if (item->n_missing || takes_others(owner))
        return true;
    for (uint32_t i = 0; i < item->shape->objects.names.n_choices; i++)
        if (takes_declared(&owner, i))
            return true;
    return false;
}

/* If several items expect one rule, they have seen the same choices, so any may be the owner. */
static bool takes_choice(const void *context, uint32_t index)
{
    const members_owner *owner = context;
    return !owner->item->next->n_distinct || !has_seen(owner->item, index);
}

bool members_add_to_string(frame_item *string, members_owner owner, const grammar_outlook *outlook)
{
    const grammar_strings *strings = &string->shape->strings;
    const grammar_filter open = {takes_choice, &owner};
    if (!grammar_cursor_admits(&string->cursor, strings, outlook, &open))
        return false;
    if (outlook->whole)
        grammar_cursor_advance(&string->cursor, strings, outlook->ranges[0].first);
    return true;
}

bool members_may_end_string(const frame_item *string, members_owner owner)
{
    return grammar_cursor_may_end(&string->cursor, &string->shape->strings) &&
           takes_choice(&owner, string->cursor.first);
}

static const grammar_strings *names_of(const grammar_objects *objects)
{
    return objects->other_names ? objects->other_names : &objects->names;
}

grammar_cursor members_start_key(const grammar_objects *objects)
{
    return grammar_cursor_start(names_of(objects));
}

bool members_add_to_key(grammar_cursor *cursor, members_owner owner, const grammar_outlook *outlook)
{
    const grammar_objects *objects = &owner.item->shape->objects;
    const grammar_filter open = {takes_declared, &owner};
    /* Some readers cut a name at a NUL, which could make it a declared one. */
    const bool any_will_do =
        !objects->other_names && takes_others(owner) && outlook->ranges[0].last > 0;
    if (!any_will_do && !grammar_cursor_admits(cursor, names_of(objects), outlook, &open))
        return false;
    if (outlook->whole)
        grammar_cursor_advance(cursor, names_of(objects), outlook->ranges[0].first);
    return true;
}

bool members_key_is_free(const grammar_cursor *cursor, const grammar_objects *objects)
{
    return !objects->other_names && cursor->first == cursor->end;
}

bool members_end_key(const grammar_cursor *cursor, members_owner owner, frame_item *copy)
{
    const grammar_objects *objects = &owner.item->shape->objects;
    if (!objects->names.n_choices || !grammar_cursor_may_end(cursor, &objects->names)) {
        copy->next = objects->others;
        return takes_others(owner) &&
               (!objects->other_names || grammar_cursor_may_end(cursor, objects->other_names));
    }
    const uint32_t index = cursor->first;
    copy->next = objects->properties[index].value;
    copy->n_missing -= objects->properties[index].required;
    remember(copy, index);
    return takes_declared(&owner, index);
}
