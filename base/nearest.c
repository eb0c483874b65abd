#include "base/nearest.h"

#include <ctype.h>
#include <string.h>

#include "base/arith.h"

enum { COMPARED_BYTES = 255 };

/* Returns the Levenshtein distance between the first COMPARED_BYTES of two names, ignoring case. With `skips_start`,
 * dropping the start of `a` costs nothing. */
static size_t edit_distance(const char *a, const char *b, bool skips_start)
{
    const size_t length = strnlen(b, COMPARED_BYTES);
    size_t row[COMPARED_BYTES + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; a[i] && i < COMPARED_BYTES; i++) {
        size_t diagonal = row[0];
        if (!skips_start)
            row[0]++;
        for (size_t j = 1; j <= length; j++) {
            const bool is_same = tolower((unsigned char)a[i]) == tolower((unsigned char)b[j - 1]);
            const size_t by_replacing = is_same ? diagonal : diagonal + 1;
            const size_t by_adding_or_dropping = min_u64(row[j], row[j - 1]) + 1;
            const size_t best = min_u64(by_adding_or_dropping, by_replacing);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

void nearest_offer(Nearest *nearest, const char *name)
{
    size_t distance = edit_distance(name, nearest->wanted, nearest->compares_endings);
    /* A name that holds the text is nearer than any that is misspelled. */
    if (!strcasestr(name, nearest->wanted))
        distance += COMPARED_BYTES;
    for (size_t i = 0; i < NEAREST_COUNT && nearest->best[i].name; i++) {
        if (!strcmp(nearest->best[i].name, name))
            return;
    }
    size_t place = NEAREST_COUNT;
    for (; place && (!nearest->best[place - 1].name || nearest->best[place - 1].distance > distance); place--)
        nearest->best[place] = nearest->best[place - 1];
    nearest->best[place].name = name;
    nearest->best[place].distance = distance;
}

bool nearest_suggest(const Nearest *nearest, Error *err)
{
    const char *opening = nearest->best[1].name ? "; the nearest are" : "; the nearest is";
    for (size_t i = 0; i < NEAREST_COUNT && nearest->best[i].name; i++)
        error_append(err, "%s %s", i == 0 ? opening : ",", nearest->best[i].name);
    return false;
}
