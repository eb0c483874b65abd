#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/limits.h"

/* Each allocation has its own malloc, so that AddressSanitizer sees every overrun. */
typedef struct ArenaBlock {
    struct ArenaBlock *older;
    void (*release)(void *); /* if set, `data` holds the resource's address */
    void *data[];
} ArenaBlock;

/* Small arenas may pass the limit, so that errors can still be reported. */
enum { MALLOC_OVERHEAD = 16, SMALL_ARENA_BYTES = 64 << 10 };

static Arena *root_of(Arena *arena)
{
    return arena->parent ? arena->parent : arena;
}

Arena arena_within(Arena *parent)
{
    return (Arena){.parent = root_of(parent)};
}

bool arena_charge(Arena *arena, uint64_t bytes, Error *err)
{
    Arena *root = root_of(arena);
    const bool is_small = size_add(arena->bytes, bytes) <= SMALL_ARENA_BYTES;
    if (!is_small && size_add(root->family_bytes, bytes) > LIMIT_METADATA_BYTES)
        return fail_as(err, ERROR_LIMIT, "the metadata of all open models would be past the limit of %" PRIu64 " bytes",
                       LIMIT_METADATA_BYTES);
    arena->bytes += bytes;
    root->family_bytes += bytes;
    return true;
}

static void refund(Arena *arena, uint64_t bytes)
{
    root_of(arena)->family_bytes -= bytes;
    arena->bytes -= bytes;
}

void *arena_array(Arena *arena, uint64_t count, size_t item_bytes, Error *err)
{
    const uint64_t bytes = size_add(sizeof(ArenaBlock), size_mul(count, item_bytes));
    if (!arena_charge(arena, size_add(bytes, MALLOC_OVERHEAD), err))
        return NULL;
    ArenaBlock *block = calloc(1, bytes);
    if (!block) {
        refund(arena, bytes + MALLOC_OVERHEAD);
        return as_null(fail_memory(err));
    }
    block->older = arena->newest;
    /* Another thread may fork between any two stores. */
    __atomic_store_n(&arena->newest, block, __ATOMIC_RELEASE);
    return block->data;
}

void *arena_copy(Arena *arena, const void *bytes, size_t size, Error *err)
{
    void *copy = arena_array(arena, 1, size, err);
    return copy ? memcpy(copy, bytes, size) : NULL;
}

char *arena_printf(Arena *arena, Error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = arena_array(arena, 1, size, err);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void *arena_adopt(Arena *arena, void *resource, void (*release)(void *), Error *err)
{
    if (!resource)
        return as_null(fail_memory(err));
    if (!arena_copy(arena, &resource, sizeof resource, err)) {
        release(resource);
        return NULL;
    }
    arena->newest->release = release;
    return resource;
}

void arena_free(Arena *arena)
{
    while (arena->newest) {
        ArenaBlock *block = arena->newest;
        arena->newest = block->older;
        if (block->release)
            block->release(block->data[0]);
        free(block);
    }
    refund(arena, arena->bytes);
}

static void free_child(void *child)
{
    arena_free(child);
}

Arena *arena_child(Arena *parent, Error *err)
{
    const Arena empty = arena_within(parent);
    Arena *child = arena_copy(parent, &empty, sizeof empty, err);
    return child ? arena_adopt(parent, child, free_child, err) : NULL;
}

void arena_absorb(Arena *owner, Arena *absorbed)
{
    ArenaBlock **oldest = &absorbed->newest;
    while (*oldest)
        oldest = &(*oldest)->older;
    *oldest = owner->newest;
    __atomic_store_n(&owner->newest, absorbed->newest, __ATOMIC_RELEASE);
    owner->bytes += absorbed->bytes;
    *absorbed = arena_within(owner);
}
