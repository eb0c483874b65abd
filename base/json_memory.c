#include "base/json_memory.h"

#include <string.h>

#include "base/arith.h"

enum { RETRIES = 64 };

static _Thread_local bool has_failed;
/* While reading: enough for the reader's buffer, and for the input that it has taken already. */
static _Thread_local void *reserve;

static void *allocate(size_t size)
{
    void *memory = malloc(size);
    if (memory)
        return memory;
    has_failed = true;
    free(reserve);
    reserve = NULL;
    for (int i = 0; i < RETRIES && !memory; i++)
        memory = malloc(size);
    return memory;
}

__attribute__((constructor)) static void install_allocator(void)
{
    json_set_alloc_funcs(allocate, free);
}

typedef struct {
    const char *at;
    size_t left;
} Input;

static size_t feed(void *buffer, size_t capacity, void *context)
{
    Input *input = context;
    const size_t size = has_failed ? 0 : min_u64(capacity, input->left);
    memcpy(buffer, input->at, size);
    *input = (Input){input->at + size, input->left - size};
    return size;
}

json_t *json_load_checked(const char *text, size_t size, size_t flags, json_error_t *problem)
{
    reserve = malloc(4 * size + 64 * KIB);
    has_failed = !reserve;
    json_t *value = reserve ? json_load_callback(feed, &(Input){text, size}, flags, problem) : NULL;
    free(reserve);
    reserve = NULL;
    if (!has_failed)
        return value;
    json_decref(value);
    problem->text[0] = 0;
    return NULL;
}

char *json_dump_checked(const json_t *value, size_t flags)
{
    has_failed = false;
    char *text = json_dumps(value, flags);
    if (!has_failed)
        return text;
    free(text);
    return NULL;
}
