#include "checkpoint/adapters/adapter.h"

#include <fnmatch.h>
#include <string.h>

#include "architectures/module_names.h"
#include "base/text.h"
#include "checkpoint/adapters/install.h"
#include "checkpoint/adapters/kinds.h"
#include "formats/containers/pytorch.h"
#include "formats/containers/safetensors.h"
#include "formats/layouts/gguf/tensors.h"

#define CONFIG "adapter_config.json"

typedef struct {
    const char *name, *file;
    TensorNaming dialect; /* whose names it has */
    bool (*merge)(Merge *merge);
} Kind;

enum { PEFT, MLX, GGUF, IMAGE };
static const Kind kinds[] = {
    [PEFT] = {.name = "peft", .file = "adapter_model.safetensors", .dialect = DIALECT_ORIGINAL, .merge = peft_merge},
    [MLX] = {.name = "mlx-lora", .file = "adapters.safetensors", .dialect = DIALECT_MLX, .merge = mlx_lora_merge},
    [GGUF] = {.name = "gguf-lora", .dialect = DIALECT_GGUF, .merge = gguf_lora_merge},
    [IMAGE] = {.name = "image-lora",
               .file = "pytorch_lora_weights.safetensors",
               .dialect = DIALECT_ORIGINAL,
               .merge = image_lora_merge},
};

static bool is_candidate(const Folder *folder, const char *name)
{
    if (folder_has(folder, CONFIG))
        return !strcmp(name, kinds[PEFT].file) || !strcmp(name, kinds[MLX].file);
    return text_ends_with(name, ".gguf") || !strcmp(name, kinds[IMAGE].file);
}

static const char *choose_file(const Location *location, Error *err)
{
    const Folder *folder = location->folder;
    if (location->file && strcmp(location->file, CONFIG))
        return location->file;
    const char *chosen = NULL;
    list_each (const char, name, &folder->names) {
        if (!is_candidate(folder, name))
            continue;
        if (chosen)
            return as_null(fail_as(err, ERROR_MISUSE, "it has both %s and %s; name one", chosen, name));
        chosen = name;
    }
    if (chosen)
        return chosen;
    if (folder_has(folder, "adapter_model.bin"))
        return "adapter_model.bin";
    if (folder_has(folder, kinds[IMAGE].file))
        return kinds[IMAGE].file;
    return as_null(fail_as(err, ERROR_NOT_FOUND,
                           "no adapter found; expected " CONFIG " beside %s or %s, or %s, or one GGUF file",
                           kinds[PEFT].file, kinds[MLX].file, kinds[IMAGE].file));
}

static bool read_gguf(Model *adapter, const Source *source, Store *store, Error *err)
{
    const GgufHeader *header = gguf_read_header(source, &adapter->arena, err);
    if (!header)
        return false;
    adapter->format = kinds[GGUF].name;
    adapter->metadata = header->metadata.shown;
    adapter->has_foreign_names = true;
    return gguf_add_arrays(store, header, &adapter->arena, err) &&
           gguf_add_tensors(adapter, store, &header->metadata, err);
}

/* The files of PEFT and mlx-lm have no scale without their config, so they must not pass for an image LoRA. */
static bool is_image_lora(const Model *adapter, const Source *source)
{
    bool has_comfyui_names = false;
    bool has_peft_names = false;
    list_each (const Tensor, tensor, &adapter->tensors) {
        has_comfyui_names |= text_starts_with(tensor->name, "diffusion_model.");
        has_peft_names |= text_starts_with(tensor->name, "base_model.model.");
    }
    if (has_peft_names || has_comfyui_names)
        return !has_peft_names;
    const char *file = text_after_last(source->path, '/');
    return !folder_has(adapter->folder, CONFIG) && !text_starts_with(file, "adapter_model.") &&
           !text_starts_with(file, kinds[MLX].file);
}

static bool add_arrays(Model *adapter, const Source *source, Store *store, Error *err)
{
    bool is_pytorch;
    if (!pytorch_sniff(source, &is_pytorch, err))
        return false;
    if (is_pytorch || text_ends_with(source->path, ".bin"))
        return pytorch_add_file(store, source, &adapter->arena, err);
    return safetensors_add_file(store, source, &adapter->arena, err);
}

