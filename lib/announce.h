/* Tells remote storage which of its bytes a reader of tensors is about to need. For local files it does nothing. */
#pragma once

#include "tensor/tensor.h"

/* About how many bytes of remote files that many of the tensor's elements take. */
uint64_t announce_bytes(const Tensor *tensor, uint64_t count);
/* About how many of its elements take that many bytes of remote files; all of them, if it is local. At least one. */
uint64_t announce_elements(const Tensor *tensor, uint64_t bytes);
/* Announces what a range of the tensor is decoded from. `may_go_on` is as for scheduler_announce(). */
void announce_range(const Tensor *tensor, uint64_t first, uint64_t count, bool may_go_on);
