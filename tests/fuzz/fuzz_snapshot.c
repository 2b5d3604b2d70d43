/* What a cache folder holds: the state of prompts, and the history of experts. The input is a byte
 * that chooses a model, and then edits to the files that it wrote. Whatever is accepted is used.
 *
 * An edit is a byte for its kind, one for the file, two for a place, and eight of data. */
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/model.h"
#include "engine/prompt_folder.h"
#include "fuzz/models.h"
#include "model/snapshot.h"

enum { N_TOKENS = 99, MAX_FILES = 8, MAX_EDITS = 16 };
enum { ENTRY_HEADER_BYTES = 56, KIND_AT = 12, SUM_BYTES = 8 };
enum { OVERWRITE, OVERWRITE_HEADER, FILL, CUT, EXTEND, REPAIR, RENAME, REMOVE, DATE, N_EDIT_KINDS };

typedef struct {
    uint8_t kind, file;
    uint16_t place;
    uint8_t data[8];
} file_edit;

typedef struct {
    file_path path;
    strbuf bytes;
    time_t date; /* 0 for now */
    bool is_gone;
} stored_file;

typedef struct {
    const char *name, *precision, *kv_format, *draft;
    bool keeps_history; /* and no prompts; it is then opened for each input */
    file_path cache;
    weir_model *model;
    stored_file files[MAX_FILES];
    size_t n_files;
    uint64_t logits; /* their hash, for the token after the stored ones */
} subject;

static subject subjects[] = {
    {.name = "qwen35-mtp", .draft = "mtp"},
    {.name = "kolibri-moe", .kv_format = "q8_0"},
    {.name = "mistral", .precision = "f32"},
    {.name = "glm-moe"},
    {.name = "qwen3"},
    {.name = "mixtral", .keeps_history = true},
};

static int32_t tokens[N_TOKENS + 1];

static void open_model(subject *s)
{
    weir_options options = fuzz_model_options();
    options.precision = s->precision;
    options.kv_format = s->kv_format;
    options.draft = s->draft ? s->draft : "off";
    options.context = options.chunk = s->keeps_history ? 4 : 128;
    options.cache_folder = s->cache.text;
    options.cache_bytes = s->keeps_history ? 0 : 160 * KIB;
    options.expert_cache_bytes = s->keeps_history ? 100 * KIB : WEIR_NO_LIMIT;
    REQUIRE(weir_model_open(file_join(FIXTURES "/models", s->name).text, &options, &s->model,
                            NULL) == WEIR_OK);
}

typedef struct {
    size_t bytes;
    uint64_t hash;
} logits_hash;

static bool hash_logits(void *context, size_t index, const float *logits)
{
    (void)index;
    logits_hash *sum = context;
    sum->hash = XXH3_64bits(logits, sum->bytes);
    return true;
}

/* Evaluates the next token. 0 if a value was not finite. */
static uint64_t step(weir_sequence *sequence)
{
    logits_hash sum = {sequence->model->decoder->spec.vocabulary * sizeof(float), 0};
    const weir_status status = weir_evaluate(sequence, &tokens[weir_sequence_length(sequence)], 1,
                                             1, hash_logits, &sum, NULL);
    REQUIRE(status == WEIR_OK || status == WEIR_NUMERIC);
    return sum.hash;
}

static glob_t list_files(const subject *s)
{
    glob_t found = {0};
    glob(file_join(s->cache.text, s->keeps_history ? "experts/*" : PROMPT_ROOT "/*/*-*").text, 0,
         NULL, &found);
    return found;
}

