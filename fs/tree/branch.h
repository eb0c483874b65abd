/* The tree of a variant that is not at the top. It is opened on first use and let go when others need the memory, so a
 * walk over many variants does not keep them all. Their files stay open, so it comes back as it was. */
#pragma once

#include "fs/tree/node.h"
#include "lib/catalog.h"

typedef struct Branch Branch;

typedef struct {
    Catalog *catalog;
    void (*on_first_open)(const Model *model); /* optional */
    List all;
    pthread_mutex_t lock;
    uint64_t clock;
} Branches;

struct Branch {
    Branches *branches;
    CatalogEntry *entry;
    Node *anchor; /* variants/NAME, with the attributes of the branch's top and none of its children */

    /* The branch stays open while it has users. Whoever is a user may add another. */
    atomic_size_t users;
    /* The remaining fields are private to branch.c. */
    uint64_t last_used;
    pthread_mutex_t opening;
    Arena arena;
    const Model *model;
    Node *top;            /* NULL while it is not open */
    uint64_t fingerprint; /* 0 until it has been opened */
};

/* Adds a branch behind the anchor, and gives the anchor the branch's id. The branch lives as long as the arena. */
bool branches_add(Branches *branches, CatalogEntry *entry, Node *anchor, Arena *arena, Error *err);
/* Opens the branch if need be, gives its top, and counts a user unless it fails. It is thread-safe. */
Node *branch_enter(Branch *branch, Error *err);
void branch_leave(Branch *branch);
