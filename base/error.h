/* A function that can fail takes an Error last, and returns false or NULL after filling it. The text is for people:
 * code decides by the other fields. */
#pragma once

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef enum {
    ERROR_DAMAGED, /* the model contradicts its format, or itself */
    ERROR_NOT_FOUND,
    ERROR_UNSUPPORTED, /* it may be sound, but qfs does not read it */
    ERROR_LIMIT,
    ERROR_IO,
    ERROR_MEMORY,
    ERROR_MISUSE,
    ERROR_CANCELLED,
} ErrorKind;

typedef struct {
    char text[2048]; /* may quote a model, so it passes through text_printable() or the JSON writer on its way out */
    ErrorKind kind;
    int number;                    /* the errno behind it, or 0 */
    bool names_file, names_tensor; /* The text already does, so no caller should add it again. */
} Error;

void error_set(Error *err, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);
void error_set_from(Error *err, ErrorKind kind, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
/* Gives the error the kind that goes with an errno, and leaves its text. */
void error_classify(Error *err, int number);
/* The text is that of the errno. */
void error_set_errno(Error *err, int number);
/* These two change only the text. The first puts "context: " before it. */
void error_prefix(Error *err, const char *format, ...) PRINTF_LIKE(2);
void error_append(Error *err, const char *format, ...) PRINTF_LIKE(2);
/* These two are for a message, or a context, that names a file. */
#define error_set_file(err, ...) (error_set(err, __VA_ARGS__), (void)((err)->names_file = true))
#define error_prefix_file(err, ...) (error_prefix(err, __VA_ARGS__), (void)((err)->names_file = true))

/* Returns whether the same work may succeed later, so that the error says nothing about the model. */
bool error_is_transient(const Error *err);
/* Returns true if `problem` is about the model, so that the caller may go on without the step that failed. A transient
 * problem is copied to `err`, and gives false. */
bool error_is_lasting(const Error *problem, Error *err);

/* These expressions fill the error and give the failing value: `return fail(err, ...)`. */
#define fail(err, ...) fail_as(err, ERROR_DAMAGED, __VA_ARGS__)
#define fail_as(err, kind, ...) (error_set(err, kind, __VA_ARGS__), false)
#define fail_memory(err) fail_as(err, ERROR_MEMORY, "out of memory")
#define fail_errno(err, number) (error_set_errno(err, number), false)
#define fail_in(...) (error_prefix(__VA_ARGS__), false)
#define fail_more(...) (error_append(__VA_ARGS__), false)
#define fail_file(...) (error_set_file(__VA_ARGS__), false)
#define fail_in_file(...) (error_prefix_file(__VA_ARGS__), false)
#define fail_errno_in(err, number, ...) (error_set_errno(err, number), fail_in_file(err, __VA_ARGS__))
/* These give NULL instead, for a function that returns a pointer. */
#define as_null(failure) ((void)(failure), NULL)
#define fail_null(...) as_null(fail(__VA_ARGS__))
#define fail_null_in(...) as_null(fail_in(__VA_ARGS__))
