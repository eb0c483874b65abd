#include "program/log.h"

#include <errno.h>
#include <stdio.h>

#include "base/text.h"

static _Atomic bool uses_syslog;

void log_to_syslog(void)
{
    openlog(program_invocation_short_name, LOG_PID, LOG_DAEMON);
    uses_syslog = true;
}

typedef struct {
    char text[4 * sizeof(Error)];
} Line;

__attribute__((format(printf, 2, 0))) static void format_line(Line *line, const char *format, va_list arguments)
{
    Error message;
    error_set_from(&message, ERROR_DAMAGED, format, arguments);
    text_printable(message.text, line->text, sizeof line->text);
}

void log_line(int priority, const char *format, ...)
{
    Line line;
    va_list arguments;
    va_start(arguments, format);
    format_line(&line, format, arguments);
    va_end(arguments);
    if (uses_syslog)
        syslog(priority, "%s", line.text);
    else
        fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, priority == LOG_WARNING ? "warning: " : "",
                line.text);
}

void output_line(const char *format, ...)
{
    Line line;
    va_list arguments;
    va_start(arguments, format);
    format_line(&line, format, arguments);
    va_end(arguments);
    puts(line.text);
}

void log_warnings(const Model *model)
{
    for (size_t i = 0; i < json_array_size(model->warnings); i++) {
        const json_t *warning = json_array_get(model->warnings, i);
        log_line(LOG_WARNING, "%s", json_string_value(json_object_get(warning, "message")));
    }
    list_each (const Model, component, &model->components)
        log_warnings(component);
}
