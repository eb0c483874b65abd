#include "cache/leads.h"

#include "base/clock.h"

enum { ABANDONED_MILLISECONDS = 3000 };

static uint64_t now(void)
{
    return (uint64_t)(clock_seconds() * 1000) + ABANDONED_MILLISECONDS;
}

void leads_add(Leads *leads, uint64_t item, uint64_t first, uint64_t end, uint64_t bytes)
{
    Lead *stalest = leads->all;
    for (Lead *lead = leads->all; lead < leads->all + MAX_LEADS; lead++)
        stalest = lead->touched_at < stalest->touched_at ? lead : stalest;
    stalest->touched_at = now();
    stalest->item = item;
    stalest->first = first;
    stalest->end = end;
    stalest->bytes = bytes;
}

void leads_touch(Leads *leads, uint64_t item, uint64_t index)
{
    for (Lead *lead = leads->all; lead < leads->all + MAX_LEADS; lead++) {
        if (lead->item == item && lead->touched_at && index >= lead->first && index < lead->end)
            lead->touched_at = index + 1 == lead->end ? 0 : now();
    }
}

uint64_t leads_bytes(const Leads *leads)
{
    const uint64_t horizon = now() - ABANDONED_MILLISECONDS;
    uint64_t bytes = 0;
    for (const Lead *lead = leads->all; lead < leads->all + MAX_LEADS; lead++)
        bytes += lead->touched_at > horizon ? lead->bytes : 0;
    return bytes;
}
