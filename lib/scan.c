#include "lib/scan.h"

#include <pthread.h>
#include <string.h>

#include "base/scope.h"
#include "base/spin.h"
#include "lib/announce.h"
#include "lib/read.h"
#include "tensor/parts.h"

enum {
    STEP_ELEMENTS = 1 << 17, /* few enough to stay in the CPU's cache */
    LARGEST_STEP_ELEMENTS = 1 << 22,
    BUFFER_ALIGNMENT = 64,
    BUFFER_BYTES = 40 << 20, /* for the buffers of all threads together */
};

static const double usual_step_seconds = 100e-6;

typedef struct {
    const Scan *scan;
    const List *items;
    unsigned threads;
    uint64_t window_bytes;
    Error *err;

    pthread_mutex_t lock;
    pthread_cond_t advanced;
    size_t next_item;
    uint64_t next_element;
    uint64_t taken; /* the number of steps handed out, which is also the latest one's turn */
    _Atomic uint64_t finished;
    /* The announcements end at this element of this item, which is `lead_bytes` past the latest step. */
    size_t announced_item;
    uint64_t announced_element;
    int64_t lead_bytes;
    const void *failed_item; /* the latest item in which a step failed */
    bool has_failed;
} Scanner;

/* A step has whole granules, so that no two steps decode the same one. */
static uint64_t step_for(const Tensor *tensor, uint64_t elements)
{
    return min_u64(round_up(elements, tensor->granule), LARGEST_STEP_ELEMENTS);
}

static uint64_t step_elements(const Scanner *scanner, const Tensor *tensor)
{
    const Scan *scan = scanner->scan;
    const bool is_long = !scan->has_fixed_steps && tensor_needs_long_steps(tensor);
    const uint64_t affordable = min_u64(BUFFER_BYTES / scanner->threads / scan->element_bytes, LONG_STEP_ELEMENTS);
    return step_for(tensor, max_u64(is_long ? affordable : 0, STEP_ELEMENTS));
}

/* Returns the item's own tensor for index 0, then its companions, and then NULL. */
static const Tensor *tensor_of(const Scan *scan, const ScanItem *item, size_t index)
{
    if (!index)
        return item->tensor;
    return scan->companion ? scan->companion(item, index - 1) : NULL;
}

static uint64_t remote_bytes(const Scan *scan, const ScanItem *item, uint64_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; tensor_of(scan, item, i); i++)
        bytes += announce_bytes(tensor_of(scan, item, i), count);
    return bytes;
}

/* Announces the rest of the next item, or as much of it as fills the window. */
static void announce_more(Scanner *scanner)
{
    const Scan *scan = scanner->scan;
    const ScanItem *item = scanner->items->items[scanner->announced_item];
    const uint64_t first = scanner->announced_element;
    const uint64_t left = item->tensor ? shape_elements(&item->tensor->shape) - first : 0;
    const uint64_t room = (uint64_t)((int64_t)scanner->window_bytes - scanner->lead_bytes);
    const uint64_t portions = max_u64(div_ceil(remote_bytes(scan, item, left), room), 1);
    const uint64_t count = div_ceil(left, portions);
    for (size_t i = 0; tensor_of(scan, item, i); i++)
        announce_range(tensor_of(scan, item, i), first, count, false);
    scanner->lead_bytes += (int64_t)remote_bytes(scan, item, count);
    scanner->announced_element = count < left ? first + count : 0;
    if (count == left)
        scanner->announced_item++;
}

/* Keeps between half a window and a whole one announced, so that small tensors share their requests. */
static void announce_ahead(Scanner *scanner, const ScanStep *step)
{
    /* Steps overtake the announcements only if the rest of an item was left out, after a failure. */
    if (scanner->announced_item < scanner->next_item) {
        scanner->announced_item = scanner->next_item;
        scanner->announced_element = 0;
        scanner->lead_bytes = 0;
    }
    scanner->lead_bytes -= (int64_t)remote_bytes(scanner->scan, step->item, step->count);
    if (scanner->lead_bytes > (int64_t)scanner->window_bytes / 2)
        return;
    const int64_t enough = (int64_t)scanner->window_bytes / 8 * 7;
    while (scanner->announced_item < scanner->items->count && scanner->lead_bytes < enough)
        announce_more(scanner);
}

/* Describes the next step, and moves past it. The caller holds the lock. */
static void advance(Scanner *scanner, ScanStep *step)
{
    ScanItem *item = scanner->items->items[scanner->next_item];
    const uint64_t left = item->tensor ? shape_elements(&item->tensor->shape) - scanner->next_element : 0;
    step->item = item;
    step->first = scanner->next_element;
    step->count = left ? min_u64(left, step_elements(scanner, item->tensor)) : 0;
    scanner->next_element = step->count < left ? step->first + step->count : 0;
    announce_ahead(scanner, step);
    if (step->count == left)
        scanner->next_item++;
}

