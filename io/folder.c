#include "io/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/limits.h"
#include "base/scope.h"
#include "base/text.h"
#include "io/placeholder.h"
#include "io/zstd/zstd_source.h"

typedef struct {
    char text[32];
} FdLink;

static FdLink fd_link(int fd)
{
    FdLink link;
    snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", fd);
    return link;
}

/* Asks about the open file, which a swapped symlink cannot change afterwards. */
static bool real_path(int fd, char path[PATH_MAX], Error *err)
{
    const ssize_t length = readlink(fd_link(fd).text, path, PATH_MAX - 1);
    if (length < 0)
        return fail_errno_in(err, errno, "cannot read /proc/self/fd");
    path[length] = 0;
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return text_compare_natural(a, b);
}

static void close_listing(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}

static bool list_entries(Folder *folder, Arena *arena, Error *err)
{
    __attribute__((cleanup(close_listing))) DIR *listing = opendir(fd_link(folder->fd).text);
    const struct dirent *entry;
    while (listing && (errno = 0, entry = readdir(listing))) {
        const char *suffix = text_ends_with(entry->d_name, ".zst") ? ".zst" : "";
        const char *name = text_without_suffix(arena, entry->d_name, suffix, err);
        if (!name)
            return false;
        if (entry->d_name[0] == '.' || folder_has(folder, name))
            continue;
        if (folder->names.count == LIMIT_FOLDER_ENTRIES)
            return fail_file(err, ERROR_LIMIT, "%s: the folder is past the limit of %d entries", folder->path,
                             LIMIT_FOLDER_ENTRIES);
        if (!list_push(&folder->names, arena, name, err) || !names_put(&folder->name_set, arena, name, name, err))
            return false;
    }
    if (errno)
        return fail_errno_in(err, errno, "%s", folder->path);
    list_sort(&folder->names, compare_names);
    return true;
}

static void close_folder(void *folder)
{
    close(((Folder *)folder)->fd);
}

static Folder *open_at(int parent, const char *name, const Folder *description, Arena *arena, Error *err)
{
    Folder *folder = description->path ? arena_copy(arena, description, sizeof *description, err) : NULL;
    if (!folder)
        return NULL;
    folder->fd = openat(parent, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd < 0)
        return as_null(fail_errno_in(err, errno, "%s", folder->path));
    return arena_adopt(arena, folder, close_folder, err) && list_entries(folder, arena, err) ? folder : NULL;
}

/* In a Hugging Face cache, REPOSITORY/snapshots/COMMIT/... links to REPOSITORY/blobs/. */
static bool find_bounds(Folder *folder, Arena *arena, Error *err)
{
    char path[PATH_MAX];
    if (!real_path(folder->fd, path, err))
        return false;
    folder->inside = arena_printf(arena, err, "%s/", strcmp(path, "/") ? path : "");
    const char *snapshots = NULL;
    for (const char *at = path; (at = strstr(at, "/snapshots/")); at++)
        snapshots = at;
    if (snapshots)
        folder->cache_blobs = arena_printf(arena, err, "%.*s/blobs/", (int)(snapshots - path), path);
    return folder->inside && (!snapshots || folder->cache_blobs);
}

Folder *folder_open(Runtime *runtime, const char *path, Arena *arena, Error *err)
{
    const Folder description = {.runtime = runtime, .path = arena_printf(arena, err, "%s", path)};
    Folder *folder = open_at(AT_FDCWD, path, &description, arena, err);
    return folder && find_bounds(folder, arena, err) ? folder : NULL;
}

static bool check_name(const Folder *folder, const char *name, Error *err)
{
    const bool climbs =
        !strcmp(name, "..") || text_starts_with(name, "../") || strstr(name, "/../") || text_ends_with(name, "/..");
    if (!name[0] || name[0] == '/' || climbs)
        return fail_file(err, ERROR_DAMAGED, "%s: the file name \"%s\" leads outside the model's folder", folder->path,
                         name);
    return true;
}

Folder *folder_enter(const Folder *folder, const char *name, Arena *arena, Error *err)
{
    const Folder description = {
        .runtime = folder->runtime,
        .path = folder_path_of(folder, name, arena, err),
        .inside = folder->inside,
        .cache_blobs = folder->cache_blobs,
    };
    return check_name(folder, name, err) ? open_at(folder->fd, name, &description, arena, err) : NULL;
}

bool folder_has(const Folder *folder, const char *name)
{
    return names_get(&folder->name_set, name);
}

bool folder_has_subfolder(const Folder *folder, const char *name)
{
    struct stat st;
    return folder_has(folder, name) && !fstatat(folder->fd, name, &st, 0) && S_ISDIR(st.st_mode);
}

static bool has_entry(const Folder *folder, const char *name, const char *suffix)
{
    char joined[PATH_MAX];
    struct stat st;
    return snprintf(joined, sizeof joined, "%s%s", name, suffix) < PATH_MAX &&
           !fstatat(folder->fd, joined, &st, AT_SYMLINK_NOFOLLOW);
}

bool folder_is_compressed(const Folder *folder, const char *name)
{
    /* Of two copies, the user may have named the compressed one. */
    if (folder->chosen && text_starts_with(folder->chosen, name) && !strcmp(folder->chosen + strlen(name), ".zst"))
        return true;
    return !has_entry(folder, name, "") && has_entry(folder, name, ".zst");
}

const char *folder_find_suffix(const Folder *folder, const char *suffix)
{
    list_each (const char, name, &folder->names) {
        if (text_ends_with(name, suffix))
            return name;
    }
    return NULL;
}

