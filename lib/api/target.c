#include "lib/api/target.h"

#include <string.h>

#include "base/arith.h"
#include "lib/api/call.h"

typedef struct {
    Target target;
    qfs_target callers;
} Adapter;

typedef struct {
    TargetFile file;
    Target *target;
    const char *name;
    void *handle;
    bool is_open;
} CallersFile;

static const qfs_target *callers_of(const Target *target)
{
    return &((const Adapter *)target)->callers;
}

static bool fail_with(const Target *target, const char *name, const qfs_error *error, Error *err)
{
    call_take_error(error, err);
    if (!strcmp(target->path, "."))
        return fail_in_file(err, "%s", name);
    return fail_in_file(err, "%s/%s", target->path, name);
}

typedef struct {
    VisitEntry *visit;
    void *context;
    Error *err;
    bool has_failed;
} Listing;

static bool add_file(void *context, const char *name)
{
    Listing *listing = context;
    if (!listing->has_failed)
        listing->has_failed = !listing->visit(listing->context, name, false, listing->err);
    return !listing->has_failed;
}

static bool list(Target *target, VisitEntry *visit, void *context, Error *err)
{
    const qfs_target *callers = callers_of(target);
    if (!callers->list || !callers->size || !callers->read || !callers->remove)
        return fail_as(err, ERROR_MISUSE, "the target of a folder needs all of its functions");
    Listing listing = {.visit = visit, .context = context, .err = err};
    qfs_error error = {0};
    const bool is_listed = callers->list(callers->user, add_file, &listing, &error);
    if (listing.has_failed)
        return false;
    return is_listed || fail_with(target, "", &error, err);
}

static bool size_of(Target *target, const char *name, uint64_t *size, Error *err)
{
    const qfs_target *callers = callers_of(target);
    qfs_error error = {0};
    *size = NO_SUCH_FILE;
    if (!callers->size)
        return true;
    return callers->size(callers->user, name, size, &error) || fail_with(target, name, &error, err);
}

static bool read_file(Target *target, const char *name, void *out, size_t size, Error *err)
{
    const qfs_target *callers = callers_of(target);
    qfs_error error = {0};
    if (!callers->read)
        return true;
    return callers->read(callers->user, name, out, size, &error) || fail_with(target, name, &error, err);
}

static bool close_file(CallersFile *file, bool keeps, Error *err)
{
    const qfs_target *callers = callers_of(file->target);
    qfs_error error = {0};
    file->is_open = false;
    return callers->close(callers->user, file->handle, keeps, &error) ||
           fail_with(file->target, file->name, &error, err);
}

static void discard(void *context)
{
    Error ignored;
    if (((CallersFile *)context)->is_open)
        close_file(context, false, &ignored);
}

static bool refuse_existing(Target *target, const char *name, Error *err)
{
    uint64_t size;
    if (!size_of(target, name, &size, err))
        return false;
    return size == NO_SUCH_FILE ||
           fail_file(err, ERROR_MISUSE, "%s/%s exists already; qfs overwrites nothing", target->path, name);
}

static TargetFile *create(Target *target, const char *name, Arena *arena, Error *err)
{
    const qfs_target *callers = callers_of(target);
    CallersFile *file = arena_copy(arena, &(CallersFile){.target = target, .name = name}, sizeof *file, err);
    if (!file || !arena_adopt(arena, file, discard, err))
        return NULL;
    if (!refuse_existing(target, name, err))
        return NULL;
    qfs_error error = {0};
    file->is_open = callers->create(callers->user, name, &file->handle, &error);
    if (!file->is_open)
        return as_null(fail_with(target, name, &error, err));
    return &file->file;
}

static bool write_file(TargetFile *written, uint64_t offset, const void *bytes, size_t size, Error *err)
{
    (void)offset;
    const CallersFile *file = (CallersFile *)written;
    const qfs_target *callers = callers_of(file->target);
    qfs_error error = {0};
    return callers->write(callers->user, file->handle, bytes, size, &error) ||
           fail_with(file->target, file->name, &error, err);
}

/* Object stores replace what is there, so this looks once more, as late as it can. */
static bool commit(TargetFile *written, Error *err)
{
    CallersFile *file = (CallersFile *)written;
    return refuse_existing(file->target, file->name, err) && close_file(file, true, err);
}

static bool remove_file(Target *target, const char *name, Error *err)
{
    const qfs_target *callers = callers_of(target);
    qfs_error error = {0};
    if (!callers->remove)
        return true;
    return callers->remove(callers->user, name, &error) || fail_with(target, name, &error, err);
}

Target *target_adapt(const qfs_target *callers, Arena *arena, Error *err)
{
    Adapter adapter = {
        .target =
            {
                .list = list,
                .size = size_of,
                .read = read_file,
                .create = create,
                .write = write_file,
                .commit = commit,
                .remove = remove_file,
            },
    };
    memcpy(&adapter.callers, callers, min_u64(callers->struct_size, sizeof *callers));
    if (!adapter.callers.create || !adapter.callers.write || !adapter.callers.close)
        return as_null(fail_as(err, ERROR_MISUSE, "the target needs its struct_size, create, write and close"));
    return arena_copy(arena, &adapter, sizeof adapter, err);
}
