/* Going through whole tensors in bounded memory, several at a time. */
#pragma once

#include "lib/read.h"

enum { SCAN_ELEMENTS = 1 << 19, SCAN_BYTES = SCAN_ELEMENTS * 8 };

/* `buffers` are two of SCAN_BYTES each, and the thread's own. */
typedef void ScanTask(void *item, uint8_t *const buffers[2]);
/* Runs the task on every item, on the runtime's threads, under a progress bar that counts to `elements`. */
bool scan_items(const Runtime *runtime, const List *items, ScanTask *task, const char *label, uint64_t elements,
                Error *err);

/* One element of f32 or of an integer type. A long double holds every integer and float exactly. */
long double scan_value(ElementType type, const uint8_t *values, size_t index);
