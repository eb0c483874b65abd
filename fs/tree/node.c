#include "fs/tree/node.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

NodeOwner *node_owner_create(Arena *arena, Error *err)
{
    return arena ? arena_copy(arena, &(NodeOwner){arena, PTHREAD_MUTEX_INITIALIZER}, sizeof(NodeOwner), err) : NULL;
}

static bool set_id(Node *node, const Node *parent, Error *err)
{
    node->id = id_is_in_branch(parent->id) ? parent->id : (uintptr_t)node;
    if (!id_is_in_branch(parent->id))
        return true;
    unsigned shift = 0;
    while (id_route(parent->id) >> shift)
        shift += 8;
    for (uint64_t place = parent->children.count + 1; place; place >>= 7, shift += 8) {
        if (shift == ROUTE_BITS)
            return fail_as(err, ERROR_LIMIT, "%s is too deep in a variant's tree", parent->name);
        node->id |= ((place & 0x7f) | (place >> 7 ? 0x80 : 0)) << shift;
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
    node->owner = node->owner ? node->owner : parent->owner;
    node->name = name;
    node->parent = parent;
    node->inode = XXH3_64bits_withSeed(name, strlen(name), parent->inode) >> 1 | 2;
    if (!node->mtime.tv_sec && !node->mtime.tv_nsec)
        node->mtime = parent->mtime;
    return list_push(&parent->children, parent->owner->arena, node, err) &&
                   names_put(&parent->children_by_name, parent->owner->arena, name, node, err)
               ? node
               : NULL;
}

Node *node_add(Node *parent, const Node *description, Error *err)
{
    const char *name = description->name;
    for (const char *slash; name && (slash = strchr(name, '/')); name = slash + 1) {
        char step[256] = {0};
        memcpy(step, name, min_u64((size_t)(slash - name), sizeof step - 1));
        Node *folder = node_child(parent, step);
        if (!folder || folder->kind != NODE_FOLDER) {
            const char *kept = arena_printf(parent->owner->arena, err, "%s", step);
            folder = kept ? add_child(parent, kept, &(Node){.kind = NODE_FOLDER}, err) : NULL;
        }
        if (!folder)
            return NULL;
        parent = folder;
    }
    return name ? add_child(parent, name, description, err) : NULL;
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

Node *node_follow(Node *top, uint64_t route, Error *err)
{
    Node *node = top;
    while (route) {
        uint64_t place = 0;
        for (unsigned shift = 0, has_more = true; has_more; shift += 7, route >>= 8) {
            place |= (route & 0x7f) << shift;
            has_more = route & 0x80;
        }
        if (!node_prepare(node, err))
            return NULL;
        if (node->kind != NODE_FOLDER || place > node->children.count)
            return as_null(fail_errno_in(err, ESTALE, "%s", top->name));
        node = node->children.items[place - 1];
    }
    return node->kind == NODE_FOLDER || node_prepare(node, err) ? node : NULL;
}
