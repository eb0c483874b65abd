#include "fs/operations.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/scope.h"
#include "lib/pages.h"

/* Nothing but stats.json ever changes. */
static const double forever = 1e9;
enum { BLOCK_BYTES = 4096, STAT_BLOCK_BYTES = 512, PREFERRED_READ = 128 << 10 };

static Filesystem *filesystem_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

static void reply_failure(fuse_req_t request, const Error *error)
{
    stats_report(&filesystem_of(request)->stats, error);
    fuse_reply_err(request, EIO);
}

/* A model's symlink can lead back into the mount, where we would wait for ourselves. */
static bool is_own_thread(pid_t caller)
{
    return caller > 0 && !tgkill(getpid(), caller, 0);
}

uintptr_t filesystem_queue(const Filesystem *fs, const struct fuse_in_header *request)
{
    const uintptr_t queue = nodes_queue(fs->tree, request);
    if (queue && request->opcode != FUSE_READ && is_own_thread((pid_t)request->pid))
        return 0;
    return queue;
}

/* This function and the next two have replied to the request if they return false. */
static bool prepare(fuse_req_t request, Node *node)
{
    Error err;
    if (node_prepare(node, &err))
        return true;
    reply_failure(request, &err);
    return false;
}

static bool refuse_own_threads(fuse_req_t request)
{
    if (!is_own_thread(fuse_req_ctx(request)->pid))
        return true;
    fuse_reply_err(request, ELOOP);
    return false;
}

static bool hold(fuse_req_t request, fuse_ino_t id, bool enters, Held *held)
{
    Error err;
    if (id_is_in_branch(id) && !refuse_own_threads(request))
        return false;
    if (nodes_hold(filesystem_of(request)->tree, id, enters, held, &err))
        return true;
    reply_failure(request, &err);
    return false;
}

static mode_t mode_of(const Node *node)
{
    switch (node->kind) {
    case NODE_FOLDER:
        return S_IFDIR | 0555;
    case NODE_LINK:
        return S_IFLNK | 0777;
    default:
        return S_IFREG | 0444;
    }
}

static uint64_t size_of_stats(Filesystem *fs)
{
    Error ignored;
    AUTO_FREE char *text = stats_write(&fs->stats, fs->tree->open_state, &ignored);
    return text ? strlen(text) : 0;
}

static uint64_t size_of(Filesystem *fs, const Node *node)
{
    switch (node->kind) {
    case NODE_FILE:
        return node->file.size;
    case NODE_LINK:
        return strlen(node->link_target);
    case NODE_STATS:
        return size_of_stats(fs);
    default:
        return 0;
    }
}

static struct stat attributes_of(Filesystem *fs, const Node *node)
{
    const uint64_t size = size_of(fs, node);
    /* One link tells find(1) that a folder's count of subfolders is unknown. */
    return (struct stat){
        .st_ino = node->inode,
        .st_mode = mode_of(node),
        .st_nlink = 1,
        .st_uid = fs->owner,
        .st_gid = fs->group,
        .st_size = (off_t)size,
        .st_blksize = PREFERRED_READ,
        .st_blocks = (blkcnt_t)div_ceil(size, STAT_BLOCK_BYTES),
        .st_atim = node->mtime,
        .st_mtim = node->mtime,
        .st_ctim = node->mtime,
    };
}

static double lifetime_of(const Node *node)
{
    return node->kind == NODE_STATS ? 0 : forever;
}

static void on_init(void *filesystem, struct fuse_conn_info *connection)
{
    const Filesystem *fs = filesystem;
    /* libfuse takes the largest read from max_write. Through the kernel's cache, halves let one be decoded while the
     * other is copied; a direct reader would wait for each in turn. */
    connection->max_write = fs->is_direct ? LARGEST_REQUEST : LARGEST_REQUEST / 2;
    connection->max_background = 64;
    connection->congestion_threshold = 48;
    /* No signal ends the wait for an O_DIRECT read that the kernel has made asynchronous. */
    connection->want &= ~(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ | FUSE_CAP_ASYNC_DIO);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    AUTO_HELD Held folder = {0};
    if (!refuse_own_threads(request))
        return;
    if (!hold(request, parent, true, &folder))
        return;
    if (!prepare(request, folder.node))
        return;
    Node *node = node_child(folder.node, name);
    if (!node) {
        /* An entry with the id 0 lets the kernel remember that the name does not exist. */
        fuse_reply_entry(request, &(struct fuse_entry_param){.entry_timeout = forever});
        return;
    }
    /* Only a file is prepared here, since a folder's attributes do not depend on its children. */
    if (node->kind == NODE_FILE && !prepare(request, node))
        return;
    struct fuse_entry_param entry = {.ino = node->id, .entry_timeout = forever};
    entry.attr = attributes_of(filesystem_of(request), node);
    entry.attr_timeout = lifetime_of(node);
    fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)info;
    AUTO_HELD Held held = {0};
    if (!hold(request, id, false, &held))
        return;
    const Node *node = held.node;
    const struct stat attributes = attributes_of(filesystem_of(request), node);
    fuse_reply_attr(request, &attributes, lifetime_of(node));
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
    AUTO_HELD Held held = {0};
    if (hold(request, id, false, &held))
        fuse_reply_readlink(request, held.node->link_target);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    info->cache_readdir = 1;
    info->keep_cache = 1;
    AUTO_HELD Held held = {0};
    if (!refuse_own_threads(request))
        return;
    if (!hold(request, id, true, &held))
        return;
    if (!prepare(request, held.node))
        return;
    fuse_reply_open(request, info);
}

