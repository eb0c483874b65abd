#include "lib/file.h"

#include <string.h>

#include "base/scope.h"
#include "lib/scan.h"
#include "tensor/overflow.h"
#include "tensor/plain.h"

static bool add(Extents *extents, Extent extent, Arena *arena, Error *err)
{
    extent.start = extents->bytes;
    if (size_add(extent.start, extent.bytes) > INT64_MAX)
        return fail_as(err, ERROR_LIMIT, "the dense model is past the limit of 2^63 bytes");
    extents->bytes += extent.bytes;
    if (!extent.bytes)
        return true;
    return list_push(&extents->extents, arena, arena_copy(arena, &extent, sizeof extent, err), err);
}

bool extents_add_literal(Extents *extents, const void *bytes, size_t size, Arena *arena, Error *err)
{
    return bytes && add(extents, (Extent){.bytes = size, .literal = bytes}, arena, err);
}

bool extents_add_tensor(Extents *extents, const Tensor *tensor, ElementType type, Arena *arena, Error *err)
{
    const uint64_t bytes = shape_elements(&tensor->shape) * element_traits[type].bytes;
    return add(extents, (Extent){.bytes = bytes, .tensor = tensor, .type = type}, arena, err);
}

File extents_since(const Extents *extents, uint64_t start)
{
    return (File){.extents = extents, .start = start, .size = extents->bytes - start};
}

bool file_from_text(File *file, char *text, Arena *arena, Error *err)
{
    if (!text)
        return false;
    const size_t size = strlen(text);
    if (!arena_adopt(arena, text, free, err) || !arena_charge(arena, size, err))
        return false;
    Extents *extents = arena_new(arena, Extents, err);
    if (!extents || !extents_add_literal(extents, text, size, arena, err))
        return false;
    *file = extents_since(extents, 0);
    return true;
}

/* To the page cache, a source file is a tensor of bytes. */
bool file_from_source(File *file, const Source *source, Arena *arena, Error *err)
{
    const Tensor *tensor = tensor_from_source(source, arena, err);
    if (!tensor)
        return false;
    Extents *extents = arena_new(arena, Extents, err);
    if (!extents || !extents_add_tensor(extents, tensor, TYPE_U8, arena, err))
        return false;
    *file = extents_since(extents, 0);
    return true;
}

bool file_is_in_memory(const File *file)
{
    const List *extents = &file->extents->extents;
    return extents->count == 1 && !((const Extent *)extents->items[0])->tensor;
}

