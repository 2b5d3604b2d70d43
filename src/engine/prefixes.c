#include <string.h>

#include "engine/model.h"
#include "model/snapshot.h"

enum {
    SHARE_OF_CEILING = 16, /* one part in so many, for all but the newest snapshots */
    NEWEST = 2,
    LEAST_SAVED_GAP = 16, /* tokens that a file must spare, beyond the last one written */
    MOST_LOADS = 3,
};

weir_status prefixes_open(weir_model *model, const weir_options *options, weir_error *why)
{
    if (!options->cache_folder || options->cache_bytes == 0)
        return WEIR_OK;
    const bool own_rounding = model->device_facts.is_native || model->device_facts.own_rounding;
    return prompt_files_open(&model->prefixes.files, model->decoder, options,
                             own_rounding ? model->device_facts.name : NULL, why);
}

void prefixes_close(weir_model *model)
{
    while (prefixes_give_way(model))
        continue;
    prompt_files_close(model->prefixes.files);
}

static weir_snapshot *take_out(model_prefixes *prefixes, size_t index)
{
    weir_snapshot *snapshot = prefixes->kept[index];
    for (prefixes->n_kept--; index < prefixes->n_kept; index++)
        prefixes->kept[index] = prefixes->kept[index + 1];
    return snapshot;
}

static void renew(model_prefixes *prefixes, size_t index)
{
    weir_snapshot *snapshot = take_out(prefixes, index);
    prefixes->kept[prefixes->n_kept++] = snapshot;
}

bool prefixes_give_way(weir_model *model)
{
    if (model->prefixes.n_kept == 0)
        return false;
    weir_snapshot_close(take_out(&model->prefixes, 0));
    return true;
}

/* Idle expert slots count, since they give way to any allocation. Resident experts do not. */
static size_t bytes_to_spare(weir_model *model, model_side side)
{
    const model_decoder *decoder = model->decoder;
    const backend *device = decoder->sides[SIDE_DEVICE];
    size_t spare =
        side == SIDE_HOST ? mem_available(&model->budget) : device->ops->free_bytes(device);
    if (decoder->plan.streams && side == SIDE_HOST)
        spare = size_max(spare, experts_bytes_to_spare(decoder->experts));
    else if (decoder->plan.streams)
        spare += experts_counts(decoder->experts).device_bytes;
    const size_t promised = side == SIDE_HOST ? engine_text_bytes(decoder->plan.context)
                                              : model->device_facts.slack_bytes;
    return spare - size_min(spare, promised);
}

bool prefixes_make_room(weir_model *model, const size_t bytes[SIDE_COUNT])
{
    for (model_side side = 0; side < SIDE_COUNT && model->sides[side]; side++)
        while (bytes_to_spare(model, side) < bytes[side])
            if (!prefixes_give_way(model))
                return false;
    return true;
}

/* With `n_pages` of its own in each layer, or as many as the layer keeps. */
static bool make_room_for_snapshot(weir_model *model, size_t length, size_t n_pages)
{
    const model_decoder *decoder = model->decoder;
    size_t bytes[SIDE_COUNT] = {mem_cost(length * sizeof(int32_t))};
    for (model_side side = 0; side < SIDE_COUNT && model->sides[side]; side++) {
        bytes[side] += snapshot_bytes(decoder, side, length);
        for (size_t layer = 0; layer < spec_layers_in_use(&decoder->spec); layer++) {
            const page_range pages = snapshot_pages(decoder, layer, length);
            bytes[side] +=
                size_min(n_pages, pages.end - pages.first) * state_page_cost(decoder, side, layer);
        }
    }
    return prefixes_make_room(model, bytes);
}

sequence_state *prefixes_open_snapshot(weir_model *model, size_t length)
{
    sequence_state *snapshot = NULL;
    if (make_room_for_snapshot(model, length, 0))
        snapshot_open(&snapshot, model->decoder, length, NULL);
    return snapshot;
}

