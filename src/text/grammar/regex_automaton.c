/* A state is a term, which says what the whole rest of the string must be, and a transition is its
 * derivative by one character. Terms have `and` and `not`, which is all that a look-ahead needs. */
#include <string.h>

#include "text/grammar/regex.h"

enum { MAX_STATES = 4096, MAX_CLASSES = 256, MAX_TERMS = 100000, MAX_RECURSION = 1000 };
enum { N_BUCKETS = 4096, END_OF_STRING = GRAMMAR_LAST_CODE + 1 };

typedef enum { NOTHING, ANYTHING, THEN, OR, AND, NOT } term_kind;

/* Equal terms are one object. A chain of ORs or of ANDs runs to the right, by ascending serial. */
typedef struct term term;
struct term {
    term_kind kind;
    uint32_t n_done;        /* turns of a repeat */
    const regex_node *node; /* of a THEN, which is this node and then `left` */
    term *left, *right;
    term *same_bucket;
    uint32_t serial;
    uint16_t state; /* 0 until it is one */
    bool deriving;
};

typedef struct {
    grammar_arena *scratch;
    term **buckets;
    uint32_t n_terms;
    term *nothing, *anything;
    uint32_t class_starts[MAX_CLASSES + 1];
    size_t n_classes;
    uint32_t symbol; /* that terms are being derived by */
    bool at_start;
    int recursion;
    int64_t effort;
    bool too_large;
} builder;

static bool spend(builder *b, int64_t steps)
{
    b->effort -= steps;
    b->too_large |= b->effort < 0 || b->n_terms > MAX_TERMS || b->recursion > MAX_RECURSION;
    return !b->too_large;
}

static term *intern(builder *b, term wanted)
{
    uint64_t hash = wanted.kind + 8 * (uint64_t)wanted.n_done;
    const void *const parts[] = {wanted.node, wanted.left, wanted.right};
    for (size_t i = 0; i < 3; i++)
        hash = (hash ^ (uintptr_t)parts[i]) * 0x9E3779B97F4A7C15;
    term **bucket = &b->buckets[(hash >> 40) % N_BUCKETS];
    for (term *old = *bucket; old; old = old->same_bucket)
        if (old->kind == wanted.kind && old->n_done == wanted.n_done && old->node == wanted.node &&
            old->left == wanted.left && old->right == wanted.right)
            return old;
    term *made = grammar_alloc(b->scratch, 1, sizeof *made);
    *made = wanted;
    made->serial = b->n_terms++;
    made->same_bucket = *bucket;
    return *bucket = made;
}

static term *then(builder *b, const regex_node *node, uint32_t n_done, term *rest)
{
    return intern(b, (term){.kind = THEN, .node = node, .n_done = n_done, .left = rest});
}

static term *negate(builder *b, term *x)
{
    if (x->kind == NOTHING || x->kind == ANYTHING)
        return x->kind == NOTHING ? b->anything : b->nothing;
    return x->kind == NOT ? x->left : intern(b, (term){.kind = NOT, .left = x});
}

/* Merges two chains of ORs or of ANDs. */
static term *join(builder *b, term_kind kind, term *x, term *y)
{
    term *neutral = kind == OR ? b->nothing : b->anything, *absorbing = negate(b, neutral);
    if (x == neutral || y == neutral || x == y)
        return x == neutral ? y : x;
    if (x == absorbing || y == absorbing || !spend(b, 1))
        return absorbing;
    term *x_head = x->kind == kind ? x->left : x, *y_head = y->kind == kind ? y->left : y;
    term *head = x_head->serial < y_head->serial ? x_head : y_head;
    if (x_head == head)
        x = x->kind == kind ? x->right : neutral;
    if (y_head == head)
        y = y->kind == kind ? y->right : neutral;
    b->recursion++;
    term *tail = join(b, kind, x, y);
    b->recursion--;
    return tail == neutral ? head : intern(b, (term){.kind = kind, .left = head, .right = tail});
}

