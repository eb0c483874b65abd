#include "checkpoint/gguf/pretokenizers.h"

#include <string.h>

#include "base/arith.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEADER "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(digits) CONTRACTION "|" LEADER "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, digits)                                                                                    \
    LEADER UPPER "*" LOWER "+" ending "|" LEADER UPPER "+" LOWER "*" ending "|" digits "|" SYMBOLS "[\\r\\n/"          \
                 "]*|" SPACES
#define ONE_DIGIT "\\p{N}"
#define THREE_DIGITS "\\p{N}{1,3}"

static const Pretokenizer pretokenizers[] = {
    {"gpt-2"},
    {"smollm", .splits_digits = true},
    {"starcoder", .splits_digits = true},
    {"refact", .splits_digits = true},
    {"llama-bpe", WORDS(THREE_DIGITS), .ignores_merges = true, .adds_bos = true},
    {"llama3", WORDS(THREE_DIGITS), .ignores_merges = true, .adds_bos = true},
    {"llama-v3", WORDS(THREE_DIGITS), .ignores_merges = true, .adds_bos = true},
    {"dbrx", WORDS(THREE_DIGITS)},
    {"smaug-bpe", WORDS(THREE_DIGITS)},
    {"qwen2", WORDS(ONE_DIGIT), .composes = true},
    {"deepseek-r1-qwen", WORDS(ONE_DIGIT), .composes = true},
    {"tekken", CASED_WORDS("", ONE_DIGIT), .ignores_merges = true, .adds_bos = true},
    {"gpt-4o", CASED_WORDS(CONTRACTION "?", THREE_DIGITS)},
};

const Pretokenizer *pretokenizer_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(pretokenizers); i++) {
        if (!strcmp(pretokenizers[i].name, name))
            return &pretokenizers[i];
    }
    return NULL;
}

json_t *pretokenizer_to_json(const Pretokenizer *pretokenizer)
{
    json_t *to_bytes = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false, "trim_offsets", true,
                                 "use_regex", !pretokenizer->pattern);
    if (!pretokenizer->pattern && !pretokenizer->splits_digits)
        return to_bytes;
    json_t *split = pretokenizer->splits_digits
                        ? json_pack("{ss sb}", "type", "Digits", "individual_digits", true)
                        : json_pack("{ss s{ss} ss sb}", "type", "Split", "pattern", "Regex", pretokenizer->pattern,
                                    "behavior", "Isolated", "invert", false);
    return json_pack("{ss s[oo]}", "type", "Sequence", "pretokenizers", split, to_bytes);
}
