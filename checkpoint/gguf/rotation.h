/* Undoes the rotations of a GGUF file's tensors, before a mapping undoes the converter's own steps. */
#pragma once

#include "checkpoint/gguf/translation.h"

/* Puts the original values in place of each rotated tensor. An ssm_out whose columns the converter left in the
 * original's order goes under the name ssm_out_grouped, so that only a mapping which expects that can take it. */
bool gguf_undo_rotations(Translation *translation);
