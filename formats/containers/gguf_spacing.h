/* ggml packs tensors end to end, so the room that each has in the file can check its type. Forks of ggml have given
 * the same ids to other blocks. */
#pragma once

#include "base/list.h"
#include "tensor/array.h"

/* For a file's arrays, with their places and sizes. Corrects those of wide Q2_0, gives an `unknown_type` to those that
 * are not of their type, and sets `*roomy` as in GgufHeader. */
bool gguf_check_spacing(const List *arrays, uint64_t alignment, const Array **roomy, Error *err);
