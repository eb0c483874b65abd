#include "lib/jobs/side_weights.h"

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "formats/discovery/unused_files.h"
#include "tensor/plain.h"

static bool add_file(const CheckpointFile *file, const char *folder, List *listing, Arena *arena, Error *err)
{
    const char *name = text_join_path(arena, folder, file->name, err);
    if (!name)
        return false;
    const Tensor *tensor = tensor_from_source(file->source, arena, err);
    if (!tensor)
        return false;
    const ListedTensor listed = {.tensor = tensor, .name = name, .path = name};
    return list_push(listing, arena, arena_copy(arena, &listed, sizeof listed, err), err);
}

static bool add_files(const Checkpoint *checkpoint, const char *folder, List *listing, Arena *arena, Error *err)
{
    list_each (const CheckpointFile, file, &checkpoint->files) {
        if (file->source && unused_files_is_weights(file->name) && !add_file(file, folder, listing, arena, err))
            return false;
    }
    list_each (const Checkpoint, component, &checkpoint->components) {
        const char *subfolder = text_join_path(arena, folder, component->name, err);
        if (!subfolder || !add_files(component, subfolder, listing, arena, err))
            return false;
    }
    return true;
}

bool side_weights_list(const Model *model, List *listing, Arena *arena, Error *err)
{
    return !model->checkpoint || add_files(model->checkpoint, ".", listing, arena, err);
}

bool side_weights_warn(Job *job, const Model *model, Error *err)
{
    List files = {0};
    if (!side_weights_list(model, &files, job->arena, err))
        return false;
    list_each (const ListedTensor, file, &files) {
        if (!job_warn(job, err, "unused_weights",
                      "%s: the weights in %s are left out, since only a whole checkpoint passes them on; name that "
                      "file as the source to read them",
                      model->folder->path, file->name))
            return false;
    }
    return true;
}
