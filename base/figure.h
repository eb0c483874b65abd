/* Formats numbers for people to read. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Pass `figure_bytes(n).text` straight to a call. */
typedef struct {
    char text[32];
} Figure;
Figure figure_bytes(uint64_t bytes); /* 1.25 GB */
Figure figure_count(uint64_t count); /* 1,250,000 */
Figure figure_printf(const char *format, ...) PRINTF_LIKE(1);
