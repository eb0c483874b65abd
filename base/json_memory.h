/* jansson overlooks some failed allocations: its reader then drops a character, which can crash it, and its writer
 * drops part of a key. These stand in for json_loadb() and json_dumps(), and fail cleanly. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* `values` is as LIMIT_JSON_VALUES counts them. Leaves `problem->text` empty if memory ran out. */
typedef json_t *JsonLoad(const char *text, size_t size, uint64_t values, size_t flags, json_error_t *problem);

/* jansson's allocator belongs to the process, so this only makes sure beforehand that there is memory enough, which
 * another thread can still take. A program may put a stricter one here before it starts threads. */
extern JsonLoad *json_load_checked;

char *json_dump_checked(const json_t *value, size_t flags);
