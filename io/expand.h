/* What a shell would have done to a path. Paths in Python, in a list of options or in an environment file reach qfs
 * without one. wordexp() would also split and glob them, and is not thread-safe. */
#pragma once

#include "base/arena.h"

/* Replaces a leading ~ or ~USER. An unknown user stays as it is. */
const char *expand_home(const char *path, Arena *arena, Error *err);
/* Replaces $NAME and ${NAME}. A variable that is not set stays as it is. */
const char *expand_variables(const char *path, Arena *arena, Error *err);
