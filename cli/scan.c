#include "cli/scan.h"

#include "base/scope.h"
#include "cli/progress.h"
#include "kernels/numbers.h"

typedef struct {
    const List *items;
    ScanTask *task;
    _Atomic size_t next;
} Queue;

static void take_items(void *context)
{
    Queue *queue = context;
    AUTO_FREE uint8_t *memory = malloc(2 * (size_t)SCAN_BYTES);
    for (size_t i; memory && (i = queue->next++) < queue->items->count;)
        queue->task(queue->items->items[i], (uint8_t *const[]){memory, memory + SCAN_BYTES});
}

bool scan_items(const Runtime *runtime, const List *items, ScanTask *task, const char *label, uint64_t elements,
                Error *err)
{
    Queue queue = {items, task};
    progress_begin(label, elements);
    pool_run(runtime->pool, runtime->threads, take_items, &queue);
    progress_end();
    return queue.next >= items->count || fail_memory(err);
}

long double scan_value(ElementType type, const uint8_t *values, size_t index)
{
    const uint8_t *element = values + index * element_traits[type].bytes;
    if (type == TYPE_F32)
        return LOAD(float, element);
    return type == TYPE_U64 ? (long double)LOAD(uint64_t, element) : (long double)element_as_integer(type, element);
}
