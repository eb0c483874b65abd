#include "program/json_allocator.h"

#include <string.h>

#include "base/arith.h"
#include "base/json_memory.h"

enum { RETRIES = 64 };

static _Thread_local bool has_failed;
/* While JSON is read, this holds enough memory for the reader's buffer and for the input that it has taken already. It
 * is freed when an allocation fails. */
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

typedef struct {
    const char *at;
    size_t left;
} Input;

static size_t feed(void *buffer, size_t capacity, void *context)
{
    Input *input = context;
    const size_t size = has_failed ? 0 : min_u64(capacity, input->left);
    memcpy(buffer, input->at, size);
    input->at += size;
    input->left -= size;
    return size;
}

static json_t *load_with_reserve(const char *text, size_t size, uint64_t values, size_t flags, json_error_t *problem)
{
    (void)values;
    reserve = malloc(4 * size + 64 * KIB);
    has_failed = !reserve;
    Input input = {.at = text, .left = size};
    json_t *value = reserve ? json_load_callback(feed, &input, flags, problem) : NULL;
    free(reserve);
    reserve = NULL;
    if (!has_failed)
        return value;
    json_decref(value);
    problem->text[0] = 0;
    return NULL;
}

void json_allocator_install(void)
{
    json_set_alloc_funcs(allocate, free);
    json_load_checked = load_with_reserve;
}
