/* A FUSE daemon that does no work: one large file, "data", with every read answered from the same buffer. What a
 * reader gets from it is the ceiling for a filesystem that only replies to reads.
 * usage: nullfs MOUNTPOINT */
#define FUSE_USE_VERSION 312
#include <errno.h>
#include <fuse_lowlevel.h>
#include <stdbool.h>
#include <string.h>

enum { DATA_ID = 2 };

static const off_t file_size = 2LL << 30;
static _Alignas(4096) char buffer[1 << 20];

static struct stat attributes(fuse_ino_t id)
{
    return (struct stat){.st_ino = id,
                         .st_nlink = 1,
                         .st_size = id == FUSE_ROOT_ID ? 0 : file_size,
                         .st_mode = id == FUSE_ROOT_ID ? S_IFDIR | 0555 : S_IFREG | 0444};
}

static void on_init(void *data, struct fuse_conn_info *connection)
{
    (void)data;
    connection->max_write = sizeof buffer;
    connection->max_background = 64;
    connection->congestion_threshold = 48;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    (void)parent;
    const struct fuse_entry_param entry = {
        .ino = DATA_ID, .attr = attributes(DATA_ID), .attr_timeout = 1e6, .entry_timeout = 1e6};
    if (strcmp(name, "data"))
        fuse_reply_err(request, ENOENT);
    else
        fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)info;
    const struct stat st = attributes(id);
    fuse_reply_attr(request, &st, 1e6);
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)id;
    info->keep_cache = 1;
    fuse_reply_open(request, info);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
    (void)id, (void)info;
    const size_t left = offset < file_size ? (size_t)(file_size - offset) : 0;
    fuse_reply_buf(request, buffer, size < left ? size : left);
}

int main(int argc, char **argv)
{
    static const struct fuse_lowlevel_ops operations = {
        .init = on_init, .lookup = on_lookup, .getattr = on_getattr, .open = on_open, .read = on_read};
    struct fuse_args args = FUSE_ARGS_INIT(1, argv);
    memset(buffer, 1, sizeof buffer);
    struct fuse_session *session = fuse_session_new(&args, &operations, sizeof operations, NULL);
    if (argc != 2 || !session)
        return 1;
    if (fuse_session_mount(session, argv[1]))
        return 1;
    if (fuse_daemonize(false))
        return 1;
    return fuse_session_loop_mt(session, fuse_loop_cfg_create()) != 0;
}
