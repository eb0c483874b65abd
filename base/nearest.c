#include "base/nearest.h"

#include <ctype.h>
#include <string.h>

#include "base/arith.h"

enum { COMPARED_BYTES = 255 };

/* Levenshtein's, on the starts of long names, in any case. */
static size_t edit_distance(const char *a, const char *b, bool skips_start)
{
    const size_t length = strnlen(b, COMPARED_BYTES);
    size_t row[COMPARED_BYTES + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; a[i] && i < COMPARED_BYTES; i++) {
        size_t diagonal = row[0];
        row[0] += !skips_start;
        for (size_t j = 1; j <= length; j++) {
            const size_t best = min_u64(min_u64(row[j], row[j - 1]) + 1,
                                        diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1])));
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

void nearest_offer(Nearest *nearest, const char *name)
{
    /* A name that holds the text is nearer than any that is misspelled. */
    const size_t distance = edit_distance(name, nearest->wanted, nearest->compares_endings) +
                            (strcasestr(name, nearest->wanted) ? 0 : COMPARED_BYTES);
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
    for (size_t i = 0; i < NEAREST_COUNT && nearest->best[i].name; i++)
        error_append(err, "%s %s",
                     i                       ? ","
                     : nearest->best[1].name ? "; the nearest are"
                                             : "; the nearest is",
                     nearest->best[i].name);
    return false;
}
