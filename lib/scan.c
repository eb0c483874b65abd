#include "lib/scan.h"

#include <pthread.h>
#include <string.h>

#include "base/scope.h"
#include "base/spin.h"
#include "lib/announce.h"
#include "lib/read.h"
#include "tensor/parts.h"

enum {
    STEP_ELEMENTS = 1 << 17, /* they stay in the CPU's cache */
    LARGEST_STEP_ELEMENTS = 1 << 22,
    BUFFER_BYTES = 40 << 20, /* of all threads */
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
    uint64_t next_element, taken;
    _Atomic uint64_t finished;
    /* What has been announced ends at this element of this item, so many bytes past the latest step. */
    size_t announced_item;
    uint64_t announced_element;
    int64_t lead_bytes;
    const void *failed_item; /* the latest */
    bool has_failed;
} Scanner;

/* Whole granules, so that no two steps decode the same one. */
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

/* An item's own tensor, and then its companions. */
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
    const uint64_t count = div_ceil(left, max_u64(div_ceil(remote_bytes(scan, item, left), room), 1));
    for (size_t i = 0; tensor_of(scan, item, i); i++)
        announce_range(tensor_of(scan, item, i), first, count, false);
    scanner->lead_bytes += (int64_t)remote_bytes(scan, item, count);
    scanner->announced_element = count < left ? first + count : 0;
    scanner->announced_item += count == left;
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
        announce_ahead(scanner, step);
        scanner->next_item += step->count == left;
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
    Scanner scanner = {
        .scan = scan,
        .items = items,
        .threads = (unsigned)min_u64(runtime->threads, affordable),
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
