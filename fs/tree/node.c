#include "fs/tree/node.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

/* Each byte of an LEB128 number has seven bits of it, lowest first, and a flag that another byte follows. */
enum { LEB128_BITS = 7, LEB128_MASK = 0x7f, LEB128_MORE = 0x80 };

NodeOwner *node_owner_create(Arena *arena, Error *err)
{
    if (!arena)
        return NULL;
    const NodeOwner owner = {.arena = arena, .lock = PTHREAD_MUTEX_INITIALIZER};
    return arena_copy(arena, &owner, sizeof owner, err);
}

static bool set_id(Node *node, const Node *parent, Error *err)
{
    if (!id_is_in_branch(parent->id)) {
        node->id = (uintptr_t)node;
        return true;
    }
    /* The node's place is appended to its parent's route, from the first unused byte on. */
    node->id = parent->id;
    unsigned shift = 0;
    while (id_route(parent->id) >> shift)
        shift += 8;
    for (uint64_t place = parent->children.count + 1; place; place >>= LEB128_BITS) {
        if (shift == ROUTE_BITS)
            return fail_as(err, ERROR_LIMIT, "%s is too deep in a variant's tree", parent->name);
        uint64_t byte = place & LEB128_MASK;
        if (place > LEB128_MASK)
            byte |= LEB128_MORE;
        node->id |= byte << shift;
        shift += 8;
    }
    return true;
}

static Node *add_child(Node *parent, const char *name, const Node *description, Error *err)
{
    if (node_child(parent, name))
        return fail_null(err, "two files would be named %s", name);
    Node *node = arena_copy(parent->owner->arena, description, sizeof *node, err);
    if (!node || !set_id(node, parent, err))
        return NULL;
    if (!node->owner)
        node->owner = parent->owner;
    node->name = name;
    node->parent = parent;
    /* The number is positive if it is taken as signed, and is neither 0 nor the root's 1. */
    node->inode = (XXH3_64bits_withSeed(name, strlen(name), parent->inode) >> 1) | 2;
    if (!node->mtime.tv_sec && !node->mtime.tv_nsec)
        node->mtime = parent->mtime;
    if (!list_push(&parent->children, parent->owner->arena, node, err))
        return NULL;
    if (!names_put(&parent->children_by_name, parent->owner->arena, name, node, err))
        return NULL;
    return node;
}

/* The folder's name is the first `length` bytes of `path`. */
static Node *find_or_add_folder(Node *parent, const char *path, size_t length, Error *err)
{
    char name[256] = {0};
    memcpy(name, path, min_u64(length, sizeof name - 1));
    Node *folder = node_child(parent, name);
    if (folder && folder->kind == NODE_FOLDER)
        return folder;
    const char *kept = arena_printf(parent->owner->arena, err, "%s", name);
    if (!kept)
        return NULL;
    return add_child(parent, kept, &(Node){.kind = NODE_FOLDER}, err);
}

Node *node_add(Node *parent, const Node *description, Error *err)
{
    const char *name = description->name;
    if (!name)
        return NULL;
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(name, '/')) {
        parent = find_or_add_folder(parent, name, (size_t)(slash - name), err);
        if (!parent)
            return NULL;
        name = slash + 1;
    }
    return add_child(parent, name, description, err);
}

bool node_prepare(Node *node, Error *err)
{
    if (node_is_ready(node))
        return true;
    pthread_mutex_lock(&node->owner->lock);
    if (node->failure) {
        *err = *node->failure;
    } else if (!node->is_prepared) {
        if (node->kind == NODE_FOLDER) {
            node->children = (List){0};
            node->children_by_name = (NameTable){0};
        }
        node->is_prepared = node->prepare(node, err);
        if (!node->is_prepared && !error_is_transient(err))
            node->failure = arena_copy(node->owner->arena, err, sizeof *err, err);
    }
    const bool is_prepared = node->is_prepared;
    pthread_mutex_unlock(&node->owner->lock);
    return is_prepared;
}

Node *node_child(const Node *folder, const char *name)
{
    return names_get(&folder->children_by_name, name);
}

/* Removes the first step from a route, and gives that step's place, which counts from 1. */
static uint64_t take_place(uint64_t *route)
{
    uint64_t place = 0;
    for (unsigned shift = 0;; shift += LEB128_BITS) {
        const uint64_t byte = *route & 0xff;
        *route >>= 8;
        place |= (byte & LEB128_MASK) << shift;
        if (!(byte & LEB128_MORE))
            return place;
    }
}

Node *node_follow(Node *top, uint64_t route, Error *err)
{
    Node *node = top;
    while (route) {
        const uint64_t place = take_place(&route);
        if (!node_prepare(node, err))
            return NULL;
        if (node->kind != NODE_FOLDER || place > node->children.count)
            return as_null(fail_errno_in(err, ESTALE, "%s", top->name));
        node = node->children.items[place - 1];
    }
    if (node->kind != NODE_FOLDER && !node_prepare(node, err))
        return NULL;
    return node;
}
