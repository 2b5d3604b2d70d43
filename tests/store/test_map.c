/* The map of experts agrees with the configs, and with what the store counts. */
#include <math.h>

#include "support/runs.h"

#define MIXTRAL MODEL("mixtral")
enum { LAYERS = 2, EXPERTS = 8, CHOSEN = 2, EXPERT_BYTES = 3 * 32 * 32 * 2 }; /* from its config */
enum { N = 40 };

typedef struct {
    size_t in[WEIR_EXPERT_ON_DEVICE + 1]; /* [place] */
    size_t used, reads;
} map_tally;

static map_tally tally(const weir_model *model)
{
    weir_expert_state states[LAYERS * EXPERTS];
    const weir_map_shape shape = weir_model_map(model, states, COUNT_OF(states));
    REQUIRE(shape.layers == LAYERS && shape.experts == EXPERTS);
    map_tally found = {0};
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        found.in[states[i].place]++;
        found.used += states[i].use > 0;
        found.reads += states[i].reads;
    }
    return found;
}

static weir_model_info info_of(const weir_model *model)
{
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    weir_model_describe(model, &info);
    return info;
}

static void feed(weir_sequence *sequence, size_t n)
{
    weir_error why;
    int32_t *tokens = random_tokens(n, 3);
    float *logits = testing_alloc(n * VOCABULARY, sizeof *logits);
    REQUIRE_OK(evaluate_split(sequence, tokens, n, 1, logits, &why), why);
    free(logits);
    free(tokens);
}

static weir_sequence *open_streamed(size_t cache_kib)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.expert_cache_bytes = cache_kib * KIB;
    return open_sequence(MIXTRAL, &options, &(engine_seams){.guessing = GUESS_NEVER});
}

TEST(a_dense_model_has_layers_and_no_experts)
{
    weir_sequence *sequence = open_sequence(MODEL("llama"), NULL, NULL);
    const weir_map_shape shape = weir_model_map(sequence->model, NULL, 0);
    REQUIRE(shape.layers == 2 && shape.experts == 0);
    close_sequence_and_model(sequence);
}

TEST(a_dense_layer_is_absent_and_too_little_room_is_left_alone)
{
    enum { GLM_EXPERTS = 3, GLM_CELLS = 3 * GLM_EXPERTS };
    weir_expert_state states[GLM_CELLS] = {{.reads = 7}};
    weir_sequence *sequence = open_sequence(MODEL("glm-moe-fp8"), NULL, NULL);
    const weir_map_shape shape = weir_model_map(sequence->model, states, GLM_CELLS - 1);
    REQUIRE(shape.layers == 3 && shape.experts == GLM_EXPERTS && states[0].reads == 7);
    weir_model_map(sequence->model, states, GLM_CELLS);
    for (size_t i = 0; i < GLM_CELLS; i++)
        REQUIRE(states[i].place == (i < GLM_EXPERTS ? WEIR_EXPERT_ABSENT : WEIR_EXPERT_IN_MEMORY));
    close_sequence_and_model(sequence);
}

TEST(use_is_the_share_of_recent_tokens)
{
    weir_expert_state states[LAYERS][EXPERTS];
    weir_sequence *sequence = open_sequence(MIXTRAL, NULL, NULL);
    REQUIRE(tally(sequence->model).used == 0);
    feed(sequence, 1);
    REQUIRE(tally(sequence->model).used == (size_t)LAYERS * CHOSEN);
    feed(sequence, 15); /* which makes one half-life */
    weir_model_map(sequence->model, states[0], (size_t)LAYERS * EXPERTS);
    for (size_t layer = 0; layer < LAYERS; layer++) {
        float sum = 0;
        for (size_t expert = 0; expert < EXPERTS; expert++)
            sum += states[layer][expert].use;
        REQUIRE(fabsf(sum - CHOSEN * 0.5f) < 1e-5f);
    }
    close_sequence_and_model(sequence);
}

TEST(with_no_cache_every_lookup_is_a_read_and_nothing_stays)
{
    weir_sequence *sequence = open_streamed(0);
    feed(sequence, N);
    const map_tally found = tally(sequence->model);
    REQUIRE(found.in[WEIR_EXPERT_ON_DISK] == (size_t)LAYERS * EXPERTS);
    REQUIRE(found.reads == (size_t)N * LAYERS * CHOSEN);
    close_sequence_and_model(sequence);
}

TEST(a_small_cache_holds_some)
{
    weir_sequence *sequence = open_streamed(90);
    feed(sequence, N);
    const size_t held = tally(sequence->model).in[WEIR_EXPERT_IN_MEMORY];
    REQUIRE(held > 0 && held * EXPERT_BYTES <= info_of(sequence->model).expert_memory_bytes);
    close_sequence_and_model(sequence);
}

typedef struct {
    const weir_model *model;
    size_t reading;
} map_watch;

static bool look(void *context, weir_stage stage, uint64_t done, uint64_t total)
{
    (void)done;
    (void)total;
    map_watch *watch = context;
    if (stage != WEIR_STAGE_EVALUATE)
        return true;
    for (int again = 0; again < 200; again++)
        watch->reading += tally(watch->model).in[WEIR_EXPERT_BEING_READ];
    return true;
}

/* A look may fall between reads, so it goes on until one has not. */
TEST(the_progress_callback_sees_reads_in_flight)
{
    map_watch watch = {0};
    weir_options options = WEIR_OPTIONS_INIT;
    options.progress = look;
    options.progress_context = &watch;
    options.expert_cache_bytes = 0;
    weir_sequence *sequence =
        open_sequence(MIXTRAL, &options, &(engine_seams){.guessing = GUESS_ALWAYS});
    watch.model = sequence->model;
    for (int tries = 0; !watch.reading; tries++) {
        REQUIRE(tries < 2000);
        weir_sequence_rewind(sequence, 0);
        feed(sequence, N);
    }
    close_sequence_and_model(sequence);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dense_model_has_layers_and_no_experts),
        cmocka_unit_test(a_dense_layer_is_absent_and_too_little_room_is_left_alone),
        cmocka_unit_test(use_is_the_share_of_recent_tokens),
        cmocka_unit_test(with_no_cache_every_lookup_is_a_read_and_nothing_stays),
        cmocka_unit_test(a_small_cache_holds_some),
        cmocka_unit_test(the_progress_callback_sees_reads_in_flight),
    };
    return RUN_TESTS(tests, argc, argv);
}
