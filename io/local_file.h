/* A source in the filesystem. Its reads fail once the file has changed. */
#pragma once

#include "io/source.h"

/* Takes the descriptor of a regular file, and closes it with the arena. */
Source *local_file_adopt(OpenState *open_state, int fd, const char *path, Arena *arena, Error *err);
