#include "text/grammar/matcher.h"

#include <string.h>

#include "base/size.h"
#include "text/grammar/members.h"

/* Enough for a line break and an indent of four. */
enum { SPACES_ANYWHERE = 8, SPACES_PER_LEVEL = 4 };

static bool is_marked(const grammar_matcher *matcher, const grammar_shape *shape)
{
    return matcher->marks[shape->id / 64] >> shape->id % 64 & 1;
}

static void mark(grammar_matcher *matcher, const grammar_shape *shape)
{
    matcher->marks[shape->id / 64] |= (uint64_t)1 << shape->id % 64;
}

static void clear_marks(grammar_matcher *matcher, const frame *level)
{
    for (size_t i = 0; i < level->n_items; i++)
        matcher->marks[frame_item_at(level, i)->shape->id / 64] = 0;
}

static bool has_marked_shape(const grammar_matcher *matcher, const grammar_rule *rule)
{
    for (size_t i = 0; rule && i < rule->n_shapes; i++)
        if (is_marked(matcher, rule->shapes[i]))
            return true;
    return false;
}

grammar_state grammar_start(grammar_matcher *matcher, const grammar_rule *rule)
{
    frame *root = frame_reserve(matcher, 1, sizeof(frame_item));
    if (!root)
        return GRAMMAR_NO_STATE;
    *root = (frame){.kind = FRAME_ROOT, .item_bytes = sizeof(frame_item)};
    frame_add(root, &(frame_item){.next = rule});
    return frame_commit(matcher, root);
}

/* ---- The start and the end of a value ---- */

static frame_kind kind_begun_by(uint8_t byte)
{
    switch (byte) {
    case '"':
        return FRAME_STRING;
    case '[':
        return FRAME_ARRAY;
    case '{':
        return FRAME_OBJECT;
    default:
        return byte >= 'a' ? FRAME_WORD : FRAME_NUMBER;
    }
}

static bool begins(const grammar_shape *shape, const frame *value, uint8_t byte, unsigned room)
{
    if (shape->depth > room)
        return false;
    switch (shape->type) {
    case GRAMMAR_NUMBER:
        return value->kind == FRAME_NUMBER &&
               grammar_numbers_reach(&shape->numbers, &value->numeral);
    case GRAMMAR_STRING:
        return value->kind == FRAME_STRING;
    case GRAMMAR_ARRAY:
        return value->kind == FRAME_ARRAY;
    case GRAMMAR_OBJECT:
        return value->kind == FRAME_OBJECT;
    default:
        return (uint8_t)shape->word[0] == byte;
    }
}

static void add_fresh_item(frame *value, const grammar_shape *shape, uint32_t owner)
{
    frame_item *item = memset(frame_item_at(value, value->n_items++), 0, value->item_bytes);
    item->shape = shape;
    if (value->kind == FRAME_STRING) {
        item->cursor = grammar_cursor_start(&shape->strings);
        item->owner = owner;
    } else if (value->kind == FRAME_OBJECT) {
        item->n_missing = shape->objects.n_required;
    } else if (value->kind == FRAME_ARRAY) {
        members_prepare(item, value);
    }
}

static frame_offset begin_value(grammar_matcher *matcher, frame_offset state, uint8_t byte)
{
    const frame *parent = frame_at(matcher, state);
    const unsigned room = GRAMMAR_MAX_DEPTH - parent->depth;
    frame head = {.parent = state, .kind = kind_begun_by(byte), .depth = parent->depth};
    head.depth += head.kind == FRAME_ARRAY || head.kind == FRAME_OBJECT;
    head.count = head.kind == FRAME_WORD;
    if (head.kind == FRAME_NUMBER && !grammar_numeral_add(&head.numeral, byte))
        return GRAMMAR_NO_STATE;

    size_t n_shapes = 0, n_bits = 0;
    for (size_t i = 0; i < parent->n_items; i++) {
        const grammar_rule *rule = frame_item_at(parent, i)->next;
        for (size_t j = 0; rule && j < rule->n_shapes; j++, n_shapes++)
            if (head.depth > parent->depth)
                n_bits = size_max(n_bits, members_bits_to_remember(rule->shapes[j]));
    }
    head.item_bytes = sizeof(frame_item) + size_divide_up(n_bits, 64) * sizeof(uint64_t);
    frame *value = frame_reserve(matcher, size_min(n_shapes, GRAMMAR_MAX_SHAPES), head.item_bytes);
    if (!value)
        return GRAMMAR_NO_STATE;
    *value = head;

    parent = frame_at(matcher, state);
    for (size_t i = 0; i < parent->n_items; i++) {
        const grammar_rule *rule = frame_item_at(parent, i)->next;
        for (size_t j = 0; rule && j < rule->n_shapes; j++) {
            const grammar_shape *shape = rule->shapes[j];
            if (!is_marked(matcher, shape) && begins(shape, value, byte, room)) {
                mark(matcher, shape);
                add_fresh_item(value, shape, i);
            }
        }
    }
    clear_marks(matcher, value);
    return frame_commit(matcher, value);
}

