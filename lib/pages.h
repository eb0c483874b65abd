/* Reads a tensor in one dtype through cached pages, for readers that ask for small pieces in any order. */
#pragma once

#include <sys/uio.h>

#include "tensor/tensor.h"

typedef struct {
    BlobUse use;
    /* Gets the bytes in order, in one part or several, from pinned pages. If NULL, the pages are only cached. */
    bool (*consume)(void *context, const struct iovec *pieces, int count, size_t bytes, Error *err);
    /* Only for a read that caches pages ahead of a reader: gives the position that the reader has reached by now. */
    uint64_t (*reader_position)(void *context);
    void *context;
    uint64_t tensor_start; /* the position of the tensor's first byte, which extents_read() sets */
    /* If `consume` may wait for other reads, it is called without a reservation, since they might need that memory. */
    bool may_wait_for_reads;
} Consumer;

enum { MAX_RUN_PAGES = 80 }; /* the most pages that a consumer gets at once */

/* Gives a range of bytes to the consumer, after decoding those of its pages that are not cached. Neighbouring pages
 * share one decode, and so one read of the source. */
bool pages_read(const Tensor *tensor, ElementType type, uint64_t offset, uint64_t bytes, const Consumer *consumer,
                Error *err);
