#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/output_file.h"
#include "base/scope.h"
#include "cli/command.h"
#include "cli/copy.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/staging.h"
#include "lib/dense_folder.h"
#include "views/tree.h"

typedef struct {
    const Node *node;
    const char *path;
} Item;

typedef struct {
    Arena *arena;
    List files;
    uint64_t bytes;
} Plan;

/* A killed export leaves its subfolders, and each of those is claimed in turn. */
static bool may_stay(const Node *folder, const char *name)
{
    const Node *child = node_child(folder, name);
    return !strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, "lost+found") ||
           (child && child->kind == NODE_FOLDER);
}

static bool claim_folder(const Node *folder, const char *path, Arena *arena, Error *err)
{
    staging_sweep(path);
    DIR *listing = opendir(path);
    if (!listing)
        return errno == ENOENT ? staging_make_folder(path, arena, err) : fail_errno_in(err, errno, "%s", path);
    const struct dirent *entry;
    do
        entry = readdir(listing);
    while (entry && may_stay(folder, entry->d_name));
    const bool is_empty =
        !entry ||
        fail(err, "%s exists and is not empty: it has %s; qfs overwrites nothing, so name a new or empty folder", path,
             entry->d_name);
    closedir(listing);
    return is_empty;
}

/* Makes the subfolders and lists the files. */
static bool plan_folder(Plan *plan, Node *folder, const char *path, Error *err)
{
    Arena *arena = plan->arena;
    if (!node_prepare(folder, err) || !claim_folder(folder, path, arena, err))
        return false;
    list_each (Node, child, &folder->children) {
        const Item item = {child, arena_printf(arena, err, "%s/%s", path, child->name)};
        if (!item.path)
            return false;
        if (child->kind == NODE_FOLDER) {
            if (!plan_folder(plan, child, item.path, err))
                return false;
        } else {
            if (!node_prepare(child, err) ||
                !list_push(&plan->files, arena, arena_copy(arena, &item, sizeof item, err), err))
                return false;
            plan->bytes += child->file.size;
        }
    }
    return true;
}

static bool check_room(const char *path, uint64_t bytes, Error *err)
{
    AUTO_CLOSE const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const uint64_t free_bytes = output_free_bytes(folder, false);
    if (bytes <= free_bytes)
        return true;
    error_set_errno(err, ENOSPC);
    error_append(err, ": the checkpoint needs %s, and %s are free", figure_bytes(bytes).text,
                 figure_bytes(free_bytes).text);
    return fail_in_file(err, "%s", path);
}

/* A loader starts from these, so they get their names last. */
static int is_entry_point(const Item *item)
{
    return !strcmp(item->node->name, "config.json") + 2 * !strcmp(item->node->name, "model_index.json");
}

static int compare_items(const void *a, const void *b)
{
    const int order = is_entry_point(a) - is_entry_point(b);
    return order ? order : strcmp(((const Item *)a)->path, ((const Item *)b)->path);
}

static bool write_files(Plan *plan, Error *err)
{
    list_sort(&plan->files, compare_items);
    list_each (const Item, item, &plan->files) {
        AUTO_CLOSE int fd = staging_create(item->path, plan->arena, err);
        if (fd < 0 || !file_stream(&item->node->file, copy_to_destination, &(Destination){fd, item->path}, err) ||
            !staging_close(scope_take_fd(&fd), item->path, err))
            return false;
    }
    return staging_commit(err);
}

bool command_export(Invocation *call, Error *err)
{
    const char *path = call->operands[1];
    Catalog *catalog = command_open_model(call, call->operands[0], err);
    if (!catalog)
        return false;
    if (!catalog->top->checkpoint)
        return fail_as(err, ERROR_UNSUPPORTED, "%s has no faithful checkpoint: %s", call->operands[0],
                       catalog->top->checkpoint_error);
    const char *view =
        float_views[call->dtype == TYPE_UNKNOWN ? dense_folder_usual_type(catalog->top->checkpoint) : call->dtype]
            .folder;

    const Tree *tree = tree_create(catalog, NULL, call->arena, err);
    Plan plan = {call->arena};
    bool is_done = tree && plan_folder(&plan, node_child(node_child(tree->root, "checkpoint"), view), path, err) &&
                   check_room(path, plan.bytes, err);
    progress_begin("exporting", plan.bytes);
    is_done = is_done && write_files(&plan, err);
    progress_end();
    staging_abandon();
    if (is_done)
        output_line("%s: %zu files, %s in %s", path, plan.files.count, figure_bytes(plan.bytes).text, view);
    return is_done;
}
