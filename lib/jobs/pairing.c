#include "lib/jobs/pairing.h"

#include <string.h>

#include "base/text.h"

/* A model with a head has a prefix such as "transformer." before the names of the bare model, and transformers loads
 * either into the other. Each side's names are compared without its prefix, of which at most one is not empty. */
typedef struct {
    const List *listing;
    NameTable by_name;
    const char *prefix;
} Side;

static const char *bare_name(const Side *side, const ListedTensor *listed)
{
    return listed->name + (text_starts_with(listed->name, side->prefix) ? strlen(side->prefix) : 0);
}

static bool has_prefix(const Side *side, const char *prefix)
{
    list_each (const ListedTensor, listed, side->listing) {
        if (text_starts_with(listed->name, prefix))
            return true;
    }
    return false;
}

/* Sets the side's prefix if there is just one without which its names are the other side's. */
static bool find_prefix(Side *side, const Side *other, Arena *arena, Error *err)
{
    const char *found = NULL;
    list_each (const ListedTensor, listed, side->listing) {
        const size_t length = strcspn(listed->name, "./");
        if (listed->name[length] != '.' || names_get(&other->by_name, listed->name))
            continue;
        const char *rest = listed->name + length + 1;
        /* A bare "weight" would match that of any module. */
        if (!strchr(rest, '.') || !names_get(&other->by_name, rest))
            continue;
        if (names_get(&side->by_name, rest) || (found && !text_starts_with(listed->name, found)))
            return true;
        if (!found)
            found = arena_printf(arena, err, "%.*s", (int)length + 1, listed->name);
        if (!found)
            return false;
    }
    if (found && !has_prefix(other, found))
        side->prefix = found;
    return true;
}

static bool index_names(Side *side, Arena *arena, Error *err)
{
    list_each (const ListedTensor, listed, side->listing) {
        if (!names_put(&side->by_name, arena, listed->name, listed, err))
            return false;
    }
    return true;
}

static const ListedTensor *find_partner(const Side *side, const ListedTensor *listed, const Side *other)
{
    const ListedTensor *namesake = names_get(&other->by_name, listed->name);
    return namesake ? namesake : names_get_joined(&other->by_name, other->prefix, bare_name(side, listed));
}

static bool add_pair(List *pairs, const ListedTensor *first, const ListedTensor *second, Arena *arena, Error *err)
{
    const Pair pair = {.sides = {first, second}};
    return list_push(pairs, arena, arena_copy(arena, &pair, sizeof pair, err), err);
}

bool pair_tensors(const List *const listings[2], List *pairs, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Side first = {.listing = listings[0], .prefix = ""};
    Side second = {.listing = listings[1], .prefix = ""};
    if (!index_names(&first, &scratch, err) || !index_names(&second, &scratch, err))
        return false;
    if (!find_prefix(&first, &second, &scratch, err))
        return false;
    if (!*first.prefix && !find_prefix(&second, &first, &scratch, err))
        return false;

    NameTable paired = {0};
    list_each (const ListedTensor, listed, first.listing) {
        const ListedTensor *partner = find_partner(&first, listed, &second);
        if (!add_pair(pairs, listed, partner, arena, err))
            return false;
        if (partner && !names_put(&paired, &scratch, partner->name, partner, err))
            return false;
    }
    list_each (const ListedTensor, listed, second.listing) {
        if (!names_get(&paired, listed->name) && !add_pair(pairs, NULL, listed, arena, err))
            return false;
    }
    return true;
}
