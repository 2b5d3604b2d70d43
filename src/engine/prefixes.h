/* Earlier sequences that a new prompt may start from: snapshots in memory, and files on disk.
 * Snapshots live on what the ceiling has to spare, and give way whenever a sequence needs it. */
#pragma once

#include "engine/prompt_files.h"

enum { PREFIXES_MAX_KEPT = 64, PREFIXES_MAX_MARKS = 8 };

/* Lengths of a sequence, ascending, at which to keep a snapshot if there is room. */
typedef struct {
    size_t count, at[PREFIXES_MAX_MARKS];
} prefix_marks;

struct weir_snapshot {
    sequence_state *state;
    bool saved;       /* to disk, or not worth that */
    int32_t tokens[]; /* [state->length] */
};

typedef struct {
    weir_snapshot *kept[PREFIXES_MAX_KEPT]; /* the next to give way first */
    size_t n_kept;
    prompt_files *files; /* or NULL */
    bool has_warned;
} model_prefixes;

weir_status prefixes_open(weir_model *model, const weir_options *options, weir_error *why);
void prefixes_close(weir_model *model);

/* Drops one snapshot. False if there is none. */
bool prefixes_give_way(weir_model *model);

/* Drops snapshots until each side can spare that many bytes, and says whether it then can. */
bool prefixes_make_room(weir_model *model, const size_t bytes[SIDE_COUNT]);

/* An empty snapshot for a pass to fill, or NULL if there is no room. */
sequence_state *prefixes_open_snapshot(weir_model *model, size_t length);

/* Takes a snapshot over, which may be NULL or not whole. */
void prefixes_keep(weir_model *model, sequence_state *snapshot, const int32_t *tokens, bool saved);

/* Keeps one of the sequence as it is, if there is room. */
void prefixes_remember(weir_sequence *sequence, bool saved);

/* Gives the sequence the prompt's tokens, and the longest state that any earlier sequence has in
 * common with the first `most` of them, which are not all. Returns how many tokens some earlier
 * sequence shared, which may be more than the state now holds. */
size_t prefixes_adopt(weir_sequence *sequence, const int32_t *prompt, size_t n_prompt, size_t most);

size_t prefixes_count_common(const int32_t *a, const int32_t *b, size_t most);

/* Writes the new snapshots to disk, and the sequence too if asked. A failure is only a warning. */
void prefixes_save(weir_sequence *sequence, bool with_sequence);

/* Keeps, on disk and in memory, a sequence whose reply has ended. */
void prefixes_retire(weir_sequence *sequence);

/* marks.c. For a prompt that was just adopted. */
prefix_marks prefixes_choose_marks(const weir_sequence *sequence, size_t n_prompt, size_t n_shared);
