#include "formats/discovery/shard_names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

ShardName shard_name_parse(const char *name)
{
    /* The count is followed only by tags and the file's ending, so "top-1-of-3-merge" is no shard. */
    static const char from_number[] = "+([0-9])[-_]of[-_]+([0-9]).*";
    for (const char *digits = name; *digits; digits++) {
        const bool starts_number =
            isdigit((unsigned char)*digits) && (digits == name || !isdigit((unsigned char)digits[-1]));
        if (!starts_number || fnmatch(from_number, digits, FNM_EXTMATCH))
            continue;
        char *after_digits;
        const unsigned long number = strtoul(digits, &after_digits, 10);
        const unsigned long count = strtoul(after_digits + strlen("-of-"), NULL, 10);
        return (ShardName){
            .name = name, .digits = digits, .after_digits = after_digits, .number = number, .count = count};
    }
    return (ShardName){.name = name};
}

char *shard_name_sibling(const ShardName *shard, unsigned long number, Arena *arena, Error *err)
{
    const int width = shard->digits[0] == '0' ? (int)(shard->after_digits - shard->digits) : 1;
    return arena_printf(arena, err, "%.*s%0*lu%s", (int)(shard->digits - shard->name), shard->name, width, number,
                        shard->after_digits);
}
