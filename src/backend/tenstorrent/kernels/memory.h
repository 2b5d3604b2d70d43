/* A core's workspace, and copies between it and DRAM at any alignment. */
#pragma once

#include "tensix.h"

/* The workspace holds floats, words and structs by turns. */
typedef uint32_t __attribute__((may_alias)) word;

enum { TILE_BYTES = 4 * CARD_TILE };

static inline uint32_t least_of(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t divide_up(uint32_t a, uint32_t b)
{
    return (a + b - 1) / b;
}

static inline card_address nth(card_address start, uint32_t index, uint32_t bytes_each)
{
    return start + (uint64_t)index * bytes_each;
}

/* ---- The workspace. Tile 0 is for copies that are not aligned; the rest is a stack. ---- */

CORE_LOCAL uint32_t n_taken_tiles;

/* Whole tiles, with whatever was in them, until the command or the innermost `borrowing` ends. */
template <class T = float> static T *take(uint32_t count = CARD_TILE)
{
    T *start = (T *)(workspace() + (1 + n_taken_tiles) * TILE_BYTES);
    n_taken_tiles += divide_up(count * sizeof(T), TILE_BYTES);
    return start;
}

struct borrowing {
    const uint32_t before = n_taken_tiles;
    ~borrowing()
    {
        n_taken_tiles = before;
    }
};

static void fill(void *to, uint32_t value, uint32_t n_words)
{
    for (word *at = (word *)to, *end = at + n_words; at < end; at++)
        *at = value;
}

static void move(void *to, const void *from, uint32_t bytes)
{
    if (((uintptr_t)to | (uintptr_t)from | bytes) % 4 == 0)
        for (uint32_t i = 0; i < bytes / 4; i++)
            ((word *)to)[i] = ((const word *)from)[i];
    else
        for (uint32_t i = 0; i < bytes; i++)
            ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
}

/* ---- DRAM ---- */

static inline uint32_t skew_of(card_address address)
{
    return (uint32_t)address % CARD_LINE;
}

static inline bool lines_match(const void *local, card_address address)
{
    return (uintptr_t)local % CARD_LINE == skew_of(address);
}

static inline uint32_t within_stripe(card_address address, uint32_t bytes)
{
    return least_of(bytes, CARD_STRIPE - (uint32_t)address % CARD_STRIPE);
}

/* Only where the lines match. */
static void start_load(uint8_t *to, card_address from, uint32_t bytes)
{
    for (uint32_t piece; bytes; to += piece, from += piece, bytes -= piece)
        start_read(to, from, piece = within_stripe(from, bytes));
}

static void load(void *to, card_address from, uint32_t bytes)
{
    uint8_t *next = (uint8_t *)to;
    for (uint32_t piece; bytes; next += piece, from += piece, bytes -= piece) {
        uint8_t *landing = lines_match(next, from) ? next : workspace() + skew_of(from);
        piece = landing == next ? bytes : least_of(bytes, TILE_BYTES - CARD_LINE);
        start_load(landing, from, piece);
        await_reads();
        if (landing != next)
            move(next, landing, piece);
    }
}

/* It has arrived when this returns. */
static void store(card_address to, const void *from, uint32_t bytes)
{
    const uint8_t *next = (const uint8_t *)from;
    for (uint32_t piece; bytes; next += piece, to += piece, bytes -= piece) {
        const bool direct = lines_match(next, to);
        piece = within_stripe(to, direct ? bytes : least_of(bytes, TILE_BYTES - CARD_LINE));
        if (!direct)
            move(workspace() + skew_of(to), next, piece);
        start_write(to, direct ? next : workspace() + skew_of(to), piece);
        await_writes();
    }
}

/* For a small value, which may go to the stack, where the network cannot reach. */
template <class T> static T element(card_address array, uint32_t index)
{
    const card_address at = nth(array, index, sizeof(T));
    uint8_t *landing = workspace() + skew_of(at);
    load(landing, at, sizeof(T));
    T value;
    move(&value, landing, sizeof value);
    return value;
}

static void load_floats(float *to, card_address array, uint32_t first, uint32_t count)
{
    load(to, nth(array, first, 4), 4 * count);
}

static void store_floats(card_address array, uint32_t first, const float *from, uint32_t count)
{
    store(nth(array, first, 4), from, 4 * count);
}

/* ---- Dividing work ---- */

struct span {
    uint32_t first, end;
};

/* This core's run of `count` things, cut at multiples of `unit`. */
static span own_share(uint32_t count, uint32_t unit)
{
    const uint32_t each = divide_up(divide_up(count, unit), core_count()) * unit;
    const uint32_t first = least_of(core_index() * each, count);
    return {first, least_of(first + each, count)};
}
