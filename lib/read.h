/* Reading a tensor's values, for every front end. Thread-safe. `type` is as tensor_type_in_view() gives it. */
#pragma once

#include "tensor/decode.h"

/* Decodes a range inside the tensor straight into `out`, on the runtime's threads, and caches none of the result. */
bool tensor_read(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, Error *err);

typedef bool Sink(void *context, const void *bytes, size_t size, Error *err);
/* Gives the whole tensor to `sink` in order, while other threads decode what follows. Any of them may call it, and it
 * must not read tensors itself. */
bool tensor_stream(const Tensor *tensor, ElementType type, Sink *sink, void *context, Error *err);

/* What those two, and the cached pages, are made of: tensor_decode(), counted and timed for the tenant. */
bool tensor_decode_counted(const Tensor *tensor, const Output *output, Error *err);
