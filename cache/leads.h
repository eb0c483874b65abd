/* How much of the cache readers have filled ahead of themselves, so that each can take a fair part of the rest. Races
 * only make the figure a little wrong. */
#pragma once

#include <stdint.h>

enum { MAX_LEADS = 64 };

/* A run of an item's blobs that a reader has yet to reach the end of. */
typedef struct {
    _Atomic uint64_t item, first, end, bytes;
    _Atomic uint64_t touched_at; /* in milliseconds; 0 once it is over */
} Lead;

/* All zeros is none. */
typedef struct {
    Lead all[MAX_LEADS];
} Leads;

void leads_add(Leads *leads, uint64_t item, uint64_t first, uint64_t end, uint64_t bytes);
/* For each blob that is read. */
void leads_touch(Leads *leads, uint64_t item, uint64_t index);
uint64_t leads_bytes(const Leads *leads);
