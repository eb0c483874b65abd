/* Stores that name a file by its SHA-256: the Hugging Face cache, git-annex and Ollama. */
#pragma once

#include <stdbool.h>

/* A quick test of a path's last component, which saves resolving any other. */
bool content_name_is_possible(const char *name);
/* Points to the 64 hex digits in the path of such a file; NULL for any other. */
const char *content_name_sha256(const char *path);
