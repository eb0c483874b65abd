/* A GGUF file that was cut into NAME.gguf.part1of3 and so on, to pass a limit on uploads, reads as one. */
#pragma once

#include "base/list.h"
#include "io/source.h"

typedef struct {
    int whole_bytes; /* of the name, up to ".part" */
    const char *of;  /* the rest of the name: "of3" */
    unsigned count;  /* 0 if that is no part's name */
} PartName;

PartName parts_parse_name(const char *name);
/* Joins the sources end to end. The list's items must outlive the result. */
Source *parts_join(const List *sources, const char *path, Arena *arena, Error *err);
