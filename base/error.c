#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/scope.h"

/* A long message loses its middle: the file comes first and the cause last. */
__attribute__((format(printf, 2, 0))) static void set_text_from(Error *err, const char *format, va_list arguments)
{
    AUTO_FREE char *text = NULL;
    const int length = vasprintf(&text, format, arguments);
    const int half = (int)sizeof err->text / 2 - 4;
    if (length < 0) {
        text = NULL;
        *err = (Error){.text = "out of memory", .kind = ERROR_MEMORY};
    } else if (length < (int)sizeof err->text) {
        memcpy(err->text, text, (size_t)length + 1);
    } else {
        snprintf(err->text, sizeof err->text, "%.*s...%.*s", half, text, half, text + length - half);
    }
}

PRINTF_LIKE(2) static void set_text(Error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_text_from(err, format, arguments);
    va_end(arguments);
}

void error_set_from(Error *err, ErrorKind kind, const char *format, va_list arguments)
{
    err->kind = kind;
    err->number = 0;
    err->names_file = false;
    err->names_tensor = false;
    set_text_from(err, format, arguments);
}

void error_set(Error *err, ErrorKind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_from(err, kind, format, arguments);
    va_end(arguments);
}

void error_classify(Error *err, int number)
{
    if (number == ENOENT || number == ENOTDIR)
        err->kind = ERROR_NOT_FOUND;
    else if (number == ENOMEM)
        err->kind = ERROR_MEMORY;
    else
        err->kind = ERROR_IO;
    err->number = number;
}

void error_set_errno(Error *err, int number)
{
    error_set(err, ERROR_IO, "%s", strerror(number));
    error_classify(err, number);
}

void error_prefix(Error *err, const char *format, ...)
{
    Error context;
    va_list arguments;
    va_start(arguments, format);
    set_text_from(&context, format, arguments);
    va_end(arguments);
    set_text(err, "%s: %s", context.text, err->text);
}

void error_append(Error *err, const char *format, ...)
{
    Error more;
    va_list arguments;
    va_start(arguments, format);
    set_text_from(&more, format, arguments);
    va_end(arguments);
    set_text(err, "%s%s", err->text, more.text);
}

bool error_is_transient(const Error *err)
{
    const int number = err->number;
    const bool is_about_the_file =
        number == EACCES || number == EPERM || number == ELOOP || number == ENAMETOOLONG || number == EISDIR;
    return err->kind == ERROR_MEMORY || (err->kind == ERROR_IO && !is_about_the_file);
}

bool error_is_lasting(const Error *problem, Error *err)
{
    if (!error_is_transient(problem))
        return true;
    *err = *problem;
    return false;
}