static members_owner owner_of(const grammar_matcher *matcher, const frame *text,
                              const frame_item *item)
{
    const frame *container = frame_at(matcher, text->parent);
    return (members_owner){frame_item_at(container, item->owner), container};
}

static bool is_whole(const grammar_matcher *matcher, const frame_item *item, const frame *value)
{
    switch (value->kind) {
    case FRAME_WORD:
        return true;
    case FRAME_NUMBER:
        return grammar_numbers_have(&item->shape->numbers, &value->numeral);
    case FRAME_STRING:
        return members_may_end_string(item, owner_of(matcher, value, item));
    default:
        return members_may_close(item, value);
    }
}

/* The parent goes on with those of its items that expected a shape which the value has. */
static frame_offset end_value(grammar_matcher *matcher, frame_offset state)
{
    const frame *old;
    frame *parent = frame_follow(matcher, frame_at(matcher, state)->parent, &old);
    if (!parent)
        return GRAMMAR_NO_STATE;
    parent->phase = AFTER_VALUE;
    parent->count++;

    const frame *value = frame_at(matcher, state);
    for (size_t i = 0; i < value->n_items; i++)
        if (is_whole(matcher, frame_item_at(value, i), value))
            mark(matcher, frame_item_at(value, i)->shape);
    for (size_t i = 0; i < old->n_items; i++)
        if (has_marked_shape(matcher, frame_item_at(old, i)->next))
            members_take(frame_add(parent, frame_item_at(old, i)), parent, value);
    clear_marks(matcher, value);
    return frame_commit(matcher, parent);
}

/* ---- Scalars and keys ---- */

static frame_offset step_word(grammar_matcher *matcher, frame_offset state, uint8_t byte)
{
    const frame *old = frame_at(matcher, state);
    const char *rest = frame_item_at(old, 0)->shape->word + old->count;
    if ((uint8_t)rest[0] != byte)
        return GRAMMAR_NO_STATE;
    if (!rest[1])
        return end_value(matcher, state);
    frame *word = frame_follow(matcher, state, &old);
    if (!word)
        return GRAMMAR_NO_STATE;
    word->count++;
    for (size_t i = 0; i < old->n_items; i++)
        frame_add(word, frame_item_at(old, i));
    return frame_commit(matcher, word);
}

static frame_offset step_number(grammar_matcher *matcher, frame_offset state, uint8_t byte)
{
    const frame *old;
    frame *number = frame_follow(matcher, state, &old);
    if (!number)
        return GRAMMAR_NO_STATE;
    if (!grammar_numeral_add(&number->numeral, byte))
        return grammar_step(matcher, end_value(matcher, state), byte);
    for (size_t i = 0; i < old->n_items; i++)
        if (grammar_numbers_reach(&frame_item_at(old, i)->shape->numbers, &number->numeral))
            frame_add(number, frame_item_at(old, i));
    return frame_commit(matcher, number);
}

static frame_offset begin_key(grammar_matcher *matcher, frame_offset state)
{
    frame *key = frame_reserve(matcher, frame_at(matcher, state)->n_items, sizeof(frame_item));
    if (!key)
        return GRAMMAR_NO_STATE;
    *key = (frame){.parent = state, .kind = FRAME_KEY, .item_bytes = sizeof(frame_item)};
    const frame *object = frame_at(matcher, state);
    for (uint32_t i = 0; i < object->n_items; i++) {
        const frame_item *item = frame_item_at(object, i);
        if (members_may_go_on(item, object))
            frame_add(key, &(frame_item){.shape = item->shape,
                                         .cursor = members_start_key(&item->shape->objects),
                                         .owner = i});
    }
    return frame_commit(matcher, key);
}

static frame_offset end_key(grammar_matcher *matcher, frame_offset state)
{
    const frame *old;
    frame *object = frame_follow(matcher, frame_at(matcher, state)->parent, &old);
    if (!object)
        return GRAMMAR_NO_STATE;
    object->phase = AFTER_KEY;
    const frame *key = frame_at(matcher, state);
    for (size_t i = 0; i < key->n_items; i++) {
        const frame_item *item = frame_item_at(key, i);
        const members_owner owner = owner_of(matcher, key, item);
        if (!members_end_key(&item->cursor, owner, frame_add(object, owner.item)))
            object->n_items--;
    }
    return frame_commit(matcher, object);
}

