#include "base/names.h"

#include <string.h>
#include <sys/auxv.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

typedef struct NameSlot {
    const char *name;
    void *value;
    uint64_t hash;
} NameSlot;

/* The seed comes from the kernel, so that a model cannot be built to collide. */
static uint64_t hash_joined(const char *prefix, const char *suffix)
{
    uint64_t seed;
    memcpy(&seed, (const void *)getauxval(AT_RANDOM), sizeof seed); // NOLINT(performance-no-int-to-ptr)
    XXH64_state_t state;
    XXH64_reset(&state, seed);
    XXH64_update(&state, prefix, strlen(prefix));
    XXH64_update(&state, suffix, strlen(suffix));
    return XXH64_digest(&state);
}

/* Returns the slot that holds the name, or the empty one where it belongs. */
static NameSlot *find_slot(const NameTable *table, uint64_t hash, const char *prefix, const char *suffix)
{
    const size_t split = strlen(prefix);
    for (uint64_t i = hash;; i++) {
        NameSlot *slot = &table->slots[i & (table->capacity - 1)];
        if (!slot->name)
            return slot;
        if (slot->hash == hash && !strncmp(slot->name, prefix, split) && !strcmp(slot->name + split, suffix))
            return slot;
    }
}

static bool grow(NameTable *table, Arena *arena, Error *err)
{
    NameTable larger = {.count = table->count, .capacity = table->capacity ? 2 * table->capacity : 16};
    larger.slots = arena_array(arena, larger.capacity, sizeof *larger.slots, err);
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++) {
        const NameSlot *slot = &table->slots[i];
        if (slot->name)
            *find_slot(&larger, slot->hash, slot->name, "") = *slot;
    }
    *table = larger;
    return true;
}

void *names_get_joined(const NameTable *table, const char *prefix, const char *suffix)
{
    return table->count ? find_slot(table, hash_joined(prefix, suffix), prefix, suffix)->value : NULL;
}

void *names_get(const NameTable *table, const char *name)
{
    return names_get_joined(table, name, "");
}

bool names_put(NameTable *table, Arena *arena, const char *name, const void *value, Error *err)
{
    const bool is_crowded = 5 * table->count >= 4 * table->capacity;
    if (is_crowded && !grow(table, arena, err))
        return false;
    const uint64_t hash = hash_joined(name, "");
    NameSlot *slot = find_slot(table, hash, name, "");
    if (!slot->name)
        table->count++;
    *slot = (NameSlot){.name = name, .value = (void *)value, .hash = hash};
    return true;
}
