#include "io/local_storage.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "base/text.h"
#include "io/checksum.h"
#include "io/content_name.h"
#include "io/linux.h"
#include "io/local_file.h"

typedef struct {
    Directory directory;
    int fd;
    const char *inside, *cache_blobs, *shared_blobs; /* real paths under which a symlink may end, or NULL */
} LocalFolder;

static void close_folder(void *folder)
{
    close(((LocalFolder *)folder)->fd);
}

/* Trusts CACHE/blobs/ only if it has the marker file, which keeps any other folder named "blobs" out. */
static bool find_shared_blobs(LocalFolder *folder, const char *path, size_t entry_bytes, Arena *arena, Error *err)
{
    const char *slash = memrchr(path, '/', entry_bytes);
    if (!slash || !text_starts_with(slash, "/models--"))
        return true;
    const char *blobs = arena_printf(arena, err, "%.*s/blobs/", (int)(slash - path), path);
    if (!blobs)
        return false;
    const char *marker = arena_printf(arena, err, "%s.huggingface-shared-blobs", blobs);
    if (!marker)
        return false;
    if (access(marker, F_OK) == 0)
        folder->shared_blobs = blobs;
    return true;
}

static const char *find_last(const char *text, const char *part)
{
    const char *last = NULL;
    for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
        last = at;
    return last;
}

/* In a Hugging Face cache, CACHE/ENTRY/snapshots/COMMIT/... links to CACHE/ENTRY/blobs/, and that to CACHE/blobs/. */
static bool find_bounds(LocalFolder *folder, Arena *arena, Error *err)
{
    char path[PATH_MAX];
    if (!linux_real_path(folder->fd, path, err))
        return false;
    folder->inside = arena_printf(arena, err, "%s/", strcmp(path, "/") ? path : "");
    folder->directory.real_path = folder->inside;
    const char *snapshots = find_last(path, "/snapshots/");
    if (!snapshots)
        return folder->inside != NULL;
    const size_t entry_bytes = (size_t)(snapshots - path);
    folder->cache_blobs = arena_printf(arena, err, "%.*s/blobs/", (int)entry_bytes, path);
    if (!folder->inside || !folder->cache_blobs)
        return false;
    return find_shared_blobs(folder, path, entry_bytes, arena, err);
}

static Directory *open_directory(const Storage *storage, Directory *parent, const char *name, Arena *arena, Error *err)
{
    const LocalFolder *above = parent ? (LocalFolder *)parent : &(LocalFolder){.fd = AT_FDCWD};
    LocalFolder *folder = arena_copy(arena, above, sizeof *above, err);
    if (!folder)
        return NULL;
    folder->fd = linux_open_handle(above->fd, name, true);
    if (folder->fd < 0)
        return as_null(fail_errno(err, errno));
    if (!arena_adopt(arena, folder, close_folder, err))
        return NULL;
    struct stat st;
    if (fstat(folder->fd, &st))
        return as_null(fail_errno(err, errno));
    folder->directory = (Directory){.storage = storage, .mtime = st.st_mtim};
    /* A subfolder keeps the bounds that it has copied from its parent. */
    if (!parent && !find_bounds(folder, arena, err))
        return NULL;
    return &folder->directory;
}

static void close_listing(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}

static bool list(Directory *directory, VisitName *visit, void *context, Error *err)
{
    AUTO_CLOSE int fd = linux_open_for_reading(((LocalFolder *)directory)->fd);
    if (fd < 0)
        return fail_errno(err, errno);
    __attribute__((cleanup(close_listing))) DIR *listing = fdopendir(fd);
    if (!listing)
        return fail_errno(err, errno);
    scope_take_fd(&fd);
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            break;
        if (!visit(context, entry->d_name, err))
            return false;
    }
    return !errno || fail_errno(err, errno);
}

static bool look_up(Directory *directory, const char *name, Entry *entry, Error *err)
{
    const int fd = ((LocalFolder *)directory)->fd;
    struct stat st;
    *entry = (Entry){0};
    if (fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW)) {
        /* Any lasting failure counts as a missing entry. */
        error_set_errno(err, errno);
        return !error_is_transient(err);
    }
    entry->exists = true;
    entry->is_link = S_ISLNK(st.st_mode);
    /* Where a link cannot be followed, opening it will say why. */
    if (entry->is_link && fstatat(fd, name, &st, 0))
        return true;
    entry->is_folder = S_ISDIR(st.st_mode);
    return true;
}

