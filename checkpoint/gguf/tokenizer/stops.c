/* The converter records one EOS, and llama.cpp knows the rest by their text. */
#include "checkpoint/gguf/tokenizer/stops.h"

#include <string.h>

#include "base/arith.h"
#include "checkpoint/gguf/tokenizer/vocabulary.h"

static const char *const keys[] = {
    "tokenizer.ggml.eot_token_id",     "tokenizer.ggml.eom_token_id",     "tokenizer.ggml.fim_pad_token_id",
    "tokenizer.ggml.fim_rep_token_id", "tokenizer.ggml.fim_sep_token_id",
};

enum { END, RETURN, CALL, CALLS, FLUSH };
// clang-format off
static const char *const texts[] = {
    [END] = "<|end|>", [RETURN] = "<|return|>", [CALL] = "<|call|>", [CALLS] = "<|calls|>", [FLUSH] = "<|flush|>",
    /* These end a turn. */
    "<end_of_turn>", "<turn|>", "<|tool_response>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<EOT>",
    "_<EOT>", "[EOT]", "[e~[", "<end_of_utterance>",
    /* These end a text. "</s>" is missing, since it is plain HTML in the vocabularies where it is not the EOS. */
    "<|endoftext|>", "<|end_of_text|>", "<eos>", "[EOS]", "<｜end▁of▁sentence｜>",
    /* These end a file of code. */
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<reponame>",
    "<|file_sep|>",
};
// clang-format on

bool gguf_is_stop_text(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (!strcmp(text, texts[i]))
            return true;
    }
    return false;
}

static bool add_stop(json_t *stops, int64_t id, int64_t limit, Error *err)
{
    for (size_t i = 0; i < json_array_size(stops); i++) {
        if (json_integer_value(json_array_get(stops, i)) == id)
            return true;
    }
    if (id < 0 || id >= limit)
        return true;
    return json_push(stops, json_integer(id), err);
}

/* Ollama's converter keeps the list of the original's generation config. */
static bool add_listed_stops(json_t *stops, const GgufMetadata *metadata, int64_t limit, Error *err)
{
    const json_t *listed = json_member(metadata->shown, "tokenizer.ggml.eos_token_ids");
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *id = json_array_get(listed, i);
        if (json_is_integer(id) && !add_stop(stops, json_integer_value(id), limit, err))
            return false;
    }
    return true;
}

json_t *gguf_stop_token_ids(const GgufMetadata *metadata, int64_t limit, Error *err)
{
    AUTO_JSON json_t *stops = json_array();
    int64_t ids[COUNT_OF(texts)];
    if (!vocabulary_find(metadata, texts, COUNT_OF(texts), ids, err) ||
        !add_stop(stops, vocabulary_role_id(metadata, ROLE_EOS), limit, err))
        return NULL;
    if (!add_listed_stops(stops, metadata, limit, err))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *id = json_member(metadata->shown, keys[i]);
        if (json_is_integer(id) && !add_stop(stops, json_integer_value(id), limit, err))
            return NULL;
    }
    /* In gpt-oss and its kin, <|end|> ends only one message of a turn. */
    if ((ids[RETURN] >= 0 || ids[FLUSH] >= 0) && (ids[CALL] >= 0 || ids[CALLS] >= 0))
        ids[END] = -1;
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        if (!add_stop(stops, ids[i], limit, err))
            return NULL;
    }
    const size_t count = json_array_size(stops);
    if (!count)
        return json_null();
    return json_incref(count == 1 ? json_array_get(stops, 0) : stops);
}
