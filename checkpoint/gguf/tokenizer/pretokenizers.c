#include "checkpoint/gguf/tokenizer/pretokenizers.h"

#include <stdio.h>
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
#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|\\s+(?!\\S)|\\s+"
#define DEEPSEEK_SCRIPTS "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
#define DEEPSEEK3_WORDS                                                                                                \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES
#define KIMI_UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define THOUSANDS "\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))"
#define AFMOE_SCRIPTS                                                                                                  \
    "[\u1000-\u109f\u0e40-\u0eff\u1100-\u11ff\u1780-\u17ff\u2f00-\u2fdf\u3040-\u30ff\u3400-\u4dbf\u4e00-\ufaff\uff65-" \
    "\uff9f]+"

static const Pretokenizer pretokenizers[] = {
    {" gpt-2 phi-2 exaone4 "},
    {" mpt olmo ", .composes = true},
    {" roberta-bpe ", .adds_bos = true, .adds_eos = true},
    {" smollm starcoder refact exaone ", .splits_digits = true},
    {" command-r ", .splits_digits = true, .composes = true},
    {" llama-bpe llama3 llama-v3 lfm2 falcon3 falcon-h1 ",
     {WORDS(THREE_DIGITS)},
     .ignores_merges = true,
     .adds_bos = true},
    {" glm4 glm5 ", {WORDS(THREE_DIGITS)}, .ignores_merges = true},
    {" dbrx smaug-bpe chatglm-bpe ", {WORDS(THREE_DIGITS)}},
    {" qwen2 deepseek-r1-qwen ", {WORDS(ONE_DIGIT)}, .composes = true},
    {" qwen35 ",
     {CONTRACTION "|" LEADER "[\\p{L}\\p{M}]+|" ONE_DIGIT "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES},
     .composes = true},
    {" tekken pixtral ", {CASED_WORDS("", ONE_DIGIT)}, .ignores_merges = true, .adds_bos = true},
    {" gpt-4o llama4 minimax-m2 ", {CASED_WORDS(CONTRACTION "?", THREE_DIGITS)}},
    {" tiny_aya ", {"\\d{1,3}(?=(?:\\d{3})*\\b)", CASED_WORDS(CONTRACTION "?", THREE_DIGITS)}},
    {" falcon ", {"[\\p{P}$+<=>^~|`]+", GPT2_WORDS, "[0-9]{3}"}},
    {" deepseek-coder ", {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_SCRIPTS, ONE_DIGIT}},
    {" deepseek-llm ",
     {"[\\r\\n]", "\\s?[\\p{Lu}\\p{Ll}\\p{Lt}]+", "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
      "\\s+$", DEEPSEEK_SCRIPTS, ONE_DIGIT}},
    {" deepseek-v3 joyai-llm hunyuan-dense ", {THREE_DIGITS, "[\u4e00-\u9fa5\u3040-\u30ff]+", DEEPSEEK3_WORDS}},
    {" afmoe ", {THOUSANDS, AFMOE_SCRIPTS, DEEPSEEK3_WORDS}},
    {" hunyuan ", {WORDS(ONE_DIGIT)}},
    {" laguna ", {"\\n+", WORDS(ONE_DIGIT)}},
    {" seed-coder ", {CONTRACTION "|" LEADER "\\p{L}+|" ONE_DIGIT "|" SYMBOLS "|" SPACES}},
    {" inkling2 ", {CASED_WORDS(CONTRACTION "?", THREE_DIGITS)}, .ignores_merges = true},
    {" kimi-k2 ",
     {"\\p{Han}+|" LEADER KIMI_UPPER "*" KIMI_LOWER "+" CONTRACTION "?|" LEADER KIMI_UPPER "+" KIMI_LOWER
      "*" CONTRACTION "?|" THREE_DIGITS "|" SYMBOLS "[\\r\\n]*|" SPACES}},
};

const Pretokenizer *pretokenizer_named(const char *name)
{
    char word[64];
    if (strchr(name, ' ') || snprintf(word, sizeof word, " %s ", name) >= (int)sizeof word)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(pretokenizers); i++) {
        if (strstr(pretokenizers[i].names, word))
            return &pretokenizers[i];
    }
    return NULL;
}

json_t *pretokenizer_to_json(const Pretokenizer *pretokenizer)
{
    const char *const *patterns = pretokenizer->patterns;
    AUTO_JSON json_t *to_bytes = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                                           "trim_offsets", true, "use_regex", !patterns[0]);
    if (!patterns[0] && !pretokenizer->splits_digits)
        return json_incref(to_bytes);
    AUTO_JSON json_t *steps = pretokenizer->splits_digits
                                  ? json_pack("[{ss sb}]", "type", "Digits", "individual_digits", true)
                                  : json_array();
    for (size_t i = 0; i < MAX_PATTERNS && patterns[i]; i++) {
        if (json_array_append_new(steps, json_pack("{ss s{ss} ss sb}", "type", "Split", "pattern", "Regex", patterns[i],
                                                   "behavior", "Isolated", "invert", false)))
            return NULL;
    }
    if (json_array_append(steps, to_bytes))
        return NULL;
    return json_pack("{ss sO}", "type", "Sequence", "pretokenizers", steps);
}
