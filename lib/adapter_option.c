#include "lib/adapter_option.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/adapters/adapter.h"

/* Gives NaN for a text that is no decimal number. strtod() would follow the locale of the program that uses qfs. */
static bool parse_decimal(const char *text, double *number, Error *err)
{
    *number = NAN;
    if (!*text || text[strspn(text, "0123456789+-.eE")])
        return true;
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return fail_memory(err);
    char *end;
    const double parsed = strtod_l(text, &end, plain);
    freelocale(plain);
    if (!*end)
        *number = parsed;
    return true;
}

static const AppliedAdapter *open_at(Location *location, double strength, Error *err)
{
    if (!location)
        return NULL;
    return adapter_open(location, strength, err);
}

const AppliedAdapter *adapter_option_open(OpenState *open_state, const Storage *storage, const char *text, Arena *arena,
                                          Error *err)
{
    const char *mark = strrchr(text, '@');
    double strength = NAN;
    if (mark && mark != text && !parse_decimal(mark + 1, &strength, err))
        return NULL;
    if (!isfinite(strength))
        return open_at(location_resolve(open_state, storage, text, NULL, arena, err), 1, err);

    /* A server may answer for a URL with any ending, so whoever supplies URLs decides, and appends "@1" if need be. */
    const bool is_url = storage->is_for_urls && strstr(text, "://");
    if (!is_url) {
        Location *whole = location_resolve(open_state, storage, text, NULL, arena, err);
        if (whole || err->kind != ERROR_NOT_FOUND)
            return open_at(whole, 1, err);
    }
    const char *path = arena_printf(arena, err, "%.*s", (int)(mark - text), text);
    if (!path)
        return NULL;
    return open_at(location_resolve(open_state, storage, path, NULL, arena, err), strength, err);
}
