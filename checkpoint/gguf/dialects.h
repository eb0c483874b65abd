/* Puts a file of another converter into llama.cpp's terms, by the rows of gguf_dialects. */
#pragma once

#include "checkpoint/gguf/translation.h"

/* Changes the translation's name, settings and tensors, but not the model. It comes before the choice of a mapping. */
bool gguf_apply_dialects(Translation *translation);
/* Says which tensors the checkpoint lacks because they are no part of the language model. */
bool gguf_warn_of_left_out(const Translation *translation);
