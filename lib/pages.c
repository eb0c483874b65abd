#include "lib/pages.h"

#include "lib/read.h"

/* A run is a series of neighbouring pages that are pinned together. */
typedef struct {
    Cache *cache;
    const Tensor *tensor;
    ElementType type;
    const Consumer *consumer;
    uint64_t page_elements, tensor_elements;
    uint64_t first_page;
    unsigned count;
    bool ends_inside_page; /* the read leaves the end of the last page for the next read */
    Blob *pages[MAX_RUN_PAGES];
} Run;

/* `first` counts from the run's first page. The tensor's last page may be short. */
static uint64_t elements_in(const Run *run, unsigned first, unsigned count)
{
    const uint64_t first_element = (run->first_page + first) * run->page_elements;
    return min_u64(count * run->page_elements, run->tensor_elements - first_element);
}

static uint64_t page_bytes(const Run *run, unsigned page)
{
    return elements_in(run, page, 1) * element_traits[run->type].bytes;
}

static uint64_t working_set(const Run *run)
{
    const uint64_t for_pages = run->count * cache_cost(page_bytes(run, 0));
    const uint64_t for_decode = tensor_reservation(run->tensor, elements_in(run, 0, run->count));
    return size_add(for_pages, for_decode);
}

static bool fill(Run *run, unsigned first, unsigned count, Error *err)
{
    void *pieces[MAX_RUN_PAGES];
    for (unsigned i = 0; i < count; i++)
        pieces[i] = blob_data(run->pages[first + i]);
    const Output output = {
        .type = run->type,
        .first = (run->first_page + first) * run->page_elements,
        .count = elements_in(run, first, count),
        .piece_elements = run->page_elements,
        .pieces = pieces,
    };
    return tensor_decode_counted(run->tensor, &output, err);
}

static void unpin(Run *run, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        cache_unpin(run->cache, run->pages[i]);
}

/* A page is not spent while the next read still needs the rest of it. */
static BlobUse use_of_page(const Run *run, unsigned page)
{
    const bool is_unfinished = page + 1 == run->count && run->ends_inside_page;
    const BlobUse use = run->consumer->use;
    return use == BLOB_SPENT && is_unfinished ? BLOB_AHEAD : use;
}

/* Pins the pages in order, and returns how many it has pinned. Fewer than all is a failure. */
static unsigned claim_pages(Run *run, bool must_fill[MAX_RUN_PAGES], Error *err)
{
    for (unsigned i = 0; i < run->count; i++) {
        const BlobKey key = tensor_key(run->tensor, run->type, run->first_page + i);
        run->pages[i] = cache_claim(run->cache, key, page_bytes(run, i), use_of_page(run, i), &must_fill[i], err);
        if (!run->pages[i])
            return i;
    }
    return run->count;
}

/* A thread that reads ahead may be held up before it claims its pages, while the reader takes them and moves on. To
 * decode them again would be waste, and their strips may be gone too. The reader cannot get past a claimed page, so
 * asking where it is after the claim leaves no race. */
static void abandon_passed_pages(const Run *run, unsigned claimed, bool must_fill[MAX_RUN_PAGES])
{
    const Consumer *consumer = run->consumer;
    const uint64_t reader_position = consumer->reader_position(consumer->context);
    uint64_t page_end = consumer->tensor_start + run->first_page * run->page_elements * element_traits[run->type].bytes;
    for (unsigned i = 0; i < claimed; i++) {
        page_end += page_bytes(run, i);
        if (must_fill[i] && page_end <= reader_position)
            must_fill[i] = !cache_abandon(run->cache, run->pages[i]);
    }
}

/* Pins every page, and fills those that no other thread has claimed. Neighbours share one decode. On failure no page
 * stays pinned. */
static bool claim_and_fill(Run *run, Error *err)
{
    bool must_fill[MAX_RUN_PAGES];
    const unsigned claimed = claim_pages(run, must_fill, err);
    if (run->consumer->reader_position)
        abandon_passed_pages(run, claimed, must_fill);
    bool is_good = claimed == run->count;
    unsigned first = 0;
    while (first < claimed) {
        if (!must_fill[first]) {
            first++;
            continue;
        }
        unsigned end = first + 1;
        while (end < claimed && must_fill[end])
            end++;
        if (is_good)
            is_good = fill(run, first, end - first, err);
        /* Pages are published even after a failure, since other threads may be waiting for them. */
        for (unsigned i = first; i < end; i++)
            cache_publish(run->cache, run->pages[i], is_good);
        first = end;
    }
    if (!is_good)
        unpin(run, claimed);
    return is_good;
}

/* Pins every page, and waits for those that other threads are filling. If one of their decodes fails, the bad data may
 * lie outside this run, so this thread tries for itself. */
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
static bool deliver(const Run *run, uint64_t skip, uint64_t bytes, Error *err)
{
    struct iovec pieces[MAX_RUN_PAGES];
    uint64_t left = bytes;
    for (unsigned i = 0; i < run->count; i++) {
        pieces[i].iov_base = (char *)blob_data(run->pages[i]) + skip;
        pieces[i].iov_len = min_u64(left, page_bytes(run, i) - skip);
        left -= pieces[i].iov_len;
        skip = 0;
    }
    return run->consumer->consume(run->consumer->context, pieces, (int)run->count, bytes, err);
}

static bool read_run(Run *run, uint64_t skip, uint64_t bytes, Error *err)
{
    Cache *cache = run->cache;
    const Consumer *consumer = run->consumer;
    const uint64_t reserved = working_set(run);
    cache_reserve(cache, reserved);
    /* A read that only caches the pages need not wait for those that other threads are filling. */
    const bool is_pinned = consumer->consume ? pin(run, err) : claim_and_fill(run, err);
    if (consumer->may_wait_for_reads)
        cache_unreserve(cache, reserved);
    bool is_done = is_pinned;
    if (is_pinned && consumer->consume)
        is_done = deliver(run, skip, bytes, err);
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
        .cache = cache,
        .tensor = tensor,
        .type = type,
        .consumer = consumer,
        .page_elements = round_up(PAGE_ELEMENTS, tensor->granule),
        .tensor_elements = shape_elements(&tensor->shape),
    };
    const uint64_t page_size = run.page_elements * element_traits[type].bytes;
    const uint64_t tensor_size = run.tensor_elements * element_traits[type].bytes;
    /* A run takes one page or more, up to a quarter of the cache. That leaves room for what decodes share. */
    const uint64_t most_pages = min_u64(max_u64(cache_capacity(cache) / 4 / page_size, 1), MAX_RUN_PAGES);
    const uint64_t end = offset + bytes;
    while (offset < end) {
        run.first_page = offset / page_size;
        run.count = (unsigned)min_u64(div_ceil(end, page_size) - run.first_page, most_pages);
        const uint64_t run_end = min_u64(end, (run.first_page + run.count) * page_size);
        run.ends_inside_page = run_end % page_size != 0 && run_end < tensor_size;
        if (!read_run(&run, offset % page_size, run_end - offset, err))
            return false;
        offset = run_end;
    }
    return true;
}
