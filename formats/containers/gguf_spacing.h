/* ggml packs tensors end to end, so the room that each has in the file can check its type. Forks of ggml have given
 * the same ids to other blocks. */
#pragma once

#include "base/list.h"
#include "tensor/array.h"

/* Checks a file's arrays, whose spans are set. It corrects the sizes of wide Q2_0, gives an `unknown_type` to arrays
 * that are not of their type, and sets `*first_with_gap` as in GgufHeader. */
bool gguf_check_spacing(const List *arrays, uint64_t alignment, const Array **first_with_gap, Error *err);
