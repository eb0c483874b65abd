/* Writing decoded bytes to a descriptor. */
#pragma once

#include "lib/read.h"

typedef struct {
    int fd;
    const char *name; /* in an error */
} Destination;

/* Takes a Destination, and adds the bytes to the progress bar. */
Sink copy_to_destination;
