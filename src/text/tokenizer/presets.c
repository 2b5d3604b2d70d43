/* A GGUF names its pre-tokenizer and leaves out the steps. These are the steps of the
 * tokenizer.json behind each name, so that both files of a model give the same ids. */
#include <string.h>

#include "base/size.h"
#include "text/tokenizer/parts.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define LLAMA3_WORDS CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" BLANKS
#define QWEN2_WORDS CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" BLANKS
#define QWEN35_WORDS                                                                               \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS

/* Words that end where lower case turns to upper. */
#define CASED_WORDS(upper, lower, tail)                                                            \
    LEAD upper "*" lower "+" tail "|" LEAD upper "+" lower "*" tail
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define TEKKEN_WORDS CASED_WORDS(UPPER, LOWER, "") "|\\p{N}|" SYMBOLS "[\\r\\n/]*|" BLANKS
#define GPT4O_WORDS                                                                                \
    CASED_WORDS(UPPER, LOWER, CONTRACTION "?") "|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|" BLANKS

#define UPPER_NOT_HAN "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define LOWER_NOT_HAN "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_WORDS                                                                                 \
    "\\p{Han}+|" CASED_WORDS(UPPER_NOT_HAN, LOWER_NOT_HAN,                                         \
                             CONTRACTION "?") "|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" BLANKS

#define DEEPSEEK_CJK "[\\x{4E00}-\\x{9FA5}\\x{800}-\\x{4E00}\\x{AC00}-\\x{D7FF}]+"
#define DEEPSEEK_LLM_LETTERS                                                                       \
    "\\s?[A-Za-z\\x{B5}\\x{C0}-\\x{D6}\\x{D8}-\\x{F6}\\x{F8}-\\x{1BA}\\x{1BC}-\\x{1BF}"            \
    "\\x{1C4}-\\x{293}\\x{295}-\\x{2AF}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37B}-\\x{37D}"         \
    "\\x{37F}\\x{386}\\x{388}-\\x{38A}\\x{38C}\\x{38E}-\\x{3A1}\\x{3A3}-\\x{3F5}"                  \
    "\\x{3F7}-\\x{481}\\x{48A}-\\x{52F}\\x{531}-\\x{556}\\x{10A0}-\\x{10C5}\\x{13A0}-\\x{13F5}"    \
    "\\x{13F8}-\\x{13FD}\\x{1C90}-\\x{1CBA}\\x{1CBD}-\\x{1CBF}\\x{1D00}-\\x{1D2B}"                 \
    "\\x{1D6B}-\\x{1D77}\\x{1D79}-\\x{1D9A}\\x{1E00}-\\x{1F15}\\x{1F18}-\\x{1F1D}"                 \
    "\\x{1F20}-\\x{1F45}\\x{1F48}-\\x{1F4D}\\x{1F50}-\\x{1F57}\\x{1F59}\\x{1F5B}\\x{1F5D}"         \
    "\\x{1F5F}-\\x{1F7D}\\x{1F80}-\\x{1FB4}\\x{1FB6}-\\x{1FBC}\\x{1FBE}\\x{1FC2}-\\x{1FC4}"        \
    "\\x{1FC6}-\\x{1FCC}\\x{1FD0}-\\x{1FD3}\\x{1FD6}-\\x{1FDB}\\x{1FE0}-\\x{1FEC}"                 \
    "\\x{1FF2}-\\x{1FF4}\\x{1FF6}-\\x{1FFC}\\x{2102}\\x{2107}\\x{210A}-\\x{2113}\\x{2115}"         \
    "\\x{2119}-\\x{211D}\\x{2124}\\x{2126}\\x{2128}\\x{212A}-\\x{212D}\\x{212F}-\\x{2134}"         \
    "\\x{2139}\\x{213C}-\\x{213F}\\x{2145}-\\x{2149}\\x{214E}\\x{2183}\\x{2184}"                   \
    "\\x{2C00}-\\x{2C7B}\\x{2C7E}-\\x{2CE4}\\x{2CEB}-\\x{2CEE}\\x{2CF2}\\x{2CF3}"                  \
    "\\x{A640}-\\x{A66D}\\x{A680}-\\x{A69B}\\x{A722}-\\x{A76F}\\x{A771}-\\x{A787}"                 \
    "\\x{A78B}-\\x{A78E}\\x{AB70}-\\x{ABBF}\\x{FB00}-\\x{FB06}\\x{FB13}-\\x{FB17}"                 \
    "\\x{FF21}-\\x{FF3A}\\x{FF41}-\\x{FF5A}\\x{10400}-\\x{1044F}\\x{104B0}-\\x{104D3}"             \
    "\\x{104D8}-\\x{104FB}\\x{10C80}-\\x{10CB2}\\x{10CC0}-\\x{10CF2}\\x{118A0}-\\x{118DF}"         \
    "\\x{1E900}-\\x{1E943}]+"
