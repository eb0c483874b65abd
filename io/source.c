#include "io/source.h"

#include <stdatomic.h>

#include "base/arith.h"

static bool fail_naming_file(const Source *source, Error *err)
{
    if (!err->names_file)
        error_prefix_file(err, "%s", source->path);
    return false;
}

bool source_read(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    if (size_add(offset, bytes) > source->size)
        return fail_file(err, ERROR_DAMAGED,
                         "%s: the file is truncated: it has %" PRIu64 " bytes; expected at least %" PRIu64,
                         source->path, source->size, size_add(offset, bytes));
    if (!bytes || source->read(source, offset, out, bytes, err))
        return true;
    return fail_naming_file(source, err);
}

bool source_read_spaced(const Source *source, SpacedRanges *ranges, Error *err)
{
    if (source->read_spaced(source, ranges, err))
        return true;
    return fail_naming_file(source, err);
}

void source_set_working_bytes(Source *source, uint64_t bytes)
{
    _Atomic uint64_t *most = &source->open_state->source_working_bytes;
    source->working_bytes = bytes;
    uint64_t seen = *most;
    while (seen < bytes)
        atomic_compare_exchange_weak(most, &seen, bytes);
}

void source_make_view(Source *view, const Source *inner, uint64_t offset, uint64_t size, uint64_t working_bytes,
                      bool (*read)(const Source *view, uint64_t offset, void *out, size_t bytes, Error *err))
{
    *view = *inner;
    view->size = size;
    view->read = read;
    view->read_spaced = NULL;
    view->announce = NULL;
    view->start_in_file = inner->file ? inner->start_in_file : offset;
    view->file = source_file(inner);
    source_set_working_bytes(view, size_add(inner->working_bytes, working_bytes));
}

/* The count stops at twice this, so that a disk must be slow, or quick, several times in a row to change sides. */
enum { ENOUGH_SLOW_READS = 4 };

bool source_is_slow(const Source *source)
{
    return source->is_remote || source->open_state->slow_reads >= ENOUGH_SLOW_READS;
}

void source_note_read_time(const Source *source, size_t bytes, double seconds)
{
    const double slow_latency = 300e-6;
    const double slow_bytes_per_second = 400e6;
    const bool is_slow = seconds > slow_latency + (double)bytes / slow_bytes_per_second;
    atomic_int *count = &source->open_state->slow_reads;
    if (is_slow && *count < 2 * ENOUGH_SLOW_READS)
        ++*count;
    if (!is_slow && *count > 0)
        --*count;
}