static bool explain_missing(const LocalFolder *folder, const char *name, int cause, Error *err)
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
    if (!top || !text_starts_with(path, top))
        return false;
    /* The rest begins with the slash that ends `top`. */
    const char *rest = path + strlen(top) - 1;
    return !strstr(rest, "/.") || text_starts_with(rest, "/.git/annex/objects/");
}

static bool check_bounds(const LocalFolder *folder, int fd, Error *err)
{
    char path[PATH_MAX];
    if (!linux_real_path(fd, path, err))
        return false;
    if (is_below(path, folder->inside) || is_below(path, folder->cache_blobs) || is_below(path, folder->shared_blobs))
        return true;
    return fail_as(err, ERROR_UNSUPPORTED,
                   "a symlink leads outside the model's folder; if you trust it, pass -o follow_links");
}

/* Adds the file's checksum if `path`, which starts from the folder, is in a store that names files by their content. */
static bool add_checksum_in(const LocalFolder *folder, const char *path, Source *source, Arena *arena, Error *err)
{
    const char *name = text_after_last(path, '/');
    if (!content_name_is_possible(name))
        return true;
    char parent[PATH_MAX];
    char real_parent[PATH_MAX];
    char real_path[2 * PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s.", (int)(name - path), path);
    AUTO_CLOSE const int handle = linux_open_handle(folder->fd, parent, true);
    if (handle < 0)
        return fail_errno(err, errno);
    if (!linux_real_path(handle, real_parent, err))
        return false;
    snprintf(real_path, sizeof real_path, "%s/%s", real_parent, name);
    const char *hex = content_name_sha256(real_path);
    return !hex || checksum_add_sha256(&source->checksums, source, hex, arena, err);
}

/* Looks at each link of a chain, since a blob of the Hugging Face cache may itself be a link to another name. */
static bool find_checksum(const LocalFolder *folder, const char *name, Source *source, Arena *arena, Error *err)
{
    enum { MOST_LINKS = 8 };
    AUTO_ARENA Arena scratch = {0};
    const char *path = name;
    for (int links = 0; links < MOST_LINKS; links++) {
        if (!add_checksum_in(folder, path, source, arena, err))
            return false;
        char target[PATH_MAX] = {0};
        if (source->checksums.count || readlinkat(folder->fd, path, target, sizeof target - 1) < 0)
            return true;
        const char *slash = strrchr(path, '/');
        const int kept = slash && target[0] != '/' ? (int)(slash + 1 - path) : 0;
        path = arena_printf(&scratch, err, "%.*s%s", kept, path, target);
        if (!path)
            return false;
    }
    return true;
}

static const char *kind_of_special_file(mode_t mode)
{
    if (S_ISDIR(mode))
        return "folder";
    if (S_ISFIFO(mode))
        return "FIFO";
    return "device or socket";
}

static Source *open_file(Directory *directory, const FileRequest *request, Arena *arena, Error *err)
{
    const LocalFolder *folder = (LocalFolder *)directory;
    AUTO_CLOSE const int handle = linux_open_handle(folder->fd, request->name, false);
    struct stat st;
    if (handle < 0 || fstat(handle, &st))
        return as_null(explain_missing(folder, request->name, errno, err));
    if (!S_ISREG(st.st_mode)) {
        const char *kind = kind_of_special_file(st.st_mode);
        return as_null(fail_as(err, ERROR_UNSUPPORTED, "this is a %s, not a regular file", kind));
    }
    if (request->must_stay_inside && !check_bounds(folder, handle, err))
        return NULL;
    const int fd = linux_open_for_reading(handle);
    if (fd < 0)
        return as_null(fail_errno(err, errno));
    Source *source = local_file_adopt(request->open_state, fd, request->path, arena, err);
    if (!source)
        return NULL;
    return find_checksum(folder, request->name, source, arena, err) ? source : NULL;
}

const Storage local_storage = {
    .open_directory = open_directory,
    .list = list,
    .look_up = look_up,
    .open_file = open_file,
};
