#include "lib/jobs/export.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "lib/jobs/export_plan.h"
#include "lib/jobs/side_weights.h"
#include "lib/jobs/staging.h"
#include "tensor/overflow.h"

static const char marker_name[] = ".qfs-export";

typedef struct {
    Job job;
    Plan plan;
    Target *target;
    NameTable files, folders; /* of the plan, by name */
    bool has_marker, owns_marker;
    size_t resumed_files;
} Export;

/* Writing a file */

typedef struct {
    Target *target;
    TargetFile *file;
    Progress *progress;
} Writing;

static bool fail_with_overflow(const Extent *extent, Error *err)
{
    error_set_file(err, ERROR_MISUSE, "%s: tensor %s has finite values that would be infinite in %s; use --dtype %s",
                   extent->tensor->source->path, extent->tensor->name, float_views[extent->type].folder,
                   overflow_remedy(extent->type));
    err->number = ERANGE;
    return false;
}

static bool write_piece(void *context, const FileChunk *piece, Error *err)
{
    const Writing *writing = context;
    if (piece->overflows && !overflow_is_harmless(piece->extent->tensor))
        return fail_with_overflow(piece->extent, err);
    return writing->target->write(writing->file, piece->offset, piece->bytes, piece->size, err) &&
           progress_add(writing->progress, piece->size, err);
}

static bool write_file(Export *export, PlannedFile *planned, Progress *progress, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Target *target = export->target;
    Writing writing = {
        .target = target, .file = target->create(target, planned->name, &scratch, err), .progress = progress};
    if (!writing.file)
        return false;
    /* A slow source is read in its own order, if the file can be written so. */
    const bool as_stored = writing.file->can_seek && file_is_slow(&planned->file);
    if (!file_stream(export->job.runtime, &planned->file, as_stored, write_piece, &writing, err))
        return false;
    planned->is_written = target->commit(writing.file, err);
    return planned->is_written;
}

/* Sets `is_written` if the folder has the file, whole. */
static bool look_for(const Export *export, PlannedFile *planned, Error *err)
{
    uint64_t size;
    if (!export->target->size(export->target, planned->name, &size, err))
        return false;
    planned->is_written = size == planned->file.size;
    return true;
}

/* A cluster runs a part again if the worker that finished it has died, so the shard may be there. */
static bool run_part(Job *job, Part *part, Progress *progress, Error *err)
{
    Export *export = (Export *)job;
    PlannedFile *shard = part->items.items[0];
    const bool is_worker = !job->has_begun;
    if (is_worker && !job->settings.is_single_file && !look_for(export, shard, err))
        return false;
    return shard->is_written || write_file(export, shard, progress, err);
}

/* Claiming the folder */

static bool lock_marker(const Export *export, Error *err)
{
    return !export->target->lock || export->target->lock(export->target, marker_name, err);
}

static bool write_marker(Export *export, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Target *target = export->target;
    const char *identity = export->plan.identity;
    TargetFile *file = target->create(target, marker_name, &scratch, err);
    if (!file || !target->write(file, 0, identity, strlen(identity), err))
        return false;
    export->owns_marker = true;
    if (!target->commit(file, err)) {
        /* ERROR_MISUSE means that a marker exists already, and so is another export's. */
        export->owns_marker = err->kind != ERROR_MISUSE;
        return false;
    }
    return lock_marker(export, err);
}

/* Sets `has_marker`, and `owns_marker` if that is this export's. */
static bool read_marker(Export *export, Error *err)
{
    Target *target = export->target;
    const char *identity = export->plan.identity;
    uint64_t size;
    if (!target->size(target, marker_name, &size, err))
        return false;
    export->has_marker = size != NO_SUCH_FILE;
    if (export->has_marker && !lock_marker(export, err))
        return false;
    if (size != strlen(identity))
        return true;
    char *text = arena_array(export->job.arena, size + 1, 1, err);
    if (!text || !target->read(target, marker_name, text, size, err))
        return false;
    export->owns_marker = !strcmp(text, identity);
    return true;
}

