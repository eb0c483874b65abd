/* Each public function crosses the edge of the library through these, which set up the thread and translate errors and
 * dtypes. */
#pragma once

#include <fenv.h>
#include <locale.h>

#include "include/qfs.h"
#include "tensor/array.h"

/* For the length of a call, the thread has the C locale and the default floating-point environment. A caller's decimal
 * comma, or its flushing of subnormals, would otherwise change the bytes that we give. */
typedef struct {
    Error err;
    locale_t own_locale, callers_locale;
    fenv_t callers_environment;
} Call;

void call_begin(Call *call);
/* Returns `has_succeeded`, and if that is false gives the caller the error. */
bool call_end(Call *call, bool has_succeeded, qfs_error *error);

/* Turns the error that a caller's function reports into one of ours. Always returns false. */
bool call_take_error(const qfs_error *error, Error *err);

/* Returns TYPE_UNKNOWN if that is no dtype. */
ElementType type_of_dtype(qfs_dtype dtype);
qfs_dtype dtype_of_type(ElementType type);