static void record(subject *s)
{
    weir_sequence *sequence;
    s->cache = file_join(fuzz_folder(), s->name);
    open_model(s);
    REQUIRE(weir_sequence_open(s->model, &sequence, NULL) == WEIR_OK);
    if (!s->keeps_history) {
        REQUIRE(weir_evaluate(sequence, tokens, N_TOKENS, 0, NULL, NULL, NULL) == WEIR_OK);
        REQUIRE(prompt_files_save(s->model->prefixes.files, sequence->state, tokens, NULL) ==
                WEIR_OK);
    }
    REQUIRE((s->logits = step(sequence)));
    weir_sequence_close(sequence);
    if (s->keeps_history)
        weir_model_close(s->model);
    glob_t found = list_files(s);
    REQUIRE(found.gl_pathc > 0 && found.gl_pathc <= MAX_FILES);
    for (; s->n_files < found.gl_pathc; s->n_files++) {
        stored_file *file = &s->files[s->n_files];
        snprintf(file->path.text, sizeof file->path.text, "%s", found.gl_pathv[s->n_files]);
        REQUIRE(file_read_text(file->path.text, MIB, &file->bytes, NULL) == WEIR_OK);
    }
    globfree(&found);
}

/* As prompt_files.c describes the format. No layer of a fixture has more than one piece. */
static size_t layer_bytes(const model_decoder *decoder, entry_kind kind, size_t layer)
{
    const model_spec *spec = &decoder->spec;
    const layer_spec *own = &spec->layers[layer];
    if (kind == ENTRY_STATE)
        return layer == spec->n_layers        ? spec->hidden * sizeof(float)
               : own->mixer == MIXER_DELTANET ? deltanet_state_bytes(&spec->deltanet)
                                              : 0;
    return own->mixer != MIXER_DELTANET && (kind == ENTRY_WINDOW) == (own->heads.window > 0)
               ? state_page_bytes(decoder, layer)
               : 0;
}

static void repair_sum(const subject *s, const strbuf *original, strbuf *file)
{
    if (file->length != original->length)
        return;
    const size_t end = file->length - SUM_BYTES;
    uint64_t sum = s->keeps_history ? XXH3_64bits(file->bytes, end) : 0;
    for (size_t layer = 0, at = ENTRY_HEADER_BYTES; !s->keeps_history && at < end; layer++) {
        const size_t bytes = layer_bytes(s->model->decoder, original->bytes[KIND_AT], layer);
        sum = bytes ? XXH3_64bits_withSeed(file->bytes + at, bytes, sum) : sum;
        at += bytes;
    }
    memcpy(file->bytes + end, &sum, sizeof sum);
}

static void rename_file(stored_file *file, const file_edit *edit)
{
    char *name = file->path.text + (file_base_name(file->path.text) - file->path.text);
    for (size_t i = 0, at = edit->place % strlen(name);
         i < sizeof edit->data && edit->data[i] > '/' && name[at + i]; i++)
        name[at + i] = edit->data[i] == '_' ? '-' : (char)edit->data[i];
}

static void apply(const subject *s, const file_edit *edit, stored_file *files)
{
    REQUIRE(s->n_files > 0);
    stored_file *file = &files[edit->file % s->n_files];
    strbuf *bytes = &file->bytes;
    const unsigned kind = edit->kind % N_EDIT_KINDS;
    const size_t at =
        edit->place % (kind == OVERWRITE_HEADER ? ENTRY_HEADER_BYTES : bytes->length + 1);
    const size_t end = size_min(kind == FILL ? SIZE_MAX : at + sizeof edit->data, bytes->length);
    for (size_t i = at; kind <= FILL && i < end; i++)
        bytes->bytes[i] = (char)edit->data[(i - at) % sizeof edit->data];
    if (kind == CUT)
        strbuf_truncate(bytes, at);
    else if (kind == EXTEND)
        strbuf_append(bytes, edit->data, sizeof edit->data);
    else if (kind == REPAIR)
        repair_sum(s, &s->files[file - files].bytes, bytes);
    else if (kind == RENAME)
        rename_file(file, edit);
    else if (kind == DATE)
        memcpy(&file->date, edit->data, sizeof file->date);
    file->is_gone |= kind == REMOVE;
}

