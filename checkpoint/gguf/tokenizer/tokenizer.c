#include "checkpoint/gguf/tokenizer/tokenizer.h"

#include "checkpoint/gguf/tokenizer/writer.h"

static char *generate_tokenizer(const void *context, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Tokens tokens;
    return tokens_load(context, &tokens, &scratch, err) ? tokenizer_write(&tokens, err) : NULL;
}

/* One template is a string, and several are a list with names. */
static bool put_chat_templates(json_t *config, const GgufMetadata *metadata, Error *err)
{
    AUTO_JSON json_t *templates = tokens_read_chat_templates(metadata, err);
    if (!templates)
        return false;
    if (!json_array_size(templates))
        return true;
    json_t *only = json_array_size(templates) == 1 ? json_object_get(json_array_get(templates, 0), "template") : NULL;
    return json_put(config, "chat_template", json_incref(only ? only : templates), err);
}

static bool put_special_tokens(json_t *config, const Tokens *tokens, Error *err)
{
    static const char *const names[ROLE_COUNT] = {"bos_token", "eos_token", "unk_token",
                                                  "pad_token", "sep_token", "mask_token"};
    const Vocabulary *vocabulary = tokens->vocabulary;
    const bool is_bert = vocabulary->kind == VOCABULARY_WORDPIECE;
    for (Role role = is_bert ? ROLE_UNKNOWN : ROLE_BOS; role < ROLE_COUNT; role++) {
        const bool is_optional = role >= ROLE_SEPARATOR;
        if (is_optional && tokens->ids[role] < 0)
            continue;
        if (!json_put(config, names[role], tokens_of_role(tokens, role), err))
            return false;
    }
    /* An encoder gets no add_bos_token and add_eos_token, from which transformers would make a decoder's template. */
    if (is_bert || vocabulary_is_roberta(vocabulary))
        return json_put(config, "cls_token", tokens_of_role(tokens, ROLE_BOS), err);
    return json_put(config, "add_bos_token", json_boolean(vocabulary->adds_bos), err) &&
           json_put(config, "add_eos_token", json_boolean(vocabulary->adds_eos), err);
}

static char *generate_config(const void *context, Error *err)
{
    const Vocabulary *vocabulary = context;
    AUTO_ARENA Arena scratch = {0};
    AUTO_JSON json_t *config =
        json_pack("{ss s[ss*s] sb}", "tokenizer_class", "PreTrainedTokenizerFast", "model_input_names", "input_ids",
                  vocabulary->kind == VOCABULARY_WORDPIECE ? "token_type_ids" : NULL, "attention_mask",
                  "clean_up_tokenization_spaces", false);
    if (vocabulary->context_length > 0 &&
        !json_put(config, "model_max_length", json_integer(vocabulary->context_length), err))
        return NULL;
    Tokens tokens;
    if (!tokens_load(vocabulary, &tokens, &scratch, err))
        return NULL;
    if (!put_special_tokens(config, &tokens, err) || !put_chat_templates(config, vocabulary->metadata, err))
        return NULL;
    return json_write(config, 2, err);
}

/* From an original without tokenizer.model, the converter gives all tokens one score. */
static bool check_scores(Model *model, const Vocabulary *vocabulary, Error *err)
{
    AUTO_CURSOR Cursor types = {.span = vocabulary->types.span, .err = err};
    AUTO_CURSOR Cursor scores = {.span = vocabulary->scores.span, .err = err};
    uint64_t seen = 0;
    float first = 0;
    for (uint64_t id = 0; id < vocabulary->scores.count && !types.failed && !scores.failed; id++) {
        const float score = vocabulary_next_score(vocabulary, &scores);
        if (cursor_u32(&types) != TOKEN_NORMAL)
            continue;
        if (!seen)
            first = score;
        seen++;
        if (score != first)
            return !scores.failed;
    }
    if (types.failed || scores.failed)
        return false;
    if (seen < 2)
        return true;
    return model_warn(model, err, "doubtful_tokenizer",
                      "every token has the score %g, so the checkpoint's tokenizer may split words otherwise "
                      "than the original's; -o base=PATH supplies that",
                      first);
}

bool gguf_add_tokenizer(Model *model, Checkpoint *checkpoint, int64_t context_length, const char *default_pretokenizer,
                        Error *err)
{
    Vocabulary *vocabulary = arena_new(checkpoint->arena, Vocabulary, err);
    if (!vocabulary)
        return false;
    Error reason;
    if (!vocabulary_describe(model->dialect_context, default_pretokenizer, vocabulary, &reason))
        return error_is_lasting(&reason, err) &&
               model_warn(model, err, "no_tokenizer",
                          "the checkpoint has no tokenizer: %s; -o base=PATH supplies the original model's",
                          reason.text);
    vocabulary->context_length = context_length;
    if (!check_scores(model, vocabulary, err))
        return false;
    const CheckpointFile tokenizer = {.name = "tokenizer.json", .generate = generate_tokenizer, .context = vocabulary};
    const CheckpointFile config = {.name = "tokenizer_config.json", .generate = generate_config, .context = vocabulary};
    return checkpoint_add_file(checkpoint, &tokenizer, err) && checkpoint_add_file(checkpoint, &config, err);
}
