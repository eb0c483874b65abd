#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/staging.h"
#include "io/local_file.h"
#include "io/parts.h"
#include "io/placeholder.h"
#include "io/zstd/zstd_writer.h"

static void show_progress(void *context, uint64_t bytes)
{
    (void)context;
    progress_add(bytes);
}

static const Source *open_input(Tenant *tenant, const char *path, struct stat *st, Arena *arena, Error *err)
{
    if (text_ends_with(path, ".zst"))
        return fail_null(err, "%s is compressed already; to make it seekable, run `zstd -d --rm` on it first", path);
    if (parts_parse_name(path).count)
        return fail_null(err, "%s is a part of a file; join the parts with `cat`, and compress the whole", path);
    if (!stat(path, st) && !S_ISREG(st->st_mode))
        return fail_null(err, "%s is not a regular file; name the weight files themselves", path);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return as_null(fail_errno_in(err, errno, "%s", path));
    const Source *source = local_file_adopt(tenant, fd, path, arena, err);
    return source && placeholder_refuse(source, err) ? source : NULL;
}

static bool compress_file(Tenant *tenant, const char *path, Arena *arena, Error *err)
{
    struct stat st;
    const Source *source = open_input(tenant, path, &st, arena, err);
    const char *destination = source ? arena_printf(arena, err, "%s.zst", path) : NULL;
    char *folder = destination ? arena_printf(arena, err, "%s", path) : NULL;
    if (folder)
        staging_sweep(dirname(folder));
    AUTO_CLOSE int fd = folder ? staging_create(destination, arena, err) : -1;
    if (fd < 0)
        return false;
    /* The copy is as private as the original, and as old, where the filesystem can say so. */
    fchmod(fd, st.st_mode & 0666);
    progress_begin("compressing", source->size);
    const bool is_written = zstd_write_seekable(source, fd, show_progress, NULL, err);
    progress_end();
    if (!is_written)
        return fail_in(err, "%s", destination);
    futimens(fd, (struct timespec[]){st.st_atim, st.st_mtim});
    const uint64_t size = (uint64_t)lseek(fd, 0, SEEK_CUR);
    if (!staging_close(scope_take_fd(&fd), destination, err) || !staging_commit(err))
        return false;
    output_line("%s: %s, %.1f%% of %s", destination, figure_bytes(size).text,
                100.0 * (double)size / (double)max_u64(source->size, 1), figure_bytes(source->size).text);
    return true;
}

bool command_compress(Invocation *call, Error *err)
{
    const char *choice = options_first_choice(call->options);
    if (choice)
        return fail_as(err, ERROR_MISUSE, "compress copies files as they are, so it cannot apply %s=", choice);
    Tenant *tenant = tenant_create(call->runtime, &call->options->tenant, call->arena, err);
    bool is_done = tenant;
    for (int i = 0; is_done && i < call->operand_count; i++) {
        AUTO_ARENA Arena scratch = {0};
        is_done = compress_file(tenant, call->operands[i], &scratch, err);
        staging_abandon();
    }
    return is_done;
}
