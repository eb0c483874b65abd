/* Writing decoded bytes to a descriptor. */
#pragma once

#include "lib/file.h"

typedef struct {
    int fd;
    const char *name;     /* for errors */
    bool is_new;          /* it is an empty file of ours, which may be written out of order */
    bool takes_overflows; /* they are only counted, and do not fail the copy with ERANGE */
    uint64_t position, overflows;
} Destination;

/* Writes the whole file, and adds its bytes to the progress bar. */
bool copy_file(const Runtime *runtime, const File *file, Destination *destination, Error *err);
