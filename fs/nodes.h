/* Finds the nodes that the ids in the kernel's requests stand for. */
#pragma once

#include <linux/fuse.h>

#include "fs/tree/tree.h"

/* A node, and the branch that must stay open while it is used. */
typedef struct {
    Node *node;
    Branch *branch;
} Held;

/* Gives the branch that an id is in, or NULL. */
Branch *nodes_branch(const Tree *tree, uint64_t id);
/* Finds a node and keeps its branch open until nodes_release(), which is needed even on failure. Unless `enters` is
 * set, the anchor stands in for a branch's top, so that listing variants/ opens none of them. */
bool nodes_hold(const Tree *tree, uint64_t id, bool enters, Held *held, Error *err);
void nodes_release(Held *held);
#define AUTO_HELD __attribute__((cleanup(nodes_release)))

/* Gives the request's queue in the backlog, or 0 if it is answered from memory. Requests that would wait for the same
 * lock or source share a queue. */
uintptr_t nodes_queue(const Tree *tree, const struct fuse_in_header *request);
