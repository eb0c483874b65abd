#include "formats/format.h"

#include <string.h>

#include "base/text.h"
#include "formats/discovery/adapters.h"
#include "formats/discovery/title.h"

extern const Format cellpose_format;
extern const Format gguf_format;
extern const Format hugging_face_format;
extern const Format ollama_format;
extern const Format onnx_format;
extern const Format pipeline_format;
extern const Format single_files_format;
extern const Format svdquant_format;
extern const Format trellis_format;
extern const Format uqff_format;

/* Formats with a manifest of their own come first, since a converter may copy a config.json that no longer applies. */
static const Format *const formats[] = {
    &ollama_format,   &uqff_format,     &gguf_format,         &trellis_format,      &svdquant_format,
    &pipeline_format, &cellpose_format, &single_files_format, &hugging_face_format, &onnx_format,
};

enum { MAX_COMPONENT_DEPTH = 4 };

/* Weights that qfs does not read, by the ends of their names. */
static const struct {
    const char *ending, *kind;
} foreign_files[] = {
    {".h5", "an HDF5 file, as Keras writes"},
    {".msgpack", "a Flax checkpoint"},
    {".tflite", "a TensorFlow Lite model"},
    {".pb", "a TensorFlow graph"},
    {".ort", "ONNX Runtime's own format"},
    {".mlmodel", "a Core ML model"},
    {".npz", "numpy's archive"},
    {".nemo", "a NeMo archive"},
    {".pkl", "a bare Python pickle"},
    {".ot", "a rust-bert model"},
    {".engine", "a TensorRT engine"},
    {".pte", "an ExecuTorch program"},
};

static void explain_no_model(const Location *location, Error *err)
{
    static const char expected[] = "expected safetensors, GGUF, UQFF, PyTorch or ONNX files, or a model's manifest";
    const Folder *folder = location->folder;
    error_set(err, ERROR_NOT_FOUND, "no model found; %s", expected);
    list_each (const char, name, &folder->names) {
        if (location->file && strcmp(name, location->file))
            continue;
        for (size_t i = 0; i < COUNT_OF(foreign_files); i++) {
            if (text_ends_with(name, foreign_files[i].ending))
                error_set(err, ERROR_UNSUPPORTED, "%s is %s, which qfs does not read; %s", name, foreign_files[i].kind,
                          expected);
        }
    }
    const char *path = location->file ? folder_path_of(folder, location->file, location->arena, err) : folder->path;
    error_prefix_file(err, "%s", path ? path : folder->path);
}

bool format_may_be_in(const Folder *folder)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        for (size_t j = 0; j < MAX_ENDINGS && formats[i]->endings[j]; j++) {
            if (folder_find_suffix(folder, formats[i]->endings[j]))
                return true;
        }
    }
    return false;
}

const Format *format_find(Location *location, Error *err)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        location->format_name = formats[i]->name;
        const Probe probe = formats[i]->probe(location, err);
        if (probe == PROBE_YES)
            return formats[i];
        if (probe == PROBE_FAILED)
            return NULL;
    }
    location->has_no_model = true;
    explain_no_model(location, err);
    return NULL;
}

static bool warn_of_inflation(Model *model, const Source *source, Error *err)
{
    return model_warn(model, err, "zstd_not_seekable",
                      "%s is not seekable, so it was inflated into a temporary file; `qfs "
                      "compress` writes files that are read in place",
                      source->path);
}

/* Looks at each file that holds tensors. Parts that are shared, or that have no bytes at all, would let a small
 * file claim a huge model. */
static bool review_sources(Model *model, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    NameTable seen = {0};
    uint64_t weights = 0;
    uint64_t bytes = 0;
    list_each (const Tensor, tensor, &model->tensors) {
        const Source *source = source_file(tensor->source);
        if (!tensor->error)
            weights = size_add(weights, shape_elements(&tensor->shape));
        if (names_get(&seen, source->path))
            continue;
        bytes = size_add(bytes, source->size);
        if (!names_put(&seen, &scratch, source->path, source, err))
            return false;
        if (source->was_inflated && !warn_of_inflation(model, source, err))
            return false;
    }
    if (weights > size_add(LIMIT_FREE_WEIGHTS, size_mul(bytes, LIMIT_WEIGHTS_PER_BYTE)))
        return fail_file(err, ERROR_LIMIT,
                         "%s: %" PRIu64 " bytes claim to hold %" PRIu64 " weights, past the limit of %d for each byte",
                         model->folder->path, bytes, weights, LIMIT_WEIGHTS_PER_BYTE);
    return true;
}

static bool warn_of_stale_index(Model *model, const Location *location, Error *err)
{
    if (!location->stale_index)
        return true;
    return model_warn(model, err, "stale_index", "%s: %s does not describe the weights that are there, and is ignored",
                      location->folder->path, location->stale_index);
}

static bool fill_model(Model *model, const Format *format, Location *location, const Variant *variant, Error *err)
{
    if (!format->open(model, location, variant, err))
        return false;
    if (!review_sources(model, err))
        return false;
    if (!warn_of_stale_index(model, location, err))
        return false;
    if (!model->title)
        model->title = title_of_model(model, variant ? variant->files.items[0] : NULL, err);
    return model->title != NULL;
}

Model *format_open(const Format *format, Location *location, const Variant *variant, Arena *owner, Error *err)
{
    Model *model = model_create(location->folder->open_state, location->folder, owner, err);
    if (!model)
        return NULL;
    model->format = location->format_name;
    model->config = location->config;
    if (fill_model(model, format, location, variant, err))
        return model;
    arena_free(&model->arena);
    if (!err->names_file)
        error_prefix_file(err, "%s", location->folder->path);
    return NULL;
}

/* Counts one more component, and returns whether the total is within the limit. */
static bool count_component(OpenState *open_state)
{
    const unsigned earlier = atomic_fetch_add(&open_state->components, 1);
    return earlier + 1 <= LIMIT_COMPONENTS;
}

bool format_open_component(Model *model, const Location *location, const char *subfolder, Error *err)
{
    Location *inner = arena_new(&model->arena, Location, err);
    if (!inner)
        return false;
    *inner = (Location){.arena = location->arena, .depth = location->depth + 1, .has_base = location->has_base};
    if (inner->depth > MAX_COMPONENT_DEPTH || !count_component(location->folder->open_state))
        return fail_file(err, ERROR_LIMIT, "%s: past the limit of %d components, %d deep", location->folder->path,
                         LIMIT_COMPONENTS, MAX_COMPONENT_DEPTH);
    inner->folder = folder_enter(location->folder, subfolder, inner->arena, err);
    if (!inner->folder)
        return false;
    const Format *format = format_find(inner, err);
    if (!format)
        return false;
    List variants = {0};
    if (format->list_variants && !format->list_variants(inner, &variants, err))
        return false;
    if (format->list_variants && variants.count != 1)
        return fail_file(err, ERROR_UNSUPPORTED, "%s: a component has %zu variants; expected one", inner->folder->path,
                         variants.count);
    Model *component = format_open(format, inner, variants.count ? variants.items[0] : NULL, &model->arena, err);
    if (!component || !adapters_warn_of_neighbour(component, err))
        return false;
    component->name = arena_printf(&model->arena, err, "%s", subfolder);
    if (!component->name)
        return false;
    return list_push(&model->components, &model->arena, component, err);
}
