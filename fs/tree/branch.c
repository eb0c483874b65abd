#include "fs/tree/branch.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>
#include <xxhash.h>

#include "checkpoint/checkpoint.h"
#include "fs/tree/model_view.h"

/* Idle branches stay open within these limits, since a reader may go back and forth between a few large variants, or
 * between any number of small ones. */
enum { ALWAYS_KEPT = 2, KEPT_BYTES = 64 << 20 };

static void close_branch(void *branch)
{
    arena_free(&((Branch *)branch)->arena);
}

bool branches_add(Branches *branches, CatalogEntry *entry, Node *anchor, Arena *arena, Error *err)
{
    const Branch description = {
        .branches = branches,
        .entry = entry,
        .anchor = anchor,
        .opening = PTHREAD_MUTEX_INITIALIZER,
        .arena = arena_within(arena),
    };
    Branch *branch = arena_copy(arena, &description, sizeof description, err);
    anchor->id = ID_OF_BRANCH(branches->all.count);
    if (!branch)
        return false;
    return arena_adopt(arena, branch, close_branch, err) && list_push(&branches->all, arena, branch, err);
}

/* Takes the memory of the least recently used idle branch, if the idle ones have too much. That is safe, since no other
 * thread changes a branch that has no users. */
static bool detach_one(Branches *branches, Arena *detached)
{
    Branch *stalest = NULL;
    uint64_t idle = 0;
    uint64_t bytes = 0;
    pthread_mutex_lock(&branches->lock);
    list_each (Branch, branch, &branches->all) {
        if (branch->users || !branch->top)
            continue;
        idle++;
        bytes += branch->arena.bytes + branch->model->arena.bytes;
        if (!stalest || branch->last_used < stalest->last_used)
            stalest = branch;
    }
    const bool is_due = stalest && idle > ALWAYS_KEPT && bytes > KEPT_BYTES;
    if (is_due) {
        *detached = stalest->arena;
        stalest->arena = arena_within(detached);
        stalest->top = NULL;
    }
    pthread_mutex_unlock(&branches->lock);
    return is_due;
}

static void make_room(Branches *branches)
{
    Arena detached;
    while (detach_one(branches, &detached)) {
        arena_free(&detached);
        malloc_trim(0);
    }
}

/* A reopened model comes from files and texts that were kept, so only its list of side files can have changed. The
 * result is never 0, and is 1 only for a model without a checkpoint. */
static uint64_t fingerprint_of(const Model *model)
{
    uint64_t sum = 0;
    if (!model->checkpoint)
        return 1;
    list_each (const CheckpointFile, file, &model->checkpoint->files)
        sum = XXH3_64bits_withSeed(file->name, strlen(file->name), sum);
    return sum | 2;
}

static Node *open_branch(Branch *branch, Error *err)
{
    Arena *arena = &branch->arena;
    const Model *model = catalog_load(branch->branches->catalog, branch->entry, arena, err);
    branch->model = model;
    if (!model)
        return NULL;
    const uint64_t fingerprint = fingerprint_of(model);
    if (branch->fingerprint && branch->fingerprint != fingerprint)
        return as_null(fail_errno_in(err, ESTALE, "%s: the side files of variant %s have changed; mount it again",
                                     model->folder->path, branch->entry->variant->name));
    if (!branch->fingerprint && branch->branches->on_first_open)
        branch->branches->on_first_open(model);
    branch->fingerprint = fingerprint;
    Node *top = arena_copy(arena, branch->anchor, sizeof *top, err);
    if (!top)
        return NULL;
    top->owner = node_owner_create(arena, err);
    if (!top->owner)
        return NULL;
    return model_view_add(top, NULL, model, top->owner, err) ? top : NULL;
}

Node *branch_enter(Branch *branch, Error *err)
{
    Branches *branches = branch->branches;
    pthread_mutex_lock(&branches->lock);
    branch->users++;
    branches->clock++;
    branch->last_used = branches->clock;
    pthread_mutex_unlock(&branches->lock);

    pthread_mutex_lock(&branch->opening);
    if (!branch->top) {
        make_room(branches);
        branch->top = open_branch(branch, err);
        if (!branch->top)
            arena_free(&branch->arena);
    }
    Node *top = branch->top;
    pthread_mutex_unlock(&branch->opening);
    if (!top)
        branch_leave(branch);
    return top;
}

void branch_leave(Branch *branch)
{
    branch->users--;
}