/* Only what this export has written before may be in the folder. */
static bool review_entry(void *context, const char *name, bool is_folder, Error *err)
{
    Export *export = context;
    if (!strcmp(name, marker_name) || (is_folder && names_get(&export->folders, name)))
        return true;
    /* A worker of an earlier run may still be writing. Whichever of the two ends first gives the shard its name. */
    if (export->owns_marker && staging_is_hidden(name))
        return true;
    PlannedFile *planned = export->owns_marker ? names_get(&export->files, name) : NULL;
    if (planned && !look_for(export, planned, err))
        return false;
    if (planned && planned->is_written) {
        export->resumed_files++;
        return true;
    }
    if (export->has_marker && !export->owns_marker) {
        if (is_folder)
            return true;
        return fail_file(err, ERROR_MISUSE,
                         "%s has an unfinished export of other files, with other settings or by another version; qfs "
                         "overwrites nothing, so remove it or name another folder",
                         export->target->path);
    }
    /* The folder is not this export's after all, so a failure must leave it as it is. */
    export->owns_marker = false;
    return fail_file(err, ERROR_MISUSE,
                     "%s exists and is not empty: it has %s; qfs overwrites nothing, so name a new or empty folder",
                     export->target->path, name);
}

static bool make_folder(const Export *export, const char *name, Error *err)
{
    return !export->target->make_folder || export->target->make_folder(export->target, name, err);
}

static bool index_files(Export *export, List *folders, Error *err)
{
    Arena *arena = export->job.arena;
    list_each (PlannedFile, planned, &export->plan.files) {
        if (!names_put(&export->files, arena, planned->name, planned, err))
            return false;
        for (const char *slash = strchr(planned->name, '/'); slash; slash = strchr(slash + 1, '/')) {
            const char *folder = arena_printf(arena, err, "%.*s", (int)(slash - planned->name), planned->name);
            if (folder && names_get(&export->folders, folder))
                continue;
            if (!list_push(folders, arena, folder, err) || !names_put(&export->folders, arena, folder, folder, err))
                return false;
        }
    }
    return true;
}

static bool claim_folder(Export *export, Error *err)
{
    Target *target = export->target;
    List folders = {0};
    if (!index_files(export, &folders, err) || !read_marker(export, err))
        return false;
    if (!target->list(target, review_entry, export, err))
        return false;
    /* Another export's marker with nothing beside it is all that a killed one left. */
    if (export->has_marker && !export->owns_marker && !target->remove(target, marker_name, err))
        return false;
    if (!export->owns_marker && !write_marker(export, err))
        return false;
    list_each (const char, folder, &folders) {
        if (!make_folder(export, folder, err))
            return false;
    }
    if (!export->resumed_files)
        return true;
    return job_warn(&export->job, err, "resuming", "%s: resuming, with %zu of %zu files done", target->path,
                    export->resumed_files, export->plan.files.count);
}

static bool begin(Job *job, Error *err)
{
    Export *export = (Export *)job;
    if (!make_folder(export, ".", err))
        return false;
    if (!job->settings.is_single_file && !claim_folder(export, err))
        return false;
    list_each (Part, part, &job->parts) {
        if (!part->has_checksums && ((const PlannedFile *)part->items.items[0])->is_written)
            part->is_done = true;
    }
    uint64_t bytes = 0;
    list_each (const PlannedFile, planned, &export->plan.files)
        bytes += planned->is_written ? 0 : planned->file.size;
    return !export->target->check_room || export->target->check_room(export->target, bytes, err);
}

/* The end */

static void release(const Export *export)
{
    if (export->target->release)
        export->target->release(export->target);
}

static bool finish(Job *job, Progress *progress, Error *err)
{
    Export *export = (Export *)job;
    (void)progress;
    list_each (PlannedFile, planned, &export->plan.files) {
        if (planned->is_shard && !planned->is_written && !look_for(export, planned, err))
            return false;
        if (planned->is_shard && !planned->is_written)
            return fail_errno_in(err, EIO, "%s lacks %s; do the workers share that folder?", export->target->path,
                                 planned->name);
        if (!planned->is_written && !write_file(export, planned, NULL, err))
            return false;
    }
    if (export->owns_marker && !export->target->remove(export->target, marker_name, err))
        return false;
    release(export);
    return true;
}

