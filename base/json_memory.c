#include "base/json_memory.h"

#include <stdio.h>

#include "base/arith.h"

enum { MOST_BYTES_PER_VALUE = 256 };

static json_t *load_if_room(const char *text, size_t size, uint64_t values, size_t flags, json_error_t *problem)
{
    /* Without `volatile`, the compiler would remove this trial allocation. */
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
    const size_t written = fwrite_unlocked(bytes, 1, size, dump->stream);
    if (written != size)
        dump->has_failed = true;
    return dump->has_failed ? -1 : 0;
}

char *json_dump_checked(const json_t *value, size_t flags)
{
    char *text = NULL;
    size_t size;
    Dump dump = {.stream = open_memstream(&text, &size)};
    if (!dump.stream)
        return NULL;
    const bool is_dumped = json_dump_callback(value, append, &dump, flags) == 0;
    const bool is_whole = is_dumped && !dump.has_failed;
    const bool is_closed = fclose(dump.stream) == 0;
    if (is_whole && is_closed)
        return text;
    free(text);
    return NULL;
}
