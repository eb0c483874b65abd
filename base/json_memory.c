#include "base/json_memory.h"

#include <stdio.h>

#include "base/arith.h"

enum { MOST_BYTES_PER_VALUE = 256 };

static json_t *load_if_room(const char *text, size_t size, uint64_t values, size_t flags, json_error_t *problem)
{
    void *volatile room = malloc(4 * size + values * MOST_BYTES_PER_VALUE + 64 * KIB);
    problem->text[0] = 0;
    if (!room)
        return NULL;
    free(room);
    return json_loadb(text, size, flags, problem);
}

JsonLoad *json_load_checked = load_if_room;

typedef struct {
    FILE *stream;
    bool has_failed;
} Dump;

static int append(const char *bytes, size_t size, void *context)
{
    Dump *dump = context;
    dump->has_failed |= fwrite_unlocked(bytes, 1, size, dump->stream) != size;
    return -dump->has_failed;
}

char *json_dump_checked(const json_t *value, size_t flags)
{
    char *text = NULL;
    size_t size;
    Dump dump = {open_memstream(&text, &size)};
    if (!dump.stream)
        return NULL;
    const bool is_whole = !json_dump_callback(value, append, &dump, flags) && !dump.has_failed;
    if (!fclose(dump.stream) && is_whole)
        return text;
    free(text);
    return NULL;
}
