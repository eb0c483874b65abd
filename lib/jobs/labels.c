#include "lib/jobs/labels.h"

#include <string.h>

#include "base/text.h"

/* Gives where the name before `end` begins. Slashes at the end of a path belong to its last name. */
static const char *name_before(const char *path, const char *end)
{
    while (end > path && end[-1] == '/')
        end--;
    while (end > path && end[-1] != '/')
        end--;
    return end;
}

static bool ends_with_names(const char *path, const char *ending)
{
    if (!text_ends_with(path, ending))
        return false;
    const size_t start = strlen(path) - strlen(ending);
    return !start || path[start - 1] == '/';
}

static bool fits_another(const char *const *sources, size_t count, const char *source, const char *label)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(sources[i], source) && ends_with_names(sources[i], label))
            return true;
    }
    return false;
}

const char *label_of(const char *const *sources, size_t count, size_t index, Arena *arena, Error *err)
{
    const char *source = sources[index];
    const char *label = name_before(source, source + strlen(source));
    while (label > source && fits_another(sources, count, source, label))
        label = name_before(source, label);
    size_t repeats = 0;
    for (size_t i = 0; i < index; i++) {
        if (!strcmp(sources[i], source))
            repeats++;
    }
    return repeats ? arena_printf(arena, err, "%s (%zu)", label, repeats + 1) : label;
}
