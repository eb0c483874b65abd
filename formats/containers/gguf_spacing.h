/* ggml packs tensors end to end, so the room that each has in the file can check its type. Forks of ggml have given
 * the same ids to other blocks. */
#pragma once

#include "formats/containers/gguf.h"

/* For a header whose arrays have their places and sizes. Corrects those of wide Q2_0, gives an `unknown_type` to those
 * that are not of their type, and sets `roomy`. */
bool gguf_check_spacing(GgufHeader *header, uint64_t alignment, Error *err);
