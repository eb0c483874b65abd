/* The nodes of the virtual tree. A folder's children and a file's bytes can be left until they are first needed. */
#pragma once

#include <pthread.h>

#include "base/names.h"
#include "lib/file.h"
#include "tensor/model.h"

typedef struct Node Node;

/* An owner holds the memory of some nodes. Nodes of different owners are prepared side by side, so a slow one holds up
 * only those of its own owner. */
typedef struct {
    Arena *arena;
    pthread_mutex_t lock; /* held while a node is prepared, and so around every use of the arena */
} NodeOwner;

/* A NULL arena fails and leaves `err` alone. */
NodeOwner *node_owner_create(Arena *arena, Error *err);

typedef enum { NODE_FOLDER, NODE_FILE, NODE_LINK, NODE_STATS } NodeKind;

struct Node {
    const char *name;
    NodeKind kind;
    _Atomic bool is_prepared;
    /* Adds a folder's children or sets a file's bytes. It runs again only after a transient failure, since
     * what each attempt allocates stays in the arena. */
    bool (*prepare)(Node *node, Error *err);
    const void *context;
    NodeOwner *owner;
    const Error *failure;
    Node *parent;
    uint64_t id;    /* see below */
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

/* A node that lives as long as the mount has its address as its id. A node of a branch (branch.h) is freed and made
 * again, so its id says how to find it:
 *
 *     bit 63          1
 *     bits 48 to 62   the branch's number
 *     bits 0 to 47    the route: from the lowest byte up, each step's place among its siblings, plus one, as LEB128 */
enum { ROUTE_BITS = 48 };
#define ID_OF_BRANCH(number) ((uint64_t)1 << 63 | (uint64_t)(number) << ROUTE_BITS)

static inline bool id_is_in_branch(uint64_t id)
{
    return id >> 63;
}

static inline size_t id_branch_number(uint64_t id)
{
    return (id ^ ID_OF_BRANCH(0)) >> ROUTE_BITS;
}

static inline uint64_t id_route(uint64_t id)
{
    return id & (((uint64_t)1 << ROUTE_BITS) - 1);
}

/* Adds a copy of the description. Its name may be a path, whose folders are made as needed; NULL fails and leaves
 * `err` alone. Without an mtime or an owner it gets its parent's. */
Node *node_add(Node *parent, const Node *description, Error *err);
static inline bool node_is_ready(const Node *node)
{
    return !node->prepare || node->is_prepared;
}
/* Nothing but a node's name, kind, id, inode and mtime may be used before this call, which is thread-safe. */
bool node_prepare(Node *node, Error *err);
Node *node_child(const Node *folder, const char *name);
/* Prepares each node on the way, and the last unless it is a folder. */
Node *node_follow(Node *top, uint64_t route, Error *err);

/* Gives the node that has this file as its member. */
static inline const Node *node_of_file(const File *file)
{
    return (const Node *)((const char *)file - offsetof(Node, file));
}