/* Counts the shards that are there, whichever process wrote them. */
static bool count_finished_shards(const Export *export, size_t *count, Error *err)
{
    list_each (PlannedFile, planned, &export->plan.files) {
        if (planned->is_shard && !planned->is_written && !look_for(export, planned, err))
            return false;
        if (planned->is_shard && planned->is_written)
            (*count)++;
    }
    return true;
}

static void remove_written(const Export *export)
{
    Error ignored;
    list_each (const PlannedFile, planned, &export->plan.files) {
        if (planned->is_written)
            export->target->remove(export->target, planned->name, &ignored);
    }
    export->target->remove(export->target, marker_name, &ignored);
}

/* Finished shards stay for a rerun, unless that would have nothing to gain or could never succeed. Without a cause the
 * parts ran elsewhere, and may yet finish, so the marker stays for them. */
static void abandon(Job *job, Error *cause)
{
    const Export *export = (Export *)job;
    size_t finished = 0;
    Error ignored;
    if (cause && export->owns_marker && count_finished_shards(export, &finished, &ignored)) {
        /* ERANGE is an overflow of the dtype, which a rerun would meet again. */
        const bool is_hopeless = cause->number == ERANGE;
        if (!finished || export->plan.shards == 1 || is_hopeless)
            remove_written(export);
        else
            error_append(cause, "; the finished shards stay, and the same export resumes");
    }
    release(export);
}

static json_t *report(const Job *job, Error *err)
{
    const Plan *plan = &((const Export *)job)->plan;
    json_t *summary =
        json_pack("{sI sI ss sb}", "files", (json_int_t)plan->files.count, "bytes", (json_int_t)plan->bytes, "dtype",
                  float_views[plan->format.type].folder, "has_other_dtypes", plan->has_other_types);
    return summary ? summary : as_null(fail_memory(err));
}

/* Planning */

static bool choose_target(Export *export, const char *destination, Target *target, Error *err)
{
    Arena *arena = export->job.arena;
    const char *folder = destination;
    if (!target && strstr(destination, "://"))
        return fail_as(err, ERROR_MISUSE, "the target is a URL; name a folder, or use qfs.export in Python");
    if (export->job.settings.is_single_file) {
        ((PlannedFile *)export->plan.files.items[0])->name = text_after_last(destination, '/');
        folder = staging_folder_of(destination, arena, err);
        if (!folder)
            return false;
    }
    if (target) {
        target->path = folder;
        export->target = target;
        return true;
    }
    export->target = target_in_filesystem(folder, arena, err);
    return export->target != NULL;
}

static bool add_parts(Export *export, Error *err)
{
    Job *job = &export->job;
    if (!job_add_checksums(job, &export->plan.checksums, err))
        return false;
    list_each (const PlannedFile, planned, &export->plan.files) {
        if (!planned->is_shard)
            continue;
        Part *part = job_add_part(job, "exporting", err);
        if (!part || !list_push(&part->items, job->arena, planned, err))
            return false;
        part->work = planned->file.size;
    }
    return true;
}

Job *export_plan(const JobModel *model, const char *destination, Target *target, const char *settings, Arena *arena,
                 Error *err)
{
    static const JobKind kind = {
        .begin = begin, .run = run_part, .finish = finish, .report = report, .abandon = abandon};
    Export *export = arena_new(arena, Export, err);
    if (!export || !job_start(&export->job, &kind, model, settings, EXPORT_SETTINGS, arena, err))
        return NULL;
    if (!plan_export(model, &export->job.settings, &export->plan, err))
        return NULL;
    if (!export->plan.is_model && !side_weights_warn(&export->job, model->catalog->top, err))
        return NULL;
    const char *omission = export->plan.omission;
    if (omission && !job_warn(&export->job, err, "metadata_left_out", "%s: %s", model->source, omission))
        return NULL;
    if (!choose_target(export, destination, target, err) || !add_parts(export, err))
        return NULL;
    return &export->job;
}
