/* A scan goes through whole tensors in steps. Threads take the steps in order and decode them side by side, so each
 * file is read forwards. They also finish the steps in order, so no result depends on the threads. */
#pragma once

#include "tensor/tensor.h"

/* The caller's own item begins with this. Without a tensor, or without elements, it has one empty step. */
typedef struct {
    const Tensor *tensor;
} ScanItem;

typedef struct {
    void *item;
    uint64_t first, count;
    uint8_t *buffer; /* the thread's own: Scan.element_bytes for each element */
    void *result;    /* Scan.result_bytes of zeros */
} ScanStep;

typedef struct {
    size_t element_bytes, result_bytes;
    /* Runs on many threads. After a failure, the rest of the item is left out. */
    bool (*work)(void *context, const ScanStep *step, Error *err);
    /* Runs for one step at a time, in order. `problem` is that of work(), or NULL. A failure ends the scan. */
    bool (*finish)(void *context, const ScanStep *step, const Error *problem, Error *err);
    /* If this is set, it gives the other tensors, of the same shape, that work() reads for an item. It gives NULL past
     * the last of them. */
    const Tensor *(*companion)(const void *item, size_t index);
    void *context;
    /* A scan whose result depends on the length of its steps sets this, so that they do not grow on slow storage. */
    bool has_fixed_steps;
} Scan;

bool scan_run(const Runtime *runtime, const List *items, const Scan *scan, Error *err);
/* Counts the elements of all the items, which must have tensors. */
uint64_t scan_elements(const List *items);
/* Puts the items in the order of the files. */
void scan_sort_as_stored(List *items);
