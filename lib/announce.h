/* Tells remote storage which of its bytes a reader of tensors is about to need. For local files it does nothing. */
#pragma once

#include "tensor/tensor.h"

/* Estimates how many bytes of remote files `count` of the tensor's elements take. */
uint64_t announce_bytes(const Tensor *tensor, uint64_t count);
/* Estimates how many of the tensor's elements fit in `bytes` of remote files. The answer is at least one, and all of
 * them for a local tensor. */
uint64_t announce_elements(const Tensor *tensor, uint64_t bytes);
/* Announces what a range of the tensor is decoded from. `may_go_on` is as for scheduler_announce(). */
void announce_range(const Tensor *tensor, uint64_t first, uint64_t count, bool may_go_on);
