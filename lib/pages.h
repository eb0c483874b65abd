/* A tensor in one dtype, as cached pages. */
#pragma once

#include "lib/file.h"

enum { MAX_PIECES = 80 }; /* that a consumer gets at once */

/* Decodes the pages of the byte range that are not cached. Neighbouring ones share a decode, and so a source read. */
bool pages_read(Runtime *runtime, const Tensor *tensor, ElementType type, uint64_t offset, uint64_t bytes,
                const Consumer *consumer, Error *err);
