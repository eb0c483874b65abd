/* SDNQ's lists of modules. An entry matches a weight's name if it is the whole name or one of its dotted components; if
 * it starts with a dot, and the name starts with the rest; or if it has a *, and fits the name's beginning. */
#pragma once

#include "base/list.h"
#include "base/names.h"

enum { NAME_LIST_MAX_PATTERNS = 256 };

/* All zeros is an empty list. A list may name every module of a large model, so plain entries are looked up by hash. */
typedef struct {
    NameTable plain;
    List patterns;
    size_t count;
} NameList;

/* The entry must outlive the list. */
bool name_list_add(NameList *list, const char *entry, Arena *arena, Error *err);
/* Sets `*entry` to the first that matches, or to NULL. */
bool name_list_find(const NameList *list, const char *name, const char **entry, Error *err);
