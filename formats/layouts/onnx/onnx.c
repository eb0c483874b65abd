/* ONNX files, in a folder or in its onnx/ subfolder. Each is a variant. */
#include <string.h>

#include "architectures/registry.h"
#include "base/text.h"
#include "formats/format.h"
#include "formats/layouts/onnx/constants.h"
#include "formats/layouts/onnx/names.h"
#include "formats/layouts/onnx/stray_codes.h"

static const char ending[] = ".onnx";
static const char subfolder[] = "onnx";

static bool add_variant(Arena *arena, const char *file, const char *name, List *variants, Error *err)
{
    Variant variant = {.name = text_without_suffix(arena, name, ending, err)};
    if (!variant.name || !list_push(&variant.files, arena, file, err))
        return false;
    return list_push(variants, arena, arena_copy(arena, &variant, sizeof variant, err), err);
}

static bool list_variants(Location *location, List *variants, Error *err)
{
    Arena *arena = location->arena;
    const Folder *folder = location->folder;
    if (location->file)
        return !text_ends_with(location->file, ending) ||
               add_variant(arena, location->file, location->file, variants, err);
    list_each (const char, name, &folder->names) {
        if (text_ends_with(name, ending) && !add_variant(arena, name, name, variants, err))
            return false;
    }
    Entry entry;
    if (!folder_look_up(folder, subfolder, &entry, err))
        return false;
    if (!entry.is_folder)
        return true;
    const Folder *inner = folder_enter(folder, subfolder, arena, err);
    if (!inner)
        return false;
    list_each (const char, name, &inner->names) {
        const char *path = text_join_path(arena, subfolder, name, err);
        if (!path)
            return false;
        if (!text_ends_with(name, ending))
            continue;
        const char *unique_name = folder_has(folder, name) ? path : name;
        if (!add_variant(arena, path, unique_name, variants, err))
            return false;
    }
    return true;
}

static Probe probe(Location *location, Error *err)
{
    List variants = {0};
    if (location->is_companion && !location->file)
        return PROBE_NO;
    if (!list_variants(location, &variants, err))
        return PROBE_FAILED;
    return variants.count ? PROBE_YES : PROBE_NO;
}

static bool check_variant(Location *location, const Variant *variant, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(location->arena);
    OnnxGraph graph;
    return onnx_read(&graph, location->folder, variant->files.items[0], &scratch, err);
}

/* Exporters fold, rename and drop weights without a trace, in ways that depend on the model's code. */
static bool require_evidence(Model *model, const Location *location, Error *err)
{
    if (model->dialect == DIALECT_ONNX_GENAI || architecture_of(model->config)->is_compared_in_onnx)
        return true;
    /* Without any config, the checkpoint is the named weights alone, which no loader takes for a model. */
    if (!model->config && !location->has_base)
        return true;
    const char *model_type = model_type_of(model->config);
    if (!*model_type)
        return model_withhold_checkpoint(model, err,
                                         "no config.json gives its model type, so nothing shows that the exporter kept "
                                         "the original's weights; put the original's config.json beside it");
    return model_withhold_checkpoint(model, err,
                                     "exporters fold and drop weights, and no ONNX model of type \"%.64s\" was "
                                     "compared with its original",
                                     model_type);
}

/* A file that is named inside onnx/ has the config and the tokenizer of the folder above, as a variant of that does. */
static bool adopt_folder_above(Model *model, const Location *location, Error *err)
{
    const Folder *own = location->folder;
    if (!location->file || model->config || strcmp(text_after_last(own->path, '/'), subfolder))
        return true;
    const char *path = text_parent_path(&model->arena, own->path, err);
    if (!path)
        return false;
    Error problem;
    Location above = {.arena = &model->arena};
    above.folder = folder_open(own->open_state, own->directory->storage, path, &model->arena, &problem);
    if (!above.folder)
        return error_is_lasting(&problem, err);
    if (!location_config(&above, &model->config, err))
        return false;
    if (model->config)
        model->folder = above.folder;
    return true;
}

static bool open_variant(Model *model, Location *location, const Variant *variant, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(&model->arena);
    OnnxGraph graph;
    NameTable recipes = {0};
    NameTable strays = {0};
    if (!onnx_read(&graph, location->folder, variant->files.items[0], &model->arena, err))
        return false;
    if (!strcmp(graph.producer, "onnxruntime-genai"))
        model->dialect = DIALECT_ONNX_GENAI;
    if (!adopt_folder_above(model, location, err))
        return false;
    if (!list_push(&model->files_without_tensors, &model->arena, graph.source, err))
        return false;
    if (!onnx_review_constants(model, &graph, err))
        return false;
    if (!onnx_find_recipes(&graph, &recipes, &scratch, err))
        return false;
    if (!onnx_find_stray_codes(&graph, &strays, &scratch, err))
        return false;
    return onnx_add_tensors(model, &graph, &recipes, &strays, err) && require_evidence(model, location, err);
}

const Format onnx_format = {
    .name = "onnx",
    .probe = probe,
    .open = open_variant,
    .list_variants = list_variants,
    .check_variant = check_variant,
};
