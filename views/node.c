#include "views/node.h"

#include <string.h>
#include <xxhash.h>

static Node *add_child(Tree *tree, Node *parent, const char *name, const Node *description, Error *err)
{
    if (node_child(parent, name))
        return fail_null(err, "two files would be named %s", name);
    Node *node = arena_copy(tree->arena, description, sizeof *node, err);
    if (!node)
        return NULL;
    node->name = name;
    node->parent = parent;
    node->inode = XXH3_64bits_withSeed(name, strlen(name), parent->inode) >> 1 | 2;
    if (!node->mtime.tv_sec && !node->mtime.tv_nsec)
        node->mtime = parent->mtime;
    return list_push(&parent->children, tree->arena, node, err) &&
                   names_put(&parent->children_by_name, tree->arena, name, node, err)
               ? node
               : NULL;
}

Node *node_add(Tree *tree, Node *parent, const Node *description, Error *err)
{
    const char *name = description->name;
    for (const char *slash; name && (slash = strchr(name, '/')); name = slash + 1) {
        char step[256] = {0};
        memcpy(step, name, min_u64((size_t)(slash - name), sizeof step - 1));
        Node *folder = node_child(parent, step);
        if (!folder || folder->kind != NODE_FOLDER) {
            const char *kept = arena_printf(tree->arena, err, "%s", step);
            folder = kept ? add_child(tree, parent, kept, &(Node){.kind = NODE_FOLDER}, err) : NULL;
        }
        if (!folder)
            return NULL;
        parent = folder;
    }
    return name ? add_child(tree, parent, name, description, err) : NULL;
}

bool node_prepare(Tree *tree, Node *node, Error *err)
{
    if (!node->prepare || node->is_prepared)
        return true;
    pthread_mutex_lock(&tree->lock);
    if (node->failure) {
        *err = *node->failure;
    } else if (!node->is_prepared) {
        if (node->kind == NODE_FOLDER) {
            node->children = (List){0};
            node->children_by_name = (NameTable){0};
        }
        node->is_prepared = node->prepare(tree, node, err);
        if (!node->is_prepared && !error_is_transient(err))
            node->failure = arena_copy(tree->arena, err, sizeof *err, err);
    }
    const bool is_prepared = node->is_prepared;
    pthread_mutex_unlock(&tree->lock);
    return is_prepared;
}

Node *node_child(const Node *folder, const char *name)
{
    return names_get(&folder->children_by_name, name);
}
