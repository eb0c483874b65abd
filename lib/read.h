/* Reading a tensor's values, for every front end. Thread-safe. `type` is as tensor_type_in_view() or
 * tensor_exact_type() gives it. */
#pragma once

#include "tensor/decode.h"

/* Decodes a range inside the tensor straight into `out`, on the runtime's threads, and caches none of the result.
 * Unless `overflows` is NULL, it is set to the number of finite values that became infinite. */
bool tensor_read(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, uint64_t *overflows,
                 Error *err);

/* The same on this thread alone, in one decode. */
bool tensor_read_here(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, Error *err);

/* What those two, and the cached pages, are made of: tensor_decode(), counted and timed in the OpenState. */
bool tensor_decode_counted(const Tensor *tensor, const Output *output, Error *err);

/* Whether each decode is a read of slow storage that no scheduler joins with others. Steps are then this long. */
bool tensor_needs_long_steps(const Tensor *tensor);
enum { LONG_STEP_ELEMENTS = 1 << 21 };
