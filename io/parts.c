#include "io/parts.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "io/span.h"

PartName parts_parse_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    if (!dot || strncmp(dot, ".part", strlen(".part")) || fnmatch("*.gguf.part+([0-9])of+([0-9])", name, FNM_EXTMATCH))
        return (PartName){0};
    const char *digits = dot + strlen(".part");
    char *of;
    const unsigned long number = strtoul(digits, &of, 10);
    const unsigned long count = strtoul(of + strlen("of"), NULL, 10);
    const bool is_valid = number >= 1 && number <= count && count <= LIMIT_SHARDS;
    return (PartName){.whole_bytes = (int)(dot - name), .of = of, .count = is_valid ? (unsigned)count : 0};
}

typedef struct {
    Source source;
    List parts;
} Joined;

static bool read_parts(const Source *source, uint64_t offset, void *out, size_t bytes, Error *err)
{
    list_each (const Source, part, &((const Joined *)source)->parts) {
        const size_t taken = offset < part->size ? min_u64(bytes, part->size - offset) : 0;
        if (taken && !source_read(part, offset, out, taken, err))
            return false;
        out = (char *)out + taken;
        bytes -= taken;
        offset -= min_u64(offset, part->size);
    }
    return true;
}

static void announce_parts(const Source *source, uint64_t offset, uint64_t bytes, bool may_go_on)
{
    list_each (const Source, part, &((const Joined *)source)->parts) {
        const uint64_t taken = offset < part->size ? min_u64(bytes, part->size - offset) : 0;
        span_announce((Span){.source = part, .bytes = part->size}, offset, taken, may_go_on);
        bytes -= taken;
        offset -= min_u64(offset, part->size);
    }
}

Source *parts_join(const List *sources, const char *path, Arena *arena, Error *err)
{
    const Source *first = sources->items[0];
    const Source source = {
        .path = path,
        .mtime = first->mtime,
        .open_state = first->open_state,
        .read = read_parts,
        .announce = first->announce ? announce_parts : NULL,
        .is_remote = first->is_remote,
    };
    Joined joined = {.source = source, .parts = *sources};
    list_each (const Source, part, sources) {
        joined.source.size = size_add(joined.source.size, part->size);
        joined.source.working_bytes = max_u64(joined.source.working_bytes, part->working_bytes);
        if (!list_extend(&joined.source.checksums, arena, &part->checksums, err))
            return NULL;
    }
    return arena_copy(arena, &joined, sizeof joined, err);
}
