/* ComfyUI's ConvRot: runs of columns that were rotated before they were quantized. */
#pragma once

#include "tensor/model.h"

/* Undoes the rotation of integers, but for its factor of 1 / sqrt(run). `run` is a power of 4 that divides a row. With
 * `rounds`, the values are first rounded to signed bytes. A NULL tensor fails and leaves `err` alone. */
const Tensor *convrot_create(const Tensor *integers, uint64_t run, bool rounds, Arena *arena, Error *err);
