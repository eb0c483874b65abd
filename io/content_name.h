/* Stores that name a file by its SHA-256: the Hugging Face cache, git-annex and Ollama. */
#pragma once

#include <stdbool.h>

/* Tests a path's last component quickly, so that most paths need not be resolved. */
bool content_name_is_possible(const char *name);
/* Points to the 64 hex digits in the path of such a file. For any other path it gives NULL. */
const char *content_name_sha256(const char *path);
