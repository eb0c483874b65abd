/* Which files make which GGUF model, going by their names alone. */
#pragma once

#include "formats/format.h"

/* The context of a Variant. */
typedef struct {
    const char *first_seen; /* one of its files */
    const char *stem;       /* that file's path in the folder, less the split numbers and ".gguf" */
    unsigned part_count;    /* 0 if the name has no split numbers */
} GgufFiles;

bool gguf_list_variants(Location *location, List *variants, Error *err);
/* Returns the path in the folder of a part, counted from 0, whether or not it is there. */
const char *gguf_part_name(const GgufFiles *files, unsigned index, Arena *arena, Error *err);
