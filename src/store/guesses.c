#include "store/guesses.h"

#include <math.h>
#include <stdlib.h>

static int likeliest_first(const void *a, const void *b)
{
    const expert_guess *x = a, *y = b;
    return x->weight != y->weight ? (x->weight < y->weight ? 1 : -1) : (x->id > y->id ? 1 : -1);
}

void guesses_make(store_guesses *guesses, const store_cache *cache, const store_layers *layers,
                  size_t layer, const backend_choice *choices, size_t n_rows, size_t n_chosen)
{
    const size_t n_experts = layers->at[layer].n_experts;
    expert_guess *list = guesses->list;
    for (size_t expert = 0; expert < n_experts; expert++)
        list[expert] = (expert_guess){.id = store_expert_id(layers, layer, expert)};
    for (size_t i = 0; i < n_rows * n_chosen; i++) {
        expert_guess *guess = &list[choices[i].index];
        guess->kind =
            n_rows == 1 ? i : size_min(guess->kind + (guess->weight > 0), NUMERICS_MAX_CHOICES - 1);
        guess->weight += 2 * n_chosen - i % n_chosen;
    }
    guesses->count = 0;
    for (size_t expert = 0; expert < n_experts; expert++)
        if (list[expert].weight && !cache_find(cache, list[expert].id) &&
            !cache_is_on_device(cache, list[expert].id))
            list[guesses->count++] = list[expert];
    qsort(list, guesses->count, sizeof *list, likeliest_first);
    guesses->layer = layer;
    guesses->mode = n_rows == 1 ? GUESS_ONE_ROW : GUESS_MANY_ROWS;
}

static bool pays(guess_record record, double idle)
{
    const double right = (record.right + 1.0) / (record.made + 2.0),
                 hidden = fmin(fmax(idle, 0), 1);
    return right * hidden > (1 - right) * (1 - hidden);
}

size_t guesses_worthwhile(const store_guesses *guesses, double idle)
{
    size_t n = 0;
    while (n < guesses->count &&
           pays(guesses->records[guesses->mode][guesses->list[n].kind], idle - (double)n))
        n++;
    return n;
}

bool guesses_could_pay(const store_guesses *guesses, guess_mode mode, double idle)
{
    return mode == GUESS_MANY_ROWS || pays(guesses->records[mode][0], idle);
}

void guesses_record(store_guesses *guesses, const expert_guess *guess, bool right)
{
    const float kept = 0.99f;
    guess_record *record = &guesses->records[guesses->mode][guess->kind];
    *record = (guess_record){record->right * kept + (float)right, record->made * kept + 1};
}