static bool is_same(const strbuf *a, const strbuf *b)
{
    return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

typedef enum { FILES_INTACT, FILES_DAMAGED, FILES_FORGED } files_state;

static files_state write_edited(const subject *s, const uint8_t *data, size_t size)
{
    glob_t earlier = list_files(s);
    for (size_t i = 0; i < earlier.gl_pathc; i++)
        unlink(earlier.gl_pathv[i]);
    globfree(&earlier);

    stored_file files[MAX_FILES] = {0};
    for (size_t i = 0; i < s->n_files; i++) {
        files[i].path = s->files[i].path;
        strbuf_append(&files[i].bytes, s->files[i].bytes.bytes, s->files[i].bytes.length);
    }
    bool is_repaired = false, differs = false;
    for (size_t i = 0; i < size_min(size / sizeof(file_edit), MAX_EDITS); i++) {
        file_edit edit;
        memcpy(&edit, data + i * sizeof edit, sizeof edit);
        apply(s, &edit, files);
        is_repaired |= edit.kind % N_EDIT_KINDS == REPAIR;
    }
    for (size_t i = 0; i < s->n_files; i++) {
        stored_file *file = &files[i];
        differs |= file->is_gone || strcmp(file->path.text, s->files[i].path.text) != 0 ||
                   !is_same(&file->bytes, &s->files[i].bytes);
        if (!file->is_gone)
            fuzz_write(file->path.text + strlen(fuzz_folder()) + 1, file->bytes.bytes,
                       file->bytes.length);
        if (file->date)
            utimensat(AT_FDCWD, file->path.text, (struct timespec[]){{0, 0}, {file->date, 0}}, 0);
        strbuf_free(&file->bytes);
    }
    return !differs ? FILES_INTACT : is_repaired ? FILES_FORGED : FILES_DAMAGED;
}

static void count_files(void *context, const weir_cache_entry *entry)
{
    *(uint64_t *)context += entry->files;
}

static void use_prompt(const subject *s, files_state state)
{
    const prompt_files *files = s->model->prefixes.files;
    uint64_t n_listed = 0;
    REQUIRE(weir_cache_list(s->cache.text, count_files, &n_listed, NULL) == WEIR_OK);
    REQUIRE(n_listed <= s->n_files);
    size_t n_shared;
    const size_t length = prompt_files_find(files, tokens, N_TOKENS, &n_shared);
    REQUIRE(length <= n_shared && n_shared <= N_TOKENS);
    REQUIRE(state != FILES_INTACT || length == N_TOKENS);
    if (length == 0)
        return;
    sequence_state *snapshot;
    weir_sequence *sequence;
    REQUIRE(snapshot_open(&snapshot, s->model->decoder, length, NULL) == WEIR_OK);
    REQUIRE(weir_sequence_open(s->model, &sequence, NULL) == WEIR_OK);
    snapshot_allocate_pages(snapshot);
    if (prompt_files_load(files, snapshot, tokens)) {
        REQUIRE(state != FILES_DAMAGED || length < N_TOKENS);
        REQUIRE(snapshot_restore(sequence->state, snapshot, NULL) == WEIR_OK);
        memcpy(sequence->tokens, tokens, length * sizeof *tokens);
        const uint64_t logits = step(sequence);
        REQUIRE(state != FILES_INTACT || logits == s->logits);
        prompt_files_save(files, sequence->state, tokens, NULL);
    } else {
        REQUIRE(state != FILES_INTACT);
    }
    weir_sequence_close(sequence);
    state_close(snapshot);
}

/* No history may change a logit. */
static void use_history(subject *s)
{
    weir_sequence *sequence;
    open_model(s);
    REQUIRE(weir_sequence_open(s->model, &sequence, NULL) == WEIR_OK);
    REQUIRE(step(sequence) == s->logits);
    weir_sequence_close(sequence);
    weir_model_close(s->model);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        tokens[i] = (int32_t)(10 + i * i % 200);
    for (size_t i = 0; i < COUNT_OF(subjects); i++)
        record(&subjects[i]);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    subject *s = &subjects[data[0] % COUNT_OF(subjects)];
    const files_state state = write_edited(s, data + 1, size - 1);
    if (s->keeps_history)
        use_history(s);
    else
        use_prompt(s, state);
    return 0;
}
