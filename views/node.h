/* The nodes of the virtual tree. A folder's children and a file's bytes can be left until they are first needed. */
#pragma once

#include <pthread.h>

#include "base/names.h"
#include "lib/file.h"
#include "tensor/model.h"

typedef struct Node Node;

typedef struct {
    Arena *arena;
    Tenant *tenant;
    Node *root;
    void (*on_variant_opened)(const Model *model); /* optional */
    pthread_mutex_t lock; /* held while a node is prepared, and so around every use of the arena and the catalog */
} Tree;

typedef enum { NODE_FOLDER, NODE_FILE, NODE_LINK, NODE_STATS } NodeKind;

struct Node {
    const char *name;
    NodeKind kind;
    _Atomic bool is_prepared;
    /* Adds a folder's children or sets a file's bytes. It runs again only after a transient failure, since
     * what each attempt allocates stays in the arena. */
    bool (*prepare)(Tree *tree, Node *node, Error *err);
    const void *context;
    const Error *failure;
    Node *parent;
    uint64_t inode; /* a hash of the path, so the same in every mount */
    struct timespec mtime;
    union {
        struct {
            List children;
            NameTable children_by_name;
        };
        struct {
            File file;
            const Tensor *tensor; /* if the file shows one, in `type` */
            ElementType type;
        };
        const char *link_target;
    };
};

/* Adds a copy of the description. Its name may be a path, whose folders are made as needed; NULL fails and leaves
 * `err` alone. Without an mtime it gets its parent's. */
Node *node_add(Tree *tree, Node *parent, const Node *description, Error *err);
/* Thread-safe. Nothing but a node's name, kind, inode and mtime may be used before this. */
bool node_prepare(Tree *tree, Node *node, Error *err);
Node *node_child(const Node *folder, const char *name);

/* The node that has this as its member. */
static inline const Node *node_of_file(const File *file)
{
    return (const Node *)((const char *)file - offsetof(Node, file));
}