static bool read_arrays(Model *adapter, const Source *source, Store *store, Error *err)
{
    if (!add_arrays(adapter, source, store, err) || !model_add_rest(adapter, store, err))
        return false;
    if (is_image_lora(adapter, source)) {
        adapter->format = kinds[IMAGE].name;
        /* Such a file often lies among unrelated ones, which must not become side files. */
        adapter->has_foreign_names = true;
        return true;
    }
    if (!folder_has(adapter->folder, CONFIG))
        return fail_as(err, ERROR_NOT_FOUND, "there is no " CONFIG ", which has the adapter's scale");
    json_t *config = folder_json(adapter->folder, CONFIG, &adapter->arena, err);
    adapter->metadata = config;
    const bool is_mlx = json_member(config, "lora_parameters") || json_member(config, "fine_tune_type") ||
                        (!json_member(config, "peft_type") && text_ends_with(source->path, kinds[MLX].file));
    adapter->format = kinds[is_mlx ? MLX : PEFT].name;
    return config;
}

static bool read_tensors(Model *adapter, const Location *location, Error *err)
{
    const char *file = choose_file(location, err);
    if (!file)
        return false;
    const Source *source = folder_source(location->folder, file, CONTENT_PARSED, &adapter->arena, err);
    bool is_gguf;
    if (!source || !gguf_sniff(source, &is_gguf, err))
        return false;
    Store store = {0};
    const bool is_read = is_gguf || text_ends_with(file, ".gguf") ? read_gguf(adapter, source, &store, err)
                                                                  : read_arrays(adapter, source, &store, err);
    if (!is_read)
        return false;
    if (!adapter->tensors.count)
        return fail_file(err, ERROR_DAMAGED, "%s has no tensors", source->path);
    return true;
}

static const Model *open_tensors(Location *location, Error *err)
{
    const Folder *folder = location->folder;
    Model *adapter = model_create(folder->open_state, folder, location->arena, err);
    if (adapter && read_tensors(adapter, location, err))
        return adapter;
    if (!err->names_file)
        error_prefix_file(err, "%s", folder->path);
    return NULL;
}

static bool brings_tokens(const Model *adapter)
{
    static const char rows[] = "?(*.)@(" TOKEN_EMBEDDING_NAMES ").?(*.)@(weight|trainable_tokens_delta)";
    list_each (const Tensor, tensor, &adapter->tensors) {
        if (!strstr(tensor->name, "lora_") && !fnmatch(rows, tensor->name, FNM_EXTMATCH))
            return true;
    }
    return false;
}

const AppliedAdapter *adapter_open(Location *location, double strength, Error *err)
{
    const Model *model = open_tensors(location, err);
    if (!model)
        return NULL;
    const AppliedAdapter adapter = {.model = model, .strength = strength, .brings_tokens = brings_tokens(model)};
    return arena_copy(location->arena, &adapter, sizeof adapter, err);
}

static const char *path_of(const Model *adapter)
{
    return ((const Tensor *)adapter->tensors.items[0])->source->path;
}

static const Kind *kind_of(const Model *adapter)
{
    const Kind *kind = kinds;
    while (strcmp(kind->name, adapter->format))
        kind++;
    return kind;
}

static bool is_in_own_terms(const Model *model, const Model *adapter)
{
    return model->dialect != DIALECT_ORIGINAL && model->dialect == kind_of(adapter)->dialect;
}

/* A merge takes care of the rotations that the model knows. */
static bool has_unknown_transform(const Model *model)
{
    return model_has_warning(model, "transformed_weights") && !model->rotations.count;
}

/* An adapter that was trained on the original model saw other columns than such a model has. */
static bool warn_of_changed_base(Model *model, Error *err)
{
    const bool is_changed = !strcmp(model->format, "awq") || has_unknown_transform(model);
    if (!is_changed)
        return true;
    return model_warn(model, err, "doubtful_adapter",
                      "the quantizer rescaled or rotated this model's columns, so the merge is right only "
                      "if the adapter was trained on the quantized model, and not on its original");
}

