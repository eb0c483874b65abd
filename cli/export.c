/* Of several shards, each gets its name when it is whole, beside a marker that says which export it belongs to. A rerun
 * keeps those. The rest appears at the end, and then the marker goes. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/output_file.h"
#include "base/scope.h"
#include "base/text.h"
#include "cli/copy.h"
#include "cli/export_plan.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/staging.h"

static const char marker_name[] = ".qfs-export";

typedef struct {
    const Runtime *runtime;
    Arena *arena;
    const Plan *plan;
    const char *folder, *marker;
    NameTable subfolders; /* by path */
    NameTable kept;       /* the paths of files that this run or an earlier one finished */
    uint64_t kept_bytes;
    int marker_fd; /* locked; -1 until there is a marker */
    Error *err;
} Export;

static const char *path_of(const Export *export, const char *name)
{
    return arena_printf(export->arena, export->err, "%s/%s", export->folder, name);
}

static bool check_marker(Export *export)
{
    const size_t size = strlen(export->plan->identity);
    char *text = arena_array(export->arena, size + 1, 1, export->err);
    if (!text)
        return false;
    if (flock(export->marker_fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        return fail(export->err, "%s: another export is writing there", export->folder);
    return (read(export->marker_fd, text, size + 1) == (ssize_t)size && !strcmp(text, export->plan->identity)) ||
           fail(export->err,
                "%s has an unfinished export of other files or with other settings; qfs overwrites nothing, so remove "
                "it or name another folder",
                export->folder);
}

static bool find_kept(Export *export)
{
    if ((export->marker_fd = open(export->marker, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) < 0)
        return true;
    if (!check_marker(export))
        return false;
    list_each (const Planned, planned, &export->plan->files) {
        const char *path = path_of(export, planned->name);
        struct stat st;
        const bool is_whole =
            path && !lstat(path, &st) && S_ISREG(st.st_mode) && (uint64_t)st.st_size == planned->file.size;
        if (!path || (is_whole && !names_put(&export->kept, export->arena, path, planned, export->err)))
            return false;
        export->kept_bytes += is_whole ? planned->file.size : 0;
    }
    return true;
}

/* A killed export leaves its subfolders, and each of those is claimed in turn. */
static bool may_stay(const Export *export, const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return !strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, "lost+found") ||
           (export->marker_fd >= 0 && !strcmp(path, export->marker)) || names_get(&export->subfolders, path) ||
           names_get(&export->kept, path);
}

static bool claim_folder(const Export *export, const char *path)
{
    staging_sweep(path);
    DIR *listing = opendir(path);
    if (!listing)
        return errno == ENOENT ? staging_make_folders(path, export->arena, export->err)
                               : fail_errno_in(export->err, errno, "%s", path);
    const struct dirent *entry;
    do
        entry = readdir(listing);
    while (entry && may_stay(export, path, entry->d_name));
    const bool is_empty =
        !entry || fail(export->err,
                       "%s exists and is not empty: it has %s; qfs overwrites nothing, so name a new or empty folder",
                       path, entry->d_name);
    closedir(listing);
    return is_empty;
}

static bool claim_folders(Export *export)
{
    List folders = {0};
    list_each (const Planned, planned, &export->plan->files) {
        for (const char *slash = planned->name; (slash = strchr(slash, '/')); slash++) {
            const char *path = arena_printf(export->arena, export->err, "%s/%.*s", export->folder,
                                            (int)(slash - planned->name), planned->name);
            if (!path || (!names_get(&export->subfolders, path) &&
                          !(names_put(&export->subfolders, export->arena, path, path, export->err) &&
                            list_push(&folders, export->arena, path, export->err))))
                return false;
        }
    }
    bool is_claimed = claim_folder(export, export->folder);
    list_each (const char, path, &folders)
        is_claimed = is_claimed && claim_folder(export, path);
    return is_claimed;
}

static bool check_room(const char *path, uint64_t bytes, Error *err)
{
    AUTO_CLOSE const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const uint64_t free_bytes = output_free_bytes(folder, false);
    if (bytes <= free_bytes)
        return true;
    error_set_errno(err, ENOSPC);
    error_append(err, ": the checkpoint needs %s, and %s are free", figure_bytes(bytes).text,
                 figure_bytes(free_bytes).text);
    return fail_in_file(err, "%s", path);
}

static bool stage_file(const Runtime *runtime, const File *file, const char *path, Arena *arena, Error *err)
{
    AUTO_CLOSE int fd = staging_create(path, arena, err);
    Destination destination = {.fd = fd, .name = path, .is_new = true};
    return fd >= 0 && copy_file(runtime, file, &destination, err) && staging_close(scope_take_fd(&fd), path, err);
}

/* The marker is staged first, so it is there before any shard. */
static bool write_shard(Export *export, const File *file, const char *path)
{
    AUTO_ARENA Arena scratch = {0};
    const char *identity = export->plan->identity;
    const bool is_first = export->marker_fd < 0;
    AUTO_CLOSE int marker = is_first ? staging_create(export->marker, &scratch, export->err) : -1;
    const bool is_written =
        (!is_first || (marker >= 0 && output_write(marker, identity, strlen(identity), export->err))) &&
        stage_file(export->runtime, file, path, &scratch, export->err) && staging_commit(export->err);
    if (is_written && is_first)
        export->marker_fd = scope_take_fd(&marker);
    staging_abandon();
    return is_written && names_put(&export->kept, export->arena, path, path, export->err);
}

/* An export whose values do not fit its dtype can never finish, and its shards would block one in another dtype. */
static void remove_finished(const Export *export)
{
    list_each (const Planned, planned, &export->plan->files) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", export->folder, planned->name);
        if (names_get(&export->kept, path))
            unlink(path);
    }
    unlink(export->marker);
}

static bool write_files(Export *export)
{
    list_each (const Planned, planned, &export->plan->files) {
        const char *path = path_of(export, planned->name);
        if (!path || !(names_get(&export->kept, path) ? true
                       : planned->is_shard && export->plan->shards > 1
                           ? write_shard(export, &planned->file, path)
                           : stage_file(export->runtime, &planned->file, path, export->arena, export->err)))
            return false;
    }
    return staging_commit(export->err) && (export->marker_fd < 0 || !unlink(export->marker) ||
                                           fail_errno_in(export->err, errno, "%s", export->marker));
}

static bool write_folder(const Invocation *call, const Plan *plan, const char *folder, Error *err)
{
    if (!strcmp(folder, "-") || !fnmatch("*.@(safetensors|gguf|bin|pt|pth|npy|npz)", folder, FNM_EXTMATCH))
        log_line(LOG_WARNING, "%s looks like a file's name, but will be a folder; --single-file writes one file",
                 folder);
    Export export = {call->runtime, call->arena, plan, folder, .marker_fd = -1, .err = err};
    const bool is_ready = (export.marker = path_of(&export, marker_name)) && find_kept(&export) &&
                          claim_folders(&export) && check_room(folder, plan->bytes - export.kept_bytes, err);
    if (is_ready && export.kept.count)
        log_line(LOG_INFO, "%s: resuming, with %zu of %zu files done", folder, export.kept.count, plan->files.count);
    const bool is_sound = is_ready && command_check_sums(&plan->checksums, err);
    progress_begin("exporting", plan->bytes - export.kept_bytes);
    const bool is_written = is_sound && write_files(&export);
    progress_end();
    const bool is_unfinished = is_sound && !is_written && export.marker_fd >= 0;
    if (is_unfinished && err->number == ERANGE)
        remove_finished(&export);
    else if (is_unfinished)
        error_append(err, "; the finished shards stay, and the same command resumes");
    scope_close(&export.marker_fd);
    return is_written;
}

static bool write_single_file(const Invocation *call, const Plan *plan, const char *path, Error *err)
{
    const File *file = &((const Planned *)plan->files.items[0])->file;
    const bool is_piped = !strcmp(path, "-");
    if (is_piped && isatty(STDOUT_FILENO))
        return fail_as(err, ERROR_MISUSE, "standard output is a terminal; redirect it, or name a file");
    char *folder = is_piped ? NULL : arena_printf(call->arena, err, "%s", path);
    if (!is_piped && !(folder && staging_make_folders(folder = dirname(folder), call->arena, err) &&
                       check_room(folder, file->size, err)))
        return false;
    if (folder)
        staging_sweep(folder);
    if (!command_check_sums(&plan->checksums, err))
        return false;
    progress_begin("exporting", file->size);
    Destination output = {.fd = STDOUT_FILENO, .name = "standard output"};
    const bool is_written = is_piped ? copy_file(call->runtime, file, &output, err)
                                     : stage_file(call->runtime, file, path, call->arena, err) && staging_commit(err);
    progress_end();
    return is_written;
}

bool command_export(Invocation *call, Error *err)
{
    const char *path = call->operands[1];
    if (strstr(path, "://"))
        return fail_as(err, ERROR_MISUSE, "the target is a URL; name a folder, or use qfs.dask.export in Python");
    const Catalog *catalog = command_open_model(call, call->operands[0], err);
    Plan plan;
    if (!catalog || !plan_export(call, catalog, &plan, err))
        return false;
    const bool is_done =
        call->wants_single_file ? write_single_file(call, &plan, path, err) : write_folder(call, &plan, path, err);
    staging_abandon();
    if (is_done && !(call->wants_single_file && !strcmp(path, "-")))
        output_line("%s: %zu file%s, %s in %s%s", path, plan.files.count, plan.files.count == 1 ? "" : "s",
                    figure_bytes(plan.bytes).text, float_views[plan.format.type].folder,
                    plan.has_other_types ? ", with some plain tensors as stored" : "");
    return is_done;
}