#define DEEPSEEK_LLM_SYMBOLS                                                                       \
    "\\s?[!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}]+"
#define DEEPSEEK_V3_CJK "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+"
#define DEEPSEEK_V3_WORDS                                                                          \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"                       \
    " ?[\\p{P}\\p{S}]+[\\r\\n]*|" BLANKS

enum { MAX_NAMES = 10, MAX_SPLITS = 6 };

typedef struct {
    const char *names[MAX_NAMES];
    const char *splits[MAX_SPLITS];      /* each isolates its matches */
    const char *byte_splits[MAX_SPLITS]; /* these see the text in the byte-level alphabet */
    bool nfc, ignore_merges, adds_bos;
} preset;

static const preset presets[] = {
    {.names = {"default"},
     .splits = {"[\\p{P}$+<=>^~|]+", SPLITTER_GPT2_WORDS, "\\p{N}+", "[0-9][0-9][0-9]"}},
    {.names = {"gpt-2", "phi-2", "jais", "exaone4", "gigachat", "trillion", "granite-docling"},
     .splits = {SPLITTER_GPT2_WORDS}},
    {.names = {"mpt", "olmo"}, .splits = {SPLITTER_GPT2_WORDS}, .nfc = true},
    {.names = {"starcoder", "refact", "smollm", "codeshell"},
     .splits = {SPLITTER_DIGIT, SPLITTER_GPT2_WORDS}},
    {.names = {"falcon"},
     .splits = {SPLITTER_PUNCTUATION "+", SPLITTER_GPT2_WORDS},
     .byte_splits = {"\\p{N}+", "[0-9][0-9][0-9]"}},
    {.names = {"deepseek-coder"},
     .splits = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, SPLITTER_DIGIT}},
    {.names = {"deepseek-llm"},
     .splits = {"[\\r\\n]", DEEPSEEK_LLM_LETTERS, DEEPSEEK_LLM_SYMBOLS, "\\s+$", DEEPSEEK_CJK,
                "\\p{N}+"}},
    {.names = {"deepseek-v3", "hunyuan-dense"},
     .splits = {"\\p{N}{1,3}", DEEPSEEK_V3_CJK, DEEPSEEK_V3_WORDS}},
    {.names = {"qwen2", "deepseek-r1-qwen"}, .splits = {QWEN2_WORDS}, .nfc = true},
    {.names = {"qwen35"}, .splits = {QWEN35_WORDS}, .nfc = true},
    {.names = {"kolibri", "kolibri1", "stablelm2"}, .splits = {QWEN2_WORDS}},
    {.names = {"llama-bpe", "llama3", "llama-v3"},
     .splits = {LLAMA3_WORDS},
     .ignore_merges = true,
     .adds_bos = true},
    {.names = {"glm4", "chatglm-bpe"}, .splits = {LLAMA3_WORDS}, .ignore_merges = true},
    {.names = {"dbrx", "smaug-bpe"}, .splits = {LLAMA3_WORDS}},
    {.names = {"tekken"}, .splits = {TEKKEN_WORDS}, .ignore_merges = true, .adds_bos = true},
    {.names = {"gpt-4o", "llama4"}, .splits = {GPT4O_WORDS}, .ignore_merges = true},
    {.names = {"kimi-k2"}, .splits = {KIMI_WORDS}, .ignore_merges = true},
};

static const preset *find_preset(const char *name)
{
    for (const preset *row = presets; row < presets + COUNT_OF(presets); row++)
        for (size_t i = 0; i < MAX_NAMES && row->names[i]; i++)
            if (strcmp(row->names[i], name) == 0)
                return row;
    return NULL;
}

static weir_status add_splits(text_splitter *splitter, const char *const *regexes, weir_error *why)
{
    for (size_t i = 0; i < MAX_SPLITS && regexes[i]; i++)
        STATUS_TRY(splitter_add_regex(splitter, regexes[i], SPLIT_ISOLATED, why));
    return WEIR_OK;
}

weir_status tokenizer_apply_preset(text_tokenizer *tokenizer, const char *name, bool *adds_bos,
                                   weir_error *why)
{
    const preset *row = find_preset(name);
    if (!row)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "tokenizer.ggml.pre \"%s\" is not implemented; use the model's "
                           "safetensors folder, whose tokenizer.json gives the steps",
                           name);
    *adds_bos = row->adds_bos;
    tokenizer->model.ignore_merges = row->ignore_merges;
    if (row->nfc)
        STATUS_TRY(normalizer_add(&tokenizer->normalizer, NORMALIZE_NFC, "", 0, why));
    STATUS_TRY(add_splits(&tokenizer->splitter, row->splits, why));
    STATUS_TRY(splitter_add_byte_spelling(&tokenizer->splitter, why));
    return add_splits(&tokenizer->splitter, row->byte_splits, why);
}