/* The GGUF files of image models keep the names and the order of rows. llama.cpp's all have token_embd. */
static bool stores_original_names(const Model *model)
{
    if (model->dialect == DIALECT_GGUF)
        return !names_get(&model->by_name, "token_embd.weight");
    return model->dialect == DIALECT_ORIGINAL || model->dialect == DIALECT_LINEAR;
}

static bool check_base(const Merge *merge)
{
    const Model *model = merge->model;
    if (model->components.count)
        return fail_as(merge->err, ERROR_MISUSE, "the model has components; name the subfolder of one as the source");
    if (model->dialect == DIALECT_GGUF && has_unknown_transform(model))
        return fail_as(merge->err, ERROR_UNSUPPORTED, "it is for weights that are not rotated, but %s",
                       model->checkpoint_error);
    if (is_in_own_terms(model, merge->adapter))
        return true;
    if (kind_of(merge->adapter) == &kinds[GGUF])
        return fail_as(merge->err, ERROR_MISUSE, "it is llama.cpp's, and the model is %s; expected gguf",
                       model->format);
    if (model->checkpoint || stores_original_names(model))
        return true;
    return fail_as(merge->err, ERROR_UNSUPPORTED, "it has the original model's names, and there is no checkpoint: %s",
                   model->checkpoint_error);
}

/* Only one tokenizer can be shown, and qfs does not compare them. */
static bool warn_of_rival_tokenizers(Model *model, Error *err)
{
    const Model *earlier = NULL;
    list_each (const AppliedAdapter, adapter, &model->adapters) {
        if (!adapter->brings_tokens)
            continue;
        if (earlier)
            return model_warn(model, err, "doubtful_tokenizer",
                              "both %s and %s have rows of the embedding, and the checkpoint has one tokenizer; it is "
                              "right only if they were trained with the same tokens",
                              path_of(earlier), path_of(adapter->model));
        if (folder_has(adapter->model->folder, "tokenizer_config.json") ||
            folder_has(adapter->model->folder, "tokenizer.json"))
            earlier = adapter->model;
    }
    return true;
}

/* `common` has what all merges of the model share. */
static bool merge_one(const Merge *common, const AppliedAdapter *adapter)
{
    Merge merge = *common;
    merge.adapter = adapter->model;
    merge.settings = adapter->model->metadata;
    merge.strength = adapter->strength;
    if (!check_base(&merge) || !merge_start(&merge))
        return false;
    if (!kind_of(merge.adapter)->merge(&merge) || !merge_install(&merge))
        return false;
    if (!warn_of_changed_base(merge.model, merge.err))
        return false;
    if (json_array_extend(merge.model->warnings, merge.adapter->warnings))
        return fail_memory(merge.err);
    return true;
}

/* Merges the adapters that are in the model's own terms, or the others. */
static bool merge_all(Model *model, bool in_own_terms, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(&model->arena);
    MergeHistory history = {0};
    const Merge common = {
        .model = model,
        .history = &history,
        .checkpoint = model->checkpoint,
        .scratch = &scratch,
        .arena = &model->arena,
        .err = err,
    };
    const Model *last = NULL;
    list_each (const AppliedAdapter, adapter, &model->adapters) {
        if (is_in_own_terms(model, adapter->model) != in_own_terms)
            continue;
        last = adapter->model;
        if (!merge_one(&common, adapter))
            return fail_in_file(err, "adapter: %s", path_of(last));
    }
    if (last && !merge_carry_back(&common))
        return fail_in_file(err, "adapter: %s", path_of(last));
    return true;
}

static bool check_order(const Model *model, Error *err)
{
    const Model *translated = NULL;
    list_each (const AppliedAdapter, adapter, &model->adapters) {
        if (!is_in_own_terms(model, adapter->model))
            translated = adapter->model;
        else if (translated)
            return fail_file(
                err, ERROR_UNSUPPORTED,
                "adapter: %s has this %s model's own names, so it cannot be merged after %s, which has the "
                "original's; give it first",
                path_of(adapter->model), model->format, path_of(translated));
    }
    return true;
}

bool adapter_merge_as_stored(Model *model, Error *err)
{
    return check_order(model, err) && merge_all(model, true, err);
}

bool adapter_merge_in_checkpoint(Model *model, Error *err)
{
    return merge_all(model, false, err) && warn_of_rival_tokenizers(model, err);
}
