/* Usage: save_prompt MODEL CACHE_FOLDER ID...
 * Answers the ids with one token. Unlike the program, it leaves SIGXFSZ to kill it. */
#include "support/runs.h"

int main(int argc, char **argv)
{
    REQUIRE(argc > 3);
    weir_error why;
    const size_t n_ids = (size_t)argc - 3;
    int32_t *ids = testing_alloc(n_ids, sizeof *ids);
    for (size_t i = 0; i < n_ids; i++)
        ids[i] = (int32_t)strtol(argv[3 + i], NULL, 10);
    weir_options options = WEIR_OPTIONS_INIT;
    options.cache_folder = argv[2];
    options.cache_bytes = GIB;
    weir_generation generation = WEIR_GENERATION_INIT;
    generation.max_tokens = 1;
    weir_sequence *sequence = open_sequence(argv[1], &options, NULL);
    REQUIRE_OK(weir_generate(sequence, ids, n_ids, &generation, NULL, &why), why);
    close_sequence_and_model(sequence);
    free(ids);
    return 0;
}
