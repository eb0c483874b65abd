#include "fs/nodes.h"

/* A node outside the branches lives as long as the mount, and its id is its address. */
static Node *lasting_node(const Tree *tree, uint64_t id)
{
    return id == FUSE_ROOT_ID ? tree->root : (Node *)id; // NOLINT(performance-no-int-to-ptr)
}

Branch *nodes_branch(const Tree *tree, uint64_t id)
{
    return id_is_in_branch(id) ? tree->branches.all.items[id_branch_number(id)] : NULL;
}

bool nodes_hold(const Tree *tree, uint64_t id, bool enters, Held *held, Error *err)
{
    Branch *branch = nodes_branch(tree, id);
    if (!branch) {
        *held = (Held){.node = lasting_node(tree, id)};
        return true;
    }
    if (!id_route(id) && !enters) {
        *held = (Held){.node = branch->anchor};
        return true;
    }
    *held = (Held){0};
    Node *top = branch_enter(branch, err);
    if (!top)
        return false;
    held->branch = branch;
    held->node = node_follow(top, id_route(id), err);
    return held->node != NULL;
}

void nodes_release(Held *held)
{
    if (held->branch)
        branch_leave(held->branch);
}

static uintptr_t queue_to_prepare(const Node *node)
{
    return node && !node_is_ready(node) ? (uintptr_t)node->owner : 0;
}

/* A queue is the address of a branch or an owner, plus one for its reads. */
static uintptr_t queue_in_branch(const Branch *branch, const struct fuse_in_header *request)
{
    switch (request->opcode) {
    case FUSE_READ:
        return (uintptr_t)branch + 1;
    case FUSE_LOOKUP:
    case FUSE_OPEN:
    case FUSE_OPENDIR:
    case FUSE_READDIR:
        return (uintptr_t)branch;
    case FUSE_GETATTR:
    case FUSE_GETXATTR:
    case FUSE_LISTXATTR:
        return id_route(request->nodeid) ? (uintptr_t)branch : 0;
    default:
        return 0;
    }
}

static uintptr_t queue_to_look_up(const Node *folder, const char *name)
{
    if (!node_is_ready(folder))
        return (uintptr_t)folder->owner;
    const Node *child = node_child(folder, name);
    return child && child->kind == NODE_FILE ? queue_to_prepare(child) : 0;
}

uintptr_t nodes_queue(const Tree *tree, const struct fuse_in_header *request)
{
    if (id_is_in_branch(request->nodeid))
        return queue_in_branch(nodes_branch(tree, request->nodeid), request);
    const Node *node = lasting_node(tree, request->nodeid);
    switch (request->opcode) {
    case FUSE_READ:
        return node->kind == NODE_FILE && !file_is_in_memory(&node->file) ? (uintptr_t)node->owner + 1 : 0;
    case FUSE_OPENDIR:
        return queue_to_prepare(node);
    case FUSE_LOOKUP:
        return queue_to_look_up(node, (const char *)(request + 1));
    default:
        return 0;
    }
}
