/* An arena owns memory and resources that are freed together, such as everything known about one model. It is not
 * thread-safe. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* A zeroed Arena is empty. */
typedef struct Arena {
    struct ArenaBlock *newest;
    uint64_t bytes;
    struct Arena *parent;          /* whose limit this one shares */
    _Atomic uint64_t family_bytes; /* without a parent: its own, and those of all below it */
} Arena;

/* Returns an empty arena that shares its parent's limit, and can be freed sooner. Another thread may use it. */
Arena arena_within(Arena *parent);
/* Works like arena_within(), but freeing the parent also frees the child. */
Arena *arena_child(Arena *parent, Error *err);
/* Gives the owner all that is in an arena within it, which is left empty. */
void arena_absorb(Arena *owner, Arena *absorbed);

/* Returns zeroed memory. */
void *arena_array(Arena *arena, uint64_t count, size_t item_bytes, Error *err);
void *arena_copy(Arena *arena, const void *bytes, size_t size, Error *err);
char *arena_printf(Arena *arena, Error *err, const char *format, ...) PRINTF_LIKE(3);
#define arena_new(arena, Type, err) ((Type *)arena_array(arena, 1, sizeof(Type), err))

/* Makes arena_free() call release(resource), and returns the resource. On failure it is released at once. A NULL
 * resource counts as an allocation that failed. */
void *arena_adopt(Arena *arena, void *resource, void (*release)(void *), Error *err);

/* Counts memory that lives as long as the arena against LIMIT_METADATA_BYTES, as the arena's own is. */
bool arena_charge(Arena *arena, uint64_t bytes, Error *err);

/* Releases everything, newest first. */
void arena_free(Arena *arena);
#define AUTO_ARENA __attribute__((cleanup(arena_free)))
