#include "io/zstd/zstd_writer.h"

#include <xxhash.h>
#include <zstd.h>

#include "base/arith.h"
#include "base/limits.h"
#include "base/output_file.h"
#include "io/span.h"
#include "io/zstd/seek_table.h"

/* A random read inflates one frame. Weights shrink by entropy coding, not by matches, so longer frames gain nothing. */
enum { FRAME_BYTES = 256 << 10 };

typedef struct {
    const Source *in;
    int fd;
    ZSTD_CCtx *context;
    uint8_t plain[FRAME_BYTES];
    uint8_t stored[ZSTD_COMPRESSBOUND(FRAME_BYTES)];
} Writer;

static bool write_out(const Writer *writer, const void *data, size_t bytes, Error *err)
{
    return output_write(writer->fd, data, bytes, err) ||
           fail_in_file(err, "%s: writing its compressed copy", writer->in->path);
}

static bool write_frame(Writer *writer, uint64_t offset, Frame *frame, Error *err)
{
    const size_t bytes = min_u64(FRAME_BYTES, writer->in->size - offset);
    if (!source_read_forwards(writer->in, offset, writer->plain, bytes, err))
        return false;
    const size_t stored = ZSTD_compress2(writer->context, writer->stored, sizeof writer->stored, writer->plain, bytes);
    if (ZSTD_isError(stored))
        return fail_file(err, ERROR_DAMAGED, "%s: libzstd could not compress it: %s", writer->in->path,
                         ZSTD_getErrorName(stored));
    frame->stored_bytes = (uint32_t)stored;
    frame->bytes = (uint32_t)bytes;
    frame->checksum = (uint32_t)XXH64(writer->plain, bytes, 0);
    return write_out(writer, writer->stored, stored, err);
}

static void free_context(void *context)
{
    ZSTD_freeCCtx(context);
}

bool zstd_write_seekable(const Source *in, int fd, Progress *progress, Error *err)
{
    const uint64_t count = max_u64(div_ceil(in->size, FRAME_BYTES), 1);
    if (count > LIMIT_ZSTD_FRAMES)
        return fail_file(err, ERROR_LIMIT, "%s: it would take %" PRIu64 " zstd frames, past the limit of %d", in->path,
                         count, LIMIT_ZSTD_FRAMES);
    AUTO_ARENA Arena arena = {0};
    Frame *frames = arena_array(&arena, count, sizeof *frames, err);
    Writer *writer = arena_new(&arena, Writer, err);
    if (!frames || !writer)
        return false;
    writer->context = arena_adopt(&arena, ZSTD_createCCtx(), free_context, err);
    if (!writer->context)
        return false;
    writer->in = in;
    writer->fd = fd;
    /* `zstd -d` skips the seek table, so each frame has its own checksum too. */
    ZSTD_CCtx_setParameter(writer->context, ZSTD_c_checksumFlag, 1);

    for (uint64_t i = 0; i < count; i++) {
        if (!write_frame(writer, i * FRAME_BYTES, &frames[i], err))
            return false;
        if (!progress_add(progress, frames[i].bytes, err))
            return false;
    }
    size_t table_bytes;
    const uint8_t *table = seek_table_encode(frames, count, &arena, &table_bytes, err);
    return table && write_out(writer, table, table_bytes, err);
}