static bool exceeds_share(const weir_model *model, size_t n_exempt)
{
    const size_t ceilings[SIDE_COUNT] = {model->ceiling, model->device_facts.memory_bytes};
    for (model_side side = 0; side < SIDE_COUNT && model->sides[side]; side++) {
        size_t bytes = 0;
        for (size_t i = 0; i + n_exempt < model->prefixes.n_kept; i++)
            bytes += snapshot_held_bytes(model->prefixes.kept[i]->state, side);
        if (bytes > ceilings[side] / SHARE_OF_CEILING)
            return true;
    }
    return false;
}

size_t prefixes_count_common(const int32_t *a, const int32_t *b, size_t most)
{
    enum { STRIDE = 256 }; /* each turn compares the whole conversation with every snapshot */
    size_t count = 0;
    while (count + STRIDE <= most && memcmp(a + count, b + count, STRIDE * sizeof *a) == 0)
        count += STRIDE;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}

static bool is_prefix(const weir_snapshot *snapshot, const int32_t *tokens, size_t length)
{
    const size_t own = snapshot->state->length;
    return own <= length && prefixes_count_common(snapshot->tokens, tokens, own) == own;
}

/* Drops those that a snapshot of these tokens would make needless. */
static void drop_covered(weir_model *model, const int32_t *tokens, size_t length)
{
    model_prefixes *prefixes = &model->prefixes;
    const bool forgets = state_forgets(model->decoder);
    for (size_t i = prefixes->n_kept; i-- > 0;)
        if ((!forgets || prefixes->kept[i]->state->length == length) &&
            is_prefix(prefixes->kept[i], tokens, length))
            weir_snapshot_close(take_out(prefixes, i));
}

void prefixes_keep(weir_model *model, sequence_state *snapshot, const int32_t *tokens, bool saved)
{
    model_prefixes *prefixes = &model->prefixes;
    weir_snapshot *kept = NULL;
    if (!snapshot || !snapshot_is_whole(snapshot) ||
        engine_wrap_snapshot(&kept, snapshot, tokens, NULL) != WEIR_OK) {
        state_close(snapshot);
        return;
    }
    kept->saved = saved;
    drop_covered(model, tokens, snapshot->length);
    if (prefixes->n_kept == PREFIXES_MAX_KEPT)
        prefixes_give_way(model);
    prefixes->kept[prefixes->n_kept++] = kept;
    while (exceeds_share(model, NEWEST))
        prefixes_give_way(model);
}

void prefixes_remember(weir_sequence *sequence, bool saved)
{
    sequence_state *state = sequence->state, *snapshot = NULL;
    if (state->length && make_room_for_snapshot(sequence->model, state->length, 0) &&
        snapshot_take(&snapshot, state, NULL) == WEIR_OK)
        prefixes_keep(sequence->model, snapshot, sequence->tokens, saved);
}

/* The prompt's own snapshots outlast those of other branches, and the shortest, which most prompts
 * share, outlasts them all. */
static void renew_prefixes(model_prefixes *prefixes, const int32_t *prompt, size_t n_prompt)
{
    size_t n_renewed = 0;
    for (size_t i = 0; i + n_renewed < prefixes->n_kept;)
        if (is_prefix(prefixes->kept[i], prompt, n_prompt)) {
            renew(prefixes, i);
            n_renewed++;
        } else {
            i++;
        }
    size_t shortest = prefixes->n_kept - n_renewed;
    for (size_t i = shortest; i < prefixes->n_kept; i++)
        if (prefixes->kept[i]->state->length < prefixes->kept[shortest]->state->length)
            shortest = i;
    if (n_renewed)
        renew(prefixes, shortest);
}

/* Brings in the longest stored prefix, if it is worth more than the `held` tokens at hand. Returns
 * how many tokens a stored sequence shares. */
