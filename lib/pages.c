#include "lib/pages.h"

#include "lib/read.h"

/* Pages that are pinned together. */
typedef struct {
    Cache *cache;
    const Tensor *tensor;
    ElementType type;
    BlobUse use;
    uint64_t page_elements, tensor_elements;
    uint64_t first_page;
    unsigned count;
    bool ends_inside_page;
    Blob *pages[MAX_PIECES];
} Run;

static uint64_t elements_in(const Run *run, unsigned first, unsigned count)
{
    return min_u64(count * run->page_elements, run->tensor_elements - (run->first_page + first) * run->page_elements);
}

static uint64_t page_bytes(const Run *run, unsigned page)
{
    return elements_in(run, page, 1) * element_traits[run->type].bytes;
}

static uint64_t working_set(const Run *run)
{
    return size_add(run->count * cache_cost(page_bytes(run, 0)),
                    tensor_reservation(run->tensor, elements_in(run, 0, run->count)));
}

static bool fill(Run *run, unsigned first, unsigned count, Error *err)
{
    void *pieces[MAX_PIECES];
    for (unsigned i = 0; i < count; i++)
        pieces[i] = blob_data(run->pages[first + i]);
    const Output output = {run->type, (run->first_page + first) * run->page_elements, elements_in(run, first, count),
                           run->page_elements, pieces};
    return tensor_decode_counted(run->tensor, &output, err);
}

static void unpin(Run *run, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        cache_unpin(run->cache, run->pages[i]);
}

/* Pins every page and fills those that no other thread has claimed. On failure none stays pinned. */
static bool claim_and_fill(Run *run, Error *err)
{
    Cache *cache = run->cache;
    bool must_fill[MAX_PIECES];
    unsigned claimed = 0;
    for (; claimed < run->count; claimed++) {
        const BlobKey key = tensor_key(run->tensor, run->type, run->first_page + claimed);
        const bool is_unfinished = run->use == BLOB_SPENT && claimed + 1 == run->count && run->ends_inside_page;
        run->pages[claimed] = cache_claim(cache, key, page_bytes(run, claimed), is_unfinished ? BLOB_AHEAD : run->use,
                                          &must_fill[claimed], err);
        if (!run->pages[claimed])
            break;
    }
    bool is_good = claimed == run->count;
    for (unsigned first = 0, end; first < claimed; first = end) {
        for (end = first + 1; end < claimed && must_fill[end] == must_fill[first];)
            end++;
        if (!must_fill[first])
            continue;
        is_good = is_good && fill(run, first, end - first, err);
        for (unsigned i = first; i < end; i++)
            cache_publish(cache, run->pages[i], is_good);
    }
    if (!is_good)
        unpin(run, claimed);
    return is_good;
}

/* If another thread's decode fails, its range may have had the bad data and ours not, so we try for ourselves. */
static bool pin(Run *run, Error *err)
{
    while (claim_and_fill(run, err)) {
        unsigned ready = 0;
        while (ready < run->count && cache_wait(run->cache, run->pages[ready]))
            ready++;
        if (ready == run->count)
            return true;
        unpin(run, run->count);
    }
    return false;
}

/* `skip` bytes of the first page come before the range. */
static bool deliver(const Run *run, uint64_t skip, uint64_t bytes, const Consumer *consumer, Error *err)
{
    struct iovec pieces[MAX_PIECES];
    uint64_t left = bytes;
    for (unsigned i = 0; i < run->count; i++, skip = 0) {
        pieces[i] = (struct iovec){(char *)blob_data(run->pages[i]) + skip, min_u64(left, page_bytes(run, i) - skip)};
        left -= pieces[i].iov_len;
    }
    return consumer->consume(consumer->context, pieces, (int)run->count, bytes, err);
}

static bool read_run(Run *run, uint64_t skip, uint64_t bytes, const Consumer *consumer, Error *err)
{
    Cache *cache = run->cache;
    const uint64_t reserved = working_set(run);
    cache_reserve(cache, reserved);
    const bool is_pinned = consumer->consume ? pin(run, err) : claim_and_fill(run, err);
    if (consumer->may_wait_for_reads)
        cache_unreserve(cache, reserved);
    const bool is_done = is_pinned && (!consumer->consume || deliver(run, skip, bytes, consumer, err));
    if (is_pinned)
        unpin(run, run->count);
    if (!consumer->may_wait_for_reads)
        cache_unreserve(cache, reserved);
    return is_done;
}

bool pages_read(const Tensor *tensor, ElementType type, uint64_t offset, uint64_t bytes, const Consumer *consumer,
                Error *err)
{
    if (!tensor_check_readable(tensor, err))
        return false;
    Cache *cache = tensor->source->open_state->runtime->cache;
    Run run = {
        cache, tensor, type, consumer->use, round_up(PAGE_ELEMENTS, tensor->granule), shape_elements(&tensor->shape)};
    const uint64_t stride = run.page_elements * element_traits[type].bytes;
    /* A run takes no more than a quarter of a small cache, which leaves room for what its decode shares with the next.
     */
    const uint64_t longest = min_u64(max_u64(cache_capacity(cache) / 4 / stride, 1), MAX_PIECES);
    for (const uint64_t end = offset + bytes; offset < end;) {
        run.first_page = offset / stride;
        run.count = (unsigned)min_u64(div_ceil(end, stride) - run.first_page, longest);
        const uint64_t part = min_u64(end, (run.first_page + run.count) * stride) - offset;
        run.ends_inside_page =
            (offset + part) % stride && offset + part < run.tensor_elements * element_traits[type].bytes;
        if (!read_run(&run, offset % stride, part, consumer, err))
            return false;
        offset += part;
    }
    return true;
}
