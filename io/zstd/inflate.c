#include "io/zstd/inflate.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/limits.h"
#include "base/output_file.h"
#include "base/scope.h"
#include "io/local_file.h"
#include "io/span.h"

enum { BUFFER_BYTES = 1 << 20 };

typedef struct {
    const Source *compressed;
    const SeekTable *table;
    ZSTD_DCtx *context;
    uint8_t *stored, *inflated; /* BUFFER_BYTES each */
    int fd;
    uint64_t written;
    /* These describe the frame in progress. */
    size_t frame;
    uint64_t frame_stored_offset, frame_offset;
    XXH64_state_t *hash;
} Inflation;

bool inflate_check_limit(const Source *compressed, uint64_t inflated_bytes, Error *err)
{
    const uint64_t spent = min_u64(compressed->open_state->free_inflated_bytes, LIMIT_ZSTD_FREE_BYTES);
    const uint64_t limit = size_add(LIMIT_ZSTD_FREE_BYTES - spent, size_mul(compressed->size, LIMIT_ZSTD_RATIO));
    if (inflated_bytes > limit)
        return fail_file(err, ERROR_LIMIT,
                         "%s: it inflates past the limit of %" PRIu64 " bytes for a zstd file of %" PRIu64,
                         compressed->path, limit, compressed->size);
    return true;
}

bool inflate_explain(size_t code, Error *err)
{
    switch (ZSTD_getErrorCode(code)) {
    case ZSTD_error_memory_allocation:
        return fail_memory(err);
    case ZSTD_error_frameParameter_windowTooLarge:
        return fail_as(err, ERROR_LIMIT, "its window is past the limit of 2^%d bytes", LIMIT_ZSTD_WINDOW_LOG);
    case ZSTD_error_dictionary_wrong:
        return fail_as(err, ERROR_UNSUPPORTED, "it needs a dictionary, which qfs does not take");
    default:
        return fail(err, "it is corrupt (%s)", ZSTD_getErrorName(code));
    }
}

bool inflate_blame(const Source *compressed, uint64_t frame_offset, Error *err)
{
    return fail_in_file(err, "%s: the zstd frame at byte %" PRIu64, compressed->path, frame_offset);
}

static bool blame_temporary(const Inflation *state, Error *err)
{
    return fail_in_file(err,
                        "%s: cannot inflate it into %s (set TMPDIR, or use `qfs compress`, whose files need no copy)",
                        state->compressed->path, output_temporary_folder());
}

static bool check_room(const Inflation *state, uint64_t more_bytes, Error *err)
{
    if (!inflate_check_limit(state->compressed, size_add(state->written, more_bytes), err))
        return false;
    return output_check_room(state->fd, state->written, more_bytes, err) || blame_temporary(state, err);
}

/* Gives the size that is known before inflating. Only a seek table covers more than the first frame. */
static uint64_t least_size(const Inflation *state, const ZSTD_inBuffer *start)
{
    if (state->table->frames)
        return state->table->bytes;
    const uint64_t declared = ZSTD_getFrameContentSize(start->src, start->size);
    return declared == ZSTD_CONTENTSIZE_UNKNOWN || declared == ZSTD_CONTENTSIZE_ERROR ? 0 : declared;
}

static bool append(Inflation *state, size_t bytes, Error *err)
{
    if (!check_room(state, bytes, err))
        return false;
    XXH64_update(state->hash, state->inflated, bytes);
    state->written += bytes;
    return output_write(state->fd, state->inflated, bytes, err) || blame_temporary(state, err);
}

static bool end_frame(Inflation *state, uint64_t stored_end, Error *err)
{
    const SeekTable *table = state->table;
    if (state->frame < table->count &&
        !seek_table_check_frame(table, &table->frames[state->frame], state->written - state->frame_offset,
                                XXH64_digest(state->hash), err))
        return inflate_blame(state->compressed, state->frame_stored_offset, err);
    state->frame++;
    state->frame_stored_offset = stored_end;
    state->frame_offset = state->written;
    XXH64_reset(state->hash, 0);
    return true;
}

/* libzstd holds back a frame's last byte until all its output is taken, so used-up input leaves no frame unended. */
static bool inflate_buffer(Inflation *state, ZSTD_inBuffer *in, uint64_t offset, Error *err)
{
    while (in->pos < in->size) {
        ZSTD_outBuffer out = {.dst = state->inflated, .size = BUFFER_BYTES};
        const size_t wanted = ZSTD_decompressStream(state->context, &out, in);
        if (ZSTD_isError(wanted)) {
            inflate_explain(wanted, err);
            return inflate_blame(state->compressed, state->frame_stored_offset, err);
        }
        if (out.pos && !append(state, out.pos, err))
            return false;
        const bool has_frame_ended = wanted == 0;
        if (has_frame_ended && !end_frame(state, offset + in->pos, err))
            return false;
    }
    return true;
}

static bool inflate_all(Inflation *state, Error *err)
{
    const Source *compressed = state->compressed;
    for (uint64_t offset = 0; offset < compressed->size; offset += BUFFER_BYTES) {
        ZSTD_inBuffer in = {.src = state->stored, .size = min_u64(BUFFER_BYTES, compressed->size - offset)};
        if (!source_read_forwards(compressed, offset, state->stored, in.size, err))
            return false;
        if (offset == 0 && !check_room(state, least_size(state, &in), err))
            return false;
        if (!inflate_buffer(state, &in, offset, err))
            return false;
    }
    if (state->frame_stored_offset != compressed->size)
        return fail_file(err, ERROR_DAMAGED,
                         "%s: the file is truncated: it ends inside the zstd frame at byte %" PRIu64, compressed->path,
                         state->frame_stored_offset);
    return true;
}

static void free_inflation(Inflation *state)
{
    ZSTD_freeDCtx(state->context);
    XXH64_freeState(state->hash);
    free(state->stored);
    free(state->inflated);
    scope_close(&state->fd);
}

static bool begin(Inflation *state, Error *err)
{
    if (!state->context || !state->hash || !state->stored || !state->inflated)
        return fail_memory(err);
    XXH64_reset(state->hash, 0);
    ZSTD_DCtx_setParameter(state->context, ZSTD_d_windowLogMax, LIMIT_ZSTD_WINDOW_LOG);
    state->fd = output_open_temporary(err);
    return state->fd >= 0 || blame_temporary(state, err);
}

Source *inflate_to_temporary(const Source *compressed, const SeekTable *table, Arena *arena, Error *err)
{
    __attribute__((cleanup(free_inflation))) Inflation state = {
        .compressed = compressed,
        .table = table,
        .context = ZSTD_createDCtx(),
        .stored = malloc(BUFFER_BYTES),
        .inflated = malloc(BUFFER_BYTES),
        .fd = -1,
        .hash = XXH64_createState(),
    };
    if (!begin(&state, err))
        return NULL;
    if (!inflate_all(&state, err))
        return NULL;
    compressed->open_state->free_inflated_bytes +=
        state.written - min_u64(state.written, size_mul(compressed->size, LIMIT_ZSTD_RATIO));
    /* The mount shows its source's mtime. */
    if (futimens(state.fd, (struct timespec[]){compressed->mtime, compressed->mtime}))
        return as_null(fail_errno_in(err, errno, "%s: its temporary file", compressed->path));
    Source *source = local_file_adopt(compressed->open_state, scope_take_fd(&state.fd), compressed->path, arena, err);
    if (source)
        source->was_inflated = true;
    return source;
}