/* Returns the step's turn to finish, which counts from 1, or 0 when nothing is left to do. */
static uint64_t take_step(Scanner *scanner, ScanStep *step)
{
    pthread_mutex_lock(&scanner->lock);
    const List *items = scanner->items;
    const bool is_inside_failed_item =
        scanner->next_element && items->items[scanner->next_item] == scanner->failed_item;
    if (is_inside_failed_item) {
        scanner->next_item++;
        scanner->next_element = 0;
    }
    uint64_t turn = 0;
    if (!scanner->has_failed && scanner->next_item != items->count) {
        scanner->taken++;
        turn = scanner->taken;
        advance(scanner, step);
    }
    pthread_mutex_unlock(&scanner->lock);
    return turn;
}

typedef struct {
    const Scanner *scanner;
    uint64_t number;
} Turn;

static bool has_come(const void *context)
{
    const Turn *turn = context;
    return turn->scanner->finished + 1 == turn->number;
}

static void finish_in_turn(Scanner *scanner, uint64_t turn, const ScanStep *step, const Error *problem)
{
    const Scan *scan = scanner->scan;
    /* The step before this one usually ends sooner than a sleeping thread could be woken. */
    spin_until(has_come, &(Turn){.scanner = scanner, .number = turn}, usual_step_seconds);
    pthread_mutex_lock(&scanner->lock);
    while (scanner->finished + 1 != turn)
        pthread_cond_wait(&scanner->advanced, &scanner->lock);
    const bool is_due = !scanner->has_failed && step->item != scanner->failed_item;
    pthread_mutex_unlock(&scanner->lock);
    const bool has_failed = is_due && !scan->finish(scan->context, step, problem, scanner->err);
    pthread_mutex_lock(&scanner->lock);
    if (has_failed)
        scanner->has_failed = true;
    if (problem)
        scanner->failed_item = step->item;
    scanner->finished++;
    pthread_cond_broadcast(&scanner->advanced);
    pthread_mutex_unlock(&scanner->lock);
}

/* Each thread runs this. Its memory holds a step's result and then the step's buffer. */
static void take_steps(void *context)
{
    Scanner *scanner = context;
    const Scan *scan = scanner->scan;
    const size_t buffer_offset = round_up(scan->result_bytes, BUFFER_ALIGNMENT);
    AUTO_FREE uint8_t *memory = NULL;
    size_t size = 0;
    for (;;) {
        ScanStep step = {0};
        const uint64_t turn = take_step(scanner, &step);
        if (!turn)
            return;
        const size_t needed = round_up(buffer_offset + step.count * scan->element_bytes + 1, BUFFER_ALIGNMENT);
        if (needed > size) {
            free(memory);
            memory = aligned_alloc(BUFFER_ALIGNMENT, needed);
            size = memory ? needed : 0;
        }
        Error problem;
        bool is_done;
        if (memory) {
            memset(memory, 0, scan->result_bytes);
            step.result = memory;
            step.buffer = memory + buffer_offset;
            is_done = scan->work(scan->context, &step, &problem);
        } else {
            is_done = fail_memory(&problem);
        }
        finish_in_turn(scanner, turn, &step, is_done ? NULL : &problem);
    }
}

bool scan_run(const Runtime *runtime, const List *items, const Scan *scan, Error *err)
{
    uint64_t largest_step = 0;
    list_each (const ScanItem, item, items) {
        if (item->tensor)
            largest_step = max_u64(largest_step, step_for(item->tensor, STEP_ELEMENTS));
    }
    const uint64_t bytes_per_thread = max_u64(size_mul(largest_step, scan->element_bytes), 1);
    const uint64_t affordable_threads = max_u64(BUFFER_BYTES / bytes_per_thread, 2);
    Scanner scanner = {
        .scan = scan,
        .items = items,
        .threads = (unsigned)min_u64(runtime->threads, affordable_threads),
        .window_bytes = scheduler_window(runtime->cache),
        .err = err,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .advanced = PTHREAD_COND_INITIALIZER,
    };
    pool_run(runtime->pool, scanner.threads, take_steps, &scanner);
    return !scanner.has_failed;
}

static int compare_places(const void *first, const void *second)
{
    const Tensor *a = ((const ScanItem *)first)->tensor;
    const Tensor *b = ((const ScanItem *)second)->tensor;
    if (a && b)
        return parts_compare_places(a, b);
    /* Items without a tensor come first. */
    if (a)
        return 1;
    return b ? -1 : 0;
}

void scan_sort_as_stored(List *items)
{
    list_sort(items, compare_places);
}

uint64_t scan_elements(const List *items)
{
    uint64_t elements = 0;
    list_each (const ScanItem, item, items)
        elements += shape_elements(&item->tensor->shape);
    return elements;
}
