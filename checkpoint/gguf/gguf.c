#include "checkpoint/gguf/gguf.h"

#include "checkpoint/gguf/config.h"
#include "checkpoint/gguf/dialects.h"
#include "checkpoint/gguf/evaluator.h"
#include "checkpoint/gguf/rope.h"
#include "checkpoint/gguf/rotation.h"
#include "checkpoint/gguf/rules.h"
#include "checkpoint/gguf/settings.h"
#include "checkpoint/gguf/stored.h"
#include "checkpoint/gguf/tokenizer/tokenizer.h"

/* With this, the rules' names stay as they are. */
static const LanguagePart not_nested = {.old_prefix = "", .prefix = ""};

static bool start_language(Translation *language, const json_t *base)
{
    const json_t *text_config = json_member(base, "text_config");
    if (!gguf_start_translation(language))
        return false;
    if (!gguf_apply_dialects(language) || !gguf_undo_rotations(language))
        return false;
    if (!json_put(language->facts, "has_vision", json_boolean(language->model->projector), language->err))
        return false;
    if (!gguf_choose_mapping(language, text_config ? text_config : base))
        return false;
    return gguf_configure(language);
}

static bool finish(Translation *translation, const LanguagePart *part)
{
    if (!gguf_apply_rules(translation, part->old_prefix, part->prefix))
        return false;
    if (!gguf_check_settings_taken(translation))
        return false;
    int64_t layers;
    int64_t predicting;
    if (!formula_integer(translation, "layers", 1, MAX_LAYERS, &layers))
        return false;
    if (!formula_integer(translation, "whole(nextn_predict_layers, 0)", 0, MAX_LAYERS, &predicting))
        return false;
    return gguf_check_tensors_taken(translation, layers, predicting);
}

static char *write_json(const void *context, Error *err)
{
    return json_write(context, 2, err);
}

static bool add_preprocessor_config(Translation *vision)
{
    json_t *config = json_keep(vision->checkpoint->arena, json_object(), vision->err);
    if (!config || !gguf_apply_settings(vision, vision->mapping->language.preprocessor, config))
        return false;
    const CheckpointFile file = {.name = "preprocessor_config.json", .generate = write_json, .context = config};
    return checkpoint_add_file(vision->checkpoint, &file, vision->err);
}

static bool translate_vision(Translation *vision, Translation *language, const json_t *base)
{
    Error *err = vision->err;
    int64_t hidden;
    if (!formula_integer(language, "hidden", 1, MAX_SETTING, &hidden))
        return false;
    if (!gguf_start_translation(vision))
        return false;
    if (!json_put(vision->facts, "language_name", json_string(language->gguf_name), err))
        return false;
    if (!json_put(vision->facts, "language_hidden", json_integer(hidden), err))
        return false;
    if (!gguf_choose_mapping(vision, language->base ? base : NULL) || !gguf_configure(vision))
        return false;
    if (!add_preprocessor_config(vision) || !finish(vision, &not_nested))
        return false;
    if (json_array_extend(vision->model->warnings, vision->file->warnings))
        return fail_memory(err);
    return true;
}

static bool nest_language(json_t *config, json_t *text, const char *model_type, Error *err)
{
    static const char *const shared[] = {"tie_word_embeddings", "bos_token_id", "eos_token_id", "pad_token_id"};
    for (size_t i = 0; i < COUNT_OF(shared); i++) {
        if (!json_put(config, shared[i], json_incref(json_object_get(text, shared[i])), err))
            return false;
    }
    json_object_del(text, "architectures");
    return json_put(text, "model_type", json_string(model_type), err) &&
           json_put(config, "text_config", json_incref(text), err);
}

bool gguf_translate(Model *model, Checkpoint *checkpoint, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Translation language = {.file = model, .model = model, .checkpoint = checkpoint, .scratch = &scratch, .err = err};
    Translation vision = {
        .file = model->projector,
        .model = model,
        .checkpoint = checkpoint,
        .scratch = &scratch,
        .err = err,
    };
    const json_t *base = model->base ? model->base->config : NULL;
    if (!start_language(&language, base))
        return false;
    if (model->projector && !translate_vision(&vision, &language, base))
        return fail_in(err, "%s", model->projector->folder->chosen);
    const LanguagePart part = model->projector ? vision.mapping->language : not_nested;
    if (!gguf_apply_settings(&language, part.settings, language.config))
        return false;
    if (!gguf_finish_rope(&language) || !finish(&language, &part))
        return false;
    if (model->projector && !nest_language(vision.config, language.config, part.model_type, err))
        return false;
    if (!gguf_warn_of_left_out(&language))
        return false;
    checkpoint->config = model->projector ? vision.config : language.config;
    checkpoint->weights_stem = "model";
    if (checkpoint->has_tokenizer)
        return true;
    const int64_t context = json_integer_value(json_member(language.settings, "context_length"));
    return gguf_add_tokenizer(model, checkpoint, context, language.default_pretokenizer, err);
}
