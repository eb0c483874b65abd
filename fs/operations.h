/* The FUSE operations over a tree. */
#pragma once

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>

#include "fs/nodes.h"
#include "fs/stats.h"
#include "lib/readahead.h"

enum { LARGEST_REQUEST = 1 << 20 }; /* that the kernel allows */

/* The session's user data. */
typedef struct {
    Tree *tree;
    uid_t owner;
    gid_t group;
    Stats stats;
    Readahead *readahead;
    struct fuse_session *session;
    bool is_direct; /* read() bypasses the kernel's cache */
} Filesystem;

extern const struct fuse_lowlevel_ops filesystem_operations;

/* Works like nodes_queue(), but gives 0 for a request that will be refused at once. */
uintptr_t filesystem_queue(const Filesystem *fs, const struct fuse_in_header *request);
