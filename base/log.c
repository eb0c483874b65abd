#include "base/log.h"

#include <errno.h>
#include <stdio.h>

#include "base/text.h"

static _Atomic bool uses_syslog;

void log_to_syslog(void)
{
    openlog(program_invocation_short_name, LOG_PID, LOG_DAEMON);
    uses_syslog = true;
}

void log_line(int priority, const char *format, ...)
{
    Error message;
    va_list arguments;
    va_start(arguments, format);
    error_set_from(&message, format, arguments);
    va_end(arguments);

    char line[4 * sizeof message];
    text_printable(message.text, line, sizeof line);
    if (uses_syslog)
        syslog(priority, "%s", line);
    else
        fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, priority == LOG_WARNING ? "warning: " : "", line);
}