static size_t load_from_disk(weir_sequence *sequence, size_t n_prompt, size_t held)
{
    weir_model *model = sequence->model;
    prompt_files *files = model->prefixes.files;
    size_t most = n_prompt - sequence->state->is_recurrent, n_shared = 0;
    for (size_t tries = 0; files && tries < MOST_LOADS && most >= held + NUMERICS_PAGE; tries++) {
        const size_t length = prompt_files_find(files, sequence->tokens, most, &n_shared);
        sequence_state *snapshot = NULL;
        if (length < held + NUMERICS_PAGE)
            break;
        state_rewind(sequence->state, 0); /* the ceiling may hold only one context */
        if (!make_room_for_snapshot(model, length, SIZE_MAX) ||
            snapshot_open(&snapshot, model->decoder, length, NULL) != WEIR_OK)
            break;
        snapshot_allocate_pages(snapshot);
        if (snapshot_is_whole(snapshot) && prompt_files_load(files, snapshot, sequence->tokens)) {
            prefixes_keep(model, snapshot, sequence->tokens, true);
            break;
        }
        state_close(snapshot);
        most = length - 1;
    }
    return n_shared;
}

typedef struct {
    sequence_state *state;
    size_t length, n_shared;
} best_prefix;

static void consider(best_prefix *best, sequence_state *state, size_t n_common)
{
    const size_t length = state_reach(state, n_common);
    best->n_shared = size_max(best->n_shared, n_common);
    if (length > best->length) {
        best->state = state;
        best->length = length;
    }
}

static best_prefix find_in_memory(const weir_sequence *sequence, size_t n_own, size_t most)
{
    const model_prefixes *prefixes = &sequence->model->prefixes;
    best_prefix best = {sequence->state, 0, 0};
    consider(&best, sequence->state, size_min(n_own, sequence->state->length));
    for (size_t i = 0; i < prefixes->n_kept; i++) {
        const weir_snapshot *kept = prefixes->kept[i];
        consider(&best, kept->state,
                 prefixes_count_common(kept->tokens, sequence->tokens,
                                       size_min(most, kept->state->length)));
    }
    return best;
}

size_t prefixes_adopt(weir_sequence *sequence, const int32_t *prompt, size_t n_prompt, size_t most)
{
    sequence_state *state = sequence->state;
    const size_t n_own =
        prefixes_count_common(sequence->tokens, prompt, size_min(most, state->length));
    memmove(sequence->tokens, prompt, n_prompt * sizeof *prompt);
    renew_prefixes(&sequence->model->prefixes, sequence->tokens, n_prompt);
    const best_prefix at_hand = find_in_memory(sequence, n_own, most);
    const size_t n_stored = load_from_disk(sequence, most + 1, at_hand.length);
    const best_prefix best = find_in_memory(sequence, n_own, most);
    if (best.state != state)
        snapshot_restore(state, best.state, NULL);
    state_rewind(state, size_min(best.length, state->length));
    /* What this prompt has no use for would keep experts out of memory. */
    while (sequence->model->decoder->plan.reads_disk && exceeds_share(sequence->model, 0))
        prefixes_give_way(sequence->model);
    return size_max(n_stored, at_hand.n_shared);
}

static void save(weir_model *model, const sequence_state *state, const int32_t *tokens)
{
    weir_error why;
    if (state->length < NUMERICS_PAGE ||
        prompt_files_save(model->prefixes.files, state, tokens, &why) == WEIR_OK)
        return;
    status_prefix(&why, "this prompt's state is not kept for later runs");
    if (model->warning && !model->prefixes.has_warned)
        model->warning(model->progress_context, why.message);
    model->prefixes.has_warned = true;
}

void prefixes_save(weir_sequence *sequence, bool with_sequence)
{
    weir_model *model = sequence->model;
    const model_prefixes *prefixes = &model->prefixes;
    const bool forgets = state_forgets(model->decoder);
    if (!prefixes->files)
        return;
    for (size_t i = 0, last = 0; forgets && i < prefixes->n_kept; i++) {
        weir_snapshot *kept = prefixes->kept[i];
        const size_t length = kept->state->length;
        if (!kept->saved &&
            (last < NUMERICS_PAGE || length < last || length >= last + LEAST_SAVED_GAP)) {
            save(model, kept->state, kept->tokens);
            last = length;
        }
        kept->saved = true;
    }
    if (with_sequence)
        save(model, sequence->state, sequence->tokens);
}

void prefixes_retire(weir_sequence *sequence)
{
    prefixes_save(sequence, true);
    prefixes_remember(sequence, true);
}