char *folder_path_of(const Folder *folder, const char *name, Arena *arena, Error *err)
{
    if (!strcmp(folder->path, "."))
        return arena_printf(arena, err, "%s", name);
    return arena_printf(arena, err, "%s%s%s", folder->path, text_ends_with(folder->path, "/") ? "" : "/", name);
}

static bool explain_missing(const Folder *folder, const char *name, int cause, Error *err)
{
    char target[PATH_MAX] = {0};
    if (cause != ENOENT)
        return fail_errno(err, cause);
    if (readlinkat(folder->fd, name, target, sizeof target - 1) < 0)
        return fail_as(err, ERROR_NOT_FOUND, "the file is missing; is the download complete?");
    if (strstr(target, "annex/objects/"))
        return fail_as(err, ERROR_NOT_FOUND, "this is a git-annex link without its content; run `git annex get`");
    return fail_as(err, ERROR_NOT_FOUND, "this is a symlink to %s, which is missing", target);
}

/* Hidden files are not the model's: .git/config can hold a token. git-annex keeps content there, though. */
static bool is_below(const char *path, const char *top)
{
    const char *rest = top && text_starts_with(path, top) ? path + strlen(top) - 1 : NULL;
    return rest && (!strstr(rest, "/.") || text_starts_with(rest, "/.git/annex/objects/"));
}

static bool check_bounds(const Folder *folder, int fd, const char *name, Content content, Error *err)
{
    const Options *options = folder->runtime->options;
    if (options->follow_links || (content == CONTENT_PARSED && !options->is_shared) ||
        (folder->chosen && !strcmp(name, folder->chosen)))
        return true;
    char path[PATH_MAX];
    if (!real_path(fd, path, err))
        return false;
    return is_below(path, folder->inside) || is_below(path, folder->cache_blobs) ||
           fail_as(err, ERROR_UNSUPPORTED,
                   "a symlink leads outside the model's folder; if you trust it, pass -o follow_links");
}

/* O_PATH first: merely opening a FIFO can block, and opening a device can act on it. */
static bool open_regular(const Folder *folder, const char *name, Content content, int *fd, Error *err)
{
    AUTO_CLOSE const int handle = openat(folder->fd, name, O_PATH | O_CLOEXEC);
    struct stat st;
    if (handle < 0 || fstat(handle, &st))
        return explain_missing(folder, name, errno, err);
    if (!S_ISREG(st.st_mode))
        return fail_as(err, ERROR_UNSUPPORTED, "this is a %s, not a regular file",
                       S_ISDIR(st.st_mode)    ? "folder"
                       : S_ISFIFO(st.st_mode) ? "FIFO"
                                              : "device or socket");
    if (!check_bounds(folder, handle, name, content, err))
        return false;
    *fd = open(fd_link(handle).text, O_RDONLY | O_CLOEXEC);
    return *fd >= 0 || fail_errno(err, errno);
}

Source *folder_source(const Folder *folder, const char *name, Content content, Arena *arena, Error *err)
{
    if (!check_name(folder, name, err))
        return NULL;
    const bool is_compressed = folder_is_compressed(folder, name);
    const char *stored_name = is_compressed ? arena_printf(arena, err, "%s.zst", name) : name;
    const char *path = stored_name ? folder_path_of(folder, stored_name, arena, err) : NULL;
    if (!path)
        return NULL;
    if (folder->chosen_source && !strcmp(stored_name, folder->chosen))
        return folder->chosen_source;
    int fd = -1;
    if (!open_regular(folder, stored_name, content, &fd, err))
        return as_null(fail_in_file(err, "%s", path));
    Source *source = source_from_fd(folder->runtime, fd, path, arena, err);
    if (!source || !placeholder_refuse(source, err))
        return NULL;
    return is_compressed ? zstd_source_open(source, arena, err) : source;
}

typedef struct {
    Runtime *runtime;
    uint64_t values;
} JsonCharge;

static void refund_json(void *context)
{
    const JsonCharge *charge = context;
    charge->runtime->json_values -= charge->values;
}

/* Symlinks and zstd let a few bytes stand for many large files, so the limit holds for all that are in memory. */
static bool charge_json(const Source *source, json_t *value, Arena *arena, Error *err)
{
    JsonCharge *charge = arena_copy(arena, &(JsonCharge){source->runtime, json_cost(value)}, sizeof *charge, err);
    if (!charge)
        return false;
    source->runtime->json_values += charge->values;
    return arena_adopt(arena, charge, refund_json, err) &&
           (source->runtime->json_values <= LIMIT_JSON_VALUES ||
            fail_file(err, ERROR_LIMIT, "%s: the model's JSON is past the limit of %" PRIu64 " values", source->path,
                      LIMIT_JSON_VALUES));
}

json_t *folder_json(const Folder *folder, const char *name, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const Source *source = folder_source(folder, name, CONTENT_PARSED, &scratch, err);
    if (!source)
        return NULL;
    if (source->size > LIMIT_JSON_BYTES)
        return as_null(fail_file(err, ERROR_LIMIT, "%s: %" PRIu64 " bytes of JSON are past the limit of %" PRIu64,
                                 source->path, source->size, LIMIT_JSON_BYTES));
    char *text = arena_array(&scratch, source->size, 1, err);
    if (!text || !source_read(source, 0, text, source->size, err))
        return NULL;
    json_t *value = json_parse(text, source->size, JSON_LAST_KEY_WINS, err);
    if (!value)
        return as_null(fail_in_file(err, "%s", source->path));
    if (!json_keep(arena, value, err) || !charge_json(source, value, arena, err))
        return NULL;
    return json_is_object(value)
               ? value
               : as_null(fail_file(err, ERROR_DAMAGED, "%s: the JSON is an array; expected an object", source->path));
}
