/* The public functions for the checkpoint's files. */
#include "lib/api/model.h"
#include "lib/dense_folder.h"
#include "lib/listing.h"

struct qfs_file {
    qfs_model *model;
    const char *path;
    const NamedFile *named;
    void *_Atomic opened; /* a File */
};

/* `prefix` is empty, or ends in a slash. */
static bool add_folder(qfs_model *model, const DenseFolder *folder, const char *prefix, List *handles, Arena *arena,
                       Error *err)
{
    List files = {0};
    if (!prefix || !dense_folder_list(folder, &files, arena, err))
        return false;
    list_each (const NamedFile, named, &files) {
        const qfs_file handle = {
            .model = model,
            .path = arena_printf(arena, err, "%s%s", prefix, named->name),
            .named = named,
        };
        if (!handle.path || !list_push(handles, arena, arena_copy(arena, &handle, sizeof handle, err), err))
            return false;
    }
    list_each (const Checkpoint, component, &folder->checkpoint->components) {
        const char *name = listing_file_name(component->name, 0, arena, err);
        if (!name)
            return false;
        const DenseFolder subfolder = {.checkpoint = component, .format = folder->format};
        const char *subfolder_prefix = arena_printf(arena, err, "%s%s/", prefix, name);
        if (!add_folder(model, &subfolder, subfolder_prefix, handles, arena, err))
            return false;
    }
    return true;
}

static void *make_files(qfs_model *model, const void *folder, Arena *arena, Error *err)
{
    List *handles = arena_new(arena, List, err);
    if (!handles || !add_folder(model, folder, "", handles, arena, err))
        return NULL;
    return handles;
}

static const List *files_of(qfs_model *model, qfs_dtype dtype, Error *err)
{
    const Model *top = model->catalog->top;
    DenseFolder folder = {.checkpoint = top->checkpoint, .format = dense_folder_usual_format(top)};
    size_t part = PART_DEFAULT_FILES;
    if (dtype != QFS_DTYPE_DEFAULT) {
        const ElementType type = type_of_dtype(dtype);
        if (type >= (ElementType)FLOAT_OUTPUTS)
            return as_null(fail_as(err, ERROR_MISUSE, "a checkpoint has floats of 16 or 32 bits, not %s",
                                   element_traits[type].encoding));
        folder.format.type = type;
        folder.format.plain = PLAIN_ROUNDED;
        part = PART_FILES + type;
    }
    if (!model_require_checkpoint(model, err))
        return NULL;
    return model_once(model, &model->parts[part], make_files, &folder, err);
}

bool qfs_checkpoint_names_dtype(const qfs_model *model)
{
    return dense_folder_named_type(model->catalog->top) != TYPE_UNKNOWN;
}

qfs_dtype qfs_checkpoint_dtype(const qfs_model *model)
{
    const Checkpoint *checkpoint = model->catalog->top->checkpoint;
    return checkpoint ? dtype_of_type(dense_folder_usual_type(model->catalog->top)) : QFS_BFLOAT16;
}

const qfs_file *const *qfs_checkpoint_files(qfs_model *model, qfs_dtype dtype, size_t *count, qfs_error *error)
{
    Call call;
    call_begin(&call);
    const List *handles = files_of(model, dtype, &call.err);
    *count = handles ? handles->count : 0;
    call_end(&call, handles, error);
    return handles ? (const qfs_file *const *)handles->items : NULL;
}

const char *qfs_file_name(const qfs_file *file)
{
    return file->path;
}

bool qfs_file_is_weights(const qfs_file *file)
{
    return file->named->is_weights;
}

static void *make_file(qfs_model *model, const void *named, Arena *arena, Error *err)
{
    (void)model;
    File *file = arena_new(arena, File, err);
    if (!file || !named_file_open(named, file, arena, err))
        return NULL;
    return file;
}

static const File *open_file(const qfs_file *handle, Error *err)
{
    return model_once(handle->model, &((qfs_file *)handle)->opened, make_file, handle->named, err);
}

bool qfs_file_size(const qfs_file *file, uint64_t *size, qfs_error *error)
{
    Call call;
    call_begin(&call);
    const File *opened = open_file(file, &call.err);
    *size = opened ? opened->size : 0;
    return call_end(&call, opened, error);
}

static bool read_file(const qfs_file *handle, uint64_t offset, size_t size, void *out, Error *err)
{
    const File *file = open_file(handle, err);
    if (!file)
        return false;
    if (size_add(offset, size) > file->size)
        return fail_as(err, ERROR_MISUSE, "%s has %" PRIu64 " bytes; %zu were asked for, from %" PRIu64, handle->path,
                       file->size, size, offset);
    return file_decode(file, offset, size, out, err);
}

bool qfs_file_read(const qfs_file *file, uint64_t offset, size_t size, void *out, qfs_error *error)
{
    Call call;
    call_begin(&call);
    return call_end(&call, read_file(file, offset, size, out, &call.err), error);
}
