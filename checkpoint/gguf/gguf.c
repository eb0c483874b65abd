/* A GGUF model, and its vision file if it has one, as a Hugging Face checkpoint. */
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

static bool start_language(Translation *language, const json_t *base)
{
    const json_t *own_base = json_member(base, "text_config");
    if (!gguf_start_translation(language) || !gguf_apply_dialects(language) || !gguf_undo_rotations(language))
        return false;
    return json_put(language->facts, "has_vision", json_boolean(language->model->projector), language->err) &&
           gguf_choose_mapping(language, own_base ? own_base : base) && gguf_configure(language);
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

static bool translate_vision(Translation *vision, Translation *language, const json_t *base)
{
    Error *err = vision->err;
    int64_t hidden;
    if (!formula_integer(language, "hidden", 1, MAX_SETTING, &hidden) || !gguf_start_translation(vision) ||
        !json_put(vision->facts, "language_name", json_string(language->gguf_name), err) ||
        !json_put(vision->facts, "language_hidden", json_integer(hidden), err) ||
        !gguf_choose_mapping(vision, language->base ? base : NULL) || !gguf_configure(vision))
        return false;
    json_t *preprocessor = json_keep(vision->checkpoint->arena, json_object(), err);
    const CheckpointFile file = {"preprocessor_config.json", NULL, write_json, preprocessor};
    return preprocessor && gguf_apply_settings(vision, vision->mapping->language.preprocessor, preprocessor) &&
           checkpoint_add_file(vision->checkpoint, &file, err) && finish(vision, &(LanguagePart){NULL, "", ""}) &&
           (!json_array_extend(vision->model->warnings, vision->file->warnings) || fail_memory(err));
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
    Translation language = {model, model, checkpoint, .scratch = &scratch, .err = err};
    Translation vision = {model->projector, model, checkpoint, .scratch = &scratch, .err = err};
    const json_t *base = model->base ? model->base->config : NULL;
    if (!start_language(&language, base))
        return false;
    if (model->projector && !translate_vision(&vision, &language, base))
        return fail_in(err, "%s", model->projector->folder->chosen);
    const LanguagePart part = model->projector ? vision.mapping->language : (LanguagePart){NULL, "", ""};
    if (!gguf_apply_settings(&language, part.settings, language.config) || !gguf_finish_rope(&language) ||
        !finish(&language, &part) ||
        (model->projector && !nest_language(vision.config, language.config, part.model_type, err)))
        return false;
    if (!gguf_warn_of_left_out(&language))
        return false;
    checkpoint->config = model->projector ? vision.config : language.config;
    checkpoint->weights_stem = "model";
    const int64_t context = json_integer_value(json_member(language.settings, "context_length"));
    return checkpoint->has_tokenizer ||
           gguf_add_tokenizer(model, checkpoint, context, language.default_pretokenizer, err);
}
