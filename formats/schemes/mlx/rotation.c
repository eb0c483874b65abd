#include "formats/schemes/mlx/rotation.h"

#include "formats/schemes/common/settings.h"
#include "tensor/rotation.h"

/* A pack with a vision model has the language model under a prefix, which the list leaves out. */
static const char *find_module(Model *model, const Store *store, const char *path, Error *err)
{
    const char *nested = arena_printf(&model->arena, err, "language_model.%s", path);
    if (!nested)
        return NULL;
    const Array *nested_weight = store_find(store, nested, ".weight");
    const Array *bare_weight = store_find(store, path, ".weight");
    if (nested_weight && bare_weight)
        return fail_null(err, "both %s and %s could be its weight", nested_weight->name, bare_weight->name);
    const Array *weight = nested_weight ? nested_weight : bare_weight;
    if (!weight)
        return fail_null(err, "tensor %s.weight is missing", nested);
    if (!array_expect(weight, TYPE_BIT(TYPE_U32), NULL, err))
        return NULL;
    return nested_weight ? nested : path;
}

static bool read_record(Model *model, Store *store, const json_t *record, NameTable *rotations, Error *err)
{
    const char *path = json_get_string(record, "path", err);
    int64_t run;
    if (!path || !json_get_int(record, "block", 0, ROTATION_MAX_RUN, &run, err))
        return false;
    if (!settings_review(model, record, "path block embedding dtype", err))
        return false;
    if (!run)
        return true;
    if (!is_power_of_two((uint64_t)run))
        return json_unexpected(record, "block", "0 or a power of 2", err);
    const char *module = find_module(model, store, path, err);
    if (!module)
        return false;
    if (names_get(rotations, module))
        return fail(err, "%s is listed twice", path);
    const Array *signs = store_take(store, module, ".signs", TYPES_FLOAT, NULL, err);
    if (!signs)
        return false;
    Rotation *rotation = arena_new(&model->arena, Rotation, err);
    if (!rotation)
        return false;
    *rotation = (Rotation){
        .kind = ROTATION_HADAMARD, .run = (uint64_t)run, .signs = rotation_read_signs(signs, &model->arena, err)};
    return rotation->signs && names_put(rotations, &model->arena, module, rotation, err);
}

static bool read_records(Model *model, Store *store, NameTable *rotations, Error *err)
{
    const json_t *records = json_get_array(model->config, "modules", err);
    if (!records)
        return false;
    for (size_t i = 0; i < json_array_size(records); i++) {
        if (read_record(model, store, json_array_get(records, i), rotations, err))
            continue;
        if (err->names_file)
            return false;
        return fail_in(err, "\"modules\"[%zu]", i);
    }
    return true;
}

bool mlx_read_rotations(Model *model, Store *store, NameTable *rotations, Error *err)
{
    if (!json_string_is(json_member(model->config, "model_type"), "prism_hadamard_qwen35"))
        return true;
    if (read_records(model, store, rotations, err))
        return true;
    if (err->names_file)
        return false;
    return fail_in_file(err, "%s/config.json", model->folder->path);
}

const Tensor *mlx_undo_rotation(const NameTable *rotations, const char *module, const Tensor *stored, Arena *arena,
                                Error *err)
{
    const Rotation *rotation = names_get(rotations, module);
    if (!stored || !rotation)
        return stored;
    const Tensor *signs = rotation->signs;
    const Shape row = SHAPE(stored->shape.dims[stored->shape.rank - 1]);
    if (!array_expect(signs->parts.items[0], TYPES_FLOAT, &row, err))
        return NULL;
    if (row.dims[0] % rotation->run)
        return as_null(fail_file(err, ERROR_DAMAGED,
                                 "%s: tensor %s: its \"block\" is %" PRIu64 "; expected one that divides %" PRIu64
                                 " inputs",
                                 stored->source->path, stored->name, rotation->run, row.dims[0]));
    Tensor with_signs = *stored;
    with_signs.stored_bytes += signs->stored_bytes;
    return rotation_undo(tensor_keep(&with_signs, arena, err), rotation, arena, err);
}