/* A listing begins with "." and "..". */
enum { DOT_ENTRIES = 2 };

typedef struct {
    const char *name;
    const Node *node;
} FolderEntry;

static FolderEntry entry_at(const Node *folder, size_t index)
{
    if (index == 0)
        return (FolderEntry){.name = ".", .node = folder};
    if (index == 1)
        return (FolderEntry){.name = "..", .node = folder->parent ? folder->parent : folder};
    const Node *child = folder->children.items[index - DOT_ENTRIES];
    return (FolderEntry){.name = child->name, .node = child};
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
    (void)info;
    AUTO_HELD Held held = {0};
    if (!hold(request, id, true, &held))
        return;
    if (!prepare(request, held.node))
        return;
    const Node *folder = held.node;
    char buffer[32 << 10];
    const size_t capacity = min_u64(size, sizeof buffer);
    size_t used = 0;
    for (size_t i = (size_t)offset; i < folder->children.count + DOT_ENTRIES; i++) {
        const FolderEntry entry = entry_at(folder, i);
        const struct stat kind = {.st_ino = entry.node->inode, .st_mode = mode_of(entry.node)};
        const size_t needed =
            fuse_add_direntry(request, buffer + used, capacity - used, entry.name, &kind, (off_t)i + 1);
        if (needed > capacity - used)
            break;
        used += needed;
    }
    fuse_reply_buf(request, buffer, used);
}

/* An open stats.json holds its own snapshot; any other file holds nothing. */
static Snapshot *snapshot_of(const struct fuse_file_info *info)
{
    return (Snapshot *)info->fh; // NOLINT(performance-no-int-to-ptr)
}

static void open_stats(fuse_req_t request, struct fuse_file_info *info)
{
    Filesystem *fs = filesystem_of(request);
    Error err;
    Snapshot *snapshot = stats_open(&fs->stats, fs->tree->open_state, &err);
    if (!snapshot) {
        reply_failure(request, &err);
        return;
    }
    info->direct_io = 1;
    info->fh = (uintptr_t)snapshot;
    /* No release follows a reply that fails. */
    if (fuse_reply_open(request, info) != 0)
        stats_close(&fs->stats, snapshot);
}

static void open_file(fuse_req_t request, const Held *held, struct fuse_file_info *info)
{
    const Tensor *tensor = held->node->tensor;
    if (tensor && tensor->error) {
        Error err;
        error_set(&err, ERROR_UNSUPPORTED, "%s: tensor %s: %s", tensor->source->path, tensor->name, tensor->error);
        reply_failure(request, &err);
        return;
    }
    info->keep_cache = 1;
    info->noflush = 1;
    info->direct_io = filesystem_of(request)->is_direct && !file_is_in_memory(&held->node->file);
    /* An open file is a user of its branch. It is counted before the reply, after which it may be closed at once. */
    if (held->branch)
        held->branch->users++;
    const bool is_open = fuse_reply_open(request, info) == 0;
    if (!is_open && held->branch)
        branch_leave(held->branch);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    AUTO_HELD Held held = {0};
    if (!refuse_own_threads(request))
        return;
    if (!hold(request, id, false, &held))
        return;
    if (held.node->kind == NODE_STATS)
        open_stats(request, info);
    else
        open_file(request, &held, info);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    Branch *branch = nodes_branch(filesystem_of(request)->tree, id);
    if (branch)
        branch_leave(branch);
    if (snapshot_of(info))
        stats_close(&filesystem_of(request)->stats, snapshot_of(info));
    fuse_reply_err(request, 0);
}

