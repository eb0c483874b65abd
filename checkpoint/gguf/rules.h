/* A GGUF file's tensors under their Hugging Face names, with the converter's changes undone. */
#pragma once

#include "checkpoint/gguf/translation.h"

/* Adds the tensors to the checkpoint. In the names that start with `old_prefix`, `prefix` takes its place. */
bool gguf_apply_rules(Translation *translation, const char *old_prefix, const char *prefix);
