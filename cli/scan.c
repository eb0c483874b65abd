#include "cli/scan.h"

#include "base/scope.h"
#include "cache/workers.h"
#include "cli/progress.h"
#include "kernels/numbers.h"

typedef struct {
    const List *items;
    ScanTask *task;
    _Atomic size_t next;
} Queue;

static void *take_items(void *context)
{
    Queue *queue = context;
    AUTO_FREE uint8_t *memory = malloc(2 * (size_t)SCAN_BYTES);
    for (size_t i; memory && (i = queue->next++) < queue->items->count;)
        queue->task(queue->items->items[i], (uint8_t *const[]){memory, memory + SCAN_BYTES});
    return NULL;
}

bool scan_items(const Options *options, const List *items, ScanTask *task, const char *label, uint64_t elements,
                Error *err)
{
    Queue queue = {items, task};
    progress_begin(label, elements);
    run_on_threads(options->threads, take_items, &queue);
    progress_end();
    return queue.next >= items->count || fail_memory(err);
}

bool scan_read(Runtime *runtime, const Tensor *tensor, uint64_t first, size_t count, void *out, Error *err)
{
    if (tensor->error)
        return fail_as(err, ERROR_UNSUPPORTED, "tensor %s: %s", tensor->name, tensor->error);
    const uint64_t reserved = size_add(tensor_working_bytes(tensor, count), runtime->source_working_bytes);
    cache_reserve(runtime->cache, reserved);
    const bool is_read = tensor_decode(
        runtime, tensor, &(Output){tensor_type_in_view(tensor, TYPE_F32), first, count, count, &out}, err);
    cache_unreserve(runtime->cache, reserved);
    return is_read;
}

long double scan_value(ElementType type, const uint8_t *values, size_t index)
{
    const uint8_t *element = values + index * element_traits[type].bytes;
    if (type == TYPE_F32)
        return LOAD(float, element);
    return type == TYPE_U64 ? (long double)LOAD(uint64_t, element) : (long double)element_as_integer(type, element);
}
