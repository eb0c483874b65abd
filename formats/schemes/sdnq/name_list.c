#include "formats/schemes/sdnq/name_list.h"

#include <fnmatch.h>
#include <string.h>

#include "base/scope.h"
#include "base/text.h"

enum { MAX_PATTERN_BYTES = 256 };

typedef struct {
    const char *text;
    const char *glob; /* for an entry with a *; else NULL */
    size_t place;
} Entry;

/* SDNQ makes a regular expression of the entry, in which a dot is any character unless a * follows it. */
static const char *glob_of(const char *entry, Arena *arena, Error *err)
{
    if (strpbrk(entry, "\\^$+?()[]{}|") || strlen(entry) > MAX_PATTERN_BYTES)
        return as_null(fail_as(err, ERROR_UNSUPPORTED,
                               "it has the pattern \"%.256s\"; expected a short name with * in it", entry));
    char *glob = arena_printf(arena, err, "%s*", entry);
    for (size_t i = 0; glob && entry[i]; i++) {
        if (entry[i] == '.' && entry[i + 1] != '*')
            glob[i] = '?';
    }
    return glob;
}

bool name_list_add(NameList *list, const char *entry, Arena *arena, Error *err)
{
    Entry *kept = arena_copy(arena, &(Entry){.text = entry, .place = list->count}, sizeof *kept, err);
    if (!kept)
        return false;
    list->count++;
    if (entry[0] != '.' && !strchr(entry, '*'))
        return names_get(&list->plain, entry) || names_put(&list->plain, arena, entry, kept, err);
    if (list->patterns.count == NAME_LIST_MAX_PATTERNS)
        return fail_as(err, ERROR_LIMIT, "it is past the limit of %d patterns", NAME_LIST_MAX_PATTERNS);
    if (entry[0] != '.') {
        kept->glob = glob_of(entry, arena, err);
        if (!kept->glob)
            return false;
    }
    return list_push(&list->patterns, arena, kept, err);
}

static const Entry *earlier(const Entry *a, const Entry *b)
{
    if (!a)
        return b;
    return b && b->place < a->place ? b : a;
}

bool name_list_find(const NameList *list, const char *name, const char **entry, Error *err)
{
    AUTO_FREE char *components = strdup(name);
    if (!components)
        return fail_memory(err);
    const Entry *first = names_get(&list->plain, name);
    for (char *rest = components; rest;)
        first = earlier(first, names_get(&list->plain, strsep(&rest, ".")));
    list_each (const Entry, pattern, &list->patterns) {
        const bool matches =
            pattern->glob ? !fnmatch(pattern->glob, name, 0) : text_starts_with(name, pattern->text + 1);
        if (matches)
            first = earlier(first, pattern);
    }
    *entry = first ? first->text : NULL;
    return true;
}
