/* jansson overlooks some failed allocations: its reader then drops a character, which can crash it, and its writer
 * drops part of a key. These two stand in for json_loadb() and json_dumps(), and fail cleanly. */
#pragma once

#include <jansson.h>

/* Leaves `problem->text` empty if memory ran out. */
json_t *json_load_checked(const char *text, size_t size, size_t flags, json_error_t *problem);
char *json_dump_checked(const json_t *value, size_t flags);
