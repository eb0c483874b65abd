/* A progress bar on standard error. It appears only on a terminal, and only once the work proves long. */
#pragma once

#include "lib/scan.h"

void progress_begin(const char *label, uint64_t total);
/* Thread-safe. */
void progress_add(uint64_t amount);
void progress_end(void);

/* Scans a copy of the list in the order of the files, under a bar. The scan's finish() adds each step to that. */
bool progress_scan(const Runtime *runtime, const List *items, const Scan *scan, const char *label, Error *err);
