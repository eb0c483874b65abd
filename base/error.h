/* Errors in words. A function that can fail takes an Error last, and returns false or NULL after filling it. */
#pragma once

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* May quote a model, so it passes through text_printable() or the JSON writer on its way out. */
typedef struct {
    char text[2048];
} Error;

void error_set(Error *err, const char *format, ...) PRINTF_LIKE(2);
void error_set_from(Error *err, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
/* Puts "context: " before the text. */
void error_prefix(Error *err, const char *format, ...) PRINTF_LIKE(2);

/* Whether the same work may succeed later: memory or descriptors ran out, or the storage failed. */
bool error_is_transient(const Error *err);

/* Expressions that fill the error and give the failing value: `return fail(err, ...)`. */
#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_null(...) (error_set(__VA_ARGS__), NULL)
#define fail_in(...) (error_prefix(__VA_ARGS__), false)
#define fail_null_in(...) (error_prefix(__VA_ARGS__), NULL)
#define fail_memory(err) fail(err, "out of memory")
