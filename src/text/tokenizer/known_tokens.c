/* What certain control tokens mean in every model that has them, whether or not its files say so.
 */
#include "base/size.h"
#include "text/tokenizer/parts.h"

static const char *const end_spellings[] = {
    "<eos>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eom|>",
    "<|EOT|>",
    "[EOT]",
    "[EOS]",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<｜end▁of▁sentence｜>",
    "<|END_OF_TURN_TOKEN|>",
};

enum { MAX_OPENING = 2, MAX_ENDS = 2 };

/* Models that were trained with an opening that their tokenizer.json does not add. A vocabulary
 * that has all of its tokens is of that family. */
typedef struct {
    const char *opening[MAX_OPENING];
    const char *ends[MAX_ENDS]; /* these end a turn only in this family */
} token_family;

static const token_family families[] = {
    {{"[gMASK]", "<sop>"}, {"<|user|>", "<|observation|>"}}, /* GLM */
    {{"<｜begin▁of▁sentence｜>"}, {NULL}},                   /* DeepSeek */
};

static void mark_end(text_tokenizer *tokenizer, const char *spelling)
{
    const int32_t id = tokenizer_find_added(tokenizer, spelling);
    if (id != NO_TOKEN)
        tokenizer->vocabulary.entries[id].flags |= TOKEN_END;
}

static void apply_if_member(text_tokenizer *tokenizer, const token_family *family)
{
    tokenizer_affix opening = {0};
    for (size_t i = 0; i < MAX_OPENING && family->opening[i]; i++) {
        const int32_t id = tokenizer_find_added(tokenizer, family->opening[i]);
        if (id == NO_TOKEN)
            return;
        opening.ids[opening.n_ids++] = id;
    }
    tokenizer->opening = opening;
    for (size_t i = 0; i < MAX_ENDS && family->ends[i]; i++)
        mark_end(tokenizer, family->ends[i]);
}

void tokenizer_apply_known_tokens(text_tokenizer *tokenizer)
{
    for (size_t i = 0; i < COUNT_OF(end_spellings); i++)
        mark_end(tokenizer, end_spellings[i]);
    /* Some vocabularies have this one as an HTML tag. */
    if (tokenizer_is_special(tokenizer, tokenizer_find_added(tokenizer, "</s>")))
        mark_end(tokenizer, "</s>");
    /* In a format with channels, this one ends a message and the turn goes on. */
    if (tokenizer_find_added(tokenizer, "<|channel|>") == NO_TOKEN)
        mark_end(tokenizer, "<|end|>");
    for (size_t i = 0; i < COUNT_OF(families); i++)
        apply_if_member(tokenizer, &families[i]);
}