static size_t find_extent(const Extents *extents, uint64_t position)
{
    size_t low = 0;
    size_t high = extents->extents.count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        const Extent *extent = extents->extents.items[middle];
        if (extent->start <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static bool read_extent(const Extent *extent, uint64_t offset, uint64_t bytes, const Consumer *consumer, Error *err)
{
    if (extent->tensor) {
        Consumer of_tensor = *consumer;
        of_tensor.tensor_start = extent->start;
        return pages_read(extent->tensor, extent->type, offset, bytes, &of_tensor, err);
    }
    if (!consumer->consume)
        return true;
    const struct iovec piece = {.iov_base = (char *)extent->literal + offset, .iov_len = bytes};
    return consumer->consume(consumer->context, &piece, 1, bytes, err);
}

bool extents_read(const Extents *extents, uint64_t start, uint64_t bytes, const Consumer *consumer, Error *err)
{
    for (size_t i = find_extent(extents, start); bytes; i++) {
        const Extent *extent = extents->extents.items[i];
        const uint64_t offset = start - extent->start;
        const uint64_t part = min_u64(bytes, extent->bytes - offset);
        if (!read_extent(extent, offset, part, consumer, err))
            return false;
        start += part;
        bytes -= part;
    }
    return true;
}

static bool append(void *context, const struct iovec *pieces, int count, size_t bytes, Error *err)
{
    (void)bytes;
    (void)err;
    void **out = context;
    for (int i = 0; i < count; i++)
        *out = mempcpy(*out, pieces[i].iov_base, pieces[i].iov_len);
    return true;
}

bool file_copy(const File *file, uint64_t offset, size_t bytes, BlobUse use, void *out, Error *err)
{
    const Consumer consumer = {.use = use, .consume = append, .context = &out};
    return extents_read(file->extents, file->start + offset, bytes, &consumer, err);
}

bool file_decode(const File *file, uint64_t offset, size_t bytes, void *out, Error *err)
{
    uint8_t *at = out;
    uint64_t start = file->start + offset;
    const uint64_t end = start + bytes;
    while (start < end) {
        const Extent *extent = file->extents->extents.items[find_extent(file->extents, start)];
        const uint64_t within = start - extent->start;
        const uint64_t part = min_u64(end - start, extent->bytes - within);
        const uint64_t width = element_traits[extent->type].bytes;
        /* Only whole elements can be decoded in place, and only to an aligned address. Widths are powers of two. */
        if (extent->tensor && (within | part | (uintptr_t)at) % width == 0) {
            if (!tensor_read(extent->tensor, extent->type, within / width, part / width, at, NULL, err))
                return false;
        } else if (!file_copy(file, start - file->start, part, BLOB_SPENT, at, err)) {
            return false;
        }
        start += part;
        at += part;
    }
    return true;
}

List file_extents(const File *file)
{
    if (!file->size)
        return (List){0};
    const size_t first = find_extent(file->extents, file->start);
    const size_t last = find_extent(file->extents, file->start + file->size - 1);
    return (List){.items = file->extents->extents.items + first, .count = last + 1 - first};
}

bool file_is_slow(const File *file)
{
    const List extents = file_extents(file);
    list_each (const Extent, extent, &extents) {
        if (extent->tensor && source_is_slow(extent->tensor->source))
            return true;
    }
    return false;
}

typedef struct {
    const File *file;
    Sink *sink;
    void *context;
} Streaming;

/* The step's result is its number of overflows. */
static bool decode_step(void *context, const ScanStep *step, Error *err)
{
    (void)context;
    const Extent *extent = step->item;
    if (!extent->tensor)
        return true;
    const DecodedRange range = {.tensor = extent->tensor,
                                .type = extent->type,
                                .first = step->first,
                                .count = step->count,
                                .values = step->buffer};
    return tensor_read_here(range.tensor, range.type, range.first, range.count, step->buffer, err) &&
           overflow_count(&range, step->result, err);
}

static bool deliver_step(void *context, const ScanStep *step, const Error *problem, Error *err)
{
    if (problem) {
        *err = *problem;
        return false;
    }
    const Streaming *streaming = context;
    const Extent *extent = step->item;
    const uint64_t width = element_traits[extent->type].bytes;
    const FileChunk piece = {
        .offset = extent->start - streaming->file->start + step->first * width,
        .bytes = extent->tensor ? step->buffer : extent->literal,
        .size = extent->tensor ? step->count * width : extent->bytes,
        .extent = extent,
        .overflows = *(const uint64_t *)step->result,
    };
    return streaming->sink(streaming->context, &piece, err);
}

bool file_stream(const Runtime *runtime, const File *file, bool as_stored, Sink *sink, void *context, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const List extents = file_extents(file);
    List items = {0};
    Scan scan = {.element_bytes = 1,
                 .result_bytes = sizeof(uint64_t),
                 .work = decode_step,
                 .finish = deliver_step,
                 .context = &(Streaming){.file = file, .sink = sink, .context = context}};
    list_each (const Extent, extent, &extents) {
        scan.element_bytes = max_u64(scan.element_bytes, element_traits[extent->type].bytes);
        if (!list_push(&items, &scratch, extent, err))
            return false;
    }
    if (as_stored)
        scan_sort_as_stored(&items);
    return scan_run(runtime, &items, &scan, err);
}

bool named_files_add(List *files, const NamedFile *file, Arena *arena, Error *err)
{
    if (!file->name)
        return false;
    return list_push(files, arena, arena_copy(arena, file, sizeof *file, err), err);
}

bool named_file_open(const NamedFile *named, File *file, Arena *arena, Error *err)
{
    *file = named->file;
    if (!named->generate)
        return true;
    return file_from_text(file, named->generate(named->context, err), arena, err);
}
