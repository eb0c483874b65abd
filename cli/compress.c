/* qfs compress: writes a copy of each file in zstd's seekable format. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "cli/progress_bar.h"
#include "io/local_file.h"
#include "io/parts.h"
#include "io/placeholder.h"
#include "io/zstd/zstd_writer.h"
#include "lib/jobs/staging.h"

static const Source *open_input(OpenState *open_state, const char *path, struct stat *st, Arena *arena, Error *err)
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
    const Source *source = local_file_adopt(open_state, fd, path, arena, err);
    if (!source || !check_not_placeholder(source, err))
        return NULL;
    return source;
}

static bool compress_file(OpenState *open_state, const char *path, Arena *arena, Error *err)
{
    struct stat st;
    const Source *source = open_input(open_state, path, &st, arena, err);
    if (!source)
        return false;
    const char *destination = arena_printf(arena, err, "%s.zst", path);
    if (!destination)
        return false;
    const char *folder = staging_folder_of(path, arena, err);
    if (!folder)
        return false;
    staging_sweep(folder);
    Staged *staged = staging_create(destination, arena, err);
    if (!staged)
        return false;
    /* The copy gets the original's permissions and, below, its times, where the filesystem allows that. */
    fchmod(staged->fd, st.st_mode & 0666);
    ProgressBar bar = {0};
    Progress progress = progress_bar_begin(&bar, "compressing", source->size);
    const bool is_written = zstd_write_seekable(source, staged->fd, &progress, err);
    progress_bar_erase(&bar);
    if (!is_written)
        return fail_in(err, "%s", destination);
    futimens(staged->fd, (struct timespec[]){st.st_atim, st.st_mtim});
    const uint64_t size = (uint64_t)lseek(staged->fd, 0, SEEK_CUR);
    if (!staging_commit(staged, err))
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
    Runtime *runtime = runtime_create(&call->options->runtime, call->arena, err);
    OpenState *open_state = runtime ? open_state_create(runtime, &call->options->open, call->arena, err) : NULL;
    interrupt_defer();
    if (!open_state)
        return false;
    for (int i = 0; i < call->operand_count; i++) {
        AUTO_ARENA Arena scratch = {0};
        if (!compress_file(open_state, call->operands[i], &scratch, err))
            return false;
    }
    return true;
}
