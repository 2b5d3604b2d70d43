/* tokenizer_probe MODEL describe|encode|starve [TEXT [START END]...]
 *
 * Reaches what the public interface does not, and prints JSON. The pairs are literal spans. */
#include <stdlib.h>
#include <string.h>

#include "text/tokenizer.h"

enum { MAX_SPANS = 8 };

static void print_matching(const text_tokenizer *tokenizer, const char *key,
                           bool (*matches)(const text_tokenizer *, int32_t))
{
    const char *separator = "";
    printf("\"%s\": [", key);
    for (int32_t id = -1; id <= (int32_t)tokenizer_size(tokenizer); id++) {
        if (matches(tokenizer, id)) {
            printf("%s%d", separator, id);
            separator = ", ";
        }
    }
    printf("], ");
}

static bool has_no_bytes(const text_tokenizer *tokenizer, int32_t id)
{
    size_t length;
    return !tokenizer_bytes(tokenizer, id, &length);
}

static void describe(const text_tokenizer *tokenizer, const mem_budget *budget, const char *text)
{
    putchar('{');
    print_matching(tokenizer, "special", tokenizer_is_special);
    print_matching(tokenizer, "end", tokenizer_is_end);
    print_matching(tokenizer, "outside", has_no_bytes);
    int32_t control = 0;
    while ((size_t)control < tokenizer_size(tokenizer) && !tokenizer_is_special(tokenizer, control))
        control++;
    printf("\"strips_first_space\": %d, \"found\": %d, \"bytes_held\": %zu}\n",
           tokenizer_strips_space_after(tokenizer, &control, 1),
           tokenizer_find_added(tokenizer, text), (size_t)budget->used);
}

/* Opens the tokenizer, encodes the input and closes again, printing what `action` asks for. */
static weir_status run(const checkpoint *source, mem_budget *budget, const char *action,
                       const tokenizer_input *input, weir_error *why)
{
    text_tokenizer *tokenizer;
    STATUS_TRY(tokenizer_open(&tokenizer, budget, source, why));
    if (strcmp(action, "describe") == 0)
        describe(tokenizer, budget, input->text);
    int32_t *ids = NULL;
    size_t n_ids = 0;
    const weir_status status = tokenizer_encode(tokenizer, input, &ids, &n_ids, why);
    if (strcmp(action, "encode") == 0) {
        putchar('[');
        for (size_t i = 0; i < n_ids; i++)
            printf(i ? ", %d" : "%d", ids[i]);
        puts("]");
    }
    mem_free(ids);
    tokenizer_close(tokenizer);
    return status;
}

/* Fails the first allocation, then the second, and so on until a run meets no failure. */
static weir_status starve(const checkpoint *source, const tokenizer_input *input, weir_error *why)
{
    for (long n = 1;; n++) {
        mem_budget budget = {.limit = SIZE_MAX, .fail_countdown = n};
        const weir_status status = run(source, &budget, "starve", input, why);
        if (budget.used)
            return status_fail(why, WEIR_NO_MEMORY, "failure %ld leaks", n);
        if (status != WEIR_OK && status != WEIR_NO_MEMORY)
            return status;
        if (budget.fail_countdown > 0) {
            printf("%ld\n", n - 1);
            return status;
        }
    }
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    text_span spans[MAX_SPANS];
    tokenizer_input input = {
        .text = argc > 3 ? argv[3] : "", .flags = WEIR_PARSE_SPECIAL, .literal = spans};
    input.length = strlen(input.text);
    for (int i = 4; i + 1 < argc && input.n_literal < MAX_SPANS; i += 2)
        spans[input.n_literal++] =
            (text_span){strtoul(argv[i], NULL, 10), strtoul(argv[i + 1], NULL, 10)};

    weir_error why;
    checkpoint *source = NULL;
    mem_budget budget = {.limit = SIZE_MAX};
    weir_status status = checkpoint_open(&source, NULL, argv[1], CHECKPOINT_METADATA, NULL, &why);
    if (status == WEIR_OK)
        status = strcmp(argv[2], "starve") == 0 ? starve(source, &input, &why)
                                                : run(source, &budget, argv[2], &input, &why);
    checkpoint_close(source);
    if (status != WEIR_OK)
        fprintf(stderr, "%s\n", why.message);
    return status != WEIR_OK;
}
