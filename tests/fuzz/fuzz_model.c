/* Opens a model as a mount would, and reads both ends of its files. $QFS_FUZZ_FOLDER is an empty folder to use. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "fs/tree/tree.h"
#include "io/local_storage.h"
#include "tests/fuzz/bundle.h"

enum { READ_BYTES = 1000, MAX_FILES = 200 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* One view of each kind is enough. */
static bool is_skipped(const Node *node)
{
    if (node->kind != NODE_FOLDER)
        return false;
    const bool is_in_checkpoint = node->parent && !strcmp(node->parent->name, "checkpoint");
    return !strcmp(node->name, "fp32") || !strcmp(node->name, is_in_checkpoint ? "fp16" : "bf16");
}

static void visit(Node *node, unsigned *files)
{
    Error err;
    if (is_skipped(node) || !node_prepare(node, &err))
        return;
    if (node->kind == NODE_FOLDER) {
        list_each (Node, child, &node->children)
            visit(child, files);
        return;
    }
    if (node->kind != NODE_FILE || *files >= MAX_FILES)
        return;
    (*files)++;
    char bytes[READ_BYTES];
    const size_t size = min_u64(node->file.size, sizeof bytes);
    file_copy(&node->file, 0, size, BLOB_REUSED, bytes, &err);
    file_copy(&node->file, node->file.size - size, size, BLOB_REUSED, bytes, &err);
}

static void visit_all(Tree *tree)
{
    unsigned files = 0;
    visit(tree->root, &files);
    list_each (Branch, branch, &tree->branches.all) {
        Node *top = branch_enter(branch, &(Error){.text = ""});
        if (top) {
            visit(top, &files);
            branch_leave(branch);
        }
    }
}

static Tree *open_tree(const char *source, Options *options, Arena *arena, Error *err)
{
    Runtime *runtime = runtime_create(&options->runtime, arena, err);
    if (!runtime)
        return NULL;
    Catalog *catalog = catalog_open(runtime, &local_storage, source, options, arena, err);
    if (!catalog)
        return NULL;
    return tree_create(catalog, NULL, arena, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *folder = getenv("QFS_FUZZ_FOLDER");
    assert(folder);
    Options options = options_default();
    options.runtime.cache_size = 4 * MIB;
    const char *source = bundle_unpack(data, size, folder, &options);

    Arena arena = {0};
    Error err = {.text = ""};
    Tree *tree = open_tree(source, &options, &arena, &err);
    assert(tree || err.text[0]);
    if (tree)
        visit_all(tree);
    arena_free(&arena);
    options_free(&options);
    return 0;
}
