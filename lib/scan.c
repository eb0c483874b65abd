#include "lib/scan.h"

#include <pthread.h>
#include <string.h>

#include "base/scope.h"
#include "tensor/parts.h"

enum {
    STEP_ELEMENTS = 1 << 17, /* they stay in the CPU's cache */
    SLOW_STEP_ELEMENTS = 1 << 21,
    LARGEST_STEP_ELEMENTS = 1 << 22,
    BUFFER_BYTES = 40 << 20, /* of all threads */
};

typedef struct {
    const Scan *scan;
    const List *items;
    unsigned threads;
    Error *err;

    pthread_mutex_t lock;
    pthread_cond_t advanced;
    size_t next_item;
    uint64_t next_element, taken, finished;
    const void *failed_item; /* the latest */
    bool has_failed;
} Scanner;

/* Whole granules, so that no two steps decode the same one. */
static uint64_t step_for(const Tensor *tensor, uint64_t elements)
{
    return min_u64(round_up(elements, tensor->granule), LARGEST_STEP_ELEMENTS);
}

/* Slow storage needs fewer, larger reads. */
static uint64_t step_elements(const Scanner *scanner, const Tensor *tensor)
{
    const Scan *scan = scanner->scan;
    const bool is_slow = !scan->has_fixed_steps && tensor->source->tenant->microseconds_per_mib > SLOW_SOURCE;
    const uint64_t affordable = min_u64(BUFFER_BYTES / scanner->threads / scan->element_bytes, SLOW_STEP_ELEMENTS);
    return step_for(tensor, max_u64(is_slow ? affordable : 0, STEP_ELEMENTS));
}

/* Gives its turn, or 0 when nothing is left to do. */
static uint64_t take_step(Scanner *scanner, ScanStep *step)
{
    pthread_mutex_lock(&scanner->lock);
    const List *items = scanner->items;
    if (scanner->next_element && items->items[scanner->next_item] == scanner->failed_item) {
        scanner->next_item++;
        scanner->next_element = 0;
    }
    const uint64_t turn = scanner->has_failed || scanner->next_item == items->count ? 0 : ++scanner->taken;
    if (turn) {
        const Tensor *tensor = ((const ScanItem *)(step->item = items->items[scanner->next_item]))->tensor;
        const uint64_t left = tensor ? shape_elements(&tensor->shape) - scanner->next_element : 0;
        step->first = scanner->next_element;
        step->count = left ? min_u64(left, step_elements(scanner, tensor)) : 0;
        scanner->next_element = step->count < left ? step->first + step->count : 0;
        scanner->next_item += step->count == left;
    }
    pthread_mutex_unlock(&scanner->lock);
    return turn;
}

static void finish_in_turn(Scanner *scanner, uint64_t turn, const ScanStep *step, const Error *problem)
{
    const Scan *scan = scanner->scan;
    pthread_mutex_lock(&scanner->lock);
    while (scanner->finished + 1 != turn)
        pthread_cond_wait(&scanner->advanced, &scanner->lock);
    const bool is_due = !scanner->has_failed && step->item != scanner->failed_item;
    pthread_mutex_unlock(&scanner->lock);
    const bool has_failed = is_due && !scan->finish(scan->context, step, problem, scanner->err);
    pthread_mutex_lock(&scanner->lock);
    scanner->has_failed |= has_failed;
    scanner->failed_item = problem ? step->item : scanner->failed_item;
    scanner->finished++;
    pthread_cond_broadcast(&scanner->advanced);
    pthread_mutex_unlock(&scanner->lock);
}

static void take_steps(void *context)
{
    Scanner *scanner = context;
    const Scan *scan = scanner->scan;
    const size_t head = round_up(scan->result_bytes, 64);
    AUTO_FREE uint8_t *memory = NULL;
    size_t size = 0;
    ScanStep step;
    for (uint64_t turn; (turn = take_step(scanner, &step));) {
        const size_t needed = round_up(head + step.count * scan->element_bytes + 1, 64);
        if (needed > size) {
            free(memory);
            size = (memory = aligned_alloc(64, needed)) ? needed : 0;
        }
        Error problem;
        step.result = memory ? memset(memory, 0, scan->result_bytes) : NULL;
        step.buffer = memory ? memory + head : NULL;
        const bool is_done = memory ? scan->work(scan->context, &step, &problem) : fail_memory(&problem);
        finish_in_turn(scanner, turn, &step, is_done ? NULL : &problem);
    }
}

bool scan_run(const Runtime *runtime, const List *items, const Scan *scan, Error *err)
{
    uint64_t largest = 0;
    list_each (const ScanItem, item, items)
        largest = max_u64(largest, item->tensor ? step_for(item->tensor, STEP_ELEMENTS) : 0);
    const uint64_t affordable = max_u64(BUFFER_BYTES / max_u64(size_mul(largest, scan->element_bytes), 1), 2);
    Scanner scanner = {scan,
                       items,
                       (unsigned)min_u64(runtime->threads, affordable),
                       err,
                       PTHREAD_MUTEX_INITIALIZER,
                       PTHREAD_COND_INITIALIZER};
    pool_run(runtime->pool, scanner.threads, take_steps, &scanner);
    return !scanner.has_failed;
}

static int compare_places(const void *first, const void *second)
{
    const Tensor *a = ((const ScanItem *)first)->tensor, *b = ((const ScanItem *)second)->tensor;
    return a && b ? parts_compare_places(a, b) : !a ? -!!b : 1;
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