/* Returns false if the item cannot take the character. */
static bool add_character(const grammar_matcher *matcher, frame *text, frame_item *item,
                          const grammar_outlook *outlook)
{
    const members_owner owner = owner_of(matcher, text, item);
    if (text->kind == FRAME_KEY) {
        if (!members_add_to_key(&item->cursor, owner, outlook))
            return false;
        if (!members_key_is_free(&item->cursor, &item->shape->objects))
            text->room = 0;
        return true;
    }
    if (!members_add_to_string(item, owner, outlook))
        return false;
    text->room = size_min(text->room, grammar_cursor_room(&item->cursor, &item->shape->strings));
    return true;
}

static frame_offset step_text(grammar_matcher *matcher, frame_offset state, uint8_t byte)
{
    const frame *old = frame_at(matcher, state);
    if (byte == '"' && !old->character.form)
        return old->kind == FRAME_KEY ? end_key(matcher, state) : end_value(matcher, state);
    frame *text = frame_follow(matcher, state, &old);
    if (!text)
        return GRAMMAR_NO_STATE;
    const grammar_outlook outlook = grammar_character_add(&text->character, byte);
    text->room = outlook.whole ? UINT16_MAX : 0;
    for (size_t i = 0; i < old->n_items && outlook.n_ranges; i++)
        if (!add_character(matcher, text, frame_add(text, frame_item_at(old, i)), &outlook))
            text->n_items--;
    return frame_commit(matcher, text);
}

/* ---- Arrays and objects ---- */

static frame_offset add_punctuation(grammar_matcher *matcher, frame_offset state, uint8_t byte)
{
    const frame *old;
    frame *container = frame_follow(matcher, state, &old);
    if (!container)
        return GRAMMAR_NO_STATE;
    if (byte == ',' || byte == ':')
        container->phase = byte == ',' ? AFTER_COMMA : AFTER_COLON;
    else
        container->n_spaces = old->n_spaces + 1;
    for (size_t i = 0; i < old->n_items; i++)
        if (byte != ',' || members_may_go_on(frame_item_at(old, i), old))
            frame_add(container, frame_item_at(old, i));
    return frame_commit(matcher, container);
}

static frame_offset step_container(grammar_matcher *matcher, frame_offset state, uint8_t byte)
{
    const frame *container = frame_at(matcher, state);
    const bool is_array = container->kind == FRAME_ARRAY;
    const frame_phase phase = container->phase;
    if (byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r')
        return container->n_spaces < SPACES_ANYWHERE + SPACES_PER_LEVEL * container->depth
                   ? add_punctuation(matcher, state, byte)
                   : GRAMMAR_NO_STATE;
    if (byte == (is_array ? ']' : '}') && (phase == AFTER_OPENING || phase == AFTER_VALUE))
        return end_value(matcher, state);
    if (phase == AFTER_VALUE || phase == AFTER_KEY)
        return byte == (phase == AFTER_KEY ? ':' : ',') ? add_punctuation(matcher, state, byte)
                                                        : GRAMMAR_NO_STATE;
    if (is_array || phase == AFTER_COLON)
        return begin_value(matcher, state, byte);
    return byte == '"' ? begin_key(matcher, state) : GRAMMAR_NO_STATE;
}

frame_offset frame_step(grammar_matcher *matcher, frame_offset state, uint8_t byte)
{
    switch (frame_at(matcher, state)->kind) {
    case FRAME_ROOT:
        return begin_value(matcher, state, byte);
    case FRAME_WORD:
        return step_word(matcher, state, byte);
    case FRAME_NUMBER:
        return step_number(matcher, state, byte);
    case FRAME_STRING:
    case FRAME_KEY:
        return step_text(matcher, state, byte);
    default:
        return step_container(matcher, state, byte);
    }
}

bool grammar_may_end(const grammar_matcher *matcher, grammar_state state)
{
    if (state == GRAMMAR_NO_STATE)
        return false;
    const frame *level = frame_at(matcher, state);
    if (level->kind == FRAME_NUMBER && level->depth == 0)
        for (size_t i = 0; i < level->n_items; i++)
            if (is_whole(matcher, frame_item_at(level, i), level))
                return true;
    return level->kind == FRAME_ROOT && level->phase == AFTER_VALUE;
}
