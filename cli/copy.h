/* Writing virtual files to descriptors, while other threads decode ahead. */
#pragma once

#include "views/node.h"

/* `destination` names the descriptor in an error. Adds the bytes to the progress bar. */
bool copy_node(Runtime *runtime, const Node *node, int fd, const char *destination, Error *err);
