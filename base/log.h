/* One-line messages, on standard error or in syslog. Text from a model is made printable here. */
#pragma once

#include <syslog.h>

#include "base/error.h"

void log_to_syslog(void);
/* `priority` is syslog's: LOG_ERR, LOG_WARNING or LOG_INFO. */
void log_line(int priority, const char *format, ...) PRINTF_LIKE(2);