static bool set_has(const regex_node *set, uint32_t code)
{
    if (code == END_OF_STRING ||
        (code >= GRAMMAR_FIRST_SURROGATE && code <= GRAMMAR_LAST_SURROGATE))
        return false;
    for (size_t i = 0; i < set->n_ranges; i++)
        if (code >= set->ranges[i].first && code <= set->ranges[i].last)
            return !set->negated;
    return set->negated;
}

static term *derive(builder *b, term *x);

static term *derive_repeat(builder *b, term *x)
{
    const regex_node *node = x->node;
    if (x->deriving) /* a turn that matched no character adds nothing */
        return b->nothing;
    x->deriving = true;
    term *result = x->n_done >= node->min ? derive(b, x->left) : b->nothing;
    if (x->n_done < node->max) {
        const bool counts = x->n_done < node->min || node->max != GRAMMAR_UNBOUNDED;
        term *again = then(b, node->left, 0, then(b, node, x->n_done + counts, x->left));
        result = join(b, OR, result, derive(b, again));
    }
    x->deriving = false;
    return result;
}

static term *derive_node(builder *b, term *x)
{
    const regex_node *node = x->node;
    term *rest = x->left, *first;
    switch (node->kind) {
    case REGEX_SET:
        spend(b, node->n_ranges / 16);
        return set_has(node, b->symbol) ? rest : b->nothing;
    case REGEX_SEQUENCE:
        return derive(b, then(b, node->left, 0, then(b, node->right, 0, rest)));
    case REGEX_EITHER:
        first = derive(b, then(b, node->left, 0, rest));
        return join(b, OR, first, derive(b, then(b, node->right, 0, rest)));
    case REGEX_REPEAT:
        return derive_repeat(b, x);
    case REGEX_AHEAD:
    case REGEX_NOT_AHEAD:
        first = derive(b, then(b, node->left, 0, b->anything));
        first = node->kind == REGEX_AHEAD ? first : negate(b, first);
        return join(b, AND, first, derive(b, rest));
    case REGEX_START:
        return b->at_start ? derive(b, rest) : b->nothing;
    case REGEX_END:
        return b->symbol == END_OF_STRING ? derive(b, rest) : b->nothing;
    case REGEX_EMPTY:
        break;
    }
    return derive(b, rest);
}

/* By END_OF_STRING, the result is ANYTHING or NOTHING: whether the string may end. */
static term *derive(builder *b, term *x)
{
    if (x->kind == NOTHING || x->kind == ANYTHING || !spend(b, 1))
        return x;
    b->recursion++;
    term *result = x->kind == THEN ? derive_node(b, x) : derive(b, x->left);
    if (x->kind == NOT)
        result = negate(b, result);
    else if (x->kind != THEN)
        result = join(b, x->kind, result, derive(b, x->right));
    b->recursion--;
    return result;
}

static void start_class(builder *b, uint32_t code)
{
    size_t at = 0;
    while (at < b->n_classes && b->class_starts[at] < code)
        at++;
    if (code > GRAMMAR_LAST_CODE || (at < b->n_classes && b->class_starts[at] == code))
        return;
    if (b->n_classes == MAX_CLASSES) {
        b->too_large = true;
        return;
    }
    memmove(b->class_starts + at + 1, b->class_starts + at, (b->n_classes++ - at) * sizeof code);
    b->class_starts[at] = code;
}

static void find_classes(builder *b, const regex_node *node)
{
    for (; node; node = node->right) {
        for (size_t i = 0; i < node->n_ranges; i++) {
            start_class(b, node->ranges[i].first);
            start_class(b, node->ranges[i].last + 1);
        }
        find_classes(b, node->left);
    }
}

/* A pattern may match anywhere. One that starts with ^ is spared the search. */
static term *search_for(builder *b, const regex_node *pattern)
{
    static const regex_node any = {.kind = REGEX_SET, .negated = true};
    static const regex_node skip = {.kind = REGEX_REPEAT, .left = &any, .max = GRAMMAR_UNBOUNDED};
    term *here = then(b, pattern, 0, b->anything);
    const bool anchored = pattern->kind == REGEX_SEQUENCE && pattern->left->kind == REGEX_START;
    return anchored ? here : then(b, &skip, 0, here);
}

