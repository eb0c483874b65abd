/* Reads a tensor's values, for every front end. The functions are thread-safe. Their `type` must come from
 * tensor_type_in_view() or tensor_exact_type(). */
#pragma once

#include "tensor/decode.h"

/* Decodes a range inside the tensor straight into `out`, on the runtime's threads, and caches none of the result.
 * Unless `overflows` is NULL, it is set to the number of finite values that became infinite. */
bool tensor_read(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, uint64_t *overflows,
                 Error *err);

/* Decodes a range straight into `out`, in one decode on the calling thread. */
bool tensor_read_here(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, Error *err);

/* Calls tensor_decode(), and records its bytes and its time in the OpenState. Both reads above and the cached pages
 * decode through this. */
bool tensor_decode_counted(const Tensor *tensor, const Output *output, Error *err);

/* True for slow storage whose reads no scheduler merges. Callers should then decode up to LONG_STEP_ELEMENTS with each
 * call, so that there are few reads. */
bool tensor_needs_long_steps(const Tensor *tensor);
enum { LONG_STEP_ELEMENTS = 1 << 21 };
