#include "checkpoint/adapters/adapter.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/adapters/install.h"
#include "checkpoint/adapters/kinds.h"
#include "formats/containers/pytorch.h"
#include "formats/containers/safetensors.h"
#include "formats/layouts/gguf/tensors.h"

#define CONFIG "adapter_config.json"

typedef struct {
    const char *name, *file;
    Dialect dialect; /* whose names it has */
    bool (*merge)(Merge *merge);
} Kind;

enum { PEFT, MLX, GGUF };
static const Kind kinds[] = {
    [PEFT] = {"peft", "adapter_model.safetensors", DIALECT_ORIGINAL, peft_merge},
    [MLX] = {"mlx-lora", "adapters.safetensors", DIALECT_MLX, mlx_lora_merge},
    [GGUF] = {"gguf-lora", NULL, DIALECT_GGUF, gguf_lora_merge},
};

static const char *choose_file(const Location *location, Error *err)
{
    const Folder *folder = location->folder;
    if (location->file && strcmp(location->file, CONFIG))
        return location->file;
    const char *chosen = NULL;
    list_each (const char, name, &folder->names) {
        const bool is_candidate = folder_has(folder, CONFIG)
                                      ? !strcmp(name, kinds[PEFT].file) || !strcmp(name, kinds[MLX].file)
                                      : text_ends_with(name, ".gguf");
        if (is_candidate && chosen)
            return as_null(fail_as(err, ERROR_MISUSE, "it has both %s and %s; name one", chosen, name));
        chosen = is_candidate ? name : chosen;
    }
    if (!chosen && folder_has(folder, "adapter_model.bin"))
        return "adapter_model.bin";
    return chosen ? chosen
                  : as_null(fail_as(err, ERROR_NOT_FOUND,
                                    "no adapter found; expected " CONFIG " beside %s or %s, or one GGUF file",
                                    kinds[PEFT].file, kinds[MLX].file));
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

static bool read_arrays(Model *adapter, const Source *source, Store *store, Error *err)
{
    bool is_pytorch;
    if (!pytorch_sniff(source, &is_pytorch, err) ||
        !(is_pytorch || text_ends_with(source->path, ".bin") ? pytorch_add_file : safetensors_add_file)(
            store, source, &adapter->arena, err) ||
        !model_add_rest(adapter, store, err))
        return false;
    if (!folder_has(adapter->folder, CONFIG))
        return fail_as(err, ERROR_NOT_FOUND, "there is no " CONFIG ", which has the adapter's scale");
    json_t *config = adapter->metadata = folder_json(adapter->folder, CONFIG, &adapter->arena, err);
    const bool is_mlx = json_member(config, "lora_parameters") || json_member(config, "fine_tune_type") ||
                        (!json_member(config, "peft_type") && text_ends_with(source->path, kinds[MLX].file));
    adapter->format = kinds[is_mlx ? MLX : PEFT].name;
    return config;
}

const Model *adapter_open(Location *location, Error *err)
{
    const Folder *folder = location->folder;
    Model *adapter = model_create(folder->tenant, folder, location->arena, err);
    const char *file = adapter ? choose_file(location, err) : NULL;
    const Source *source = file ? folder_source(folder, file, CONTENT_PARSED, &adapter->arena, err) : NULL;
    Store store = {0};
    bool is_gguf;
    if (source && gguf_sniff(source, &is_gguf, err) &&
        (is_gguf || text_ends_with(file, ".gguf") ? read_gguf : read_arrays)(adapter, source, &store, err) &&
        (adapter->tensors.count || fail_file(err, ERROR_DAMAGED, "%s has no tensors", source->path)))
        return adapter;
    return err->names_file ? NULL : as_null(fail_in_file(err, "%s", folder->path));
}

static const Kind *kind_of(const Model *adapter)
{
    const Kind *kind = kinds;
    while (strcmp(kind->name, adapter->format))
        kind++;
    return kind;
}

static bool is_in_own_terms(const Model *model)
{
    return model->dialect != DIALECT_ORIGINAL && model->dialect == kind_of(model->adapter)->dialect;
}

/* A merge takes care of the rotations that the model knows. */
static bool has_unknown_transform(const Model *model)
{
    return model_has_warning(model, "transformed_weights") && !model->rotations.count;
}

/* What it was trained on had other columns. */
static bool warn_of_changed_base(Model *model, Error *err)
{
    const bool is_changed = !strcmp(model->format, "awq") || has_unknown_transform(model);
    return !is_changed ||
           model_warn(model, err, "doubtful_adapter",
                      "the quantizer rescaled or rotated this model's columns, so the merge is right only "
                      "if the adapter was trained on the quantized model, and not on its original");
}

static bool check_base(const Merge *merge)
{
    const Model *model = merge->model;
    if (model->components.count)
        return fail_as(merge->err, ERROR_MISUSE, "the model has components; name the subfolder of one as the source");
    if (model->dialect == DIALECT_GGUF && has_unknown_transform(model))
        return fail_as(merge->err, ERROR_UNSUPPORTED, "it is for weights that are not rotated, but %s",
                       model->checkpoint_error);
    if (is_in_own_terms(model))
        return true;
    if (kind_of(model->adapter) == &kinds[GGUF])
        return fail_as(merge->err, ERROR_MISUSE, "it is llama.cpp's, and the model is %s; expected gguf",
                       model->format);
    return model->checkpoint || model->dialect == DIALECT_ORIGINAL || model->dialect == DIALECT_LINEAR ||
           fail_as(merge->err, ERROR_UNSUPPORTED, "it has the original model's names, and there is no checkpoint: %s",
                   model->checkpoint_error);
}

static bool run(Model *model, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(&model->arena);
    const Model *adapter = model->adapter;
    Merge merge = {model, adapter, model->checkpoint, &scratch, &model->arena, err};
    if (check_base(&merge) && merge_start(&merge) && kind_of(adapter)->merge(&merge) && merge_install(&merge) &&
        warn_of_changed_base(model, err))
        return !json_array_extend(model->warnings, adapter->warnings) || fail_memory(err);
    return fail_in_file(err, "adapter: %s", ((const Tensor *)adapter->tensors.items[0])->source->path);
}

bool adapter_merge_as_stored(Model *model, Error *err)
{
    return !model->adapter || !is_in_own_terms(model) || run(model, err);
}

bool adapter_merge_in_checkpoint(Model *model, Error *err)
{
    return !model->adapter || is_in_own_terms(model) || run(model, err);
}
