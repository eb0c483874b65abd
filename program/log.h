/* One-line messages, for a terminal or syslog. Text from a model is made printable here. */
#pragma once

#include <syslog.h>

#include "tensor/model.h"

void log_to_syslog(void);
/* `priority` is syslog's: LOG_ERR, LOG_WARNING or LOG_INFO. */
void log_line(int priority, const char *format, ...) PRINTF_LIKE(2);
/* Logs the warnings of a model and of its components. */
void log_warnings(const Model *model);
/* Writes a line to standard output. */
void output_line(const char *format, ...) PRINTF_LIKE(1);
