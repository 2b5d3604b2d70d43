#include "hub/quant.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/size.h"

static const char default_quant[] = "Q4_K_M";

unsigned quant_count_parts(const char *name, unsigned *part, size_t *stem_length)
{
    static const char pattern[] = "-00000-of-00000";
    const char *extension = strrchr(name, '.');
    if (!extension || (size_t)(extension - name) < strlen(pattern))
        return 0;
    const char *tail = extension - strlen(pattern);
    for (size_t i = 0; pattern[i]; i++)
        if (pattern[i] == '0' ? !isdigit((unsigned char)tail[i]) : tail[i] != pattern[i])
            return 0;
    *part = (unsigned)strtoul(tail + strlen("-"), NULL, 10);
    *stem_length = (size_t)(tail - name);
    return (unsigned)strtoul(tail + strlen("-00000-of-"), NULL, 10);
}

/* The path, less the part numbers and ".gguf". */
static quant_text stem_of(const char *name)
{
    unsigned part;
    size_t length = strlen(name) - strlen(".gguf");
    quant_count_parts(name, &part, &length);
    quant_text stem;
    snprintf(stem.text, sizeof stem.text, "%.*s", (int)length, name);
    return stem;
}

static bool starts_a_quant(const char *text)
{
    /* Each is followed by a digit, as in Q4_K_M, IQ2_XS, BF16 and MXFP4. */
    static const char *const kinds[] = {"Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const size_t length = strlen(kinds[i]);
        if (!strncasecmp(text, kinds[i], length) && isdigit((unsigned char)text[length]))
            return true;
    }
    return false;
}

static bool starts_a_word(const char *text, size_t at)
{
    return at == 0 || strchr("-._/", text[at - 1]);
}

/* The last word of the path that spells a quant, or "". "UD-" marks a different mix of formats,
 * and so is part of it. */
static quant_text label_of(const char *name)
{
    const quant_text stem = stem_of(name);
    quant_text label = {""};
    for (size_t at = strlen(stem.text); at-- > 0;) {
        if (!starts_a_word(stem.text, at) || !starts_a_quant(stem.text + at))
            continue;
        const size_t end = at + strcspn(stem.text + at, "-./");
        if (at >= 3 && !strncasecmp(stem.text + at - 3, "UD-", 3) &&
            starts_a_word(stem.text, at - 3))
            at -= 3;
        memcpy(label.text, stem.text + at, end - at);
        break;
    }
    return label;
}

bool quant_is_model(const char *name)
{
    unsigned part = 1;
    size_t stem_length;
    if (!file_has_suffix(name, ".gguf") || strcasestr(name, "mmproj"))
        return false;
    quant_count_parts(name, &part, &stem_length);
    /* Some models say in their name that they were made with an importance matrix. */
    return part == 1 && (!strcasestr(name, "imatrix") || label_of(name).text[0]);
}

static bool is_mtp_head(const char *name)
{
    return !strncmp(file_base_name(name), "mtp-", strlen("mtp-"));
}

static bool has_only_heads(const hub_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        if (quant_is_model(listing->files[i].name) && !is_mtp_head(listing->files[i].name))
            return false;
    return true;
}

/* Counts the models that answer to `quant`, or all of them for NULL, and gives the last. As in a
 * folder, a separate MTP head does not count beside a model. */
static size_t find_models(const hub_listing *listing, const char *quant, const hub_file **out)
{
    const bool heads_count = has_only_heads(listing);
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->files[i].name;
        if (quant_is_model(name) && (heads_count || !is_mtp_head(name)) &&
            (!quant || !strcasecmp(quant, label_of(name).text))) {
            *out = &listing->files[i];
            count++;
        }
    }
    return count;
}

static const hub_file *find_by_path(const hub_listing *listing, const char *path)
{
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->files[i].name;
        if (quant_is_model(name) && (!strcmp(path, name) || !strcmp(path, stem_of(name).text)))
            return &listing->files[i];
    }
    return NULL;
}

quant_text quant_name(const hub_listing *listing, const hub_file *model)
{
    const quant_text label = label_of(model->name);
    const hub_file *found = NULL;
    const bool distinct =
        label.text[0] && find_models(listing, label.text, &found) == 1 && found == model;
    return distinct ? label : stem_of(model->name);
}

static weir_status list_choices(const hub_listing *listing, const char *problem, weir_error *why)
{
    enum { MAX_LENGTH = 700 }; /* leaves room in a weir_error for the rest */
    strbuf choices = {0};
    for (size_t i = 0; i < listing->count; i++) {
        if (!quant_is_model(listing->files[i].name))
            continue;
        if (choices.length > MAX_LENGTH) {
            strbuf_append_text(&choices, " and more");
            break;
        }
        strbuf_printf(&choices, "%s%s", choices.length ? ", " : "",
                      quant_name(listing, &listing->files[i]).text);
    }
    status_write(why, "%s; write owner/name:QUANT with one of\n%s", problem,
                 choices.bytes ? choices.bytes : "");
    strbuf_free(&choices);
    return WEIR_BAD_ARGUMENT;
}

weir_status quant_choose(const hub_listing *listing, const char *quant, const hub_file **out,
                         weir_error *why)
{
    const size_t n_models = find_models(listing, NULL, out);
    if (!n_models)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "has no GGUF model; leave out :QUANT, or name a GGUF repository");
    if (!quant)
        return n_models == 1 || find_models(listing, default_quant, out) == 1
                   ? WEIR_OK
                   : list_choices(listing, "has several quants", why);
    *out = find_by_path(listing, quant);
    const size_t n_matches = *out ? 1 : find_models(listing, quant, out);
    if (n_matches == 1)
        return WEIR_OK;
    return list_choices(listing, n_matches ? "several files have that quant" : "no such quant",
                        why);
}
