/* A progress bar on standard error. It appears only on a terminal, and only once the work proves long. */
#pragma once

#include <stdint.h>

void progress_begin(const char *label, uint64_t total);
/* Thread-safe. */
void progress_add(uint64_t amount);
void progress_end(void);
