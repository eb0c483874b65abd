/* A tensor in one dtype, as cached pages. */
#pragma once

#include <sys/uio.h>

#include "tensor/tensor.h"

typedef struct {
    BlobUse use;
    /* Gets the bytes in order, in one part or several, from pinned pages. Without it the pages are only cached. */
    bool (*consume)(void *context, const struct iovec *pieces, int count, size_t bytes, Error *err);
    void *context;
    bool may_wait_for_reads; /* `consume` does, so it must not hold a reservation that they might need */
} Consumer;

enum { MAX_PIECES = 80 }; /* that a consumer gets at once */

/* Decodes the pages of the byte range that are not cached. Neighbouring ones share a decode, and so a source read. */
bool pages_read(const Tensor *tensor, ElementType type, uint64_t offset, uint64_t bytes, const Consumer *consumer,
                Error *err);
