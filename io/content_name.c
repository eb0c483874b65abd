#include "io/content_name.h"

#include <fnmatch.h>
#include <string.h>

#include "base/arith.h"
#include "base/text.h"
#include "io/checksum.h"

/* The blob store that a cache's repositories share, CACHE/blobs/, has names of 64 hex digits too. They are hashes of
 * another kind, so it is not listed. */
static const char *const stores[] = {
    "*/@(models|datasets|spaces)--+([!/])/blobs/+([0-9a-f])",
    "*/annex/objects/*/SHA256?(E)-s+([0-9])--+([0-9a-f])?(.*([!/]))",
    "?(*/)blobs/sha256[-:]+([0-9a-f])",
};

static const char *find_digits(const char *name)
{
    for (const char *at = name; *at; at++) {
        const size_t length = strspn(at, "0123456789abcdef");
        if (length == SHA256_DIGITS)
            return at;
        if (length > 0)
            at += length - 1;
    }
    return NULL;
}

bool content_name_is_possible(const char *name)
{
    return find_digits(name);
}

const char *content_name_sha256(const char *path)
{
    const char *digits = find_digits(text_after_last(path, '/'));
    for (size_t i = 0; digits && i < COUNT_OF(stores); i++) {
        if (!fnmatch(stores[i], path, FNM_EXTMATCH))
            return digits;
    }
    return NULL;
}
