/* Allocates the memory behind blobs. Sizes come in a few classes, so that an evicted blob's memory usually fits the
 * next. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A blob is aligned to this, and as many bytes past its end may be read, so kernels can load whole vectors. */
enum { BLOB_SLACK = 64 };

/* Rounds `size` up to its class, which is at most a quarter more. */
uint64_t memory_class(uint64_t size);
/* Returns what a class takes from the system. */
uint64_t memory_footprint(uint64_t bytes);
/* `bytes` is a class. The memory has BLOB_SLACK for its alignment, and as much more at its end. */
void *memory_allocate(size_t bytes);
void memory_free(void *data, size_t bytes);
/* Tells AddressSanitizer how much of the class is in use. */
void memory_limit_to(void *data, size_t bytes, size_t size);
