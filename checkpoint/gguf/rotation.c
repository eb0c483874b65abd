#include "checkpoint/gguf/rotation.h"

#include "base/text.h"
#include "formats/layouts/gguf/rotation.h"
#include "tensor/rotation.h"

static const char *name_for_mappings(const Translation *translation, const char *name)
{
    if (!gguf_has_grouped_columns(translation->file, name))
        return name;
    const char *stem = text_without_suffix(translation->scratch, name, ".weight", translation->err);
    return stem ? arena_printf(translation->scratch, translation->err, "%s_grouped.weight", stem) : NULL;
}

static bool undo_rotation(Translation *translation, const Tensor *stored, const Rotation *rotation)
{
    Error *err = translation->err;
    if (names_get(&translation->tensors, stored->name) != stored)
        return fail(err, "tensor %s is rotated, which qfs cannot undo in a file of this converter", stored->name);
    const Tensor *restored = rotation_undo(stored, rotation, translation->checkpoint->arena, err);
    if (!restored)
        return false;
    if (!model_check_working_set(restored, err))
        return fail_in(err, "tensor %s", stored->name);
    const char *name = name_for_mappings(translation, stored->name);
    if (!name || !names_put(&translation->tensors, translation->scratch, stored->name, NULL, err))
        return false;
    return names_put(&translation->tensors, translation->scratch, name, restored, err);
}

bool gguf_undo_rotations(Translation *translation)
{
    const Model *projector = translation->file->projector;
    if (projector && model_has_warning(projector, "transformed_weights"))
        return fail(translation->err, "%s: its weights are rotated, which qfs cannot undo in a vision file",
                    projector->folder->chosen);
    list_each (const Tensor, stored, &translation->file->tensors) {
        const Rotation *rotation = names_get(&translation->file->rotations, stored->name);
        if (rotation && !undo_rotation(translation, stored, rotation))
            return false;
    }
    return true;
}
