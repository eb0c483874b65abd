#include "lib/api/storage.h"

#include <string.h>

#include "base/names.h"
#include "base/text.h"
#include "lib/api/call.h"

typedef struct {
    Storage storage;
    qfs_storage callers;
} Adapter;

/* A caller's storage has no handles on folders, so this is a path and its listing. */
typedef struct {
    Directory directory;
    Arena *arena;
    const char *path;
    List names;
    NameTable entries;    /* of Entry */
    NameTable subfolders; /* of Listing: those that a name with a slash has led to */
} Listing;

static const qfs_storage *callers_of(const Directory *directory)
{
    return &((const Adapter *)directory->storage)->callers;
}

typedef struct {
    Listing *listing;
    Error *err;
    bool has_failed;
} Collector;

static bool collect(Listing *listing, const char *name, bool is_folder, Error *err)
{
    static const Entry file = {.exists = true};
    static const Entry folder = {.exists = true, .is_folder = true};
    if (!name || !name[0] || strchr(name, '/'))
        return fail_as(err, ERROR_MISUSE, "the storage lists \"%s\"; expected a name without a slash",
                       name ? name : "");
    const char *copy = arena_printf(listing->arena, err, "%s", name);
    return list_push(&listing->names, listing->arena, copy, err) &&
           names_put(&listing->entries, listing->arena, copy, is_folder ? &folder : &file, err);
}

static bool add_entry(void *context, const char *name, bool is_folder)
{
    Collector *collector = context;
    if (!collector->has_failed)
        collector->has_failed = !collect(collector->listing, name, is_folder, collector->err);
    return !collector->has_failed;
}

static const char *path_in(const Directory *directory, const char *name, Arena *arena, Error *err)
{
    if (!directory)
        return arena_printf(arena, err, "%s", name);
    return text_join_path(arena, ((const Listing *)directory)->path, name, err);
}

static Directory *open_directory(const Storage *storage, Directory *parent, const char *name, Arena *arena, Error *err)
{
    const char *path = path_in(parent, name, arena, err);
    if (!path)
        return NULL;
    const Listing description = {.directory = {.storage = storage}, .arena = arena, .path = path};
    Listing *listing = arena_copy(arena, &description, sizeof description, err);
    if (!listing)
        return NULL;
    const qfs_storage *callers = callers_of(&listing->directory);
    Collector collector = {.listing = listing, .err = err};
    qfs_error error = {0};
    const bool is_listed = callers->list(callers->user, listing->path, add_entry, &collector, &error);
    if (collector.has_failed)
        return NULL;
    if (!is_listed)
        return as_null(call_take_error(&error, err));
    return &listing->directory;
}

static bool list(Directory *directory, VisitName *visit, void *context, Error *err)
{
    list_each (const char, name, &((Listing *)directory)->names) {
        if (!visit(context, name, err))
            return false;
    }
    return true;
}

static bool look_up(Directory *directory, const char *name, Entry *entry, Error *err)
{
    Listing *listing = (Listing *)directory;
    const char *slash = strrchr(name, '/');
    *entry = (Entry){0};
    if (slash) {
        const char *subfolder = arena_printf(listing->arena, err, "%.*s", (int)(slash - name), name);
        if (!subfolder)
            return !error_is_transient(err);
        Directory *inner = names_get(&listing->subfolders, subfolder);
        if (!inner)
            inner = open_directory(directory->storage, directory, subfolder, listing->arena, err);
        /* A subfolder that cannot be listed has no entries, unless the failure may pass. */
        if (!inner)
            return !error_is_transient(err);
        return names_put(&listing->subfolders, listing->arena, subfolder, inner, err) &&
               look_up(inner, slash + 1, entry, err);
    }
    const Entry *found = names_get(&listing->entries, name);
    if (found)
        *entry = *found;
    return true;
}

typedef struct {
    Source source;
    const qfs_storage *callers;
    void *handle;
    RemoteFile scheduled; /* used if the storage states its cost */
} CallersFile;

static bool fetch(void *context, unsigned stream, uint64_t offset, void *out, size_t bytes, Error *err)
{
    (void)stream;
    const CallersFile *file = context;
    qfs_error error = {0};
    return file->callers->read(file->callers->user, file->handle, offset, bytes, out, &error) ||
           call_take_error(&error, err);
}

static void cancel(void *context)
{
    const CallersFile *file = context;
    file->callers->cancel(file->callers->user, file->handle);
}

static bool read_file(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    CallersFile *file = (CallersFile *)source;
    const bool is_read = source->announce ? scheduler_read(&file->scheduled, offset, out, bytes, err)
                                          : fetch(file, 0, offset, out, bytes, err);
    if (!is_read)
        return false;
    source->open_state->source_bytes_read += bytes;
    return true;
}

static void announce(const Source *source, uint64_t offset, uint64_t bytes, bool may_go_on)
{
    scheduler_announce(&((CallersFile *)source)->scheduled, offset, bytes, may_go_on);
}

static void schedule(CallersFile *file)
{
    const qfs_storage *callers = file->callers;
    const qfs_cost cost = callers->cost(callers->user, file->handle);
    file->source.announce = announce;
    file->scheduled = (RemoteFile){
        .scheduler = file->source.open_state->scheduler,
        .cost = {.request_bytes = cost.request_size, .requests = cost.requests ? cost.requests : 1},
        .size = file->source.size,
        .context = file,
        .fetch = fetch,
        .cancel = callers->cancel ? cancel : NULL,
    };
}

static void close_file(void *context)
{
    CallersFile *file = context;
    if (file->source.announce)
        scheduler_close(&file->scheduled);
    file->callers->close(file->callers->user, file->handle);
}

static Source *open_file(Directory *directory, const FileRequest *request, Arena *arena, Error *err)
{
    const qfs_storage *callers = callers_of(directory);
    const char *path = path_in(directory, request->name, arena, err);
    if (!path)
        return NULL;
    CallersFile *file = arena_new(arena, CallersFile, err);
    if (!file)
        return NULL;
    *file = (CallersFile){
        .source = {.path = request->path, .open_state = request->open_state, .read = read_file, .is_remote = true},
        .callers = callers,
    };
    qfs_error error = {0};
    if (!callers->open(callers->user, path, &file->handle, &file->source.size, &error))
        return as_null(call_take_error(&error, err));
    file->source.stamp = callers->stamp ? callers->stamp(callers->user, file->handle) : 0;
    if (callers->cost)
        schedule(file);
    return arena_adopt(arena, file, close_file, err);
}

const Storage *storage_adapt(const qfs_storage *callers, Arena *arena, Error *err)
{
    if (callers->struct_size < offsetof(qfs_storage, stamp) || !callers->list || !callers->open || !callers->read ||
        !callers->close)
        return as_null(fail_as(err, ERROR_MISUSE, "the storage needs its struct_size and all four functions"));
    Adapter adapter = {
        .storage = {.open_directory = open_directory, .list = list, .look_up = look_up, .open_file = open_file},
    };
    memcpy(&adapter.callers, callers, min_u64(callers->struct_size, sizeof *callers));
    adapter.storage.is_for_urls = adapter.callers.is_for_urls;
    return arena_copy(arena, &adapter, sizeof adapter, err);
}
