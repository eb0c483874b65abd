/* From the ids in the kernel's requests to nodes. */
#pragma once

#include <linux/fuse.h>

#include "fs/tree/tree.h"

/* A node, and the branch that must stay open while it is used. */
typedef struct {
    Node *node;
    Branch *branch;
} Held;

/* The branch that an id is in, or NULL. */
Branch *nodes_branch(const Tree *tree, uint64_t id);
/* Unless `enters`, a branch's top is its anchor, so listing variants/ opens none of them. */
bool nodes_hold(const Tree *tree, uint64_t id, bool enters, Held *held, Error *err);
void nodes_release(Held *held);
#define AUTO_HELD __attribute__((cleanup(nodes_release)))

/* 0 if the request is answered from memory. Otherwise a queue of the backlog: the same for those that would wait for
 * the same lock or source. */
uintptr_t nodes_queue(const Tree *tree, const struct fuse_in_header *request);
