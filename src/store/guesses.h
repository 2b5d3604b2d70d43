/* Which of the next layer's likely experts to read before its router has run.
 *
 * A right guess gains the part of its read that falls while the disk would be idle, and a wrong one
 * loses the part that does not. How often each kind of guess is right, how long the disk idles
 * after each layer, and how long a read takes are all measured, and a guess is read only if it
 * pays. */
#pragma once

#include "store/cache.h"

/* A pass of one row, or of several: they are measured apart. */
typedef enum { GUESS_ONE_ROW, GUESS_MANY_ROWS, GUESS_MODES } guess_mode;

typedef struct {
    size_t id;
    size_t kind;   /* for one row, its rank; for several, how many chose it, less one */
    size_t weight; /* orders them */
    bool started;
} expert_guess;

typedef struct {
    float right, made; /* both decay */
} guess_record;

typedef struct {
    expert_guess *list; /* [expert], likeliest first; only experts that were not cached */
    size_t count, n_worthwhile;
    size_t layer;
    guess_mode mode;
    guess_record records[GUESS_MODES][NUMERICS_MAX_CHOICES];
} store_guesses;

/* Replaces the list, from choices [n_rows][n_chosen]. */
void guesses_make(store_guesses *guesses, const store_cache *cache, const store_layers *layers,
                  size_t layer, const backend_choice *choices, size_t n_rows, size_t n_chosen);

/* How many from the top of the list pay, if the disk idles for `idle` times one expert's read. */
size_t guesses_worthwhile(const store_guesses *guesses, double idle);

/* Whether the likeliest kind of guess would. */
bool guesses_could_pay(const store_guesses *guesses, guess_mode mode, double idle);

void guesses_record(store_guesses *guesses, const expert_guess *guess, bool right);