/* A short reply would be filled up with zeros, so a read is answered in full or not at all. */
typedef struct {
    fuse_req_t request;
    size_t size, gathered;
    char *buffer; /* for a read that comes in several parts */
} Reply;

static bool send_or_gather(void *context, const struct iovec *pieces, int count, size_t bytes, Error *err)
{
    Reply *reply = context;
    if (bytes == reply->size) {
        fuse_reply_iov(reply->request, pieces, count);
        return true;
    }
    if (!reply->buffer)
        reply->buffer = malloc(reply->size);
    if (!reply->buffer)
        return fail_memory(err);
    for (int i = 0; i < count; i++) {
        memcpy(reply->buffer + reply->gathered, pieces[i].iov_base, pieces[i].iov_len);
        reply->gathered += pieces[i].iov_len;
    }
    if (reply->gathered == reply->size)
        fuse_reply_buf(reply->request, reply->buffer, reply->size);
    return true;
}

/* Replies from a copy, since the reply lets the reader close the file, which frees the snapshot. */
static void read_snapshot(fuse_req_t request, const char *snapshot, size_t size, off_t offset)
{
    AUTO_FREE char *part = strndup(snapshot + strnlen(snapshot, (size_t)offset), size);
    if (part)
        fuse_reply_buf(request, part, strlen(part));
    else
        fuse_reply_err(request, ENOMEM);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
    Filesystem *fs = filesystem_of(request);
    AUTO_HELD Held held = {0};
    if (!hold(request, id, false, &held))
        return;
    const Node *node = held.node;
    const uint64_t start = min_u64((uint64_t)offset, node->file.size);
    Reply reply = {.request = request, .size = min_u64(size, node->file.size - start)};
    if (!reply.size) {
        /* The read is past the end of a file, or is of stats.json, whose node has no bytes of its own. */
        read_snapshot(request, node->kind == NODE_STATS ? snapshot_of(info)->text : "", size, offset);
        return;
    }
    fs->stats.reads++;
    Error err;
    atomic_size_t *users = held.branch ? &held.branch->users : NULL;
    const bool is_direct = fs->is_direct || (info->flags & O_DIRECT);
    const BlobUse use = readahead_observe(fs->readahead, &node->file, users, start, reply.size, is_direct);
    const Consumer consumer = {.use = use, .consume = send_or_gather, .context = &reply};
    if (!extents_read(node->file.extents, node->file.start + start, reply.size, &consumer, &err))
        reply_failure(request, &err);
    free(reply.buffer);
}

static void reply_attribute(fuse_req_t request, size_t capacity, const char *value, size_t size)
{
    if (!capacity)
        fuse_reply_xattr(request, size);
    else if (capacity < size)
        fuse_reply_err(request, ERANGE);
    else
        fuse_reply_buf(request, value, size);
}

static const Tensor *tensor_of(const Node *node)
{
    return node->kind == NODE_FILE ? node->tensor : NULL;
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
    static const char names[] = "user.qfs.shape\0user.qfs.dtype\0user.qfs.encoding";
    AUTO_HELD Held held = {0};
    if (hold(request, id, false, &held))
        reply_attribute(request, size, names, tensor_of(held.node) ? sizeof names : 0);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
    AUTO_HELD Held held = {0};
    if (!hold(request, id, false, &held))
        return;
    const Node *node = held.node;
    const Tensor *tensor = tensor_of(node);
    if (!tensor) {
        fuse_reply_err(request, ENODATA);
        return;
    }
    const ShapeText shape = shape_text(&tensor->shape);
    const char *value = NULL;
    if (!strcmp(name, "user.qfs.shape"))
        value = shape.text;
    else if (!strcmp(name, "user.qfs.dtype"))
        value = node->type == TYPE_BF16 ? "bfloat16" : element_traits[node->type].numpy_name;
    else if (!strcmp(name, "user.qfs.encoding"))
        value = tensor->encoding;
    if (value)
        reply_attribute(request, size, value, strlen(value));
    else
        fuse_reply_err(request, ENODATA);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
    (void)id;
    fuse_reply_statfs(request, &(struct statvfs){.f_bsize = BLOCK_BYTES, .f_frsize = BLOCK_BYTES, .f_namemax = 255});
}

/* The mount is read-only, so the kernel itself answers every change with EROFS. */
const struct fuse_lowlevel_ops filesystem_operations = {
    .init = on_init,
    .lookup = on_lookup,
    .getattr = on_getattr,
    .readlink = on_readlink,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .open = on_open,
    .release = on_release,
    .read = on_read,
    .listxattr = on_listxattr,
    .getxattr = on_getxattr,
    .statfs = on_statfs,
};
