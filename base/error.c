#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/scope.h"
#include "base/text.h"

/* A long message loses its middle: the file comes first and the cause last. */
void error_set_from(Error *err, const char *format, va_list arguments)
{
    AUTO_FREE char *text = NULL;
    const int length = vasprintf(&text, format, arguments);
    const int half = (int)sizeof err->text / 2 - 4;
    if (length < 0) {
        text = NULL;
        snprintf(err->text, sizeof err->text, "out of memory");
    } else if (length < (int)sizeof err->text) {
        memcpy(err->text, text, (size_t)length + 1);
    } else {
        snprintf(err->text, sizeof err->text, "%.*s...%.*s", half, text, half, text + length - half);
    }
}

void error_set(Error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_from(err, format, arguments);
    va_end(arguments);
}

void error_prefix(Error *err, const char *format, ...)
{
    Error context;
    va_list arguments;
    va_start(arguments, format);
    error_set_from(&context, format, arguments);
    va_end(arguments);
    error_set(err, "%s: %s", context.text, err->text);
}

bool error_is_transient(const Error *err)
{
    return text_ends_with(err->text, "out of memory") || text_ends_with(err->text, strerror(ENOMEM)) ||
           text_ends_with(err->text, strerror(EMFILE)) || text_ends_with(err->text, strerror(EIO));
}