uint32_t regex_distance_after(const regex_automaton *automaton, const uint32_t *distances,
                              size_t state)
{
    const uint16_t *next = automaton->next + state * automaton->n_classes;
    uint32_t least = GRAMMAR_UNBOUNDED;
    for (size_t column = 0; column < automaton->n_classes; column++)
        least = distances[next[column]] < least ? distances[next[column]] : least;
    return least == GRAMMAR_UNBOUNDED ? least : least + 1;
}

/* The distances are 0 or unbounded so far. */
static void measure_distances(builder *b, regex_automaton *automaton)
{
    for (bool changed = true; changed && spend(b, automaton->n_states * b->n_classes / 16);) {
        changed = false;
        for (size_t state = automaton->n_states; state-- > 0;) {
            const uint32_t distance = regex_distance_after(automaton, automaton->distances, state);
            if (distance < automaton->distances[state]) {
                automaton->distances[state] = distance;
                changed = true;
            }
        }
    }
}

static void explore(builder *b, term *start, regex_automaton *automaton)
{
    term **states = grammar_alloc(b->scratch, MAX_STATES, sizeof *states);
    automaton->distances = grammar_alloc(b->scratch, MAX_STATES, sizeof(uint32_t));
    states[automaton->n_states++] = start;
    for (size_t state = 0; state < automaton->n_states && !b->too_large; state++) {
        automaton->next =
            grammar_extend(b->scratch, automaton->next, state, b->n_classes * sizeof(uint16_t));
        b->at_start = state == 0;
        b->symbol = END_OF_STRING;
        automaton->distances[state] =
            derive(b, states[state]) == b->anything ? 0 : GRAMMAR_UNBOUNDED;
        for (size_t column = 0; column < b->n_classes; column++) {
            b->symbol = b->class_starts[column];
            const bool exists =
                b->symbol < GRAMMAR_FIRST_SURROGATE || b->symbol > GRAMMAR_LAST_SURROGATE;
            term *next = exists ? derive(b, states[state]) : b->nothing;
            if (!next->state) {
                if (automaton->n_states == MAX_STATES) {
                    b->too_large = true;
                    return;
                }
                next->state = automaton->n_states;
                states[automaton->n_states++] = next;
            }
            automaton->next[state * b->n_classes + column] = next->state;
        }
    }
}

static void *keep(grammar_arena *kept, const void *array, size_t count, size_t size)
{
    return memcpy(grammar_alloc(kept, count, size), array, count * size);
}

const regex_automaton *regex_determinise(grammar_arena *kept, grammar_arena *scratch,
                                         const regex_node *const *patterns, size_t n_patterns,
                                         int64_t *effort)
{
    builder b = {
        .scratch = scratch,
        .buckets = grammar_alloc(scratch, N_BUCKETS, sizeof(term *)),
        .class_starts = {0, GRAMMAR_FIRST_SURROGATE, GRAMMAR_LAST_SURROGATE + 1},
        .n_classes = 3,
        .effort = *effort,
    };
    b.nothing = intern(&b, (term){.kind = NOTHING});
    term *start = b.anything = intern(&b, (term){.kind = ANYTHING});
    for (size_t i = 0; i < n_patterns; i++) {
        find_classes(&b, patterns[i]);
        start = join(&b, AND, start, search_for(&b, patterns[i]));
    }
    b.class_starts[b.n_classes] = END_OF_STRING;

    regex_automaton made = {.n_classes = b.n_classes};
    explore(&b, start, &made);
    measure_distances(&b, &made);
    *effort = b.effort;
    if (b.too_large)
        return NULL;
    made.class_starts = keep(kept, b.class_starts, b.n_classes + 1, sizeof(uint32_t));
    made.next = keep(kept, made.next, made.n_states * b.n_classes, sizeof(uint16_t));
    made.distances = keep(kept, made.distances, made.n_states, sizeof(uint32_t));
    return keep(kept, &made, 1, sizeof made);
}
